"""The findings `deadlock` and `abandoned-wait`, from the waits at the recording's end."""

import signal
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from pyprof.analysis import code_names
from pyprof.analysis.findings import Evidence, Finding, source_of
from pyprof.bundle.contents import NO_STACK
from pyprof.bundle.model import Frame
from pyprof.bundle.reader import Bundle
from pyprof.instruments.hangs.tables import HangTables
from pyprof.instruments.mpi import MPI
from pyprof.instruments.time import TIME_PROFILER
from pyprof.text import printable
from pyprof.wait_graph import wording
from pyprof.wait_graph.graph import Owner, Wait, WaitKind, hangs
from pyprof.wait_graph.wording import Party

_WEIGHT = 4
_MOST_FINDINGS = 5
_LONG_CALL_NS = 10**9
"""A rank that has been in its call for less may only have been on its way when the recording ended."""


class _Waiter(NamedTuple):
    process: int
    title: str
    wait: Wait
    stack: int
    seen_ns: int = 0
    is_in_mpi: bool = False
    """Then the stack is of the rank's own file."""


def hung(bundle: Bundle) -> Iterator[Finding]:
    waiters = _threads(bundle) if bundle.ran(TIME_PROFILER) else {}
    members = defaultdict(list)
    for thread, waiter in waiters.items():
        members[waiter.process].append(thread)
    if bundle.ran(MPI):
        _add_ranks(bundle, waiters)
    waits = {thread: waiter.wait for thread, waiter in waiters.items()}
    for hang in hangs(waits, members)[:_MOST_FINDINGS]:
        frames = {thread: _place(bundle, waiters[thread]) for thread in hang.cycle[: wording.MOST_TOLD]}
        parties = {thread: Party(waiters[thread].title, "", "") for thread in (*hang.cycle, *hang.behind)}
        for thread, frame in frames.items():
            place = code_names.named(frame) if frame else ("", "")
            parties[thread] = Party(waiters[thread].title, *place, _endings(bundle, waiters[thread]))
        rule, headline, sentences = wording.explain(hang, waits, parties)
        frame = frames[hang.cycle[0]]
        evidence = Evidence("processes", frame=frame, source=source_of(bundle, frame) if frame else "")
        yield Finding(rule, "Hang", _WEIGHT, (printable(headline),), printable(" ".join(sentences)), evidence)


def _threads(bundle: Bundle) -> dict[int, _Waiter]:
    if not (blocked := bundle.tables(HangTables).blocked):
        return {}
    threads = {number: bundle.thread_by_id[number] for number in blocked}
    processes = {number: bundle.process_by_id[thread.process] for number, thread in threads.items()}
    titles = wording.titles(
        {
            number: (each.name, each.tid, processes[number].name, processes[number].pid)
            for number, each in threads.items()
        }
    )
    return {
        number: _Waiter(threads[number].process, titles[number], row.wait, row.stack, row.seen_ns)
        for number, row in sorted(blocked.items(), key=lambda item: threads[item[0]].tid)
    }


def _add_ranks(bundle: Bundle, waiters: dict[int, _Waiter]) -> None:
    """A rank stands in the graph for the thread that is in its call, or else for its main thread."""
    from pyprof.instruments.mpi import wording as mpi_wording
    from pyprof.instruments.mpi.analysis import job_of
    from pyprof.instruments.mpi.rows import CallKind
    from pyprof.instruments.mpi.unfinished_calls import unfinished

    job = job_of(bundle)
    if not (left := unfinished(job)) or left.aborts:
        return
    nodes = {rank: -1 - rank for rank in job.ranks}
    with_waiters = {waiter.process for waiter in waiters.values()} & job.ranks.keys()
    for rank in with_waiters:
        with bundle.part_with(rank) as part:
            tids = [part.thread_by_id[call.thread].tid for call in job.ranks[rank].rows.current]
        wanted = rank, tids[0] if tids else bundle.process_by_id[rank].pid
        nodes[rank] = next(
            (each.id for each in bundle.threads if (each.process, each.tid) == wanted), nodes[rank]
        )
        if nodes[rank] in waiters:
            waiters[nodes[rank]] = waiters[nodes[rank]]._replace(title=f"rank {rank}")
    in_calls = {rank for group in left.stuck for rank in group.ranks}
    for group in left.stuck:
        # A collective needs every member, so one absent member that is stuck is enough.
        absent = sorted(group.absent, key=lambda rank: rank not in in_calls and nodes[rank] not in waiters)[
            :1
        ]
        for rank in group.ranks:
            use = job.ranks[rank]
            call = use.rows.current[0]
            is_direct = call.kind in (CallKind.SEND, CallKind.RECEIVE, CallKind.PROBE) and call.peer in nodes
            peers = [call.peer] if is_direct and call.peer is not None else absent
            if len(use.rows.current) == 1 and peers and use.seen_until_ns - call.start_ns >= _LONG_CALL_NS:
                what = f"for {mpi_wording.current(call)}" + f", which rank {peers[0]} has not reached" * (
                    not is_direct
                )
                wait = Wait(WaitKind.MPI, what, Owner.RECORDED, (nodes[peers[0]],))
                waiters[nodes[rank]] = _Waiter(rank, f"rank {rank}", wait, call.stack, is_in_mpi=True)


def _place(bundle: Bundle, waiter: _Waiter) -> Frame | None:
    if waiter.is_in_mpi:
        from pyprof.instruments.mpi.rank_code import site_in

        return site_in(bundle, waiter.process, waiter.stack)
    frames: list[Frame] = []
    stack = waiter.stack
    while stack != NO_STACK:
        stack, location = bundle.stacks.nodes[stack]
        frames += reversed(bundle.stacks.locations[location])
    frames.reverse()
    return frames[code_names.most_telling(frames)] if frames else None


def _endings(bundle: Bundle, waiter: _Waiter) -> list[str]:
    """Of the children that had failed by then, the last first. A fork server's count as its parent's."""
    parents = {waiter.process, *(each.id for each in bundle.processes if each.parent == waiter.process)}
    failed = [each for each in bundle.processes if each.parent in parents and each.exit_status]
    names = {number.value: number.name for number in signal.Signals}
    return [
        f"{each.name} (pid {each.pid}) "
        + (
            f"was killed by {names[each.exit_signal]}"
            if each.exit_signal in names
            else f"ended with exit status {each.exit_status}"
        )
        for each in sorted(failed, key=lambda each: -(each.end_ns or 0))
        if each.end_ns is not None and each.end_ns <= waiter.seen_ns
    ]


RULES = (hung,)
