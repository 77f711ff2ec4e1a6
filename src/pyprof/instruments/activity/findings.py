"""The findings of -activitymonitor: memory and open descriptors that keep growing."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise

from pyprof.analysis.findings import Evidence, Finding, subject
from pyprof.bundle.model import Process
from pyprof.bundle.reader import Bundle, per_bundle
from pyprof.instruments.activity.rows import Activity
from pyprof.instruments.activity.tables import ActivityTables, highest
from pyprof.instruments.heap import LEAKS
from pyprof.units import duration, size

LEAST_GROWTH_BYTES = 16 << 20
LEAST_GROWTH_SHARE = 0.2
LEAST_DESCRIPTORS = 50

_SHORTEST_NS = 10**9
_PARTS = 5
_POLLS = 50


def growing_memory(bundle: Bundle) -> Iterator[Finding]:
    """Where the heap was watched and a line is to blame, that is the finding instead."""
    rises = [
        (rise, process, first, time_ns)
        for process, first, rise, time_ns in _steady_rises(bundle, "rss_bytes")
        if rise >= max(LEAST_GROWTH_BYTES, LEAST_GROWTH_SHARE * first)
    ]
    if not rises:
        return
    from pyprof.instruments.heap.growth import growths  # Most recordings' closing lines do without it.

    if not growths(bundle):
        rise, process, first, time_ns = max(rises, key=lambda each: each[0])
        advice = "" if bundle.ran(LEAKS) else " Record with -leaks to see which line holds it."
        yield Finding(
            "growing-memory",
            "Memory",
            rise / (first + rise) / 2,
            ("The memory of ", *subject(bundle, process), f" grows by {size(round(rise * 1e9 / time_ns))}/s"),
            f"RSS rose steadily from {size(first)} to {size(first + rise)} in {duration(time_ns)}.{advice}",
            Evidence("processes", process=process.id),
        )


def growing_descriptors(bundle: Bundle) -> Iterator[Finding]:
    rises = [each for each in _steady_rises(bundle, "descriptors") if each[2] >= LEAST_DESCRIPTORS]
    if rises:
        process, first, rise, time_ns = max(rises, key=lambda each: each[2])
        yield Finding(
            "growing-descriptors",
            "Files",
            0.2,
            (*subject(bundle, process), " keeps opening more descriptors than it closes"),
            f"They rose steadily from {first:,} to {first + rise:,} in {duration(time_ns)}.",
            Evidence("processes", process=process.id),
        )


@per_bundle
def _polls(bundle: Bundle) -> Mapping[int, Sequence[Activity]]:
    return bundle.tables(ActivityTables).polls(_POLLS)


def _steady_rises(bundle: Bundle, column: str) -> Iterator[tuple[Process, int, int, int]]:
    """Process, first level, rise and time. The first fifth of a life is start-up, and does not count."""
    for number, polls in _polls(bundle).items():
        peaks = _peaks(polls, column)
        if len(peaks) == _PARTS and polls[-1].time_ns - polls[0].time_ns >= _SHORTEST_NS:
            (start_ns, first), (end_ns, last) = peaks[0], peaks[-1]
            steps = [after[1] - before[1] for before, after in pairwise(peaks)]
            if end_ns > start_ns and min(steps) > (last - first) / len(steps) / 4:
                yield bundle.process_by_id[number], first, last - first, end_ns - start_ns


def _peaks(polls: Sequence[Activity], column: str) -> list[tuple[int, int]]:
    """For each part of the polls, when it ended and its highest reading."""
    parts = (polls[len(polls) * part // _PARTS : len(polls) * (part + 1) // _PARTS] for part in range(_PARTS))
    return [(part[-1].time_ns, peak) for part in parts if (peak := highest(part, column)) is not None]


RULES = (growing_memory, growing_descriptors)
