"""Finds the threads that can never go on.

A wait lists all who could end it, and any one of them is enough. So a thread is stuck only if all of those
are stuck too, and a wait with a timeout, or with no known end, is never stuck.
"""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from enum import StrEnum
from typing import NamedTuple


class WaitKind(StrEnum):
    LOCK = "lock"
    JOIN = "join"
    """For a thread or a process to end."""
    PIPE_READ = "pipe-read"
    PIPE_WRITE = "pipe-write"
    RESULT = "result"
    """For work that was handed to others."""
    IDLE = "idle"
    """For work to come: on a queue, an event or a condition."""
    MPI = "mpi"


class Owner(StrEnum):
    """How it is known who could end a wait."""

    RECORDED = "recorded"
    """By the kernel, or in the lock itself."""
    INFERRED = "inferred"
    """From the code that each thread is in."""
    UNKNOWN = "unknown"
    """It could be any thread that can reach what is waited for."""
    ENDED = "ended"
    """The one who could is gone."""


class Wait(NamedTuple):
    kind: WaitKind
    what: str
    """Words that follow "waits", such as "for the lock audit"."""
    owner: Owner = Owner.UNKNOWN
    threads: tuple[int, ...] = ()
    processes: tuple[int, ...] = ()
    """Any of these threads could end it, and any thread of these processes."""
    has_timeout: bool = False


class Hang(NamedTuple):
    cycle: list[int]
    """Threads of which each waits for the next, and the last for the first. There may be just one."""
    behind: list[int]
    """The other threads that are stuck because of those."""


_Node = tuple[bool, int]
"""Whether it is a process, and its id."""
_NEVER_IDLE = (WaitKind.LOCK, WaitKind.PIPE_WRITE, WaitKind.RESULT, WaitKind.MPI)
"""An idle program has cycles too: its workers wait for work, and its main thread for the workers."""


def hangs(waits: Mapping[int, Wait], members: Mapping[int, Iterable[int]]) -> list[Hang]:
    """`waits` is by thread, in the order of telling, and `members` has all the threads of each process."""
    positions = {thread: position for position, thread in enumerate(waits)}
    edges = _stuck(waits, members)
    callers = _reversed(edges)
    found, told = [], set[_Node]()
    for knot in _knots(edges, callers):
        threads = sorted((number for is_process, number in knot if not is_process), key=positions.__getitem__)
        telling = [thread for thread in threads if waits[thread].kind in _NEVER_IDLE]
        if not threads or (not telling and any(waits[thread].kind is WaitKind.IDLE for thread in threads)):
            continue
        first = min(telling or threads, key=lambda thread: waits[thread].owner is Owner.UNKNOWN)
        # Where any thread could end the wait, those that only idle are no part of the story.
        is_unknown = waits[first].owner is Owner.UNKNOWN
        idle = {(False, thread) for thread in threads if is_unknown and waits[thread].kind is WaitKind.IDLE}
        cycle = _cycle(first, edges, idle, _other_end(first, waits[first], members, edges))
        reached = _reach(knot, callers, told)
        behind = {number for is_process, number in reached if not is_process}.difference(cycle)
        found.append(Hang(cycle, sorted(behind)))
    return found


def _other_end(
    thread: int, wait: Wait, members: Mapping[int, Iterable[int]], edges: Mapping[_Node, list[_Node]]
) -> list[_Node]:
    """Whom a thread waits for. A fork has both ends of a pipe, but it is the other process that is meant."""
    targets = edges[False, thread]
    if wait.kind not in (WaitKind.PIPE_READ, WaitKind.PIPE_WRITE):
        return targets
    home = [process for process, threads in members.items() if thread in threads]
    own = {(True, each) for each in home} | {(False, other) for each in home for other in members[each]}
    return [target for target in targets if target not in own] or targets


def _stuck(waits: Mapping[int, Wait], members: Mapping[int, Iterable[int]]) -> dict[_Node, list[_Node]]:
    """The part of the graph from which no path leads to a thread that can go on."""
    edges = {(True, process): [(False, thread) for thread in threads] for process, threads in members.items()}
    edges = {node: targets for node, targets in edges.items() if targets}
    for thread, wait in waits.items():
        targets = [(False, each) for each in wait.threads] + [(True, each) for each in wait.processes]
        if not wait.has_timeout and (targets or wait.owner is Owner.ENDED):
            edges[False, thread] = targets
    callers = _reversed(edges)
    free = _reach([node for node in callers if node not in edges], callers, set())
    return {node: targets for node, targets in edges.items() if node not in free}


def _reversed(edges: Mapping[_Node, list[_Node]]) -> dict[_Node, list[_Node]]:
    callers = defaultdict(list)
    for node, targets in edges.items():
        for target in targets:
            callers[target].append(node)
    return dict(callers)


def _reach(starts: Iterable[_Node], edges: Mapping[_Node, list[_Node]], seen: set[_Node]) -> set[_Node]:
    """Goes round those in `seen`, and adds to it."""
    found, waiting = set(), list(starts)
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            found.add(node)
            waiting += edges.get(node, ())
    return found


def _knots(edges: Mapping[_Node, list[_Node]], callers: Mapping[_Node, list[_Node]]) -> Iterator[set[_Node]]:
    """The strongly connected components that no edge leaves.

    Each node starts a backward search, unless an earlier one has reached it. The last start of all can then
    reach only what reaches it. So can the one before, unless it waits for a knot that is already known.
    """
    searched: set[_Node] = set()
    starts = [node for node in edges if _reach([node], callers, searched)]
    explained: set[_Node] = set()
    for start in reversed(starts):
        if _reach([start], callers, explained):
            yield _reach([start], edges, set())


def _cycle(
    first: int, edges: Mapping[_Node, list[_Node]], avoided: set[_Node], first_steps: list[_Node]
) -> list[int]:
    """The shortest one through a thread and another. It is the thread alone if there is none."""
    start = False, first
    paths: deque[tuple[_Node, bool]] = deque([(start, False)])
    previous: dict[tuple[_Node, bool], tuple[_Node, bool]] = {}
    while paths:
        node, has_other = step = paths.popleft()
        for target in first_steps if node == start else edges[node]:
            if target == start and has_other:
                cycle = []
                while step in previous:
                    cycle += [step[0][1]] * (not step[0][0])
                    step = previous[step]
                return [first, *reversed(cycle)]
            following = target, has_other or not target[0]
            if target != start and target not in avoided and following not in previous:
                previous[following] = step
                paths.append(following)
    return [first]
