"""A process's mappings, from /proc/PID/maps."""

import contextlib
import os
from typing import NamedTuple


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


def mappings_of(tid: int) -> list[Mapping]:
    """In order of address. None overlap, though the process may change them meanwhile."""
    found: list[Mapping] = []
    with contextlib.suppress(OSError), open(f"/proc/{tid}/maps", "rb") as lines:
        for line in lines:
            addresses, modes, _, _, inode, *path = line.rstrip(b"\n").split(None, 5)
            start, end = (int(address, 16) for address in addresses.split(b"-"))
            start = max(start, found[-1].end) if found else start
            if start < end < 1 << 63:
                found.append(Mapping(start, end, modes.decode(), int(inode), os.fsdecode(b"".join(path))))
    return found


def ends_of_runs(mappings: list[Mapping]) -> list[int]:
    """For each, where its run of anonymous data ends. madvise splits the mapping of a block."""
    ends = [mapping.end for mapping in mappings]
    for index in reversed(range(len(mappings) - 1)):
        this, following = mappings[index : index + 2]
        if this.end == following.start and this.is_anonymous_data and following.is_anonymous_data:
            ends[index] = ends[index + 1]
    return ends
