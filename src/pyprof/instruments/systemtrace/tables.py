"""Reads the tables of -systemtrace, and gives their totals and what was lost."""

import itertools
from array import array
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from pyprof.bundle.contents import NO_STACK
from pyprof.bundle.model import Marker, Process
from pyprof.bundle.reader import Bundle
from pyprof.bundle.scope import Period, Scope, TimeRanges
from pyprof.bundle.tables import Tables, Weight, within
from pyprof.instruments.systemtrace.rows import Tallied
from pyprof.instruments.systemtrace.timed_calls import unlisted
from pyprof.units import counted

SLOW_CALL_NS = 1_000_000
_SLOWEST_KEPT = 20
STATES = (Tallied.RUNNING, Tallied.BLOCKED, Tallied.RUNNABLE, Tallied.PREEMPTED)


@dataclass(frozen=True, slots=True)
class Total:
    """Of one process: a system call, a scheduling state, or a kind of fault or loss."""

    kind: Tallied
    call: str | None
    count: int
    errors: int
    total_ns: int
    longest_ns: int


class Call(NamedTuple):
    start_ns: int
    duration_ns: int
    thread: int
    name: str
    result: int | None
    error: str | None
    stack: int | None
    file: str | None


class TraceTables(Tables):
    @cached_property
    def totals(self) -> Mapping[int | None, Sequence[Total]]:
        """By process; None for what was lost without its process being known."""
        columns = "process, kind, call, sum(count), sum(errors), sum(total_ns), max(longest_ns)"
        found = defaultdict(list)
        with self._reading():
            for process, kind, *rest in self._rows("trace_totals", columns, "GROUP BY 1, 2, 3"):
                found[process].append(Total(Tallied(kind), *rest))
        return found

    @cached_property
    def slowest_calls(self) -> Mapping[int, Sequence[Call]]:
        """By process, longest first."""
        found: dict[int, list[Call]] = defaultdict(list)
        for call in self._calls(f"WHERE duration_ns >= {SLOW_CALL_NS} ORDER BY duration_ns DESC"):
            if len(calls := found[self._process_of(call.thread)]) < _SLOWEST_KEPT:
                calls.append(call)
        return found

    def longest_calls(self, threads: Collection[int], period: Period, most: int) -> list[Call]:
        """Those that began in the period, longest first."""
        chosen = f"thread IN ({', '.join(map(str, threads))}) AND {within('start_ns', period)}"
        return list(
            self._calls(f"WHERE {chosen} AND duration_ns >= 0 ORDER BY duration_ns DESC LIMIT {most}")
        )

    def _calls(self, clauses: str) -> Iterator[Call]:
        return map(Call._make, self._rows("syscalls", ", ".join(Call._fields), clauses))

    def calls_by_stack(self, process: Process, scope: Scope) -> Mapping[int, int]:
        """By stack, the number of system calls. A period is exact only to a tenth of a second."""
        return self._counts_by_stack("trace_totals", "kind", Tallied.CALL, process.id, scope)

    def calls_inside(self, thread: int, ranges: TimeRanges, period: Period) -> Counter[int]:
        """By stack, those of a thread's calls that have a row, and began in some stretches of time."""
        starts_ns, stacks = self._timed_calls.get(thread, ((), ()))
        calls: Counter[int] = Counter()
        for start_ns, end_ns in ranges.parts_of(*period):
            calls.update(stacks[bisect_left(starts_ns, start_ns) : bisect_left(starts_ns, end_ns)])
        return calls

    @cached_property
    def _timed_calls(self) -> Mapping[int, tuple["array[int]", "array[int]"]]:
        """A row has its caller's stack, if any. The totals have that with the call on top."""
        assert self._stacks
        stacks, with_call = self._stacks(), {}
        for call, stack in self._rows(
            "trace_totals", "DISTINCT call, stack", "WHERE call IS NOT NULL AND stack > 0"
        ):
            caller = stacks.nodes[stack][0]
            frames = stacks.locations[stacks.nodes[caller][1]] if caller != NO_STACK else ()
            is_unread = not frames or frames[-1].function.name == Marker.UNREAD
            with_call[call, caller] = with_call[call, None if is_unread else caller] = stack
        calls: dict[int, tuple[array[int], array[int]]] = defaultdict(lambda: (array("q"), array("q")))
        columns, clauses = "thread, start_ns, name, stack", "WHERE duration_ns >= 0 ORDER BY start_ns"
        for thread, start_ns, name, stack in self._rows("syscalls", columns, clauses):
            calls[thread][0].append(start_ns)
            calls[thread][1].append(with_call.get((name, stack), NO_STACK))
        return calls

    def call_weights(self) -> Iterator[Weight]:
        clauses = "WHERE kind = 'call' AND count > 0 AND stack IS NOT NULL AND thread IS NOT NULL"
        return self._rows("trace_totals", "time_ns, thread, stack, count", clauses)

    def timed_call_weights(self) -> Iterator[Weight]:
        """A call that has a row counts at its start, and any other at its poll."""

        def listed() -> Iterator[tuple[int, tuple[int, int], Sequence[int]]]:
            for thread, (starts_ns, stacks) in self._timed_calls.items():
                for start_ns, stack in zip(starts_ns, stacks, strict=True):
                    yield start_ns, (thread, stack), (1,)

        polls = (
            (time_ns, (thread, stack), (count,)) for time_ns, thread, stack, count in self.call_weights()
        )
        for time_ns, key, [count] in itertools.chain(listed(), unlisted(polls, listed)):
            if key[1] != NO_STACK:
                yield time_ns, *key, count

    def listed_calls(self) -> Iterator[tuple[int, int, int, str, int]]:
        """Start, length, thread and name of each system call that has a row, and whether it failed."""
        columns = "start_ns, duration_ns, thread, name, error IS NOT NULL"
        return self._rows("syscalls", columns, "WHERE duration_ns >= 0")

    def scheduling(self) -> Iterator[tuple[int, int, int, str]]:
        """Start, end, thread and state."""
        return self._rows("scheduling", "start_ns, end_ns, thread, state")

    def total_rows(self) -> Iterator[tuple[int, int, int | None, Total]]:
        """Time, process and thread, and what was added up then; of known processes."""
        columns = "time_ns, process, thread, kind, call, count, errors, total_ns, longest_ns"
        with self._reading():
            rows = self._rows("trace_totals", columns, "WHERE process IS NOT NULL")
            for time_ns, process, thread, kind, *rest in rows:
                yield time_ns, process, thread, Total(Tallied(kind), *rest)

    def losses(self) -> Iterator[tuple[int, int | None, int]]:
        """Time, process, and the records of the system trace that the kernel dropped."""
        clauses = "WHERE kind = 'lost' AND count > 0"
        return self._rows("trace_totals", "time_ns, process, count", clauses)


def by_ptrace(bundle: Bundle) -> bool:
    """Then scheduling is not known, but for the time spent on a run queue."""
    return any(notice.code == "trace-by-ptrace" for notice in bundle.warnings)


@dataclass(frozen=True)
class TraceTotals:
    totals: Sequence[Total]

    @classmethod
    def of(cls, bundle: Bundle, process: Process | None = None) -> "TraceTotals":
        totals = bundle.tables(TraceTables).totals
        return cls(
            totals.get(process.id, ()) if process else [each for some in totals.values() for each in some]
        )

    @property
    def calls(self) -> list[Total]:
        """By falling time. A call has an entry for each process that made it."""
        calls = [total for total in self.totals if total.kind is Tallied.CALL]
        return sorted(calls, key=lambda call: (-call.total_ns, call.call or ""))

    @property
    def run_queue_ns(self) -> int:
        return self.time_ns(Tallied.RUNNABLE, Tallied.PREEMPTED)

    def count(self, *kinds: Tallied) -> int:
        return sum(total.count for total in self.totals if total.kind in kinds)

    def time_ns(self, *kinds: Tallied) -> int:
        return sum(total.total_ns for total in self.totals if total.kind in kinds)

    def longest_ns(self, *kinds: Tallied) -> int:
        return max((total.longest_ns for total in self.totals if total.kind in kinds), default=0)


def losses(bundle: Bundle) -> list[str]:
    traced, sentences = TraceTotals.of(bundle), []
    if lost := traced.count(Tallied.LOST):
        sentences.append(
            f"The kernel dropped {counted(lost, 'record')} of the system trace because pyprof could not keep "
            "up, so its totals are too low. Leave a CPU free for pyprof, or use --trigger ptrace."
        )
    if quick := traced.count(Tallied.UNLISTED):
        sentences.append(
            f"{quick:,} quick calls, context switches and faults came too fast to be stored one by one. "
            "They are in the totals, but not on the timeline."
        )
    return sentences
