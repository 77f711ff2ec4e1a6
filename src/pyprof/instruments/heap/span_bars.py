"""What each span on the report's timeline allocated."""

import itertools
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence

from pyprof.instruments.heap.page import VARIANCE_UNIT
from pyprof.instruments.heap.spans import Allocation, SpanAllocationTables
from pyprof.instruments.spans.owners import Owner
from pyprof.instruments.spans.tables import SpanTables
from pyprof.report.bars import Bar
from pyprof.report.draft import Draft
from pyprof.report.packing import Json, column


def allocated_by(draft: Draft, bars: Sequence[Bar]) -> Json | None:
    """Rows for each bar. None if they are unknown or too many: the page then has the heap's readings."""
    tables, node_of = draft.bundle.tables(SpanAllocationTables), draft.node_of.get("allocated")
    if not (node_of and tables.has_allocations):
        return None
    by_lane: dict[int, list[Allocation]] = defaultdict(list)
    by_owner: dict[Owner, list[Allocation]] = defaultdict(list)
    spans = draft.bundle.tables(SpanTables)
    for allocation in tables.in_order():
        thread = allocation.thread
        for lane in {draft.lanes.of_thread[thread.id], draft.lanes.of_process[thread.process]}:
            by_lane[lane].append(allocation)
        for span in spans.owners_at(thread.process, allocation.serial, allocation.time_ns):
            if not (span.has_thread and span.tid == thread.tid):
                by_owner[span].append(allocation)
    totals, room = [], draft.limits.rows
    for bar in bars:
        owner = bar.origin if isinstance(bar.origin, Owner) else None
        meanwhile = by_lane[bar.lane] if not owner or owner.has_thread else []
        first, end = (bisect_left(meanwhile, ns, key=_time_of) for ns in (bar.start_ns, bar.end_ns))
        sizes = Counter[tuple[int, int]]()
        for each in itertools.chain(meanwhile[first:end], by_owner.get(owner, ()) if owner else ()):
            sizes[each.stack, each.step_bytes] += each.size_bytes
        totals.append(sizes)
        if (room := room - len(sizes)) < 0:
            return None
    rows = [(stack, step, size) for sizes in totals for (stack, step), size in sizes.items()]
    frames = {stack: draft.blamed(stack) for stack in dict.fromkeys(row[0] for row in rows)}
    return {
        "first": column(itertools.accumulate(map(len, totals), initial=0)),
        "key": column(node_of(stack) for stack, _, _ in rows),
        "value": column(size for _, _, size in rows),
        "frame": column(frames[stack] for stack, _, _ in rows),
        "variance": column(size * step // VARIANCE_UNIT for _, step, size in rows),
    }


def _time_of(allocation: Allocation) -> int:
    return allocation.time_ns
