"""The report's data for -systemtrace: the table of calls, each thread's calls and scheduling, and faults."""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

from pyprof.bundle.scope import ALWAYS
from pyprof.instruments.systemtrace.rows import Tallied
from pyprof.instruments.systemtrace.tables import Call, TraceTables
from pyprof.instruments.systemtrace.timed_calls import unlisted
from pyprof.report.bars import Bar, add_bars
from pyprof.report.draft import Draft
from pyprof.report.edges import Event
from pyprof.report.grid import Spread
from pyprof.report.packing import Json
from pyprof.report.sliced_table import LONGEST, SlicedTable

_Calls = tuple[int, tuple[int, str], Sequence[int]]
"""A time; a lane and a name; and a count, errors and nanoseconds."""


def add(draft: Draft) -> None:
    tables, grid, lanes = draft.bundle.tables(TraceTables), draft.grid, draft.lanes
    draft.losses["trace record"] = tables.losses()
    calls, others = SlicedTable(grid, "time", "count", "errors", LONGEST), SlicedTable(grid, "time", "count")
    polls: list[_Calls] = []
    for time_ns, process, thread, total in tables.total_rows():
        lane = lanes.of_process[process] if thread is None else lanes.of_thread[thread]
        if total.kind is Tallied.CALL:
            name, amounts = total.call or "", (total.count, total.errors)
            calls.add(grid.start_ns, lane, name, total.total_ns, *amounts, total.longest_ns)
            polls.append((time_ns, (lane, name), (*amounts, total.total_ns)))
        else:
            others.add(time_ns, lane, total.kind, total.total_ns, total.count)
    states, spread = SlicedTable(grid), Spread(grid)
    for start_ns, end_ns, thread, state in tables.scheduling():
        spread.add(start_ns, end_ns, lanes.of_thread[thread], states.keys[state])
    states.amounts["time"] = spread.time_ns()
    timed, starts = _timed(draft, polls)
    longest = tables.longest_calls(lanes.of_thread, ALWAYS, draft.limits.bars)
    add_bars(draft, "syscalls", (_bar(draft, call) for call in longest), starts, "system calls")
    draft.data["systemtrace"] = {
        "calls": draft.packed(calls, "system call"),
        "timed": timed,
        "others": others.packed(),
        "states": states.packed(),
    }


def _timed(draft: Draft, polls: list[_Calls]) -> tuple[Json, Counter[int]]:
    """The calls for a range, and by row of the grid how many listed calls start there.

    A listed call counts where it starts, and its time is shared among the slices that it covers. The amount
    `polled` counts the others, which are placed at their poll.
    """
    tables, grid, lane_of = draft.bundle.tables(TraceTables), draft.grid, draft.lanes.of_thread
    names = ("count", "errors", "polled", "polledTime", LONGEST)
    table, spread, starts = SlicedTable(grid, *names), Spread(grid), Counter[int]()

    def returns() -> Iterator[_Calls]:
        for start_ns, length_ns, thread, name, failed in tables.listed_calls():
            yield start_ns + length_ns, (lane_of[thread], name), (1, failed, length_ns)

    def listed() -> Iterator[Event]:
        for start_ns, length_ns, thread, name, failed in tables.listed_calls():
            yield (
                start_ns,
                start_ns + length_ns,
                lane_of[thread],
                table.keys[name],
                1,
                failed,
                0,
                0,
                length_ns,
            )

    counts, errors, longest = (table.amounts[name] for name in ("count", "errors", LONGEST))
    for start_ns, end_ns, lane, key, _, failed, *_ in listed():
        row = grid.row(start_ns, lane, key)
        starts[row - key] += 1
        counts[row] += 1
        errors[row] += failed
        longest[row] = max(longest[row], end_ns - start_ns)
        spread.add(start_ns, end_ns, lane, key)
    rest: list[Event] = []
    for time_ns, (lane, name), (count, failed, total_ns) in unlisted(polls, returns):
        table.add(time_ns, lane, name, count, failed, count, total_ns, 0)
        rest.append((time_ns, time_ns, lane, table.keys[name], count, failed, count, total_ns, 0))
    table.amounts["time"] = spread.time_ns()
    return draft.with_events(table, "system call", lambda: itertools.chain(listed(), rest), *names), starts


def _bar(draft: Draft, call: Call) -> Bar:
    outcome = "unfinished" if call.result is None else call.error
    return Bar(
        draft.lanes.of_thread[call.thread],
        call.start_ns,
        call.start_ns + call.duration_ns,
        call.name,
        ", ".join(filter(None, (call.file, outcome))),
        draft.blamed(call.stack) if call.stack else None,
    )
