"""The report's data for -calls: exact counts and times, by function and by call."""

from pyprof.instruments.calls.tables import CallTables
from pyprof.report.draft import Draft
from pyprof.report.sliced_table import LONGEST, SlicedTable


def add(draft: Draft) -> None:
    tables, code, start_ns = draft.bundle.tables(CallTables), draft.code, draft.grid.start_ns
    if not tables.sites:
        return
    functions = SlicedTable(draft.grid, "total", "own", "count", "recursive", "resumed", LONGEST)
    calls = SlicedTable(draft.grid, "total", "count", "resumed")
    for sites in tables.sites.values():
        for thread, caller, callee, totals in sites:
            lane, called = draft.lanes.of_thread[thread], code.function(callee.function)
            started, resumed = max(totals.calls - totals.resumptions, 0), totals.resumptions
            amounts = totals.total_ns, totals.own_ns, started, totals.recursive_calls, resumed
            functions.add(start_ns, lane, called, *amounts, totals.longest_ns)
            if caller:
                calls.add(start_ns, lane, (code.frame(caller), called), totals.total_ns, started, resumed)
    costs = tables.costs.values()
    draft.data["calls"] = {
        "functions": draft.packed(functions, "counted function"),
        "calls": draft.packed(calls, "call site"),
        "removed": sum(cost.removed_ns for cost in costs),
        "missed": sum(cost.missed_calls for cost in costs),
    }
