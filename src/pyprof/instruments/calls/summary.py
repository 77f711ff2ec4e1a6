"""The section of -calls: functions by own time, the most called, and the program's own by total time."""

from collections.abc import Iterable, Mapping

from pyprof import layout
from pyprof.analysis import code_names
from pyprof.bundle.model import Frame, Kind, Process
from pyprof.formats.summary.section import Section
from pyprof.instruments.calls.idle import working_and_idle
from pyprof.instruments.calls.tables import CallCost, CallTables, CallTotals, by_function, sites_of
from pyprof.units import counted, duration, share

_BY_TIME, _BY_COUNT, _BY_TOTAL, _IN_HEADLINE = 10, 3, 6, 3
_NOTHING_COUNTED = (
    "CALLS  none counted. That needs Python 3.11 or later, or native code compiled with "
    "-finstrument-functions."
)


class Calls(Section):
    def lines(self, process: Process) -> list[str]:
        sites = sites_of(self._bundle, [process])
        working, idle_ns = working_and_idle(self._bundle, [process])
        if not (functions := by_function(working)):
            return layout.wrapped(_NOTHING_COUNTED, "")
        amount = _count(by_function(sites))
        threads = counted(len({site.thread for site in sites}), "thread")
        removed_ns = self._bundle.tables(CallTables).costs.get(process.id, CallCost()).removed_ns
        lines = layout.wrapped(
            f"CALLS  {amount} on {threads}; wall time, less {duration(removed_ns)} of counting",
            "",
        )
        if idle_ns:
            lines += layout.wrapped(
                f"Set aside: {duration(idle_ns)} in which threads waited for work or for each other."
            )
        by_time = list(functions)
        common = sorted(by_time, key=lambda frame: -functions[frame].calls)[:_BY_COUNT]
        shown = [frame for at, frame in enumerate(by_time) if at < _BY_TIME or frame in common]
        lines += _table(shown, functions)
        outer = sorted(
            (frame for frame in functions if not code_names.is_library(frame.function)),
            key=lambda frame: -functions[frame].total_ns,
        )[:_BY_TOTAL]
        if outer := [frame for frame in outer if frame not in shown]:
            lines += ["", f"{layout.INDENT}Also the program's own, by total time", *_table(outer, functions)]
        if more := len(functions) - len(shown) - len(outer):
            lines.append(
                f"{layout.INDENT}and {more:,} more: pyprof grind --mode=profile gives every call site"
            )
        return lines

    def headline(self) -> list[str]:
        every = by_function(sites_of(self._bundle, self._bundle.processes))
        functions = by_function(working_and_idle(self._bundle, self._bundle.processes)[0])
        whole_ns = sum(totals.own_ns for totals in functions.values())
        rows = [
            (share(totals.own_ns, whole_ns), f"{totals.calls:,} x", frame.function.name, _place(frame))
            for frame, totals in list(functions.items())[:_IN_HEADLINE]
        ]
        return [f"Calls: {_count(every)}. Most own time:", *layout.table(">><<", rows)] if rows else []


def _count(functions: Mapping[Frame, CallTotals]) -> str:
    calls = sum(totals.calls for totals in functions.values())
    return f"{counted(calls, 'call')} of {counted(len(functions), 'function')}"


def _table(shown: Iterable[Frame], functions: Mapping[Frame, CallTotals]) -> list[str]:
    whole_ns = sum(totals.own_ns for totals in functions.values())
    rows = [("", "Own", "Total", "Calls", "Longest", "Function", "Where")]
    for frame in shown:
        totals = functions[frame]
        rows.append(
            (
                share(totals.own_ns, whole_ns),
                duration(totals.own_ns),
                duration(totals.total_ns),
                f"{totals.calls:,}",
                duration(totals.longest_ns),
                frame.function.name,
                _place(frame),
            )
        )
    return layout.table(">>>>><<", rows)


def _place(frame: Frame) -> str:
    function = frame.function
    if function.kind is Kind.NATIVE and function.image is None:
        return "built-in"
    return code_names.named(frame)[1]
