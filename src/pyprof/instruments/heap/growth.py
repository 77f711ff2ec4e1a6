"""Finds the lines whose held bytes keep growing. docs/internals/memory.md explains the rule."""

import bisect
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise

from pyprof.analysis.blame import blame_of
from pyprof.bundle.model import Frame, Process
from pyprof.bundle.reader import Bundle, per_bundle
from pyprof.instruments.heap import ALLOCATIONS
from pyprof.instruments.heap.tables import Change, HeapTables

SHORTEST_NS = 500_000_000
"""Growth over less time than this says nothing."""

_PARTS = 3
_WIND_DOWN = 0.05
_SHORTEST_SHARE = 0.25
_LEAST_BYTES = 16 * 1024
_LEAST_OF_EVEN_RISE = 0.25
_DEVIATIONS = 3
_MANY_RISES, _SLIGHT_FALL = 12, 0.05


@dataclass(frozen=True)
class Growth:
    frame: Frame
    stack: int
    """Of the line's stacks, the one that grew most."""
    bytes_per_second: float
    grown_bytes: int
    """Over the whole recording."""
    points: Sequence[tuple[int, int]]
    """A time, and what the line held by then beyond what it held at the recording's start."""
    late_stacks: frozenset[int]
    """Of the line's stacks, those that still grew in the last two of the parts that were judged."""

    @property
    def is_freed_at_last(self) -> bool:
        """Whether the program let go of most of it as it wound down."""
        return 2 * self.points[-1][1] < self.grown_bytes


def watched_ns(bundle: Bundle, process: Process) -> int:
    heap = bundle.tables(HeapTables).heaps.get(process.id)
    return heap.end_ns - max(heap.start_ns, bundle.recording.start_ns) if heap else 0


def growing(bundle: Bundle, process: Process) -> list[Growth]:
    """The fastest first."""
    tables = bundle.tables(HeapTables)
    if (span_ns := watched_ns(bundle, process)) < SHORTEST_NS:
        return []
    end_ns = tables.heaps[process.id].end_ns - int(_WIND_DOWN * span_ns)
    changes = tables.changes.get(process.id, ())
    times = sorted({change.time_ns for change in changes if change.time_ns < end_ns} | {end_ns})
    blame, by_frame = blame_of(bundle), defaultdict(list)
    for change in changes:
        by_frame[blame.frame(change.stack)].append(change)
    shortest_ns = max(int(_SHORTEST_SHARE * span_ns), SHORTEST_NS // 2)
    found = (_growth(frame, some, times, shortest_ns) for frame, some in by_frame.items())
    return sorted(filter(None, found), key=lambda growth: -growth.bytes_per_second)


def _growth(frame: Frame, changes: Sequence[Change], times: Sequence[int], shortest_ns: int) -> Growth | None:
    first_ns, end_ns = changes[0].time_ns, times[-1]
    held = [0, *accumulate(change.held_bytes for change in changes)]
    if end_ns - first_ns < shortest_ns or max(held) < _LEAST_BYTES:
        return None
    changed_at = [change.time_ns for change in changes]

    def held_at(time_ns: int) -> int:
        return held[bisect.bisect_right(changed_at, time_ns)]

    from_ns = first_ns + (end_ns - first_ns) // 3
    edges = [from_ns + (end_ns - from_ns) * part // _PARTS for part in range(_PARTS + 1)]
    # The least that was held in each part, so that what comes and goes does not count.
    floors = [
        min(held[bisect.bisect_right(changed_at, start) : bisect.bisect_right(changed_at, end) + 1])
        for start, end in pairwise(edges)
    ]
    floors.append(held_at(end_ns))
    rise = floors[-2] - floors[0]
    least_step = _LEAST_OF_EVEN_RISE * rise / (_PARTS - 1)
    if floors[-1] - floors[0] < _LEAST_BYTES or any(b - a <= least_step for a, b in pairwise(floors)):
        return None
    steps = _steps(changes, from_ns, end_ns)
    noise = 0 if _only_rises(steps) else _noise(changes, from_ns, edges[-2])
    if rise <= max(_DEVIATIONS * noise, _blur(steps)):
        return None
    judged = [time_ns for time_ns in times if from_ns <= time_ns < end_ns]
    if len(judged) < 2:
        return None
    slope = statistics.linear_regression(judged, [held_at(time_ns) for time_ns in judged]).slope
    stacks: Counter[int] = Counter()
    late: Counter[int] = Counter()
    for change in changes:
        stacks[change.stack] += change.held_bytes
        if edges[1] < change.time_ns <= end_ns:
            late[change.stack] += change.held_bytes
    points = list(dict(zip(changed_at, held[1:], strict=True)).items())
    grown_bytes = max(held[-1], floors[-1])
    growth = Growth(frame, stacks.most_common(1)[0][0], slope * 1e9, grown_bytes, points, frozenset(+late))
    return growth if slope > 0 else None


def _steps(changes: Sequence[Change], from_ns: int, until_ns: int) -> Counter[int]:
    """By the time of a reading, how much more was held than at the one before."""
    steps: Counter[int] = Counter()
    for change in changes:
        if from_ns < change.time_ns <= until_ns:
            steps[change.time_ns] += change.held_bytes
    return steps


def _only_rises(steps: Counter[int]) -> bool:
    """Sampling moves a steady level down as often as up, however much else the line allocates and frees."""
    return len(+steps) >= _MANY_RISES and (-steps).total() <= _SLIGHT_FALL * (+steps).total()


def _blur(steps: Counter[int]) -> float:
    """How far the readings can miss a batch's low point: the next batch has begun by the time of one."""
    rises, falls = (+steps).values(), (-steps).values()
    return min(statistics.median(rises), statistics.median(falls)) if rises and falls else 0


def _noise(changes: Sequence[Change], from_ns: int, until_ns: int) -> float:
    """How far sampling alone moves a steady level: only blocks that were freed and replaced can."""
    level = replaced = 0
    for change in changes:
        if change.time_ns <= until_ns:
            level += change.step_bytes * change.held_bytes
            if change.time_ns > from_ns:
                replaced += change.step_bytes * (change.allocated_bytes - change.held_bytes)
    return math.sqrt(2 * max(min(level, replaced), 0))


@per_bundle
def growths(bundle: Bundle) -> Sequence[tuple[int, Growth]]:
    """Of all processes, each with its process's ID, the fastest first."""
    processes = bundle.processes if bundle.ran(ALLOCATIONS) else ()
    found = [(each.id, growth) for each in processes for growth in growing(bundle, each)]
    return sorted(found, key=lambda pair: -pair[1].bytes_per_second)
