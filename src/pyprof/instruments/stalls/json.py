"""The key event_loop of each process in the JSON export."""

from collections import defaultdict
from collections.abc import Sequence

from pyprof.bundle.model import Process
from pyprof.bundle.reader import Bundle
from pyprof.formats.json_totals import Fields
from pyprof.instruments.stalls import wording
from pyprof.instruments.stalls.analysis import Cause, Stall, by_reason, causes, stalls_of
from pyprof.instruments.stalls.doubts import Unjudged
from pyprof.units import seconds


def add(bundle: Bundle, document: Fields, rows: dict[Process, Fields]) -> None:
    found = stalls_of(bundle)
    loops = {bundle.thread_by_id[thread].process: loop for thread, loop in found.loops.items()}
    stalls = defaultdict(list)
    for stall in found.all:
        stalls[stall.thread.process].append(stall)
    for process, row in rows.items():
        if process.id in loops:
            places = [_place(bundle, cause) for cause in causes(stalls[process.id])]
            row["event_loop"] = {
                "loop": loops[process.id],
                **_totals(stalls[process.id]),
                "places": places,
                "unjudged": [
                    _stretch(bundle, each) for each in found.unjudged if each.thread.process == process.id
                ],
            }


def _stretch(bundle: Bundle, stretch: Stall | Unjudged) -> Fields:
    return {
        "start_seconds": seconds(stretch.start_ns - bundle.recording.start_ns),
        "seconds": seconds(stretch.end_ns - stretch.start_ns),
        "tid": stretch.thread.tid,
    }


def _totals(stalls: Sequence[Stall]) -> Fields:
    reasons = by_reason(stalls)
    return {
        "stalls": len(stalls),
        "longest_seconds": seconds(max((stall.length_ns for stall in stalls), default=0)),
        "seconds": seconds(sum(stall.length_ns for stall in stalls)),
        "computing_seconds": seconds(reasons.pop(None, 0)),
        "wait_seconds": {reason: seconds(time_ns) for reason, time_ns in reasons.most_common()},
        "runnable_seconds": seconds(sum(stall.runnable_ns for stall in stalls)),
    }


def _place(bundle: Bundle, cause: Cause) -> Fields:
    return {
        "function": cause.frame.function.name,
        "file": cause.frame.function.file,
        "line": cause.frame.line,
        "call": wording.call_name(cause.call) if cause.call else None,
        **_totals(cause.stalls),
        "each": [
            {
                **_stretch(bundle, stall),
                "most_seconds": seconds(stall.most_ns) if stall.most_ns else None,
                "task": stall.task,
                "coroutine": stall.entry.name if stall.entry else None,
            }
            for stall in cause.stalls
        ],
    }
