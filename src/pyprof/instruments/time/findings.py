"""The findings of -timeprofiler and -allthreadstates: where CPU time goes, and what threads wait for."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from pyprof.analysis import code_names, usage
from pyprof.analysis.blame import blame_of
from pyprof.analysis.call_tree import COLLECTING, OWN_WORK
from pyprof.analysis.code_names import in_sentence
from pyprof.analysis.findings import LEAST_NS, Evidence, Finding, Name, at, evidence_at, percent, starved
from pyprof.analysis.profile import call_tree_of, profile_of
from pyprof.analysis.selection import Selection
from pyprof.bundle.model import Frame, Function, Kind
from pyprof.bundle.reader import Bundle
from pyprof.instruments.time.analysis import Collecting
from pyprof.instruments.time.rows import Reason
from pyprof.instruments.time.tables import Waited, WaitTables
from pyprof.units import duration

FEWEST_SAMPLES = 50
HOT_SHARE = 0.15
OWN_WORK_SHARE = 0.25

_MOST_SPOTS = 3
_ONE_LINE_SHARE = 0.8
GIL_SHARE = 0.1
BLOCKED_SHARE = 0.3
COLLECTING_SHARE = 0.1
_WAITS_FOR = {
    Reason.LOCK: "waiting for a lock",
    Reason.SLEEP: "asleep",
    Reason.FILE: "waiting for file I/O",
    Reason.NETWORK: "waiting for the network",
    Reason.PIPE: "waiting for a pipe",
    Reason.TERMINAL: "waiting for the terminal",
    Reason.CHILD: "waiting for a child",
}


def hot_spots(bundle: Bundle) -> Iterator[Finding]:
    """A sample counts for the innermost of the program's own functions, which is where a cure would go."""
    blame = blame_of(bundle)
    by_function: dict[Function, Counter[int]] = defaultdict(Counter)
    for stacks in bundle.sample_counts.values():
        for stack, samples in stacks.items():
            by_function[blame.frame(stack).function][stack] += samples
    if (total := sum(stacks.total() for stacks in by_function.values())) < FEWEST_SAMPLES:
        return
    code = [stacks for function, stacks in by_function.items() if function.kind is not Kind.MARKER]
    for stacks in sorted(code, key=Counter.total, reverse=True)[:_MOST_SPOTS]:
        if stacks.total() >= HOT_SHARE * total:
            yield _hot_spot(bundle, stacks, total)


def _hot_spot(bundle: Bundle, stacks: Mapping[int, int], total: int) -> Finding:
    blame, lines = blame_of(bundle), Counter[Frame]()
    for stack, samples in stacks.items():
        lines[blame.frame(stack)] += samples
    [(frame, on_line)] = lines.most_common(1)
    if is_one_line := on_line >= _ONE_LINE_SHARE * lines.total():
        stacks = {stack: samples for stack, samples in stacks.items() if blame.frame(stack) == frame}
    samples = sum(stacks.values())
    named = at(frame) if is_one_line else (Name(frame.function.name),)
    detail = f"{duration(samples * bundle.recording.interval_ns)} in "
    detail += in_sentence(frame if is_one_line else Frame(frame.function))
    detail += _beneath(bundle, frame.function, stacks)
    if frame.line and not is_one_line:
        detail += f" Its hottest line is {frame.line}, with {percent(on_line, samples)}."
    words = (f"{percent(samples, total)} of CPU time is ", *named)
    evidence = evidence_at(bundle, frame, "cpu")
    return Finding("hot-spot", "CPU", samples / total, words, detail, evidence)


def _beneath(bundle: Bundle, function: Function, stacks: Mapping[int, int]) -> str:
    """Ends the sentence: in what the function's time is really spent."""
    calls, owners = call_tree_of(bundle), Counter[str]()
    for stack, samples in stacks.items():
        if (leaf := calls.frame(calls.folded[stack][0]).function) != function:
            owners[_owner(leaf)] += samples
    total = sum(stacks.values())
    for owner, samples in owners.most_common(1):
        if samples >= total / 2:
            return f", {percent(samples, total)} of it inside {owner}."
    if owners.total() >= total / 10:
        return f", {percent(owners.total(), total)} of it in the library code that it calls."
    return "."


def _owner(function: Function) -> str:
    if function.kind is Kind.KERNEL:
        return "the kernel"
    if function.image and "+0x" in function.name:
        return code_names.image_name(function.image.path)
    return function.name


def own_work(bundle: Bundle) -> Iterator[Finding]:
    profile = profile_of(bundle, Selection())
    samples = sum(n for node, n in profile.own.items() if profile.calls.frame(node).function == OWN_WORK)
    if profile.total >= FEWEST_SAMPLES and samples >= OWN_WORK_SHARE * profile.total:
        yield Finding(
            "own-work",
            "CPU",
            samples / profile.total,
            (f"{percent(samples, profile.total)} of CPU time is pyprof's own work",),
            "The instruments that run inside the program slowed it, and lengthened its waits. "
            "To see where its time goes, record again without -allocations, -leaks, -calls and -coverage.",
            Evidence("functions", "cpu", Frame(OWN_WORK)),
        )


CPU_RULES = (hot_spots, own_work)


def gil(bundle: Bundle) -> Iterator[Finding]:
    waits = _waits(bundle, Reason.GIL)
    waited_ns, running_ns = sum(each.time_ns for each in waits), usage.running_ns(bundle)
    if waited_ns < max(LEAST_NS, GIL_SHARE * running_ns):
        return
    holders: Counter[Frame] = Counter()
    for each in waits:
        if each.holder_stack:
            holders[blame_of(bundle).frame(each.holder_stack)] += each.time_ns
    detail = f"They ran for {duration(running_ns)}."
    for frame, time_ns in holders.most_common(1):
        detail += f" For {percent(time_ns, waited_ns)} of the wait, its holder was in {in_sentence(frame)}."
    words = (f"Threads waited {duration(waited_ns)} for the GIL",)
    yield Finding("gil", "Waiting", waited_ns / (waited_ns + running_ns), words, detail, Evidence("waiting"))


def blocked(bundle: Bundle) -> Iterator[Finding]:
    """Of the target's first thread alone: a pool's idle workers wait all the time, and hold nobody up."""
    if not (target := bundle.process_by_id.get(0)) or bundle.manifest.mode == "all":
        return
    first = {thread.id for thread in bundle.threads if thread.process == 0 and thread.tid == target.pid}
    places: Counter[tuple[Reason, Frame]] = Counter()
    for each in bundle.tables(WaitTables).by_process.get(0, ()):
        if each.thread in first and each.reason in _WAITS_FOR:
            places[each.reason, blame_of(bundle).frame(each.stack)] += each.time_ns
    life_ns = usage.lifetime_ns(bundle, target)
    for (reason, frame), time_ns in places.most_common(1):
        if time_ns >= max(LEAST_NS, BLOCKED_SHARE * life_ns):
            share = time_ns / max(life_ns, time_ns)
            yield Finding(
                "blocked",
                "Waiting",
                share * max(1 - usage.running_ns(bundle) / max(life_ns, 1), 0.1),
                (f"The main thread spent {duration(time_ns)} {_WAITS_FOR[reason]} in ", *at(frame)),
                f"That is {percent(time_ns, life_ns)} of its time.",
                evidence_at(bundle, frame, "wall"),
            )


def collecting(bundle: Bundle) -> Iterator[Finding]:
    collector, running_ns = Collecting(bundle), usage.running_ns(bundle)
    time_ns = sum(collector.time_ns(process) or 0 for process in bundle.processes)
    if time_ns >= max(LEAST_NS, COLLECTING_SHARE * running_ns):
        yield Finding(
            "collecting",
            "CPU",
            time_ns / running_ns,
            (f"{percent(time_ns, running_ns)} of CPU time is garbage collection",),
            f"{duration(time_ns)} in all. gc.freeze() or a higher gc.set_threshold() makes it run less.",
            Evidence("functions", "cpu", Frame(COLLECTING)),
        )


def _waits(bundle: Bundle, reason: Reason) -> list[Waited]:
    by_process = bundle.tables(WaitTables).by_process
    return [each for waits in by_process.values() for each in waits if each.reason is reason]


def queued(bundle: Bundle) -> Iterator[Finding]:
    return starved(bundle, sum(each.time_ns for each in _waits(bundle, Reason.RUNNABLE)), "waiting")


WAIT_RULES = (gil, blocked, collecting, queued)
