"""Turns the flags that the commands which read bundles share into a selection for each bundle."""

from collections.abc import Callable

from pyprof.analysis.code_names import package
from pyprof.analysis.ownership import is_in, ownership_of
from pyprof.analysis.selection import Selection, functions_of, stacks_through
from pyprof.bundle.model import Function, Thread
from pyprof.bundle.reader import Bundle
from pyprof.bundle.scope import ALWAYS, Period, Scope
from pyprof.cli import messages, missing, times
from pyprof.cli.messages import shell_line
from pyprof.cli.parsing import Invocation
from pyprof.cli.spelling import closest
from pyprof.descriptor import Unit
from pyprof.errors import PyprofError, UsageError
from pyprof.instruments.catalog import METRICS
from pyprof.instruments.spans import SPANS
from pyprof.instruments.spans.tables import SpanTables
from pyprof.text import listed, printable, storable
from pyprof.units import duration

_NARROWING = ("processes", "threads", "span", "from_ns", "to_ns", "modules", "functions")
_MOST_LISTED = 40


class Filters:
    """Of several bundles, some may lack what a filter names. It is a mistake only if all of them do."""

    def __init__(self, invocation: Invocation) -> None:
        self._values = values = invocation.values
        self.narrowing = [given.flag.name for given in invocation.given if given.flag.key in _NARROWING]
        """The flags given that keep only a part of a recording."""
        typed = (each for each in invocation.given if each.flag.key in _NARROWING)
        self.as_typed = shell_line(word for each in typed for word in (each.flag.name, each.text or ""))
        self._complaints: dict[tuple[str, str], str | None] = {}
        for given in (each for each in invocation.given if each.flag.key in ("from_ns", "to_ns")):
            if warning := times.minutes_warning(given.flag.name, given.text or ""):
                messages.say(warning)
        if "to_ns" in values and values["to_ns"] <= values.get("from_ns", 0):
            raise UsageError(
                "the time range is empty. Give a --to that is later than --from, which is 0 if left out."
            )

    def select(self, bundle: Bundle) -> Selection:
        self._name_own_code(bundle)
        processes = self._processes(bundle)
        threads = self._threads(bundle, processes)
        if threads is not None:
            processes = frozenset(thread.process for thread in threads)
        ids = None if threads is None else frozenset(each.id for each in threads)
        scope = Scope(
            ids, self._period(bundle), self._values.get("event"), self._span(bundle), self._stacks(bundle)
        )
        # Any other flag whose key is a field of Selection sets that field.
        keys = self._values.keys() & set(Selection._fields)
        chosen = Selection(**{key: self._values[key] for key in keys})
        return chosen._replace(processes=processes, scope=scope)

    def _name_own_code(self, bundle: Bundle) -> None:
        ownership_of(bundle).named = names = self._values.get("own", ())
        for name in names:
            self._matching(bundle, "module or path", name, is_in)

    def check(self) -> None:
        """Call it after the last `select`, or after each if every bundle must have what is named."""
        complaints, self._complaints = self._complaints, {}
        for complaint in filter(None, complaints.values()):
            raise PyprofError(complaint)

    def _note(self, wanted: tuple[str, str], complaint: str | None) -> None:
        self._complaints[wanted] = complaint and self._complaints.get(wanted, complaint)

    def _processes(self, bundle: Bundle) -> frozenset[int] | None:
        if "processes" not in self._values:
            return None
        found = {text: bundle.find_process(text) for text in self._values["processes"]}
        for text, process in found.items():
            complaint = None if process else missing.no_such("process", text, bundle.path, bundle.processes)
            self._note(("process", text), complaint)
        return frozenset(process.id for process in found.values() if process)

    def _threads(self, bundle: Bundle, processes: frozenset[int] | None) -> list[Thread] | None:
        if "threads" not in self._values:
            return None
        if (metric := METRICS.get(self._values.get("metric", "cpu"))) and metric.unit is Unit.BYTES:
            raise UsageError("a heap belongs to its process, not to a thread. Use --process, not --thread.")
        existing = [thread for thread in bundle.threads if processes is None or thread.process in processes]
        chosen = []
        for text in self._values["threads"]:
            found = [thread for thread in existing if str(thread.tid) == text]
            found = found or [thread for thread in existing if thread.name == text]
            self._note(("thread", text), None if found else _no_thread(text, bundle, existing))
            chosen += found
        return chosen

    def _stacks(self, bundle: Bundle) -> frozenset[int] | None:
        """Those that pass through any of the modules, and any of the functions."""
        chosen = None
        for key, noun, test in (("modules", "module or path", is_in), ("functions", "function", _is_called)):
            if names := self._values.get(key):
                found = stacks_through(
                    bundle, {each for name in names for each in self._matching(bundle, noun, name, test)}
                )
                chosen = found if chosen is None else chosen & found
        return chosen

    def _matching(
        self, bundle: Bundle, noun: str, name: str, test: Callable[[Function, str], bool]
    ) -> set[Function]:
        functions = functions_of(bundle)
        found = {function for function in functions if test(function, name)}
        complaint = None
        if not found:
            known = {package(each) if test is is_in else each.name for each in functions}
            meant = closest(name, known)
            remedy = f"Did you mean {printable(meant)}?" if meant else "pyprof summary names the busiest."
            complaint = f"no stack in {shell_line([bundle.path])} has the {noun} {printable(name)}. {remedy}"
        self._note((noun, name), complaint)
        return found

    def _span(self, bundle: Bundle) -> str | None:
        if "span" not in self._values:
            return None
        wanted = storable(self._values["span"])
        processes = bundle.tables(SpanTables).named.values() if bundle.ran(SPANS) else ()
        names = sorted({name for named in processes for name, _ in named})
        unmarked = "Mark some with pyprof.scope, and record with -spans."
        remedy = f"These exist:{listed(names, _MOST_LISTED)}" if names else unmarked
        complaint = f"there is no span named {printable(wanted)} in {shell_line([bundle.path])}. {remedy}"
        self._note(("span", wanted), None if wanted in names else complaint)
        return wanted

    def _period(self, bundle: Bundle) -> Period:
        period, recording = ALWAYS, bundle.recording
        if from_ns := self._values.get("from_ns"):
            period = period._replace(start_ns=min(recording.start_ns + from_ns, ALWAYS.end_ns))
            complaint = (
                f"--from {times.describe(from_ns)} is after the end of {shell_line([bundle.path])}, which "
                f"lasts {duration(recording.duration_ns)}. Give an earlier time."
            )
            self._note(("from", ""), complaint if from_ns > recording.duration_ns else None)
        if "to_ns" in self._values:
            period = period._replace(end_ns=min(recording.start_ns + self._values["to_ns"], ALWAYS.end_ns))
        return period


def _is_called(function: Function, name: str) -> bool:
    """By its qualified name, or by what follows one of the dots in that."""
    return function.name == name or function.name.endswith((f".{name}", f"::{name}"))


def _no_thread(wanted: str, bundle: Bundle, existing: list[Thread]) -> str:
    lines = [f"{each.tid:<7} {each.name}, of process {each.process}" for each in existing]
    remedy = f" These exist:{listed(lines, _MOST_LISTED)}" if lines else ""
    return f"there is no thread with tid or name {printable(wanted)} in {shell_line([bundle.path])}.{remedy}"
