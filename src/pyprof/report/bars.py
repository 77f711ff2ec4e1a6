"""Things with a start and an end that the timeline draws one by one: spans, system calls, MPI calls."""

import heapq
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from pyprof.report.draft import Draft
from pyprof.report.edges import LaneStretch
from pyprof.report.packing import Json, column
from pyprof.report.sliced_table import Numbering, packed_rows


class Bar(NamedTuple):
    lane: int
    start_ns: int
    end_ns: int
    name: str
    detail: str = ""
    frame: int | None = None
    stretches: Sequence[LaneStretch] | None = None
    """When threads worked for it. None: it has all that its thread, or its process, did meanwhile."""
    is_linked: bool = False
    """A view links to it, so it is the first to be made exact."""
    origin: object = None
    """Whatever its instrument knows it by."""


def add_bars(
    draft: Draft, name: str, longest: Iterable[Bar], all_by_row: Mapping[int, int], plural: str
) -> list[Bar]:
    """Fills `data.bars[name]`, and gives the bars in the order in which the page numbers them.

    `all_by_row` counts every one, by the row of its start, so that the rest can be shown as a count.
    """
    bars = sorted(longest, key=lambda bar: (bar.lane, bar.start_ns, -bar.end_ns))
    merged = Counter(all_by_row)
    merged.subtract(draft.grid.row(bar.start_ns, bar.lane) for bar in bars)
    if merged := +merged:
        draft.notes.append(
            f"The timeline draws the longest {len(bars):,} {plural} one by one, and the other "
            f"{merged.total():,} as a count over time."
        )
    texts = Numbering()
    draft.bars[name] = bars
    draft.data["bars"][name] = {
        "id": name,
        "lane": column(bar.lane for bar in bars),
        "start": column(max(bar.start_ns - draft.grid.start_ns, 0) for bar in bars),
        "length": column(max(bar.end_ns - max(bar.start_ns, draft.grid.start_ns), 0) for bar in bars),
        "depth": column(_depths(bars)),
        "name": column(texts[bar.name] for bar in bars),
        "detail": column(texts[bar.detail] for bar in bars),
        "frame": column(0 if bar.frame is None else bar.frame + 1 for bar in bars),
        "texts": list(texts),
        "merged": packed_rows(draft.grid, {"count": merged}),
    }
    return bars


def add_to_bars(draft: Draft, name: str, fields: Json) -> None:
    draft.data["bars"][name] |= fields


def _depths(bars: list[Bar]) -> list[int]:
    """Each takes the highest row that is free, which puts a nested one beneath its parent."""
    depths: list[int] = []
    busy: list[tuple[int, int]] = []
    free: list[int] = []
    for index, bar in enumerate(bars):
        if index and bar.lane != bars[index - 1].lane:
            busy, free = [], []
        while busy and busy[0][0] <= bar.start_ns:
            heapq.heappush(free, heapq.heappop(busy)[1])
        depths.append(heapq.heappop(free) if free else len(busy))
        heapq.heappush(busy, (bar.end_ns, depths[-1]))
    return depths
