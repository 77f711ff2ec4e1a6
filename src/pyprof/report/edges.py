"""What makes the selection of one bar exact, although tables are kept by slice.

A stretch of time is some whole slices and, at each end, an edge that is only part of one. The page sums the
slices from a table, and the edges from that table's events, of which it holds only those that touch an edge.
"""

import itertools
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from pyprof.bundle.scope import TimeRanges
from pyprof.report.grid import Grid
from pyprof.report.packing import Json, column

Event = tuple[int, ...]
"""A start, an end, a lane, a key, and then the amounts that count at its start."""


class LaneStretch(NamedTuple):
    lane: int
    start_ns: int
    end_ns: int


def edges_of(grid: Grid, stretch: LaneStretch) -> list[tuple[int, int]]:
    """As `splitStretch` in assets/core/selection.js."""
    _, start_ns, end_ns = stretch
    first_ns = start_ns + (grid.start_ns - start_ns) % grid.step_ns
    last_ns = min(end_ns - (end_ns - grid.start_ns) % grid.step_ns, grid.starts_ns.stop)
    parts = [(start_ns, first_ns), (last_ns, end_ns)] if first_ns < last_ns else [(start_ns, end_ns)]
    return [part for part in parts if part[0] < part[1]]


class Edges:
    def __init__(self, grid: Grid, stretches: Iterable[LaneStretch]) -> None:
        pairs: dict[int, list[tuple[int, int]]] = defaultdict(list)
        for stretch in stretches:
            pairs[stretch.lane] += edges_of(grid, stretch)
        self.by_lane = {lane: TimeRanges(some) for lane, some in pairs.items()}

    def touching(self, events: Iterable[Event]) -> Iterator[Event]:
        for event in events:
            if ranges := self.by_lane.get(event[2]):
                index = bisect_right(ranges.ends_ns, event[0])
                if index < len(ranges.ends_ns) and ranges.starts_ns[index] < max(event[1], event[0] + 1):
                    yield event


@dataclass(frozen=True)
class EventSource:
    """Where the events of one packed table come from."""

    table: Json
    read: Callable[[Edges], Iterable[Event]]
    """It may give more than those that touch the edges."""
    amounts: Sequence[str] = ()
    length: str | None = None
    """The amount that their lengths add to."""

    def pack(self, grid: Grid, events: list[Event]) -> None:
        events.sort()
        starts_ns = [max(event[0] - grid.start_ns, 0) for event in events]
        self.table["events"] = {
            "gap": column(after - before for before, after in itertools.pairwise([0, *starts_ns])),
            "length": column(max(event[1] - max(event[0], grid.start_ns), 0) for event in events),
            "lane": column(event[2] for event in events),
            "key": column(event[3] for event in events),
            "amounts": {
                name: column(event[at] for event in events) for at, name in enumerate(self.amounts, 4)
            },
            "lengthIs": self.length,
        }
