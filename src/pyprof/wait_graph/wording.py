"""Puts a wait and a hang in plain words."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pyprof.text import in_words
from pyprof.wait_graph.graph import Hang, Owner, Wait, WaitKind

DEADLOCK, ABANDONED = "deadlock", "abandoned-wait"

_MOST_NAMED = 3
MOST_TOLD = 10
_VERBS = {
    WaitKind.LOCK: "release",
    WaitKind.PIPE_READ: "write to",
    WaitKind.PIPE_WRITE: "read",
    WaitKind.RESULT: "finish",
    WaitKind.IDLE: "end",
}


class Party(NamedTuple):
    title: str
    function: str
    place: str
    """FILE:LINE, of the program's own code if it can be. It may be empty, and so may the function."""
    endings: Sequence[str] = ()
    """How children of its process have ended: "python3 (pid 7) was killed by SIGKILL"."""


class Explanation(NamedTuple):
    rule: str
    headline: str
    """One clause, with no full stop."""
    sentences: list[str]
    """One for each thread of the cycle, in its order, and then the rest."""


def clause(wait: Wait, others: Sequence[str]) -> str:
    """Words that follow "waits". `others` are the titles of those who could end the wait."""
    who, inferred = _some(others), " (inferred)" * (wait.owner is Owner.INFERRED)
    if (
        not others
        or wait.kind not in _VERBS
        or (wait.owner is Owner.UNKNOWN and wait.kind is not WaitKind.LOCK)
    ):
        return wait.what
    if wait.kind is WaitKind.IDLE:
        return f"{wait.what} from {who}"
    if wait.kind is not WaitKind.LOCK:
        return f"{wait.what}, which only {who} can {_VERBS[wait.kind]}{inferred}"
    if wait.owner is Owner.UNKNOWN:
        return f"{wait.what}, whose holder is not known"
    return f"{wait.what}, held by {who}{inferred}"


def explain(hang: Hang, waits: Mapping[int, Wait], parties: Mapping[int, Party]) -> Explanation:
    cycle, wait, party = hang.cycle, waits[hang.cycle[0]], parties[hang.cycle[0]]
    is_alone = len(cycle) == 1
    sentences = [
        _sentence(parties[thread], waits[thread], None if is_alone else parties[following].title)
        for thread, following in list(zip(cycle, [*cycle[1:], cycle[0]], strict=True))[:MOST_TOLD]
    ]
    if len(cycle) > MOST_TOLD:
        sentences.append(f"The cycle goes on through {len(cycle) - MOST_TOLD} more threads.")
    # A child that has died explains a wait only if nothing else is known to.
    endings = party.endings if wait.owner in (Owner.ENDED, Owner.UNKNOWN) or is_alone else ()
    if wait.kind is WaitKind.LOCK and wait.owner is not Owner.UNKNOWN:
        endings = ()
    sentences += [f"Its child {ending}." for ending in endings[:_MOST_NAMED]]
    if hang.behind:
        behind = _some([parties[thread].title for thread in hang.behind])
        sentences.append(f"{behind} cannot go on either.")
    if wait.owner is Owner.ENDED or (is_alone and (endings or wait.owner is Owner.UNKNOWN)):
        cause = f": {endings[0]}" if endings else f" {wait.what.partition(',')[0]}"
        return Explanation(ABANDONED, f"{_placed(party)} will wait forever{cause}", sentences)
    if is_alone:
        return Explanation(DEADLOCK, f"Deadlock: {_placed(party)} waits for itself", sentences)
    who = _some([_placed(parties[thread]) for thread in cycle])
    return Explanation(DEADLOCK, f"Deadlock: {who} wait for each other", sentences)


def _sentence(party: Party, wait: Wait, following: str | None) -> str:
    where = f" in {party.function}" * bool(party.function) + f" ({party.place})" * bool(party.place)
    if wait.owner is Owner.ENDED:
        words = wait.what
    elif wait.owner is not Owner.UNKNOWN:
        is_pipe = wait.kind in (WaitKind.PIPE_READ, WaitKind.PIPE_WRITE)
        rest = ["others that are stuck"] * (is_pipe and len(wait.threads) + len(wait.processes) > 1)
        words = clause(wait, [following or "itself", *rest])
    else:
        verb = "release it" if wait.kind is WaitKind.LOCK else "end that wait"
        others = f"Every thread that could {verb} is stuck too, such as {following}"
        words = (
            f"{clause(wait, ['anyone'])}. {others if following else f'No running thread is left to {verb}'}"
        )
    return f"{party.title} waits{where} {words}."


def _placed(party: Party) -> str:
    return f"{party.title} at {party.place}" if party.place else party.title


def _some(titles: Sequence[str]) -> str:
    if len(titles) <= _MOST_NAMED + 1:
        return in_words(titles)
    return in_words([*titles[:_MOST_NAMED], f"{len(titles) - _MOST_NAMED} more"])


def titles(threads: Mapping[int, tuple[str, int, str, int]]) -> dict[int, str]:
    """What to call each thread, given its name and tid, and its process's name and pid."""
    is_one_process = len({pid for *_, pid in threads.values()}) == 1
    namesakes: dict[tuple[str, int], int] = {}
    for name, _, _, pid in threads.values():
        namesakes[name, pid] = namesakes.get((name, pid), 0) + 1
    found = {}
    for thread, (name, tid, process, pid) in threads.items():
        own = name if namesakes[name, pid] == 1 else f"{name} (tid {tid})"
        found[thread] = (
            own if is_one_process else f"{process} (pid {pid})" if tid == pid else f"{own} of pid {pid}"
        )
    return found
