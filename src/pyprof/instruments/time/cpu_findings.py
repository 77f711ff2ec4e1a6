"""The findings of -timeprofiler: where CPU time goes."""

import heapq
from collections.abc import Iterator

from pyprof.analysis import code_names
from pyprof.analysis.call_tree import OWN_WORK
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
)
from pyprof.analysis.functions import function_tree
from pyprof.analysis.ownership import ownership_of
from pyprof.analysis.profile import profile_of
from pyprof.analysis.selection import Selection
from pyprof.bundle.model import Frame, Function, Kind
from pyprof.bundle.reader import Bundle
from pyprof.instruments.time.account import IMPORTS, Account, Cost, account_of
from pyprof.instruments.time.rule_parts import MOST_SPOTS, NOT_YOURS, closer_look, of_cpu, says_something
from pyprof.units import duration

FEWEST_SAMPLES = 50
HOT_SHARE = 0.15
BRANCH_SHARE = 0.4
IMPORT_SHARE = 0.25
"""From here on imports have a finding of their own."""
OWN_WORK_SHARE = 0.25
SPINNING_SHARE = 0.15
_ONE_LINE_SHARE = 0.8
_MOST_ARE_KEPT = 0.8


@Narrowing
def hot_spots(bundle: Bundle, selection: Selection) -> Iterator[Finding]:
    """A sample counts for the innermost of the program's own functions, which is where a cure would go."""
    account = account_of(bundle, selection)
    if account.cpu_ns < FEWEST_SAMPLES * bundle.recording.interval_ns:
        return
    kept_ns = _kept_ns(bundle, account)
    are_imports_told = account.imports_ns >= IMPORT_SHARE * account.cpu_ns
    costliest = heapq.nlargest(MOST_SPOTS + 1, account.functions.items(), lambda pair: pair[1].cpu_ns)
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
    least = BRANCH_SHARE * account.cpu_ns / interval_ns
    branches = [
        cost
        for cost in function_tree(bundle).costs(profile_of(bundle, selection), least)
        if cost.total >= least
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
            closer_look(bundle, function),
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
    command = closer_look(bundle, function)
    return Finding("hot-spot", "CPU", weight, words, detail, evidence_at(bundle, frame, "cpu"), command)


def _beneath(cost: Cost) -> str:
    """Goes on with the sentence: in which library a function's time is spent."""
    for library, time_ns in cost.libraries.most_common(1):
        if cost.inferred_ns >= cost.cpu_ns / 10:
            return f", {percent(cost.inferred_ns, cost.cpu_ns)} of it on {library}'s threads (inferred)"
        if time_ns >= cost.cpu_ns / 4:
            names = [
                f" ({callee.function.name})"
                for callee, callee_ns in cost.callees.most_common(1)
                if callee_ns > 0.8 * time_ns and says_something(callee.function) and library != IMPORTS
            ]
            return f", {percent(time_ns, cost.cpu_ns)} of it in {library}{''.join(names)}"
    return ""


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
    weight = cost.cpu_ns / account.work_ns * (NOT_YOURS if account.has_own_code else 1)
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
            NOT_YOURS * time_ns / account.work_ns,
            (
                f"{percent(time_ns, account.cpu_ns)} of CPU time is idle threads spinning, most in ",
                Name(package),
            ),
            f"{duration(time_ns)} in all. Give the pool fewer threads, as with OMP_NUM_THREADS. "
            "OMP_WAIT_POLICY=passive makes OpenMP's sleep.",
            Evidence("functions", "cpu"),
        )


def own_work(bundle: Bundle) -> Iterator[Finding]:
    profile = profile_of(bundle, Selection())
    samples = sum(n for node, n in profile.own.items() if profile.calls.frame(node).function == OWN_WORK)
    if profile.total >= FEWEST_SAMPLES and samples >= OWN_WORK_SHARE * profile.total:
        yield Finding(
            "own-work",
            "CPU",
            of_cpu(bundle, samples / profile.total),
            (f"{percent(samples, profile.total)} of CPU time is pyprof's own work",),
            "The instruments that run inside the program slowed it, and lengthened its waits. "
            "To see where its time goes, record again without -allocations, -leaks, -calls and -coverage.",
            Evidence("functions", "cpu", Frame(OWN_WORK)),
        )


CPU_RULES = (hot_spots, spinning, own_work)
