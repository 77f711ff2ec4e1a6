"""The findings of -timeprofiler and -allthreadstates: where CPU time goes, and what threads wait for.

A weight is a share of `Account.work_ns`, so that a line which computes and one which waits compare.
"""

import heapq
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from pyprof.analysis import code_names
from pyprof.analysis.blame import blame_of
from pyprof.analysis.call_tree import COLLECTING, OWN_WORK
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
from pyprof.analysis.functions import function_tree
from pyprof.analysis.ownership import ownership_of
from pyprof.analysis.profile import profile_of
from pyprof.analysis.selection import Selection, selected_processes
from pyprof.bundle.model import Frame, Function, Kind
from pyprof.bundle.reader import Bundle
from pyprof.instruments.time.account import IMPORTS, Account, Cost, Place, account_of, life_ns, place_of
from pyprof.instruments.time.analysis import Collecting
from pyprof.instruments.time.rows import Reason
from pyprof.instruments.time.wait_roles import OTHERS_SHARE, PlacedWait, Role
from pyprof.units import counted, duration

FEWEST_SAMPLES = 50
HOT_SHARE = 0.15
BRANCH_SHARE = 0.4
IMPORT_SHARE = 0.25
"""From here on imports have a finding of their own."""
OWN_WORK_SHARE = 0.25
SPINNING_SHARE = 0.15
GIL_SHARE = 0.1
BLOCKED_SHARE = 0.2
JOINING_SHARE = 0.3
COLLECTING_SHARE = 0.1

_MOST_SPOTS = 3
_LONGEST_TYPED_NAME = 50
_ONE_LINE_SHARE = 0.8
_MOST_ARE_KEPT = 0.8
_NOT_YOURS = 0.5
"""What is left of the weight of time that no line of the program's can save."""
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
def hot_spots(bundle: Bundle, selection: Selection) -> Iterator[Finding]:
    """A sample counts for the innermost of the program's own functions, which is where a cure would go."""
    account = account_of(bundle, selection)
    if account.cpu_ns < FEWEST_SAMPLES * bundle.recording.interval_ns:
        return
    kept_ns = _kept_ns(bundle, account)
    are_imports_told = account.imports_ns >= IMPORT_SHARE * account.cpu_ns
    costliest = heapq.nlargest(_MOST_SPOTS + 1, account.functions.items(), lambda pair: pair[1].cpu_ns)
    hot = [
        (key, cost)
        for key, cost in costliest
        if cost.cpu_ns - cost.libraries[IMPORTS] * are_imports_told >= HOT_SHARE * kept_ns
    ]
    for key, cost in hot:
        if not isinstance(key, str):
            yield _hot_function(bundle, account, key, are_imports_told)
        elif any(callee.function.kind is not Kind.MARKER for callee in cost.callees):
            yield _hot_package(bundle, account, key)
    if account.has_own_code and all(isinstance(key, str) for key, _ in hot):
        yield from _hot_branch(bundle, selection, account)


def _kept_ns(bundle: Bundle, account: Account) -> float:
    """What a function's time is judged against, so that dropped samples do not hide a hot spot."""
    return max(account.kept_share * account.cpu_ns, FEWEST_SAMPLES * bundle.recording.interval_ns)


def _hot_branch(bundle: Bundle, selection: Selection, account: Account) -> Iterator[Finding]:
    """Where the time is spread over many functions: the innermost call that still has much of it."""
    owners, interval_ns = ownership_of(bundle), bundle.recording.interval_ns
    branches = [
        cost
        for cost in function_tree(bundle).costs(profile_of(bundle, selection))
        if cost.total * interval_ns >= BRANCH_SHARE * account.cpu_ns
        and cost.function.name not in ("<module>", "main")
        and owners.is_to_blame(cost.function)
        and (cost.function.kind is Kind.PYTHON or not owners.has_own_python)
    ]
    if branches:
        branch = min(branches, key=lambda cost: (cost.total, cost.largest_callee))
        function, time_ns = branch.function, branch.total * interval_ns
        yield Finding(
            "hot-branch",
            "CPU",
            time_ns / account.work_ns,
            (f"{percent(time_ns, account.cpu_ns)} of CPU time is under ", Name(function.name)),
            f"{duration(time_ns)}, spread over the functions that it calls.",
            evidence_at(bundle, Frame(function, function.first_line), "cpu"),
            _closer_look(bundle, function),
        )


def _hot_function(bundle: Bundle, account: Account, function: Function, without_imports: bool) -> Finding:
    lines = account.lines_of(function)
    running_ns = {
        frame: cost.cpu_ns - cost.libraries[IMPORTS] * without_imports for frame, cost in lines.items()
    }
    frame = max(running_ns, key=running_ns.__getitem__)
    is_one_line = running_ns[frame] >= _ONE_LINE_SHARE * sum(running_ns.values())
    cost = lines[frame] if is_one_line else account.functions[function]
    detail = f"{duration(cost.cpu_ns)}{_beneath(cost)}."
    if frame.line and not is_one_line:
        detail += f" Line {frame.line} has {percent(lines[frame].cpu_ns, cost.cpu_ns)}."
    named = at(frame) if is_one_line else (Name(function.name),)
    amount = percent(cost.cpu_ns, account.cpu_ns)
    if account.kept_share < _MOST_ARE_KEPT:
        amount = f"At least {amount}"
        of_kept = percent(cost.cpu_ns, round(account.kept_share * account.cpu_ns))
        detail += f" It has {of_kept} of the samples that were not dropped."
    words = (f"{amount} of CPU time is ", *named)
    weight = (running_ns[frame] if is_one_line else sum(running_ns.values())) / account.work_ns
    weight *= account.cpu_ns / _kept_ns(bundle, account)
    command = _closer_look(bundle, function)
    return Finding("hot-spot", "CPU", weight, words, detail, evidence_at(bundle, frame, "cpu"), command)


def _closer_look(bundle: Bundle, function: Function) -> tuple[str, ...]:
    """No command for a name that nobody would type, as those of C++ templates are."""
    name = function.name
    can_be_typed = len(name) <= _LONGEST_TYPED_NAME and name.isprintable()
    return reading(bundle, "summary", "--function", name) if can_be_typed else ()


def _beneath(cost: Cost) -> str:
    """Goes on with the sentence: in which library a function's time is spent."""
    for library, time_ns in cost.libraries.most_common(1):
        if cost.inferred_ns >= cost.cpu_ns / 10:
            return f", {percent(cost.inferred_ns, cost.cpu_ns)} of it on {library}'s threads (inferred)"
        if time_ns >= cost.cpu_ns / 4:
            names = [
                f" ({callee.function.name})"
                for callee, callee_ns in cost.callees.most_common(1)
                if callee_ns > 0.8 * time_ns and _says_something(callee.function) and library != IMPORTS
            ]
            return f", {percent(time_ns, cost.cpu_ns)} of it in {library}{''.join(names)}"
    return ""


def _says_something(function: Function) -> bool:
    return not any(part in function.name for part in ("+0x", "<", "::", "__pyx"))


def _hot_package(bundle: Bundle, account: Account, package: str) -> Finding:
    cost = account.functions[package]
    [(frame, time_ns)] = cost.callees.most_common(1)
    words = (f"{percent(cost.cpu_ns, account.cpu_ns)} of CPU time is in ", Name(package))
    detail = f"{duration(cost.cpu_ns)}, {percent(time_ns, cost.cpu_ns)} of it in {frame.function.name}."
    if account.has_own_code:
        detail += " None of your code is in these stacks."
    is_python = frame.function.kind is Kind.PYTHON
    flag = "--own" if not account.has_own_code and code_names.is_installed(frame.function) else "--module"
    command = reading(bundle, "summary", flag, package) if is_python else ()
    weight = cost.cpu_ns / account.work_ns * (_NOT_YOURS if account.has_own_code else 1)
    return Finding("hot-package", "CPU", weight, words, detail, evidence_at(bundle, frame, "cpu"), command)


@Narrowing
def spinning(bundle: Bundle, selection: Selection) -> Iterator[Finding]:
    account = account_of(bundle, selection)
    time_ns = account.spinning.total()
    if time_ns >= max(LEAST_NS, SPINNING_SHARE * account.cpu_ns):
        [(package, _)] = account.spinning.most_common(1)
        yield Finding(
            "spinning",
            "CPU",
            _NOT_YOURS * time_ns / account.work_ns,
            (
                f"{percent(time_ns, account.cpu_ns)} of CPU time is idle threads spinning, most in ",
                Name(package),
            ),
            f"{duration(time_ns)} in all. Give the pool fewer threads, as with OMP_NUM_THREADS. "
            "OMP_WAIT_POLICY=passive makes OpenMP's sleep.",
            Evidence("functions", "cpu"),
        )


def _of_cpu(bundle: Bundle, share: float) -> float:
    """The weight of a share of the whole recording's CPU time."""
    account = account_of(bundle, Selection())
    return share * account.cpu_ns / max(account.work_ns, 1)


def own_work(bundle: Bundle) -> Iterator[Finding]:
    profile = profile_of(bundle, Selection())
    samples = sum(n for node, n in profile.own.items() if profile.calls.frame(node).function == OWN_WORK)
    if profile.total >= FEWEST_SAMPLES and samples >= OWN_WORK_SHARE * profile.total:
        yield Finding(
            "own-work",
            "CPU",
            _of_cpu(bundle, samples / profile.total),
            (f"{percent(samples, profile.total)} of CPU time is pyprof's own work",),
            "The instruments that run inside the program slowed it, and lengthened its waits. "
            "To see where its time goes, record again without -allocations, -leaks, -calls and -coverage.",
            Evidence("functions", "cpu", Frame(OWN_WORK)),
        )


CPU_RULES = (hot_spots, spinning, own_work)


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
        evidence = replace(evidence_at(bundle, frame, "wall"), view="waiting", metric=None)
    words = (f"Threads waited {duration(waited_ns)} for the GIL",)
    yield Finding("gil", "Waiting", waited_ns / (waited_ns + account.work_ns), words, detail, evidence)


@Narrowing
def blocked(bundle: Bundle, selection: Selection) -> Iterator[Finding]:
    """Of any thread, but for those that only wait to be given work."""
    if bundle.manifest.mode == "all":
        return
    account = account_of(bundle, selection)
    for (place, reason), time_ns in account.holding_up_ns.most_common(_MOST_SPOTS):
        if reason not in _WAITS_FOR or time_ns < max(LEAST_NS, BLOCKED_SHARE * account.work_ns):
            continue
        waits = [
            each
            for each in account.waiting(Role.BLOCKED)
            if each.waited.reason is reason and place_of(each.found) == place
        ]
        weight = (
            time_ns / account.work_ns * (_NOT_YOURS if isinstance(place, str) and account.has_own_code else 1)
        )
        words, detail, frame = _waiting(bundle, selection, waits, place, _WAITS_FOR[reason])
        command = _closer_look(bundle, frame.function)
        yield Finding(
            "blocked", "Waiting", weight, words, detail, evidence_at(bundle, frame, "wall"), command
        )


@Narrowing
def awaiting(bundle: Bundle, selection: Selection) -> Iterator[Finding]:
    account = account_of(bundle, selection)
    for line, idle_ns in account.awaited_ns.most_common(_MOST_SPOTS):
        if idle_ns >= max(LEAST_NS, BLOCKED_SHARE * account.work_ns):
            time_ns = account.suspended_ns[line]
            yield Finding(
                "awaiting",
                "Waiting",
                idle_ns / account.work_ns,
                (f"Tasks spent {duration(time_ns)} suspended in ", *at(line)),
                "That is a sum over tasks, and their event loop had time to spare.",
                evidence_at(bundle, line, "tasks"),
            )


@Narrowing
def joining(bundle: Bundle, selection: Selection) -> Iterator[Finding]:
    """Of the first process's main thread. What the others were doing comes first, if it is known."""
    processes = selected_processes(bundle, selection)
    if bundle.manifest.mode == "all" or not processes:
        return
    account, lived_ns = account_of(bundle, selection), life_ns(bundle, processes[0], selection.scope)
    first = account_of(bundle, replace(selection, processes=frozenset({processes[0].id})))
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
        in_own_code = [each for each in account.waits if each.found.line and each.waited.thread != main]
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
    return held_ns + account.awaited_ns.total() + sum(cost.cpu_ns for cost in account.lines.values())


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
    if longest.found.line and longest.found.callee and _says_something(longest.found.callee.function):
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
