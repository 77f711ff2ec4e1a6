"""Quantities that the timeline draws as a line over time."""

from collections.abc import Sequence
from itertools import pairwise

from pyprof.report.draft import Draft
from pyprof.report.packing import column

_FEWEST_POINTS = 50

Point = tuple[int, float]
"""A time and a value."""


def points_each(draft: Draft, charts: int) -> int:
    return max(min(draft.limits.points // max(charts, 1), draft.limits.slices), _FEWEST_POINTS)


def add_level(
    draft: Draft, process: int, title: str, unit: str, points: Sequence[Point], **look: bool
) -> None:
    """`look` may hold `minor`, for a chart that is hidden until asked for."""
    if points and draft.lanes.is_alone(process):
        draft.charts.append(
            {
                "lane": draft.lanes.of_process[process],
                "title": title,
                "unit": unit,
                "times": column(max(time_ns - draft.grid.start_ns, 0) for time_ns, _ in points),
                "values": [value if isinstance(value, int) else float(f"{value:.6g}") for _, value in points],
                **look,
            }
        )


def add_rate(
    draft: Draft, process: int, title: str, unit: str, totals: Sequence[Point], **look: bool
) -> None:
    """From a running total. Each value is per second, and holds from the point before."""
    rates = [
        (end_ns, max(after - before, 0) * 1e9 / (end_ns - start_ns))
        for (start_ns, before), (end_ns, after) in pairwise(totals)
        if end_ns > start_ns
    ]
    if any(rate for _, rate in rates):
        add_level(draft, process, title, unit, [(totals[0][0], 0), *rates], rate=True, **look)


def thinned(points: Sequence[Point], most: int) -> Sequence[Point]:
    """The first, and the highest of each run of neighbours: a level's peak, or a total's last."""
    if len(points) <= most:
        return points
    size = -(-len(points) // most)
    runs = (points[first : first + size] for first in range(1, len(points), size))
    return [points[0], *(max(reversed(run), key=lambda point: point[1]) for run in runs)]
