"""The finding loop-blocked: one for each place that holds up an event loop."""

from collections.abc import Iterator, Sequence

from pyprof.analysis import usage
from pyprof.analysis.findings import LEAST_NS, Finding, Name, Narrowing, evidence_at, percent
from pyprof.analysis.ownership import ownership_of
from pyprof.analysis.selection import Selection
from pyprof.bundle.reader import Bundle
from pyprof.instruments.stalls import wording
from pyprof.instruments.stalls.analysis import Cause, by_reason, causes, stalls_in, unjudged_in
from pyprof.instruments.stalls.doubts import Unjudged
from pyprof.instruments.stalls.loops import IMPORTER
from pyprof.instruments.time.rows import Reason
from pyprof.units import duration

_MOST = 3
_WARMING_UP = 0.25
"""What is left of the weight of a library's one stall, which is most often on its first use."""
_LEADING_SHARE = 0.01
"""With less of the loop's time than this, or than LEAST_NS, stalls rank by their share alone."""


@Narrowing
def loop_blocked(bundle: Bundle, selection: Selection) -> Iterator[Finding]:
    for cause in causes(stalls_in(bundle, selection))[:_MOST]:
        loops = {stall.thread for stall in cause.stalls}
        yield _finding(
            bundle, cause, [each for each in unjudged_in(bundle, selection) if each.thread in loops]
        )


def _finding(bundle: Bundle, cause: Cause, unjudged: Sequence[Unjudged]) -> Finding:
    count, longest = len(cause.stalls), cause.longest
    loops = {stall.thread for stall in cause.stalls}
    life_ns = sum(usage.lifetime_ns(bundle, bundle.process_by_id[thread.process]) for thread in loops)
    share = cause.own_ns / max(life_ns, cause.total_ns)
    if count == 1 and not ownership_of(bundle).is_own(cause.frame.function):
        share *= _WARMING_UP
    how_long = f"{count:,} times, for up to" if count > 1 else "once, for"
    words = (
        Name(cause.frame.function.name),
        f" blocked the event loop {'at least ' * bool(unjudged)}{how_long} {duration(longest.length_ns)}",
    )
    evidence = evidence_at(bundle, cause.frame, "cpu" if cause.reason is None else "waiting")
    doubts = wording.doubts(cause.stalls, unjudged)
    leads = cause.total_ns >= LEAST_NS and share >= _LEADING_SHARE
    return Finding(
        "loop-blocked",
        "Event loop",
        leads + share + 0.01,
        words,
        f"{_what_it_did(cause)}{_lack_of_cpu(cause)} {_remedy(cause)} {doubts}".rstrip(),
        evidence._replace(process=longest.thread.process),
    )


def _what_it_did(cause: Cause) -> str:
    reasons = by_reason(cause.stalls)
    text = f"It {wording.did(cause.reason)}"
    if cause.call:
        text += f" in {wording.call_name(cause.call)}"
    if reasons[cause.reason] < 0.9 * reasons.total():
        text += f", {percent(reasons[cause.reason], reasons.total())} of the time"
    is_task = any(stall.task for stall in cause.stalls)
    kind = "greenlet" if cause.longest.loop == "gevent" else "task" if is_task else "the callback or task"
    task = wording.task_of(cause.stalls)
    if len(cause.stalls) == 1:
        return f"{text}. That was in {kind} {task}." if task else f"{text}."
    return f"{text}. That is {duration(cause.total_ns)} in all{f', in {kind} {task}' if task else ''}."


def _lack_of_cpu(cause: Cause) -> str:
    runnable_ns = cause.total_ns - cause.own_ns
    if runnable_ns < cause.total_ns / 4:
        return ""
    return f" The machine was busy: {percent(runnable_ns, cause.total_ns)} of that time was a wait for a CPU."


def _remedy(cause: Cause) -> str:
    if cause.reason is Reason.GIL:
        return "Other threads kept the GIL from the loop."
    if cause.call and cause.call.name == IMPORTER:
        return "Import that module before the loop starts."
    is_gevent = cause.longest.loop == "gevent"
    if cause.reason is None:
        return f"Move it to another process, or yield with {'gevent' if is_gevent else 'asyncio'}.sleep(0)."
    if is_gevent:
        return "Use a call that gevent has patched, or the hub's threadpool."
    return "Await an asynchronous call instead, or use asyncio.to_thread."


RULES = (loop_blocked,)
