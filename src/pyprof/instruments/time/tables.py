"""Reads the tables of -allthreadstates: the waits of threads, and of asyncio's tasks."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from pyprof.bundle.reader import per_bundle
from pyprof.bundle.scope import ALWAYS, Period, TimeRanges
from pyprof.bundle.tables import Stretch, Tables
from pyprof.instruments.time.rows import Reason, Wait


class Waited(NamedTuple):
    """All the time that one thread waited at one stack for one reason, and, for the GIL, one holder."""

    thread: int
    stack: int
    reason: Reason
    holder_thread: int | None
    holder_stack: int | None
    time_ns: int


class TaskPasses(NamedTuple):
    time_ns: int
    process: int
    passes: int
    span_ns: int
    longest_gap_ns: int
    failures: int

    @property
    def mean_gap_ns(self) -> int:
        return self.span_ns // self.passes


class WaitTables(Tables):
    @property
    def by_process(self) -> Mapping[int, Sequence[Waited]]:
        return self.within(ALWAYS)

    @per_bundle
    def within(self, period: Period) -> Mapping[int, Sequence[Waited]]:
        """The time in which a process's threads did not run. One without waits has no entry."""
        start, end = ("start_ns", "end_ns") if period == ALWAYS else _cut_to(period)
        columns = f"thread, stack, reason, holder_thread, holder_stack, sum({end} - {start})"
        clauses = f"WHERE {end} > {start} GROUP BY 1, 2, 3, 4, 5"
        waits = defaultdict(list)
        with self._reading():
            for thread, stack, reason, *rest in self._rows("waits", columns, clauses):
                waits[self._process_of(thread)].append(Waited(thread, stack, Reason(reason), *rest))
        return dict(sorted(waits.items()))

    @per_bundle
    def waited_ns(self, period: Period) -> Mapping[int, Mapping[int, int]]:
        """By thread and then by stack."""
        waited_ns = {thread: dict[int, int]() for thread in self._threads}
        start, end = _cut_to(period)
        columns, clauses = f"thread, stack, sum({end} - {start})", f"WHERE {end} > {start} GROUP BY 1, 2"
        for thread, stack, time_ns in self._rows("waits", columns, clauses):
            waited_ns[thread][stack] = time_ns
        return waited_ns

    def waited_ns_inside(self, thread: int, ranges: TimeRanges, period: Period) -> Counter[int]:
        """By stack."""
        waited_ns: Counter[int] = Counter()
        for waited in self.inside(thread, ranges, period):
            waited_ns[waited.stack] += waited.time_ns
        return waited_ns

    def inside(self, thread: int, ranges: TimeRanges, period: Period) -> list[Waited]:
        waited_ns: Counter[tuple[Any, ...]] = Counter()
        for start_ns, end_ns, key in self._by_thread.get(thread, ()):
            start_ns, end_ns = max(start_ns, period.start_ns), min(end_ns, period.end_ns)
            if start_ns < end_ns:
                waited_ns[key] += sum(end - start for start, end in ranges.parts_of(start_ns, end_ns))
        with self._reading():
            return [
                Waited(thread, stack, Reason(reason), holder, holder_stack, time_ns)
                for (stack, reason, holder, holder_stack), time_ns in (+waited_ns).items()
            ]

    @cached_property
    def _by_thread(self) -> Mapping[int, Sequence[tuple[int, int, tuple[Any, ...]]]]:
        waits = defaultdict(list)
        for row in self._rows(
            "waits", "thread, start_ns, end_ns, stack, reason, holder_thread, holder_stack"
        ):
            waits[row[0]].append((row[1], row[2], row[3:]))
        return waits

    def touching(
        self, stacks: Collection[int], period: Period, interval_ns: int, stride: int
    ) -> Iterator[tuple[int, int, int, int]]:
        """Start, end, thread and stack of the waits at some stacks, in one interval of every `stride`."""
        start, end = _cut_to(period)
        cycle_ns = interval_ns * stride
        touches = (
            f"start_ns % {cycle_ns:d} < {interval_ns:d} OR end_ns / {cycle_ns:d} > start_ns / {cycle_ns:d}"
        )
        clauses = f"WHERE {end} > {start} AND ({touches}) AND stack IN ({','.join(map(str, stacks))})"
        return self._rows("waits", "start_ns, end_ns, thread, stack", clauses)

    def longest(self, threads: Collection[int], period: Period, most: int) -> list[Wait]:
        """The longest first, each cut to the period."""
        start, end = _cut_to(period)
        clauses = (
            f"WHERE {end} > {start} AND thread IN ({','.join(map(str, threads))}) "
            f"ORDER BY {end} - {start} DESC, id LIMIT {most:d}"
        )
        with self._reading():
            rows = self._rows("waits", f"id, {start}, {end}, thread, stack, reason", clauses)
            return [Wait._make((*row[:-1], Reason(row[-1]), None, None)) for row in rows]

    def rows(self) -> Iterator[tuple[int, int, int, int, Reason, int | None]]:
        """Start, end, thread, stack, reason, and the stack of the GIL's holder."""
        reasons = {reason.value: reason for reason in Reason}
        columns = "start_ns, end_ns, thread, stack, reason, holder_stack"
        with self._reading():
            rows = self._rows("waits", columns, "WHERE end_ns > start_ns")
            for start_ns, end_ns, thread, stack, reason, holder in rows:
                yield start_ns, end_ns, thread, stack, reasons.get(reason) or Reason(reason), holder

    @per_bundle
    def task_waits(self, period: Period) -> Mapping[int, Mapping[int, int]]:
        """By process and stack, the nanoseconds for which tasks were suspended."""
        length = f"{self._task_end(period)} - max(start_ns, {max(period.start_ns, 0)})"
        columns, clauses = f"process, stack, sum({length})", f"WHERE {length} > 0 GROUP BY 1, 2"
        waits: dict[int, dict[int, int]] = defaultdict(dict)
        for process, stack, time_ns in self._rows("task_waits", columns, clauses):
            waits[process][stack] = int(time_ns)
        return waits

    def task_rows(self) -> Iterator[Stretch]:
        return self._rows("task_waits", f"start_ns, {self._task_end(ALWAYS)}, process, stack")

    def _task_end(self, period: Period) -> str:
        """In SQL. A wait with no end lasts to the end of the recording."""
        with self._reading():
            until_ns = min(period.end_ns, self._file.recording().end_ns)
        return f"min(coalesce(end_ns, {until_ns}), {until_ns})"

    @cached_property
    def task_passes(self) -> Mapping[int, TaskPasses]:
        """For each process that had tasks, the totals of the passes over them."""
        columns = "max(time_ns), process, sum(passes), sum(span_ns), max(longest_gap_ns), sum(failures)"
        rows = self._rows("task_passes", columns, "WHERE passes > 0 GROUP BY process")
        return {row.process: row for row in map(TaskPasses._make, rows)}


def _cut_to(period: Period) -> tuple[str, str]:
    """A wait's start and end within a period, in SQL."""
    return f"max(start_ns, {period.start_ns:d})", f"min(end_ns, {period.end_ns:d})"
