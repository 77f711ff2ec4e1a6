"""The findings of -allthreadstates: what threads wait for."""

from collections import Counter
from collections.abc import Iterator

from pyprof.analysis.blame import blame_of
from pyprof.analysis.call_tree import COLLECTING
from pyprof.analysis.code_names import in_sentence
from pyprof.analysis.findings import (
    LEAST_NS,
    Evidence,
    Finding,
    Name,
    Narrowing,
    at,
    evidence_at,
    percent,
    reading,
    starved,
)
from pyprof.analysis.selection import Selection, selected_processes
from pyprof.bundle.model import Frame
from pyprof.bundle.reader import Bundle
from pyprof.instruments.time.account import Account, Place, account_of, life_ns, place_of
from pyprof.instruments.time.analysis import Collecting
from pyprof.instruments.time.rows import Reason
from pyprof.instruments.time.rule_parts import MOST_SPOTS, NOT_YOURS, closer_look, says_something
from pyprof.instruments.time.wait_roles import OTHERS_SHARE, PlacedWait, Role
from pyprof.units import counted, duration

GIL_SHARE = 0.1
BLOCKED_SHARE = 0.2
JOINING_SHARE = 0.3
COLLECTING_SHARE = 0.1
_SYMPTOM = 0.1
"""What is left of the weight of a wait whose cause is another finding."""
_WAITS_FOR = {
    Reason.LOCK: "waiting for a lock",
    Reason.SLEEP: "asleep",
    Reason.FILE: "waiting for file I/O",
    Reason.NETWORK: "waiting for the network",
    Reason.PIPE: "waiting for a pipe",
    Reason.TERMINAL: "waiting for the terminal",
    Reason.CHILD: "waiting for a child",
}


@Narrowing
def gil(bundle: Bundle, selection: Selection) -> Iterator[Finding]:
    account = account_of(bundle, selection)
    waits = [each.waited for each in account.waiting(Role.GIL)]
    waited_ns = sum(each.time_ns for each in waits)
    if waited_ns < max(LEAST_NS, GIL_SHARE * account.cpu_ns):
        return
    holders: Counter[Frame] = Counter()
    for each in waits:
        if each.holder_stack:
            holders[blame_of(bundle).frame(each.holder_stack)] += each.time_ns
    detail, evidence = f"They ran for {duration(account.cpu_ns)}.", Evidence("waiting")
    for frame, time_ns in holders.most_common(1):
        detail += f" For {percent(time_ns, waited_ns)} of the wait, its holder was in {in_sentence(frame)}."
        evidence = evidence_at(bundle, frame, "wall")._replace(view="waiting", metric=None)
    words = (f"Threads waited {duration(waited_ns)} for the GIL",)
    yield Finding("gil", "Waiting", waited_ns / (waited_ns + account.work_ns), words, detail, evidence)


@Narrowing
def blocked(bundle: Bundle, selection: Selection) -> Iterator[Finding]:
    """Of any thread, but for those that only wait to be given work."""
    if bundle.manifest.mode == "all":
        return
    account = account_of(bundle, selection)
    for (place, reason), time_ns in account.holding_up_ns.most_common(MOST_SPOTS):
        if reason not in _WAITS_FOR or time_ns < max(LEAST_NS, BLOCKED_SHARE * account.work_ns):
            continue
        waits = [
            each
            for each in account.waiting(Role.BLOCKED)
            if each.waited.reason is reason and place_of(each.found) == place
        ]
        weight = (
            time_ns / account.work_ns * (NOT_YOURS if isinstance(place, str) and account.has_own_code else 1)
        )
        words, detail, frame = _waiting(bundle, selection, waits, place, _WAITS_FOR[reason])
        command = closer_look(bundle, frame.function)
        yield Finding(
            "blocked", "Waiting", weight, words, detail, evidence_at(bundle, frame, "wall"), command
        )


@Narrowing
def awaiting(bundle: Bundle, selection: Selection) -> Iterator[Finding]:
    account = account_of(bundle, selection)
    for line, idle_ns in account.awaited_ns.most_common(MOST_SPOTS):
        if idle_ns >= max(LEAST_NS, BLOCKED_SHARE * account.work_ns):
            time_ns = account.suspended_ns[line]
            yield Finding(
                "awaiting",
                "Waiting",
                idle_ns / account.work_ns,
                (f"Tasks spent {duration(time_ns)} suspended in ", *at(line)),
                "That is a sum over tasks, and their event loop was idle at times.",
                evidence_at(bundle, line, "tasks"),
            )


@Narrowing
def joining(bundle: Bundle, selection: Selection) -> Iterator[Finding]:
    """Of the first process's main thread. What the others were doing comes first, if it is known."""
    processes = selected_processes(bundle, selection)
    if bundle.manifest.mode == "all" or not processes:
        return
    account, lived_ns = account_of(bundle, selection), life_ns(bundle, processes[0], selection.scope)
    first = account_of(bundle, selection._replace(processes=frozenset({processes[0].id})))
    waits = [each for each in first.waits if each.is_main]
    by_place: Counter[Place] = Counter()
    for each in waits:
        if each.role is Role.JOINING:
            by_place[place_of(each.found)] += each.waited.time_ns
    for place, time_ns in by_place.most_common(1):
        if time_ns < max(LEAST_NS, JOINING_SHARE * lived_ns):
            return
        itself_ns = lived_ns - sum(each.waited.time_ns for each in waits if each.role is not Role.BLOCKED)
        main = waits[0].waited.thread
        others = [each for each in account.waits if each.waited.thread != main]
        if isinstance(place, Frame) and not place.line:  # As in a shell, there is no line to fix here.
            others_ns = account.work_ns + _queued_ns(others) - itself_ns
        else:
            in_own_code = [each for each in others if each.found.line]
            others_ns = _named_work_ns(account) + _queued_ns(in_own_code) - itself_ns
        is_explained = others_ns >= OTHERS_SHARE * time_ns
        there = [each for each in waits if each.role is Role.JOINING and place_of(each.found) == place]
        is_child = all(each.waited.reason is Reason.CHILD for each in there)
        how = _WAITS_FOR[Reason.CHILD] if is_child else "waiting for other threads or processes"
        words, detail, frame = _waiting(bundle, selection, there, place, how)
        weight = time_ns / max(lived_ns, time_ns) * (_SYMPTOM if is_explained else 1)
        command = reading(bundle, "summary") if len(processes) < len(bundle.processes) else ()
        yield Finding(
            "joining", "Waiting", weight, words, detail, evidence_at(bundle, frame, "wall"), command
        )


def _named_work_ns(account: Account) -> int:
    """The work that a finding could put down to a line of the program's."""
    if not account.has_own_code:
        return account.work_ns
    held_ns = sum(time_ns for (place, _), time_ns in account.holding_up_ns.items() if place in account.lines)
    return held_ns + account.awaited_ns.total() + account.own_cpu_ns


def _waiting(
    bundle: Bundle, selection: Selection, waits: list[PlacedWait], place: Place, how: str
) -> tuple[tuple[str | Name, ...], str, Frame]:
    """The words, the detail and the line of a finding about some waits at one place."""
    longest = max(waits, key=lambda each: each.waited.time_ns)
    frame = longest.found.line or longest.found.callee or blame_of(bundle).frame(longest.waited.stack)
    threads = {bundle.thread_by_id[each.waited.thread] for each in waits}
    time_ns, are_main = sum(each.waited.time_ns for each in waits), all(each.is_main for each in waits)
    if len(threads) > 1:
        who = counted(len(threads), "process", "processes") if are_main else counted(len(threads), "thread")
    elif are_main:
        [thread] = threads
        who = "The main thread" if thread.process == 0 else f"Process {thread.process}"
    else:
        who = "A thread"
    lived_ns = sum(life_ns(bundle, bundle.process_by_id[each.process], selection.scope) for each in threads)
    whose = "its" if len(threads) == 1 else "their"
    detail = f"That is {percent(time_ns, lived_ns)} of {whose if are_main else 'the'} time."
    if longest.found.line and longest.found.callee and says_something(longest.found.callee.function):
        name, library = longest.found.callee.function.name, longest.found.library
        detail += (
            f" The call is the built-in {name}."
            if library == "built-ins"
            else f" The call is {name}, in {library}."
        )
    return (f"{who} spent {duration(time_ns)} {how} in ", *at(frame)), detail, frame


@Narrowing
def collecting(bundle: Bundle, selection: Selection) -> Iterator[Finding]:
    account, collector = account_of(bundle, selection), Collecting(bundle)
    time_ns = sum(
        collector.time_ns(each, selection.scope) or 0 for each in selected_processes(bundle, selection)
    )
    if time_ns >= max(LEAST_NS, COLLECTING_SHARE * account.cpu_ns):
        yield Finding(
            "collecting",
            "CPU",
            time_ns / account.work_ns,
            (f"{percent(time_ns, account.cpu_ns)} of CPU time is garbage collection",),
            f"{duration(time_ns)} in all. gc.freeze() or a higher gc.set_threshold() makes it run less.",
            Evidence("functions", "cpu", Frame(COLLECTING)),
        )


def queued(bundle: Bundle) -> Iterator[Finding]:
    return starved(bundle, _queued_ns(account_of(bundle, Selection()).waits), "waiting")


def _queued_ns(waits: list[PlacedWait]) -> int:
    return sum(each.waited.time_ns for each in waits if each.waited.reason is Reason.RUNNABLE)


WAIT_RULES = (gil, blocked, awaiting, joining, collecting, queued)
