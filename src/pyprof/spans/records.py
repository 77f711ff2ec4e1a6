"""Unpacks what the extension reads. The layout is pyprof_record_, in include/pyprof/layout.h."""

import functools
import json
import math
import os
import struct
import threading
from collections.abc import Iterator
from typing import get_args

from pyprof import _spans
from pyprof.spans import Args, Event, Gap, Kind, Snapshot
from pyprof.spans.layout import OPEN, RECORD
from pyprof.text import storable

DEFAULT_CATEGORY = "default"

_RECORD = RECORD.struct(
    "kind name_bytes category_bytes args_bytes size_bytes tid depth start_ns end_ns number"
)
_VALUE = struct.Struct(f"{RECORD.offset('number')}xd")
_KINDS: tuple[Kind, ...] = get_args(Kind)

Record = tuple[Kind, str, str | None, int, int, int, int | None, bool, float | None, str | None, int]
"""An Event's fields, with the arguments as JSON, and None for the default category. The last is 0, or for a
span that owns its task's work, its parent's serial number << 32 | its own."""


def unpacked(packed: bytes) -> Iterator[Record]:
    """The extension has checked every size and kind. The text is still anything at all."""
    text_of = functools.lru_cache(4096)(storable)
    at, unpack, header_bytes = 0, _RECORD.unpack_from, _RECORD.size
    while at < len(packed):
        code, name_bytes, category_bytes, args_bytes, size, tid, depth, start_ns, end_ns, number = unpack(
            packed, at
        )
        kind = _KINDS[code & ~OPEN]
        category_at = at + header_bytes + name_bytes
        args_at = category_at + category_bytes
        own_ns = value = None
        serials = 0
        if kind == "span":
            own_ns = end_ns - start_ns - number if 0 <= number <= end_ns - start_ns else 0
        elif kind == "async":
            serials = number % 2**64
            kind = "span" if serials and depth else kind
        elif kind == "counter" and not math.isfinite(value := _VALUE.unpack_from(packed, at)[0]):
            value = None
        yield (
            kind,
            text_of(packed[at + header_bytes : category_at]),
            text_of(packed[category_at:args_at]) if category_bytes else None,
            tid,
            start_ns,
            end_ns,
            own_ns,
            code >= OPEN,
            value,
            text_of(packed[args_at : args_at + args_bytes]) if args_bytes else None,
            serials,
        )
        at += size


def still_open(opened: list[Record], others: list[Record]) -> list[Record]:
    """Open spans are read first. One that ends meanwhile is among the others too."""
    starts = {record[4] for record in opened}
    ended = {_identity(record) for record in others if record[4] in starts}
    return [record for record in opened if _identity(record) not in ended]


def _identity(record: Record) -> tuple[object, int, int]:
    """A span that has a serial number may get another name as it ends."""
    return record[10] or record[1], record[3], record[4]


@functools.lru_cache(4096)
def parsed_args(text: str | None) -> Args:
    """What is not a flat JSON object stays text."""
    try:
        parsed = json.loads(text or "{}")
    except (ValueError, RecursionError):
        parsed = None
    if not isinstance(parsed, dict) or not all(map(_is_plain, parsed.values())):
        return (("text", text),)
    return tuple(parsed.items())


def _is_plain(value: object) -> bool:
    return math.isfinite(value) if isinstance(value, float) else not isinstance(value, list | dict)


def take_snapshot() -> Snapshot:
    packed, gaps, unmatched_stops, _, _ = _spans.read_own()
    records = list(unpacked(packed))
    finished = [record for record in records if not record[7]]
    records = still_open([record for record in records if record[7]], finished) + finished
    events = [
        Event(
            kind, name, category or DEFAULT_CATEGORY, tid, start, end, own, is_open, value, parsed_args(args)
        )
        for kind, name, category, tid, start, end, own, is_open, value, args, _ in records
    ]
    events.sort(key=lambda event: (event.start_ns, not event.open, -event.end_ns))
    names = tuple((each.native_id, storable(each.name)) for each in threading.enumerate() if each.native_id)
    missing = tuple(Gap(*gap) for gap in gaps if gap[2])
    return Snapshot(os.getpid(), tuple(events), missing, unmatched_stops, names)
