"""The scan for lost blocks, from outside a running process. It mirrors native/scan/."""

import ctypes
import struct
from collections.abc import Mapping
from enum import IntEnum
from typing import Literal, NamedTuple

from pyprof.native.sampler_api import library

_LOST = struct.Struct("4Q")


class Result(IntEnum):
    NONE = 0
    DONE = 1
    NO_MEMORY = 2
    UNREADABLE = 3
    BUSY = 4
    REFUSED = 5
    QUIET = 6
    TOO_VAST = 7


class Outcome(NamedTuple):
    result: int = Result.NONE
    pause_ns: int = 0
    unread_threads: int = 0
    cut_calls: int = 0


class Lost(NamedTuple):
    size_bytes: int = 0
    blocks: int = 0
    indirect_bytes: int = 0
    indirect_blocks: int = 0


class Scan(NamedTuple):
    moment: Literal["exit", "running"]
    outcome: Outcome
    lost: Mapping[int, Lost]
    """By the number of a site."""


def lost_by_site(entries: bytes) -> dict[int, Lost]:
    return {
        number: Lost._make(amounts)
        for number, amounts in enumerate(_LOST.iter_unpack(entries))
        if amounts[1] and max(amounts) < 2**56
    }


def scan_running(pid: int, ledger_address: int) -> Scan:
    """Stops the process for a while. Nothing else may be tracing it."""
    outcome, lost, sites = (ctypes.c_uint64 * len(Outcome._fields))(), ctypes.c_void_p(), ctypes.c_uint64()
    library().pyprof_scan(pid, ctypes.c_uint64(ledger_address), outcome, *map(ctypes.byref, (lost, sites)))
    entries = ctypes.string_at(lost, sites.value * _LOST.size)
    library().pyprof_free_lost(lost)
    return Scan("running", Outcome._make(outcome), lost_by_site(entries))
