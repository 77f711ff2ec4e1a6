"""The report's data for -spans: the timeline's bars, the table by name, and the program's own counters."""

import itertools
import json
import math
from collections import Counter, defaultdict

from pyprof.bundle.reader import Bundle
from pyprof.bundle.scope import ALWAYS
from pyprof.instruments.spans.tables import SpanGroup, SpanTables
from pyprof.report.bars import Bar, packed_bars
from pyprof.report.charts import Point, add_level, points_each, thinned
from pyprof.report.draft import Draft
from pyprof.report.grid import KEYS, Spread
from pyprof.report.lanes import WantedTracks
from pyprof.report.packing import Json
from pyprof.report.sliced_table import LONGEST, SlicedTable
from pyprof.spans import Event
from pyprof.units import counted

_MOST_COUNTERS = 24
_LONGEST_DETAIL = 200


def want_tracks(bundle: Bundle, wanted: WantedTracks) -> None:
    """Without a sampler, a thread is known only by its spans."""
    for process, named in bundle.tables(SpanTables).named.items():
        wanted.threads[process] |= {tid: "thread" for each in named.values() for tid in each.times_ns if tid}


def add(draft: Draft) -> None:
    tables, zero_ns = draft.bundle.tables(SpanTables), draft.grid.start_ns
    if not (tables.named or tables.points or tables.gaps):
        return
    if missing := sum(gap.events for gaps in tables.gaps.values() for gap in gaps):
        draft.caveats.append(
            f"{counted(missing, 'span event')} went missing, so the spans' figures are too low."
        )
    _add_counters(draft)
    table, starts = _by_name(draft), Counter[int]()
    for row, count in table.amounts["count"].items():
        starts[row - row % KEYS] += count
    starts.update(
        draft.grid.row(time_ns, draft.lanes.of_tid(*owner)) for time_ns, *owner in tables.instants()
    )
    events = tables.events(draft.bundle.process_by_id, ALWAYS)
    bars = (_bar(draft, process, event) for process, event in events if event.kind != "counter")
    named = defaultdict(list)
    for each in itertools.chain.from_iterable(some.values() for some in tables.named.values()):
        named[each.name, each.kind].append(each)
    draft.data["spans"] = {
        "bars": packed_bars(draft, itertools.islice(bars, draft.limits.bars), starts, "spans"),
        "names": draft.packed(table, "span name"),
        "whole": list(map(_whole, named.values())),
        "gaps": [
            [draft.lanes.of_process[process], gap.start_ns - zero_ns, gap.end_ns - zero_ns, gap.events]
            for process, gaps in tables.gaps.items()
            for gap in gaps
        ],
    }


def _by_name(draft: Draft) -> SlicedTable:
    """A span counts where it starts, and its time is shared among the slices that it covers."""
    grid = draft.grid
    table, spread = SlicedTable(grid, "time", "count", LONGEST), Spread(grid)
    counts, longest = table.amounts["count"], table.amounts[LONGEST]
    for process, named in draft.bundle.tables(SpanTables).named.items():
        for each in named.values():
            key = table.keys[each.name, each.kind]
            for tid in each.times_ns:
                lane = draft.lanes.of_tid(process, tid)
                for start_ns, end_ns in each.pairs(tid):
                    row = grid.row(start_ns, lane, key)
                    counts[row] += 1
                    if end_ns - start_ns > longest[row]:
                        longest[row] = end_ns - start_ns
                    spread.add(start_ns, end_ns, lane, key)
    table.amounts["time"] = spread.time_ns()
    return table


def _whole(named: list[SpanGroup]) -> Json:
    """What cannot be summed from slices. It is in the order of the table's keys."""
    lengths_ns = sorted(itertools.chain.from_iterable(each.whole_ns for each in named))
    median, high = (
        lengths_ns[math.ceil(len(lengths_ns) * percent / 100) - 1] if lengths_ns else None
        for percent in (50, 99)
    )
    own_ns = None if any(each.own_unknown for each in named) else sum(each.own_ns for each in named)
    return {"own": own_ns, "median": median, "high": high, "open": sum(each.open for each in named)}


def _bar(draft: Draft, process: int, event: Event) -> Bar:
    lane = (
        draft.lanes.of_process[process] if event.kind == "async" else draft.lanes.of_tid(process, event.tid)
    )
    details = [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in event.args]
    details += ["still open at the end"] * event.open
    return Bar(lane, event.start_ns, event.end_ns, event.name, ", ".join(details)[:_LONGEST_DETAIL])


def _add_counters(draft: Draft) -> None:
    counters: dict[tuple[int, str], list[Point]] = defaultdict(list)
    for time_ns, process, name, value in draft.bundle.tables(SpanTables).counters():
        counters[process, name].append((time_ns, value))
    most, charts = points_each(draft, len(counters)), Counter[int]()
    for (process, name), points in sorted(counters.items(), key=lambda item: -len(item[1])):
        charts[process] += 1
        if charts[process] <= _MOST_COUNTERS:
            add_level(draft, process, name, "number", thinned(points, most))
    if max(charts.values(), default=0) > _MOST_COUNTERS:
        draft.notes.append(f"Of a process's own counters, only the {_MOST_COUNTERS} busiest are drawn.")
    if any(len(points) > most for points in counters.values()):
        draft.notes.append(f"The program's own counters are drawn with {most:,} points each: their peaks.")
