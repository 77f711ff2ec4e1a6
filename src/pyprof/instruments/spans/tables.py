"""Reads the tables spans and span_gaps, and finds the samples that lie inside spans."""

from array import array
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import get_args

from pyprof.bundle.model import Thread
from pyprof.bundle.reader import per_bundle
from pyprof.bundle.scope import ALWAYS, Period, TimeRanges
from pyprof.bundle.snapshot import DamageError
from pyprof.instruments.spans.owners import OwnerTables
from pyprof.spans import Event, Gap, Kind
from pyprof.spans.records import DEFAULT_CATEGORY, parsed_args

ALL_THREADS = 0
"""In place of a tid: an asynchronous span belongs to no one thread."""

_KINDS = get_args(Kind)


@dataclass
class SpanGroup:
    """All of one process's spans that have one name and kind."""

    name: str
    kind: Kind
    times_ns: dict[int, "array[int]"] = field(default_factory=lambda: defaultdict(lambda: array("q")))
    """By tid, each span's start and then its end."""
    whole_ns: "array[int]" = field(default_factory=lambda: array("q"))
    """The length of each that has both its ends in the recording."""
    partial: set[tuple[int, int]] = field(default_factory=set)
    """The start and end of each of the others."""
    count: int = 0
    open: int = 0
    total_ns: int = 0
    own_ns: int = 0
    own_unknown: int = 0

    @classmethod
    def added_up(cls, groups: Sequence["SpanGroup"]) -> "SpanGroup":
        """Of one name and kind in several processes. Tids mean nothing there, so it has no times."""
        if len(groups) == 1:
            return groups[0]
        total = cls(groups[0].name, groups[0].kind)
        for group in groups:
            total.whole_ns += group.whole_ns
            total.count += group.count
            total.open += group.open
            total.total_ns += group.total_ns
            total.own_ns += group.own_ns
            total.own_unknown += group.own_unknown
        return total

    def pairs(self, tid: int) -> Iterator[tuple[int, int]]:
        times_ns = self.times_ns.get(tid, ())
        return zip(times_ns[::2], times_ns[1::2], strict=True)


@dataclass(frozen=True)
class PointGroup:
    """All of one process's instants, or values of a counter, that have one name."""

    name: str
    kind: Kind
    count: int
    least: float | None
    most: float | None


class SpanTables(OwnerTables):
    @cached_property
    def named(self) -> Mapping[int, Mapping[tuple[str, str], SpanGroup]]:
        """By process, and then by name and kind. Only processes that have spans are in it."""
        found: dict[int, dict[tuple[str, str], SpanGroup]] = defaultdict(dict)
        columns = "process, name, kind, tid, start_ns, max(end_ns, start_ns), own_ns, open, cut"
        rows = self._rows("spans", columns, "WHERE kind IN ('span', 'async')")
        for process, name, kind, tid, start_ns, end_ns, own_ns, is_open, cut in rows:
            named = found[process].get((name, kind)) or SpanGroup(name, kind)
            if not named.count:
                found[process][name, kind] = named
            named.times_ns[tid if kind == "span" else ALL_THREADS].extend((start_ns, end_ns))
            named.count += 1
            named.total_ns += end_ns - start_ns
            if own_ns is None:
                named.own_unknown += 1
            else:
                named.own_ns += own_ns
            if is_open or cut:
                named.open += bool(is_open)
                named.partial.add((start_ns, end_ns))
            else:
                named.whole_ns.append(end_ns - start_ns)
        return dict(found)

    @cached_property
    def points(self) -> Mapping[int, Sequence[PointGroup]]:
        clauses = "WHERE kind IN ('instant', 'counter') GROUP BY 1, 2, 3 ORDER BY 4 DESC, 2"
        return self._by_process("spans", "name, kind, count(*), min(value), max(value)", PointGroup, clauses)

    @cached_property
    def gaps(self) -> Mapping[int, Sequence[Gap]]:
        return self._by_process("span_gaps", "start_ns, end_ns, events", Gap)

    def events(self, processes: Collection[int], period: Period) -> Iterator[tuple[int, Event]]:
        """Those that touch a period, with their process, the longest first."""
        columns = "process, kind, name, category, tid, start_ns, end_ns, own_ns, open, value, args"
        clauses = (
            f"WHERE process IN ({','.join(map(str, processes))}) AND end_ns >= {period.start_ns:d} "
            f"AND start_ns < {period.end_ns:d} ORDER BY end_ns - start_ns DESC"
        )
        with self._reading():
            rows = self._rows("spans", columns, clauses)
            for process, kind, name, category, *times, is_open, value, args in rows:
                if kind not in _KINDS:
                    raise DamageError("a span is of no known kind")
                tid, start_ns, end_ns, own_ns = times
                finite = value if value is not None and abs(value) != float("inf") else None
                rest = own_ns, bool(is_open), finite, parsed_args(args)
                yield process, Event(kind, name, category or DEFAULT_CATEGORY, tid, start_ns, end_ns, *rest)

    @per_bundle
    def stretches(self, process: int, tid: int, name: str) -> TimeRanges:
        """When a thread worked for a span of this name."""
        owned = self._owned_stretches(process, name).get(tid, ())
        return TimeRanges([*owned, *self._pairs_by_time(process, tid, name)])

    def owns_moment(self, name: str, thread: Thread, serial: int, time_ns: int) -> bool:
        """For an event that knows its own asynchronous span, and so needs no sighting."""
        if self._stretches_by_time(thread.process, thread.tid, name).holds(time_ns, time_ns + 1):
            return True
        return bool(serial) and self._is_owner(name, thread.process, serial, time_ns)

    @per_bundle
    def _stretches_by_time(self, process: int, tid: int, name: str) -> TimeRanges:
        return TimeRanges(self._pairs_by_time(process, tid, name))

    def _pairs_by_time(self, process: int, tid: int, name: str) -> list[tuple[int, int]]:
        """The spans that own all that a thread does between their ends."""
        groups = self.named.get(process, {})
        pairs: list[tuple[int, int]] = []
        if nested := groups.get((name, "span")):
            pairs += nested.pairs(tid)
        # One that was made in C has no task, so it gets the whole process.
        if (process, name) not in self.named_owners and (unowned := groups.get((name, "async"))):
            pairs += unowned.pairs(ALL_THREADS)
        return pairs

    @per_bundle
    def _owned_stretches(self, process: int, name: str) -> Mapping[int, Sequence[tuple[int, int]]]:
        by_tid = defaultdict(list)
        for owner in self.named_owners.get((process, name), ()):
            for tid, start_ns, end_ns in self.work[owner].running if owner in self.work else ():
                by_tid[tid].append((start_ns, end_ns))
        return by_tid

    def suspended_ns(self, process: int, name: str, period: Period) -> Counter[int]:
        """By stack, how long the tasks of the spans of a name were suspended."""
        parts: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for owner in self.named_owners.get((process, name), ()):
            is_inner = owner.parent and any(each.name == name for each in owner.parent.lineage())
            for stack, start_ns, end_ns in (
                self.work[owner].suspended if owner in self.work and not is_inner else ()
            ):
                parts[stack].append((max(start_ns, period.start_ns), min(end_ns, period.end_ns)))
        return +Counter(
            {stack: sum(max(end - start, 0) for start, end in some) for stack, some in parts.items()}
        )

    def around(self, thread: Thread, name: str) -> TimeRanges:
        return self.stretches(thread.process, thread.tid, name)

    def touches(self, thread: Thread, name: str | None, start_ns: int, end_ns: int) -> bool:
        """Whether any of a thread's time between two moments is inside a span. With no name, it is."""
        return name is None or any(self.around(thread, name).parts_of(start_ns, end_ns))

    def samples_in(self, threads: Iterable[int], name: str, period: Period) -> Counter[int]:
        """By stack."""
        samples: Counter[int] = Counter()
        for thread in map(self._threads.__getitem__, threads):
            samples.update(self.samples_inside(thread, self.around(thread, name), period))
        return samples

    def samples_inside(
        self, thread: Thread, stretches: TimeRanges, period: Period = ALWAYS, stride: int = 1
    ) -> Counter[int]:
        """By stack. With a stride, about one sample in so many is looked at."""
        counts: Counter[int] = Counter()
        if stretches.starts_ns:
            times_ns, stacks = self._timed_samples(stride).get(thread.id, ((), ()))
            for start_ns, end_ns in stretches.parts_of(*period) if times_ns else ():
                first = bisect_left(times_ns, start_ns)
                if first < len(times_ns) and times_ns[first] < end_ns:
                    counts.update(stacks[first : bisect_left(times_ns, end_ns, first)])
        with self._reading():
            self._require_stacks(counts)
        return counts

    @per_bundle
    def _timed_samples(self, stride: int) -> Mapping[int, tuple["array[int]", "array[int]"]]:
        samples: dict[int, tuple[array[int], array[int]]] = defaultdict(lambda: (array("q"), array("q")))
        # The multiplier scatters the choice, so that it does not keep step with the threads' turns.
        clauses = f"WHERE rowid % 1000003 * 7919 % 1000003 % {stride:d} = 0 ORDER BY time_ns"
        with self._reading():
            for thread, time_ns, stack in self._file.select("samples", "thread, time_ns, stack", clauses):
                times_ns, stacks = samples[thread]
                times_ns.append(time_ns)
                stacks.append(stack)
        return samples

    def counters(self) -> Iterator[tuple[int, int, str, float]]:
        """Time, process, name and value, in order of time."""
        clauses = "WHERE kind = 'counter' AND abs(value) < 1e308 ORDER BY start_ns"
        return self._rows("spans", "start_ns, process, name, value", clauses)

    def instants(self) -> Iterator[tuple[int, int, int]]:
        """Time, process and tid."""
        return self._rows("spans", "start_ns, process, tid", "WHERE kind = 'instant'")
