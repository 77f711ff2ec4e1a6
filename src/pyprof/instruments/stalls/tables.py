"""Reads the long turns of threads, and what the threads did in them."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from operator import itemgetter
from typing import NamedTuple

from pyprof.bundle.scope import TimeRanges
from pyprof.bundle.tables import Tables
from pyprof.instruments.time.rows import Reason

_SHORTEST_SLICE_NS = 1 << 24
_MOST_SLICES = 20_000


class Turn(NamedTuple):
    start_ns: int
    end_ns: int
    thread: int
    seen_start_ns: int
    runnable_ns: int


class Waiting(NamedTuple):
    start_ns: int
    end_ns: int
    stack: int
    reason: Reason


class TurnTables(Tables):
    @cached_property
    def turns(self) -> Mapping[int, Sequence[Turn]]:
        """By thread, in order of time."""
        return self._turns("seen_start_ns < end_ns")

    @cached_property
    def unwatched(self) -> Mapping[int, Sequence[Turn]]:
        """The stretches in which the looks were too far apart. They overlap turns, and each other."""
        return self._turns("seen_start_ns >= end_ns")

    def _turns(self, condition: str) -> Mapping[int, Sequence[Turn]]:
        with self._reading():
            if not self._file.has("turns"):
                return {}
        turns = defaultdict(list)
        for row in self._rows(
            "turns", ", ".join(Turn._fields), f"WHERE end_ns > start_ns AND {condition} ORDER BY start_ns"
        ):
            turns[row[2]].append(Turn._make(row))
        return dict(turns)

    def samples_near_turns(self, threads: Collection[int]) -> Mapping[int, Sequence[tuple[int, int]]]:
        """By thread, times and stacks in order: all those in its turns, and few others."""
        slice_ns, slices = self._slices(threads)
        near = f"thread IN ({_listed(threads)}) AND time_ns / {slice_ns} IN ({slices})"
        query = f"SELECT thread, time_ns, stack FROM samples WHERE {near} AND typeof(time_ns) = 'integer'"
        samples: dict[int, list[tuple[int, int]]] = {thread: [] for thread in threads}
        with self._reading():
            for thread, time_ns, stack in self._file.select_unchecked("samples", query):
                samples[thread].append((time_ns, stack))
            for some in samples.values():
                self._require_stacks(map(itemgetter(1), some))
                some.sort(key=itemgetter(0))
        return samples

    def waits_near_turns(self, threads: Collection[int]) -> Mapping[int, Sequence[Waiting]]:
        """By thread, in order of time."""
        slice_ns, slices = self._slices(threads)
        near = (
            f"end_ns - start_ns > {slice_ns} OR start_ns / {slice_ns} IN ({slices}) "
            f"OR end_ns / {slice_ns} IN ({slices})"
        )
        clauses = f"WHERE thread IN ({_listed(threads)}) AND reason != 'runnable' AND ({near})"
        waits: dict[int, list[Waiting]] = {thread: [] for thread in threads}
        with self._reading():
            for thread, start_ns, end_ns, stack, reason in self._rows(
                "waits", "thread, start_ns, end_ns, stack, reason", clauses
            ):
                waits[thread].append(Waiting(start_ns, end_ns, stack, Reason(reason)))
        return {thread: sorted(some) for thread, some in waits.items()}

    def _slices(self, threads: Collection[int]) -> tuple[int, str]:
        """The length of a slice of time, and the numbers of those that turns touch, in place of an index."""
        times = TimeRanges(
            turn[:2]
            for thread in threads
            for some in (self.turns, self.unwatched)
            for turn in some.get(thread, ())
        )
        slice_ns = max(_SHORTEST_SLICE_NS, times.ends_ns[-1] // _MOST_SLICES)
        parts = times.parts_of(0, times.ends_ns[-1])
        touched = (range(start_ns // slice_ns, end_ns // slice_ns + 1) for start_ns, end_ns in parts)
        return slice_ns, _listed({number for numbers in touched for number in numbers})

    @cached_property
    def running_tasks(self) -> Mapping[int, Sequence[tuple[int, int]]]:
        """By process, times and stacks, in order of time."""
        return self._by_process("running_tasks", "time_ns, stack", lambda *row: row, "ORDER BY time_ns")


def _listed(numbers: Collection[int]) -> str:
    return ",".join(map(str, numbers))
