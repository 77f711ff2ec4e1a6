"""A process's mappings, from /proc/PID/maps."""

import contextlib
import os
from itertools import pairwise
from typing import NamedTuple

from pyprof.rss_parts import Part

_LARGEST_GUARD_BYTES = 64 << 10
_SHARED_MEMORY = ("/dev/zero", "/dev/shm/", "/memfd:", "/SYSV", "[anon_shmem:")


class Mapping(NamedTuple):
    start: int
    end: int
    modes: str
    inode: int
    path: str
    """Or a name in brackets, or nothing."""

    @property
    def size_bytes(self) -> int:
        return self.end - self.start

    @property
    def is_private_data(self) -> bool:
        return self.modes[1] == "w" and self.modes[3] == "p"

    @property
    def is_anonymous_data(self) -> bool:
        return self.is_private_data and not self.inode


def parsed(line: bytes, lowest: int) -> Mapping | None:
    """A line of maps, without what lies below an address. None if nothing is left."""
    addresses, modes, _, _, inode, *path = line.split(None, 5)
    start, end = (int(address, 16) for address in addresses.split(b"-"))
    start = max(start, lowest)
    if start < end < 1 << 63:
        return Mapping(start, end, modes.decode(), int(inode), os.fsdecode(b"".join(path)))
    return None


def mappings_of(tid: int) -> list[Mapping]:
    """In order of address. None overlap, though the process may change them meanwhile."""
    found: list[Mapping] = []
    with contextlib.suppress(OSError), open(f"/proc/{tid}/maps", "rb") as lines:
        for line in lines:
            if mapping := parsed(line.rstrip(b"\n"), found[-1].end if found else 0):
                found.append(mapping)
    return found


def ends_of_runs(mappings: list[Mapping]) -> list[int]:
    """For each, where its run of anonymous data ends. madvise splits the mapping of a block."""
    ends = [mapping.end for mapping in mappings]
    for index in reversed(range(len(mappings) - 1)):
        this, following = mappings[index : index + 2]
        if this.end == following.start and this.is_anonymous_data and following.is_anonymous_data:
            ends[index] = ends[index + 1]
    return ends


def part_by_name(mapping: Mapping, programs: set[str]) -> Part:
    if mapping.path.startswith(_SHARED_MEMORY):
        return Part.SHARED
    if mapping.path and mapping.path in programs:
        return Part.CODE
    return Part.FILES if mapping.inode else Part.POOLS


def guarded_stacks(mappings: list[Mapping]) -> set[Mapping]:
    """The first thread's stack, and those that have a guard below them."""
    found = {mapping for mapping in mappings if mapping.path == "[stack]"}
    for below, mapping in pairwise(mappings):
        is_guard = below.modes == "---p" and not below.inode and below.size_bytes <= _LARGEST_GUARD_BYTES
        if is_guard and below.end == mapping.start and mapping.is_anonymous_data:
            found.add(mapping)
    return found
