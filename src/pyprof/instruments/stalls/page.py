"""The report's data on stalls: the bars of a track beneath each loop's thread."""

import heapq
from collections import Counter

from pyprof.instruments.stalls import wording
from pyprof.instruments.stalls.analysis import Stall, stalls_of
from pyprof.report.bars import Bar, add_bars
from pyprof.report.draft import Draft


def add(draft: Draft) -> None:
    if not (stalls := stalls_of(draft.bundle).all):
        return
    starts = Counter(draft.grid.row(each.start_ns, draft.lanes.of_thread[each.thread.id]) for each in stalls)
    longest = heapq.nlargest(draft.limits.bars, stalls, key=lambda stall: stall.length_ns)
    add_bars(draft, "stalls", (_bar(draft, stall) for stall in longest), starts, "stalls")


def _bar(draft: Draft, stall: Stall) -> Bar:
    return Bar(
        draft.lanes.of_thread[stall.thread.id],
        stall.start_ns,
        stall.end_ns,
        stall.frame.function.name,
        ", in ".join(filter(None, [wording.did(stall.reason), wording.task_of([stall])])),
        draft.code.frame(stall.frame),
    )
