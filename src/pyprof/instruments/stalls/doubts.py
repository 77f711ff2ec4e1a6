"""What could not be judged: on a busy machine, pyprof can itself lack a CPU while a loop stands still."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from pyprof.bundle.model import Thread
from pyprof.bundle.scope import TimeRanges
from pyprof.instruments.stalls.tables import Turn


class Unjudged(NamedTuple):
    """A stretch that may or may not hold stalls."""

    thread: Thread
    start_ns: int
    end_ns: int


def unsettled(
    doubtful: Iterable[Turn],
    settled: Iterable[tuple[int, int]],
    idle: Sequence[tuple[int, int]],
    stall_ns: int,
    error_ns: int,
) -> Iterator[tuple[int, int]]:
    """The parts of the doubtful stretches that have room for a stall between settled times and idle ones."""
    known, pieces = TimeRanges(settled), []
    for start_ns, end_ns, _, seen_start_ns, runnable_ns in doubtful:
        least_ns = stall_ns - error_ns * (seen_start_ns < end_ns)  # A turn's length is measured, not a bound.
        if end_ns - start_ns - runnable_ns < least_ns:
            continue
        # An idle time from before the stretch settles nothing in it, since its end is a guess.
        first, end = (bisect_left(idle, (time_ns,)) for time_ns in (start_ns, end_ns))
        inside = TimeRanges([*known.parts_of(start_ns, end_ns), *idle[first:end]])
        for known_start_ns, known_end_ns in [*inside.parts_of(start_ns, end_ns), (end_ns, end_ns)]:
            if known_start_ns - start_ns >= least_ns:
                pieces.append((start_ns, known_start_ns))
            start_ns = known_end_ns
    merged = TimeRanges(pieces)
    return zip(merged.starts_ns, merged.ends_ns, strict=True)


def most_length_ns(period: tuple[int, int], unwatched: Sequence[Turn]) -> int:
    """The length of the unwatched stretch that reaches past both ends of a turn, or else 0."""
    start_ns, end_ns = period
    index = bisect_right(unwatched, start_ns, key=lambda each: each.start_ns) - 1
    if index < 0 or unwatched[index].end_ns < end_ns:
        return 0
    return unwatched[index].end_ns - unwatched[index].start_ns
