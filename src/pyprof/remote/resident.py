"""What a process's RSS consists of. Binds sampler/resident/resident.h, which never stops it."""

import bisect
from collections import Counter
from ctypes import c_uint64, c_void_p
from typing import NamedTuple

from pyprof import progress
from pyprof.native.sampler_api import library
from pyprof.proc import status_of
from pyprof.remote import processes
from pyprof.remote.layout import LookFor, PageState, PageUse
from pyprof.remote.mappings import Mapping, ends_of_runs, guarded_stacks, mappings_of, part_by_name
from pyprof.rss_parts import Part

_VAST_BYTES = 64 << 30
_VAST_TIMES_RSS = 64
"""A mapping that is larger than both of these, as a sanitizer's shadow is, is not gone through."""


_PART_OF_USE = {
    PageUse.PYTHON: Part.PYTHON,
    PageUse.PYTHON_FREE: Part.PYTHON_SLACK,
    PageUse.MALLOC: Part.MALLOC,
    PageUse.MALLOC_FREE: Part.MALLOC_SLACK,
}


class Resident(NamedTuple):
    rss_bytes: int
    """As the kernel gave it, just after the parts were read."""
    parts: Counter[Part]
    """They are measured apart from the RSS, and add up to it unless the process grew or shrank meanwhile."""
    files: Counter[str]
    """What Part.FILES and Part.SHARED consist of, by path."""
    untouched_bytes: int
    """Writable, and never touched or given back since. It is no part of the RSS. Stacks are left out."""
    swapped_bytes: int
    copy_on_write_bytes: int
    """The part of the RSS that is still shared with a parent or a child since a fork."""


def resident_of(tid: int, is_free_threaded: bool = False) -> Resident | None:
    """Of any process, by any of its live threads. None if it has ended, or its page tables cannot be read."""
    native = library()
    native.pyprof_resident_new.restype = c_void_p
    if not (reader := c_void_p(native.pyprof_resident_new(tid))):
        return None
    try:
        tally = _Tally(reader, tid, LookFor.MAPPED_BLOCKS | LookFor.MIMALLOC * is_free_threaded)
    finally:
        native.pyprof_resident_free(reader)
    return tally.result(status_of(tid))


def kilobytes(status: dict[str, str], key: str) -> int:
    """A size in /proc/PID/status, in bytes."""
    return 1024 * int(status.get(key, "0").split()[0])


class _Tally:
    def __init__(self, reader: c_void_p, tid: int, look_for: int) -> None:
        self._reader = reader
        self._bytes: dict[PageState, Counter[Part]] = {state: Counter() for state in PageState}
        self._files: Counter[str] = Counter()
        self._has_skipped = False
        mappings = mappings_of(tid)
        stacks, programs = _stacks(tid, mappings), {each.path for each in mappings if each.modes[2] == "x"}
        vast_bytes = max(_VAST_BYTES, _VAST_TIMES_RSS * kilobytes(status_of(tid), "VmRSS"))
        counted_to = 0
        for mapping, limit in progress.each(
            "Reading the arenas", list(zip(mappings, ends_of_runs(mappings), strict=True))
        ):
            if mapping.modes.startswith("---") or mapping.end <= counted_to:
                continue
            if mapping.size_bytes > vast_bytes and not mapping.inode:
                self._has_skipped = True
                continue
            part = Part.STACKS if mapping in stacks else part_by_name(mapping, programs)
            wanted = look_for if mapping.is_anonymous_data else 0
            if mapping.path == "[heap]":
                wanted, limit = LookFor.BRK_HEAP, max(each.end for each in mappings if each.path == "[heap]")
            counted_to = self._count(
                mapping._replace(start=max(mapping.start, counted_to)), limit, wanted, part
            )

    def _count(self, mapping: Mapping, limit: int, look_for: int, otherwise: Part) -> int:
        count, counts = library().pyprof_resident_count, (c_uint64 * len(PageState) * len(PageUse))()
        count.restype = c_uint64
        end: int = count(self._reader, *map(c_uint64, (mapping.start, mapping.end, limit)), look_for, counts)
        for use in PageUse:
            part = _PART_OF_USE.get(use, otherwise)
            for state, size_bytes in zip(PageState, counts[use], strict=True):
                if state == PageState.OF_FILE and mapping.is_anonymous_data:
                    continue  # The huge page of zeros.
                if state != PageState.ABSENT or (mapping.is_anonymous_data and part != Part.STACKS):
                    self._bytes[state][part] += size_bytes
                if part in (Part.FILES, Part.SHARED) and state <= PageState.OF_FILE:
                    self._files[mapping.path] += size_bytes
        return end

    def result(self, status: dict[str, str]) -> Resident | None:
        own, ambiguous = self._bytes[PageState.OWN], self._bytes[PageState.COPY_ON_WRITE]
        if "VmRSS" not in status or not own + ambiguous:
            return None
        # A page that was only ever read is the kernel's page of zeros, and is not in the RSS.
        unexplained = max(kilobytes(status, "RssAnon") - own.total(), 0)
        shared_bytes = min(unexplained, ambiguous.total())
        zeros = _zero_pages(ambiguous, ambiguous.total() - shared_bytes)
        parts = own + (ambiguous - zeros) + self._bytes[PageState.OF_FILE]
        if self._has_skipped:
            parts[Part.POOLS] += unexplained - shared_bytes
        untouched_bytes = self._bytes[PageState.ABSENT].total() + zeros.total()
        rss_bytes, swapped_bytes = kilobytes(status, "VmRSS"), kilobytes(status, "VmSwap")
        return Resident(rss_bytes, parts, +self._files, untouched_bytes, swapped_bytes, shared_bytes)


def _zero_pages(ambiguous: Counter[Part], total_bytes: int) -> Counter[Part]:
    """Only their sum is known. They are mostly in large blocks, since small ones get written."""
    zeros: Counter[Part] = Counter()
    for part in dict.fromkeys((Part.POOLS, Part.MALLOC, *Part)):
        zeros[part] = min(ambiguous[part], total_bytes - zeros.total())
    return zeros


def _stacks(tid: int, mappings: list[Mapping]) -> set[Mapping]:
    """A thread's stack has a guard below it. If that is no mapping, a sleeping thread shows the stack."""
    found = guarded_stacks(mappings)
    for thread in processes.numbers_in(f"/proc/{tid}/task"):
        if mappings and len(call := processes.read(f"/proc/{thread}/syscall").split()) > 2:
            pointer = int(call[-2], 16)
            mapping = mappings[bisect.bisect(mappings, pointer, key=lambda each: each.start) - 1]
            found.add(mapping)
    return found
