"""The report's data for -allocations and -leaks: each line's bytes, what grows, and the heap over time."""

import functools
import itertools
from collections.abc import Sequence

from pyprof.instruments.heap import LEAKS, rss_summary
from pyprof.instruments.heap.growth import Growth, growths
from pyprof.instruments.heap.rss import Survey, surveys_of
from pyprof.instruments.heap.tables import MEASURES, HeapTables, Level
from pyprof.report.charts import Point, add_level, add_rate, points_each, thinned
from pyprof.report.draft import Draft
from pyprof.report.packing import Json
from pyprof.report.sliced_table import SlicedTable

VARIANCE_UNIT = 4096
"""Keeps a variance within 64 bits."""
_READING_NS = 100_000_000
"""The heap is read at least this often."""
_MOST_GROWTHS = 200
_GROWTH_POINTS = 60


def add(draft: Draft) -> None:
    tables = draft.bundle.tables(HeapTables)
    bundle, grid, lane_of = draft.bundle, draft.grid, draft.lanes.of_process
    if not tables.heaps:
        return
    _add_charts(draft)
    blamed = functools.cache(draft.blamed)
    lines = SlicedTable(
        grid, *(f"{measure}{part}" for measure in MEASURES for part in ("", "Blocks", "Variance"))
    )
    for process, sites in tables.sites.items():
        for site in sites:
            amounts = [
                amount
                for size_bytes, blocks in map(site.amount, MEASURES)
                for amount in (size_bytes, blocks, size_bytes * site.step_bytes // VARIANCE_UNIT)
            ]
            lines.add(grid.start_ns, lane_of[process], blamed(site.stack), *amounts)
    changes = SlicedTable(grid, "allocated", "allocatedVariance", "change")
    for process, some in tables.changes.items():
        for time_ns, stack, step_bytes, allocated_bytes, held_bytes in some:
            variance = allocated_bytes * step_bytes // VARIANCE_UNIT
            changes.add(time_ns, lane_of[process], blamed(stack), allocated_bytes, variance, held_bytes)
    draft.data["heap"] = {
        "lines": draft.packed(lines, "allocating line"),
        "changes": draft.packed(changes, "allocating line"),
        "varianceUnit": VARIANCE_UNIT,
        "hasLeaks": bundle.ran(LEAKS),
        "heaps": [
            {
                "lane": lane_of[process],
                "step": heap.step_bytes,
                "isScanned": bool(heap.scan),
                "beginning": heap.beginning,
            }
            for process, heap in tables.heaps.items()
        ],
        "surveys": [_survey(draft, each) for some in surveys_of(bundle).values() for each in some],
        "growths": [
            _growth(draft, lane_of[process], each) for process, each in growths(draft.bundle)[:_MOST_GROWTHS]
        ],
    }


def _survey(draft: Draft, survey: Survey) -> Json:
    return {
        "lane": draft.lanes.of_process[survey.process],
        "moment": rss_summary.moment_of(draft.bundle, survey),
        "rss": survey.rss_bytes,
        "parts": list(rss_summary.parts_of(survey)),
        "absent": list(rss_summary.not_resident(survey)),
        "lines": [(draft.code.frame(line.frame), *line[1:]) for line in rss_summary.telling_lines(survey)],
    }


def _growth(draft: Draft, lane: int, growth: Growth) -> Json:
    points = thinned(growth.points, _GROWTH_POINTS)
    return {
        "lane": lane,
        "frame": draft.code.frame(growth.frame),
        "rate": growth.bytes_per_second,
        "grown": growth.grown_bytes,
        "points": [(time_ns - draft.grid.start_ns, held_bytes) for time_ns, held_bytes in points],
    }


def _add_charts(draft: Draft) -> None:
    tables = draft.bundle.tables(HeapTables)
    most = points_each(draft, min(len(tables.heaps), draft.limits.processes))
    for process, levels in tables.levels(most).items():
        # Readings that were merged stand for a longer time.
        reading_ns = max(_READING_NS, (levels[-1].time_ns - levels[0].time_ns) // most)
        held, allocated = _steps(levels, reading_ns)
        add_level(draft, process, "Heap", "bytes", held)
        add_rate(draft, process, "Allocated", "bytes", allocated)


def _steps(levels: Sequence[Level], reading_ns: int) -> tuple[list[Point], list[Point]]:
    """The bytes held and allocated. A reading that finds no change leaves no row, so a gap is flat."""
    held: list[Point] = [(levels[0].time_ns, levels[0].highest_bytes)]
    allocated: list[Point] = [(levels[0].time_ns, levels[0].allocated_bytes)]
    for before, level in itertools.pairwise(levels):
        if level.time_ns - before.time_ns > 2 * reading_ns:
            if before.held_bytes != before.highest_bytes:
                held.append((before.time_ns, before.held_bytes))
            held.append((level.time_ns - reading_ns, before.held_bytes))
            allocated.append((level.time_ns - reading_ns, before.allocated_bytes))
        held.append((level.time_ns, level.highest_bytes))
        allocated.append((level.time_ns, level.allocated_bytes))
    return held, allocated
