"""The report's data for -mpi: each rank's calls, who sends how much to whom, and who was waited for."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from pyprof.bundle.model import Frame
from pyprof.bundle.reader import Bundle
from pyprof.bundle.scope import TimeRanges
from pyprof.instruments.mpi import rank_code
from pyprof.instruments.mpi.analysis import JobAnalysis, job_of
from pyprof.instruments.mpi.delays import Delay
from pyprof.instruments.mpi.rows import MpiCall, members_text
from pyprof.instruments.mpi.tables import MpiTables
from pyprof.instruments.mpi.unfinished_calls import Stuck, unfinished
from pyprof.report.bars import Bar, add_bars
from pyprof.report.draft import Draft
from pyprof.report.edges import Event
from pyprof.report.grid import Spread
from pyprof.report.lanes import WantedTracks
from pyprof.report.packing import Json, column
from pyprof.report.sliced_table import LONGEST, SlicedTable
from pyprof.units import size

_MOST_MATRIX_ROWS = 128
_MOST_DELAYS = 8
_MOST_ABSENT = 256


def want_tracks(bundle: Bundle, wanted: WantedTracks) -> None:
    wanted.processes.update(delay.rank for delay in _delays(job_of(bundle)))


def add(draft: Draft) -> None:
    tables, grid, lanes = draft.bundle.tables(MpiTables), draft.grid, draft.lanes
    if not tables.processes:
        return
    site = functools.cache(functools.partial(_site, draft))
    totals = SlicedTable(grid, "time", "count", "bytes", LONGEST)
    for process, rows in tables.totals.items():
        for row in rows:
            amounts = row.total_ns, row.calls, row.bytes, row.longest_ns
            totals.add(grid.start_ns, lanes.of_process[process], (row.call, site(row.stack)), *amounts)
    stuck = _unfinished(draft)
    for bar in stuck:
        length_ns = bar.end_ns - bar.start_ns
        totals.add(grid.start_ns, bar.lane, (bar.name, bar.frame), length_ns, 1, 0, length_ns)
    listed, starts = _listed(draft, site, stuck)
    alone = ",".join(str(process) for process in tables.processes if lanes.is_alone(process))
    longest = tables.calls(
        f"WHERE process IN ({alone}) ORDER BY end_ns - start_ns DESC LIMIT {draft.limits.bars:d}"
    )
    bars = [_bar(draft, call, site(call.stack)) for call in longest]
    bars += [bar for bar in stuck if len(lanes.all[bar.lane].processes) == 1]
    add_bars(draft, "mpi", bars, starts, "MPI calls")
    job = job_of(draft.bundle)
    calls = sum(row.calls for rows in tables.totals.values() for row in rows) + len(stuck)
    draft.data["mpi"] = {
        "totals": draft.packed(totals, "MPI call site"),
        "listed": listed,
        "unlisted": calls - starts.total(),
        "ending": _ending(draft, job),
        "library": next(iter(tables.processes.values())).library.partition("\n")[0][:80],
        "size": job.size,
        "ranks": _ranks(draft, job),
        "matrix": _matrix(draft, job),
        "sizes": [
            {"least": least, "count": each.messages, "bytes": each.bytes} for least, each in job.sizes.items()
        ],
        "delays": [_delay(draft, delay) for delay in _delays(job)],
    }


def _listed(draft: Draft, site: Callable[[int], int | None], stuck: list[Bar]) -> tuple[Json, Counter[int]]:
    """The calls that have times, and by row of the grid how many start there."""
    grid, names = draft.grid, ("count", "bytes", LONGEST)
    table, spread, starts = SlicedTable(grid, "time", *names), Spread(grid), Counter[int]()

    def events() -> Iterator[Event]:
        for call in draft.bundle.tables(MpiTables).calls():
            lane, key = draft.lanes.of_process[call.process], table.keys[call.call, site(call.stack)]
            yield call.start_ns, call.end_ns, lane, key, 1, call.bytes, call.end_ns - call.start_ns
        for bar in stuck:
            key = table.keys[bar.name, bar.frame]
            yield bar.start_ns, bar.end_ns, bar.lane, key, 1, 0, bar.end_ns - bar.start_ns

    counts, sizes, longest = (table.amounts[name] for name in names)
    for start_ns, end_ns, lane, key, _, size_bytes, length_ns in events():
        row = grid.row(start_ns, lane, key)
        starts[row - key] += 1
        counts[row] += 1
        sizes[row] += size_bytes
        longest[row] = max(longest[row], length_ns)
        spread.add(start_ns, end_ns, lane, key)
    table.amounts["time"] = spread.time_ns()
    return draft.with_events(table, "MPI call site", events, *names), starts


def _delays(job: JobAnalysis) -> list[Delay]:
    """With the waits that never ended, which the job's own comparison of calls leaves out."""
    ending, delays = unfinished(job), list(job.delays[:_MOST_DELAYS])
    if not ending:
        return delays
    waiting = {rank for stuck in ending.stuck for rank in stuck.ranks}
    for stuck in ending.stuck:
        waiters_of = {rank: list(stuck.ranks) for rank in stuck.absent[:_MOST_ABSENT]}
        for rank, peer in stuck.peers:
            waiters_of.setdefault(peer, []).append(rank)
        # One that is stuck itself only passes the wait on.
        late = [rank for rank in waiters_of if rank in job.ranks and rank not in waiting]
        delays += [_endless(job, rank, waiters_of[rank], stuck.call.call) for rank in late[:_MOST_DELAYS]]
    return sorted(delays, key=lambda delay: -delay.waited_ns)[:_MOST_DELAYS]


def _endless(job: JobAnalysis, late: int, waiters: Sequence[int], name: str) -> Delay:
    calls = [next(call for call in job.ranks[rank].rows.current if call.call == name) for rank in waiters]
    waits = [
        (call.start_ns, max(job.ranks[rank].seen_until_ns, call.start_ns))
        for rank, call in zip(waiters, calls, strict=True)
    ]
    waited_ns = sum(end_ns - start_ns for start_ns, end_ns in waits)
    return Delay(late, TimeRanges(waits), waited_ns, len(waiters), name, waiters[0], calls[0].stack)


def _ending(draft: Draft, job: JobAnalysis) -> list[Json]:
    """The calls that ranks were in when the recording ended."""
    if not (ending := unfinished(job)):
        return []
    rows = [([rank], call, None, f"error code {call.tag}") for rank, call in ending.aborts]
    return [
        {
            "ranks": members_text(ranks),
            "call": call.call,
            "site": _number(draft, rank_code.site_in(draft.bundle, ranks[0], call.stack)),
            "time": time_ns,
            "reason": reason,
        }
        for ranks, call, time_ns, reason in [
            *rows[:_MOST_DELAYS],
            *((each.ranks, each.call, each.longest_ns, _reason(each)) for each in ending.stuck),
        ]
    ]


def _reason(stuck: Stuck) -> str:
    if stuck.absent:
        return f"{_named(stuck.absent)} never entered it"
    return f"waiting for {_named(sorted({peer for _, peer in stuck.peers}))}" if stuck.peers else ""


def _named(ranks: Sequence[int]) -> str:
    return f"rank{'s' * (len(ranks) > 1)} {members_text(ranks)}"


def _site(draft: Draft, stack: int) -> int | None:
    return _number(draft, rank_code.site(draft.bundle, stack))


def _number(draft: Draft, frame: Frame | None) -> int | None:
    return None if frame is None else draft.code.frame(frame)


def _bar(draft: Draft, call: MpiCall, site: int | None) -> Bar:
    details = [size(call.bytes)] * (call.bytes > 0) + [f"rank {call.peer}"] * (call.peer is not None)
    return Bar(
        draft.lanes.of_process[call.process], call.start_ns, call.end_ns, call.call, ", ".join(details), site
    )


def _unfinished(draft: Draft) -> list[Bar]:
    bundle, processes = draft.bundle, draft.bundle.process_by_id
    return [
        Bar(
            draft.lanes.of_process[process],
            call.start_ns,
            max(processes[process].end_ns or bundle.recording.end_ns, call.start_ns),
            call.call,
            "never returned",
            _site(draft, call.stack),
        )
        for process, calls in bundle.tables(MpiTables).current.items()
        for call in calls
    ]


def _ranks(draft: Draft, job: JobAnalysis) -> Json:
    uses = job.ranks.values()
    return {
        "rank": column(job.ranks),
        "lane": column(draft.lanes.of_process[rank] for rank in job.ranks),
        "running": column(use.running_ns for use in uses),
        "inside": column(use.in_mpi_ns for use in uses),
        "sent": column(use.sent.bytes for use in uses),
        "received": column(use.received.bytes for use in uses),
    }


def _matrix(draft: Draft, job: JobAnalysis) -> Json:
    each = max(-(-job.size // _MOST_MATRIX_ROWS), 1)
    rows = -(-job.size // each)
    cells = [0] * rows**2
    for (sender, receiver), size_bytes in job.traffic.items():
        cells[sender // each * rows + receiver // each] += size_bytes
    if each > 1:
        draft.notes.append(f"A row or column of the MPI matrix is the sum of {each:,} neighbouring ranks.")
    return {"each": each, "rows": rows, "bytes": column(cells)}


def _delay(draft: Draft, delay: Delay) -> Json:
    stretches = zip(delay.stretches.starts_ns, delay.stretches.ends_ns, strict=True)
    start_ns, end_ns = max(stretches, key=lambda stretch: stretch[1] - stretch[0])
    return {
        "rank": delay.rank,
        "lane": draft.lanes.of_process[delay.rank],
        "waited": delay.waited_ns,
        "waiters": delay.waiters,
        "call": delay.call,
        "site": _number(draft, rank_code.site_in(draft.bundle, delay.waiter, delay.stack)),
        "meanwhile": _number(draft, rank_code.mostly_in(draft.bundle, delay)),
        "longest": [start_ns - draft.grid.start_ns, end_ns - draft.grid.start_ns],
    }
