"""The section of -allthreadstates: what threads and asyncio's tasks waited for, and where."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property

from pyprof import layout
from pyprof.analysis import code_names
from pyprof.analysis.selection import Selection, selected_processes, selected_threads
from pyprof.bundle.model import Frame, Function, Process, Thread
from pyprof.bundle.reader import Bundle
from pyprof.bundle.scope import EVERYTHING
from pyprof.formats.summary.hot_tables import worth_a_row
from pyprof.formats.summary.section import Section
from pyprof.instruments.time import analysis
from pyprof.instruments.time.account import Account, account_of
from pyprof.instruments.time.rows import Reason
from pyprof.instruments.time.tables import Waited, WaitTables
from pyprof.instruments.time.wait_roles import REASONS, PlacedWait, Role, in_brief
from pyprof.units import counted, duration, share

_WAITS, _HOLDERS, _TASKS, _IDLE_PLACES = 8, 3, 6, 3
_THREAD_WIDTH = 24


class ThreadStates(Section):
    def lines(self, process: Process) -> list[str]:
        return self.combined(Selection(processes=frozenset({process.id})))

    def combined(self, selection: Selection) -> list[str]:
        bundle, account = self._bundle, account_of(self._bundle, selection)
        processes, waits = selected_processes(bundle, selection), [each.waited for each in account.waits]
        running_ns = account.cpu_ns
        if not (total_ns := running_ns + sum(waited.time_ns for waited in waits)):
            return ["THREAD STATES  none seen"]
        threads = {(thread.process, thread.tid) for thread in selected_threads(bundle, selection)}
        lines = [f"THREAD STATES  {duration(total_ns)} of wall time in {counted(len(threads), 'thread')}"]
        lines += layout.wrapped(_split(running_ns, waits))
        if collecting_ns := sum(self._collecting.time_ns(each, selection.scope) or 0 for each in processes):
            lines += layout.wrapped(
                f"Garbage collection took {duration(collecting_ns)}, {share(collecting_ns, running_ns)} "
                "of the running time."
            )
        lines += self._idle(account.waiting(Role.IDLE))
        lines += self._longest(account, total_ns)
        if holders := self._holders(waits, total_ns):
            lines += ["", f"{layout.INDENT}Who held the GIL meanwhile, by that thread's last stack"]
            lines += layout.table(">><<<", holders)
        if len(processes) == 1 and selection.scope == EVERYTHING:
            lines += _tasks(bundle, processes[0], self._user_frame)
        return lines

    @cached_property
    def _collecting(self) -> analysis.Collecting:
        return analysis.Collecting(self._bundle)

    def _frame(self, wait: PlacedWait) -> Frame:
        return wait.found.line or wait.found.callee or self._user_frame(wait.waited.stack)

    def _idle(self, waits: Sequence[PlacedWait]) -> list[str]:
        places: Counter[str] = Counter()
        for each in waits:
            name = each.found.line.function.name if each.found.line else each.found.library
            places[name or "native code"] += each.waited.time_ns
        if not worth_a_row(places.total(), self._bundle.recording.duration_ns) or not places:
            return []
        names = [name for name, _ in places.most_common(_IDLE_PLACES)] + ["…"] * (len(places) > _IDLE_PLACES)
        threads = counted(len({each.waited.thread for each in waits}), "thread")
        text = f"Set aside: {threads} idle for {duration(places.total())}, in {', '.join(names)}"
        return [layout.clipped(layout.INDENT + text)]

    def _longest(self, account: Account, total_ns: int) -> list[str]:
        """The threads of a pool that wait at one line share a row. A wait for a free CPU has no line."""
        time_ns: Counter[tuple[str, Frame, str]] = Counter()
        threads = defaultdict(set)
        for each in account.waits:
            if each.role is not Role.IDLE and each.waited.reason is not Reason.RUNNABLE:
                thread = self._bundle.thread_by_id[each.waited.thread]
                family = "main" if each.is_main else analysis.family(thread.name)
                key = in_brief(each.role, each.waited.reason), self._frame(each), family
                time_ns[key] += each.waited.time_ns
                threads[key].add(thread)
        lived_ns = min(self._bundle.recording.duration_ns, total_ns)
        ranked = [(key, value) for key, value in time_ns.most_common() if worth_a_row(value, lived_ns)]
        rows = [
            (duration(value), key[0], self._named(threads[key], key[2]), *code_names.named(key[1]))
            for key, value in ranked[:_WAITS]
        ]
        if not rows:
            return []
        lines = ["", *layout.table("><<<<", [("Time", "Waits for", "Thread", "Function", "Where"), *rows])]
        if rest := ranked[_WAITS:]:
            rest_ns = sum(value for _, value in rest)
            lines.append(
                f"{layout.INDENT}{counted(len(rest), 'shorter row')} left out, {duration(rest_ns)} in all."
            )
        return lines

    def _named(self, threads: set[Thread], family: str) -> str:
        if len(threads) > 1:
            return f"{len(threads):,} x {layout.clipped(family, _THREAD_WIDTH)}"
        [thread] = threads
        return f"{layout.clipped('main' if family == 'main' else thread.name, _THREAD_WIDTH)} ({thread.tid})"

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
        f"{REASONS[reason]} {share(value, total_ns)}" for reason, value in reasons.most_common()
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
    kinds = {"greenlets" if family.startswith("greenlet") else "asyncio tasks" for family, *_ in time_ns}
    subject = " and ".join(sorted(kinds)) if "asyncio tasks" in kinds else "Greenlets"
    opening = f"{subject} were suspended for {duration(time_ns.total())} in all, apart from thread time."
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
