"""The report's data for -spans: the timeline's bars, the table by name, and the program's own counters."""

import itertools
import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from pyprof.bundle.reader import Bundle
from pyprof.bundle.scope import ALWAYS, TimeRanges
from pyprof.instruments.heap.span_bars import allocated_by
from pyprof.instruments.spans.costs import CPU, SUSPENDED
from pyprof.instruments.spans.owners import Owner
from pyprof.instruments.spans.slowest import Cause, Slowest, slowest_of
from pyprof.instruments.spans.tables import SpanGroup, SpanTables
from pyprof.instruments.time.rows import Reason
from pyprof.report.bars import Bar, add_bars, add_to_bars
from pyprof.report.charts import Point, add_level, points_each, thinned
from pyprof.report.draft import Draft
from pyprof.report.edges import LaneStretch
from pyprof.report.grid import KEYS, Spread
from pyprof.report.lanes import WantedTracks
from pyprof.report.packing import Json, column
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
    causes = [(each, cause) for each in slowest_of(draft.bundle) for cause in each.causes]
    bars = add_bars(draft, "spans", _bars(draft, causes), starts, "spans")
    _add_ownership(draft, bars)
    linked = {_identity(bar): number for number, bar in enumerate(bars) if bar.is_linked}
    named = defaultdict(list)
    for each in itertools.chain.from_iterable(some.values() for some in tables.named.values()):
        named[each.name, each.kind].append(each)
    draft.data["spans"] = {
        "causes": [
            _cause(draft, each, cause, linked.get((each.name, cause.worst.start_ns, cause.worst.end_ns)))
            for each, cause in causes
        ],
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


def _bars(draft: Draft, causes: Sequence[tuple[Slowest, Cause]]) -> Iterator[Bar]:
    """The longest, and the worst span of each cause."""
    tables, lanes = draft.bundle.tables(SpanTables), draft.lanes
    owners = defaultdict(list)
    for each in tables.owners:
        owners[each.process, each.name, each.start_ns, each.end_ns].append(each)
    worst = {(c.worst.process, each.name, c.worst.start_ns, c.worst.end_ns) for each, c in causes}
    events = (each for each in tables.events(draft.bundle.process_by_id, ALWAYS) if each[1].kind != "counter")
    for number, (process, event) in enumerate(events):
        key = process, event.name, event.start_ns, event.end_ns
        if number < draft.limits.bars or key in worst:
            owner = owners[key].pop() if owners.get(key) else None
            yield Bar(
                lanes.of_process[process] if event.kind == "async" else lanes.of_tid(process, event.tid),
                event.start_ns,
                event.end_ns,
                event.name,
                _detail(event),
                stretches=_stretches(draft, owner) if owner else None,
                is_linked=key in worst,
                origin=owner,
            )
            worst.discard(key)
        elif not worst:
            return


def _identity(bar: Bar) -> tuple[str, int, int]:
    return bar.name, bar.start_ns, bar.end_ns


def _detail(event: Event) -> str:
    details = [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in event.args]
    return ", ".join(details + ["still open at the end"] * event.open)[:_LONGEST_DETAIL]


def _stretches(draft: Draft, owner: Owner) -> list[LaneStretch]:
    work = draft.bundle.tables(SpanTables).work.get(owner)
    pairs = defaultdict(list)
    whole = [(owner.tid, owner.start_ns, owner.end_ns)] * owner.has_thread
    for tid, start_ns, end_ns in itertools.chain(whole, work.running if work else ()):
        if end_ns > (start_ns := max(start_ns, draft.grid.start_ns)):
            pairs[draft.lanes.of_tid(owner.process, tid)].append((start_ns, end_ns))
    return [
        LaneStretch(lane, *pair)
        for lane, some in pairs.items()
        for pair in TimeRanges(some).parts_of(*ALWAYS)
    ]


def _add_ownership(draft: Draft, bars: Sequence[Bar]) -> None:
    """For each bar, the bar that it began inside, where its tasks were suspended, and what it allocated."""
    work, node_of = draft.bundle.tables(SpanTables).work, draft.node_of.get("tasks")
    numbers = {bar.origin: number for number, bar in enumerate(bars) if isinstance(bar.origin, Owner)}
    parents, suspended = [0] * len(bars), dict[int, Counter[int]]()
    for owner, number in numbers.items():
        above = (numbers[each] + 1 for each in owner.lineage() if each is not owner and each in numbers)
        parents[number] = next(above, 0)
        if node_of and owner in work:
            times_ns = suspended[number] = Counter()
            for stack, start_ns, end_ns in work[owner].suspended:
                times_ns[node_of(stack)] += end_ns - start_ns
    rows = [suspended.get(number) or dict[int, int]() for number in range(len(bars))]
    tasks = {
        "first": column(itertools.accumulate(map(len, rows), initial=0)),
        "key": column(node for each in rows for node in each),
        "value": column(time_ns for each in rows for time_ns in each.values()),
    }
    values = {"tasks": tasks, "allocated": allocated_by(draft, bars)}
    add_to_bars(draft, "spans", {"parent": column(parents), "ownValues": values})


def _cause(draft: Draft, slowest: Slowest, cause: Cause, worst: int | None) -> Json:
    return {
        "name": slowest.name,
        "slowest": slowest.looked_at,
        "spans": cause.spans,
        "doing": cause.cost.doing,
        "metric": {CPU: "cpu", SUSPENDED: "tasks"}.get(cause.cost.reason, "wall"),
        "frame": None if cause.cost.reason == Reason.RUNNABLE else draft.code.frame(cause.cost.frame),
        "time": cause.time_ns,
        "typical": cause.typical_ns,
        "worst": worst,
    }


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
