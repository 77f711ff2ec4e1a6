"""The report's data for -allthreadstates: why and where each thread waited."""

import functools
from collections.abc import Callable, Hashable, Iterator

from pyprof.instruments.time.rows import Reason
from pyprof.instruments.time.tables import WaitTables
from pyprof.report.draft import Draft
from pyprof.report.edges import Event
from pyprof.report.grid import Spread
from pyprof.report.packing import Json
from pyprof.report.sliced_table import SlicedTable


def add(draft: Draft) -> None:
    blamed = functools.cache(draft.blamed)
    draft.data["waiting"] = {
        "reasons": _table(draft, "reason", lambda reason, _stack, _holder: reason),
        "places": _table(draft, "waiting place", lambda reason, stack, _holder: (reason, blamed(stack))),
        "holders": _table(
            draft, "GIL holder", lambda _reason, _stack, holder: blamed(holder) if holder else None
        ),
    }


def _table(draft: Draft, noun: str, key_of: Callable[[Reason, int, int | None], Hashable]) -> Json:
    """Of the waits that have a key."""
    table, spread, lane_of = SlicedTable(draft.grid), Spread(draft.grid), draft.lanes.of_thread

    def events() -> Iterator[Event]:
        for start_ns, end_ns, thread, stack, reason, holder in draft.bundle.tables(WaitTables).rows():
            if (key := key_of(reason, stack, holder)) is not None:
                yield start_ns, end_ns, lane_of[thread], table.keys[key]

    for event in events():
        spread.add(*event)
    table.amounts["time"] = spread.time_ns()
    return draft.with_events(table, noun, events)
