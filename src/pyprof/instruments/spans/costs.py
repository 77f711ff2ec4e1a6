"""What single spans spent their time on, by reason and by stack."""

import itertools
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from pyprof.analysis.blame import blame_of
from pyprof.analysis.ownership import ownership_of
from pyprof.analysis.profile import call_tree_of
from pyprof.bundle.model import Frame, Kind, Thread
from pyprof.bundle.reader import Bundle, per_bundle
from pyprof.bundle.scope import TimeRanges
from pyprof.instruments.spans.owners import Owner, Work
from pyprof.instruments.spans.tables import SpanTables
from pyprof.instruments.time import THREAD_STATES, TIME_PROFILER
from pyprof.instruments.time.rows import Reason
from pyprof.instruments.time.tables import WaitTables

CPU, SUSPENDED = "cpu", "suspended"
"""These two, and each `Reason`, are what time can go to."""
QUEUEING = frozenset({SUSPENDED, Reason.GIL, Reason.RUNNABLE})
"""Time that may be due to other work, and not to the span's own."""
_WORDS: Mapping[str, str] = {
    CPU: "computing",
    SUSPENDED: "awaiting",
    Reason.GIL: "waiting for the GIL",
    Reason.LOCK: "waiting for a lock",
    Reason.SLEEP: "sleeping",
    Reason.FILE: "waiting for a file",
    Reason.NETWORK: "waiting for the network",
    Reason.PIPE: "waiting for a pipe",
    Reason.TERMINAL: "waiting for the terminal",
    Reason.CHILD: "waiting for a child",
    Reason.RUNNABLE: "waiting for a free CPU",
    Reason.STOPPED: "stopped",
}
_NO_WORK = Work()
_DATED_BACK_NS = 15_000_000
"""A wait that began more than this before a span is not the span's: its end was only seen late."""


class Occurrence(NamedTuple):
    """One span."""

    process: int
    tid: int
    start_ns: int
    end_ns: int
    owner: Owner | None = None

    @classmethod
    def of(cls, owner: Owner) -> "Occurrence":
        return cls(owner.process, owner.tid, owner.start_ns, owner.end_ns, owner)

    @property
    def length_ns(self) -> int:
        return self.end_ns - self.start_ns


class Cost(NamedTuple):
    reason: str
    frame: Frame

    @property
    def doing(self) -> str:
        return _WORDS.get(self.reason, "waiting")


class _Waits:
    """One thread's. They may overlap a little, so the latest end so far is what is searched."""

    def __init__(self, rows: list[tuple[int, int, Reason, int]]) -> None:
        self._rows = sorted(rows)
        self._starts_ns = [row[0] for row in self._rows]
        self._latest_ends_ns = list(itertools.accumulate((row[1] for row in self._rows), max))

    def within(self, start_ns: int, end_ns: int, since_ns: int) -> Iterator[tuple[Reason, int, int]]:
        """Of those that began from `since_ns` on."""
        first = max(bisect_right(self._latest_ends_ns, start_ns), bisect_left(self._starts_ns, since_ns))
        last = bisect_left(self._starts_ns, end_ns)
        for began_ns, ended_ns, reason, stack in self._rows[first:last]:
            if (time_ns := min(ended_ns, end_ns) - max(began_ns, start_ns)) > 0:
                yield reason, stack, time_ns


class Costs:
    def __init__(self, bundle: Bundle) -> None:
        self._bundle, self._tables = bundle, bundle.tables(SpanTables)
        self._threads: dict[tuple[int, int], list[Thread]] = defaultdict(list)
        for thread in bundle.threads:
            self._threads[thread.process, thread.tid].append(thread)
        self._frames: dict[int, Sequence[Frame]] = {}

    def whole(self, name: str, processes: Iterable[int]) -> list[Occurrence]:
        """The spans of a name that have both ends in the recording, and whose work can be told."""
        found = []
        for process in processes:
            owners = self._tables.named_owners.get((process, name), ())
            found += [Occurrence.of(each) for each in owners if each.is_whole]
            if nested := self._tables.named.get(process, {}).get((name, "span")):
                others = nested.partial | {(each.start_ns, each.end_ns) for each in owners}
                for tid in nested.times_ns:
                    found += [
                        Occurrence(process, tid, *pair) for pair in nested.pairs(tid) if pair not in others
                    ]
        return found

    def frames(self, stack: int) -> Sequence[Frame]:
        """The program's own, outermost first, each function once. With none, the frame that is blamed."""
        if (frames := self._frames.get(stack)) is None:
            calls, owners = call_tree_of(self._bundle), ownership_of(self._bundle)
            path = (calls.frames[label] for label in calls.tree.path(calls.folded[stack][0]))
            own = {frame.function: frame for frame in path if owners.is_own(frame.function)}
            found = list(own.values()) or [blame_of(self._bundle).frame(stack)]
            if not own and owners.has_own_python and found[0].function.kind is not Kind.PYTHON:
                found = []  # Its Python frames were not read, and futex_wait is no cause.
            frames = self._frames[stack] = [each for each in found if each.function.kind is not Kind.MARKER]
        return frames

    def by_stack(self, span: Occurrence) -> Counter[tuple[str, int]]:
        """Nanoseconds by reason and stack. The occurrence may be cut to a part of its owner's time."""
        spent: Counter[tuple[str, int]] = Counter()
        work = self._tables.work.get(span.owner, _NO_WORK) if span.owner else _NO_WORK
        by_tid: dict[int, list[tuple[int, int]]] = defaultdict(list)
        if not span.owner or span.owner.has_thread:
            by_tid[span.tid].append((span.start_ns, span.end_ns))
        for tid, start_ns, end_ns in work.running:
            if start_ns < span.end_ns and end_ns > span.start_ns:
                by_tid[tid].append((max(start_ns, span.start_ns), min(end_ns, span.end_ns)))
        for tid, pairs in by_tid.items() if self._bundle.ran(TIME_PROFILER) else ():
            for thread in self._threads.get((span.process, tid), ()):
                self._add_thread(spent, thread, pairs, (span.owner or span).start_ns - _DATED_BACK_NS)
        for stack, start_ns, end_ns in work.suspended:
            spent[SUSPENDED, stack] += max(min(end_ns, span.end_ns) - max(start_ns, span.start_ns), 0)
        return +spent

    def _add_thread(
        self, spent: Counter[tuple[str, int]], thread: Thread, pairs: list[tuple[int, int]], since_ns: int
    ) -> None:
        for stack, samples in self._tables.samples_inside(thread, TimeRanges(pairs)).items():
            spent[CPU, stack] += samples * self._bundle.recording.interval_ns
        if waits := self._waits.get(thread.id):
            for reason, stack, time_ns in (each for pair in pairs for each in waits.within(*pair, since_ns)):
                spent[reason, stack] += time_ns

    @cached_property
    def _waits(self) -> Mapping[int, _Waits]:
        rows = defaultdict(list)
        if self._bundle.ran(THREAD_STATES):
            for start_ns, end_ns, thread, stack, reason, _ in self._bundle.tables(WaitTables).rows():
                rows[thread].append((start_ns, end_ns, reason, stack))
        return {thread: _Waits(some) for thread, some in rows.items()}


@per_bundle
def costs_of(bundle: Bundle) -> Costs:
    return Costs(bundle)
