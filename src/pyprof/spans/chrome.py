"""Events in the Trace Event Format: for a snapshot, and for the export of a bundle."""

import itertools
import json
import os
from collections.abc import Iterator

from pyprof.spans import Event, Gap, Snapshot

Fields = dict[str, object]


def trace_events(event: Event, pid: int, number: int, zero_ns: int = 0) -> list[Fields]:
    """`number` tells an asynchronous span from the process's others."""
    fields: Fields = {"name": event.name, "cat": event.category, "pid": pid, "tid": event.tid}
    start = fields | {"ts": (event.start_ns - zero_ns) / 1000, "args": dict(event.args)}
    if event.kind == "instant":
        return [start | {"ph": "i", "s": "t"}]
    if event.kind == "counter":
        return [] if event.value is None else [start | {"ph": "C", "args": {"value": event.value}}]
    if event.kind == "span":
        whole: Fields = {"ph": "X", "dur": (event.end_ns - event.start_ns) / 1000}
        return [start | ({"ph": "B"} if event.open else whole)]
    identity = {"id": f"0x{pid:x}{number:08x}"}
    end = fields | identity | {"ph": "e", "ts": (event.end_ns - zero_ns) / 1000, "args": {}}
    return [start | identity | {"ph": "b"}, *([] if event.open else [end])]


def gap_event(gap: Gap, pid: int) -> Event:
    args = (("events", gap.events),)
    return Event("async", "[gap]", "pyprof", pid, gap.start_ns, gap.end_ns, None, False, None, args)


def write(snapshot: Snapshot, path: str | os.PathLike[str]) -> None:
    with open(path, "w", encoding="ascii") as file:
        file.write('{"traceEvents":[')
        for position, fields in enumerate(_all_events(snapshot)):
            file.write(f"{',' if position else ''}\n{json.dumps(fields)}")
        file.write("\n]}\n")


def _all_events(snapshot: Snapshot) -> Iterator[Fields]:
    pid = snapshot.pid
    for tid, name in snapshot.thread_names:
        yield {"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "ts": 0, "args": {"name": name}}
    gaps = (gap_event(gap, pid) for gap in snapshot.gaps)
    for number, event in enumerate(itertools.chain(snapshot.events, gaps)):
        yield from trace_events(event, pid, number)
