"""The section of -allthreadstates: what threads and asyncio's tasks waited for, and where."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property

from pyprof import layout
from pyprof.analysis import code_names, usage
from pyprof.bundle.model import Frame, Function, Process
from pyprof.bundle.reader import Bundle
from pyprof.formats.summary.hot_tables import worth_a_row
from pyprof.formats.summary.section import Section
from pyprof.instruments.time import analysis
from pyprof.instruments.time.rows import Reason
from pyprof.instruments.time.tables import Waited, WaitTables
from pyprof.units import counted, duration, share

_WAITS, _HOLDERS, _TASKS = 6, 3, 6

_REASONS = {
    Reason.GIL: "the GIL",
    Reason.LOCK: "a lock",
    Reason.SLEEP: "sleep",
    Reason.FILE: "file I/O",
    Reason.NETWORK: "the network",
    Reason.PIPE: "a pipe",
    Reason.TERMINAL: "the terminal",
    Reason.CHILD: "a child",
    Reason.RUNNABLE: "a free CPU",
    Reason.STOPPED: "SIGCONT",
    Reason.OTHER: "something else",
    Reason.UNKNOWN: "not known",
}


class ThreadStates(Section):
    def lines(self, process: Process) -> list[str]:
        waits = self._bundle.tables(WaitTables).by_process.get(process.id, ())
        running_ns = self._running_ns(process)
        total_ns = running_ns + sum(waited.time_ns for waited in waits)
        if not total_ns:
            return ["THREAD STATES  none seen"]
        threads = {thread.tid for thread in self._bundle.threads if thread.process == process.id}
        lines = [f"THREAD STATES  {duration(total_ns)} of wall time in {counted(len(threads), 'thread')}"]
        lines += layout.wrapped(_split(running_ns, waits))
        if collecting_ns := self._collecting.time_ns(process):
            lines += layout.wrapped(
                f"Garbage collection took {duration(collecting_ns)}, {share(collecting_ns, running_ns)} "
                "of the running time."
            )
        if longest := self._longest(waits, _WAITS, total_ns):
            titles = ("Wall", "Time", "Waits for", "Function", "Where")
            lines += ["", *layout.table(">><<<", [titles, *longest])]
        if holders := self._holders(waits, total_ns):
            lines += ["", f"{layout.INDENT}Who held the GIL meanwhile, by that thread's last stack"]
            lines += layout.table(">><<<", holders)
        return lines + _tasks(self._bundle, process, self._user_frame)

    def headline(self) -> list[str]:
        waits = [waited for each in self._bundle.tables(WaitTables).by_process.values() for waited in each]
        running_ns = sum(map(self._running_ns, self._bundle.processes))
        total_ns = running_ns + sum(waited.time_ns for waited in waits)
        if not waits:
            return []
        lines = layout.wrapped(f"{duration(total_ns)} of wall time: {_split(running_ns, waits)}", "")
        for _, time, reason, function, where in self._longest(waits, 1, 0):
            lines.append(layout.clipped(f"Most waiting: {time} for {reason} in {function} {where}"))
        return lines

    @cached_property
    def _collecting(self) -> analysis.Collecting:
        return analysis.Collecting(self._bundle)

    def _running_ns(self, process: Process) -> int:
        samples = usage.intervals(self._bundle, process)
        return samples * self._bundle.recording.interval_ns

    def _longest(self, waits: Sequence[Waited], most: int, total_ns: int) -> list[tuple[str, ...]]:
        """The longest for each reason comes first, so that a crowd of idle threads hides no other."""
        time_ns: Counter[tuple[Reason, Frame]] = Counter()
        for waited in waits:
            time_ns[waited.reason, self._user_frame(waited.stack)] += waited.time_ns
        lived_ns = min(self._bundle.recording.duration_ns, total_ns)
        ranked = [key for key, value in time_ns.most_common() if worth_a_row(value, lived_ns or value)]
        firsts = {key[0]: key for key in reversed(ranked)}.values()
        chosen = sorted(ranked, key=lambda key: key not in firsts)[:most]
        return [
            (
                share(time_ns[key], total_ns or time_ns[key]),
                duration(time_ns[key]),
                _REASONS[key[0]],
                *code_names.named(key[1]),
            )
            for key in ranked
            if key in chosen
        ]

    def _holders(self, waits: Sequence[Waited], total_ns: int) -> list[tuple[str, ...]]:
        names = {thread.id: f"{thread.name} (tid {thread.tid})" for thread in self._bundle.threads}
        time_ns: Counter[tuple[str, ...]] = Counter()
        for waited in waits:
            if waited.reason is Reason.GIL:
                holder = waited.holder_stack
                where = code_names.named(self._user_frame(holder)) if holder else ("not known", "")
                time_ns[*where, names.get(waited.holder_thread or 0, "")] += waited.time_ns
        if not worth_a_row(time_ns.total(), min(self._bundle.recording.duration_ns, total_ns)):
            return []
        return [
            (share(value, time_ns.total()), duration(value), *key)
            for key, value in time_ns.most_common(_HOLDERS)
        ]


def _split(running_ns: int, waits: Sequence[Waited]) -> str:
    reasons = analysis.by_reason(waits)
    total_ns = running_ns + reasons.total()
    parts = ", ".join(
        f"{_REASONS[reason]} {share(value, total_ns)}" for reason, value in reasons.most_common()
    )
    return f"running {share(running_ns, total_ns)}" + (f"; waiting for {parts}" if parts else "")


def _tasks(bundle: Bundle, process: Process, user_frame: Callable[[int], Frame]) -> list[str]:
    """Which of asyncio's tasks were suspended longest, and at which line."""
    time_ns: Counter[tuple[str, Function | None, Frame]] = Counter()
    names = defaultdict(set)
    for suspended in analysis.suspensions(bundle, process):
        key = suspended.family, suspended.coroutine, user_frame(suspended.stack)
        time_ns[key] += suspended.time_ns
        names[key].add(suspended.name)
    if not time_ns:
        return []
    rows = [("Time", "Names", "Task", "Coroutine", "Awaits in", "Where")]
    for key, value in time_ns.most_common(_TASKS):
        family, coroutine, (function, line) = key
        rows.append(
            (
                duration(value),
                f"{len(names[key]):,}",
                family if len(names[key]) > 1 else min(names[key]),
                coroutine.name if coroutine else "",
                function.name,
                code_names.line_place(function.file, line) if function.file else "",
            )
        )
    opening = f"asyncio tasks were suspended for {duration(time_ns.total())} in all, apart from thread time."
    return [
        "",
        *layout.wrapped(" ".join([opening, *_exactness(bundle, process, time_ns.total())])),
        *layout.table(">><<<<", rows),
    ]


def _exactness(bundle: Bundle, process: Process, total_ns: int) -> list[str]:
    sentences = []
    if passes := bundle.tables(WaitTables).task_passes.get(process.id):
        sentences.append(
            f"They were read every {duration(passes.mean_gap_ns)}, "
            f"and at worst {duration(passes.longest_gap_ns)} apart."
        )
        if passes.failures:
            sentences.append(
                f"{counted(passes.failures, 'reading')} of {passes.passes:,} may have missed some."
            )
    if unread_ns := analysis.unread_ns(bundle, process):
        sentences.append(f"For {share(unread_ns, total_ns)} of the time the await chain was not read.")
    return sentences
