"""Which processes share a pipe, a locked file or a piece of memory, by /proc alone: no file is opened."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from pyprof.dump.model import Process
from pyprof.remote import processes

_ACCESS_MODE = 3
_MOST_MAPS_BYTES = 16 << 20


class FileLock(NamedTuple):
    is_flock: bool
    """Those of flock do not see those of fcntl."""
    is_exclusive: bool
    first: int
    last: float

    def conflicts_with(self, other: "FileLock") -> bool:
        overlaps = self.first <= other.last and other.first <= self.last
        return self.is_flock == other.is_flock and (self.is_exclusive or other.is_exclusive) and overlaps


class Descriptor(NamedTuple):
    pid: int
    number: int

    @property
    def link(self) -> str:
        with contextlib.suppress(OSError):
            return os.readlink(f"/proc/{self.pid}/fd/{self.number}")
        return ""

    def allows(self, writing: bool) -> bool:
        flags = next((int(words[0], 8) for words in self._info(b"flags:")), os.O_RDWR)
        return flags & _ACCESS_MODE != (os.O_RDONLY if writing else os.O_WRONLY)

    def locks(self) -> Iterator[tuple[FileLock, bool]]:
        """Those that are held through it, and whether each is the process's, as against the open file's."""
        for _, kind, _, mode, *_, first, last in self._info(b"lock:"):
            if kind in (b"FLOCK", b"POSIX", b"OFDLCK"):
                end = float("inf") if last == b"EOF" else int(last)
                yield FileLock(kind == b"FLOCK", mode == b"WRITE", int(first), end), kind == b"POSIX"

    def _info(self, name: bytes) -> Iterator[list[bytes]]:
        lines = processes.read(f"/proc/{self.pid}/fdinfo/{self.number}").splitlines()
        return (line.split()[1:] for line in lines if line.startswith(name))


class Descriptors:
    """Looks only at the dump's processes, until `widen`: looking at all of a machine's takes long."""

    def __init__(self, pids: list[int]) -> None:
        self.was_asked = False
        self._pids = pids
        self._by_link: dict[str, list[Descriptor]] | None = None
        self._shared: dict[int, list[tuple[int, int, bytes]]] = {}

    def widen(self) -> None:
        self._pids = [pid for pid in processes.numbers_in("/proc") if pid != os.getpid()]
        self._by_link = None

    def with_link(self, link: str) -> list[Descriptor]:
        self.was_asked = True
        if self._by_link is None:
            self._by_link = defaultdict(list)
            for pid in self._pids:
                for number in processes.numbers_in(f"/proc/{pid}/fd"):
                    self._by_link[(descriptor := Descriptor(pid, number)).link].append(descriptor)
        return self._by_link.get(link, [])

    def mapped_at(self, process: Process, address: int) -> bytes | None:
        """The device and the inode of the shared memory at an address."""
        return next(
            (file for start, end, file in self._mappings(process.pid) if start <= address < end), None
        )

    def sharing(self, process: Process, address: int) -> tuple[int, ...]:
        """The processes that map the memory at an address. None do, if it is private."""
        if not (wanted := self.mapped_at(process, address)):
            return ()
        self.was_asked = True
        return tuple(pid for pid in self._pids if any(file == wanted for *_, file in self._mappings(pid)))

    def _mappings(self, pid: int) -> list[tuple[int, int, bytes]]:
        if pid not in self._shared:
            self._shared[pid] = []
            with contextlib.suppress(OSError), open(f"/proc/{pid}/maps", "rb") as maps:
                for line in maps.readlines(_MOST_MAPS_BYTES):
                    addresses, modes, _, device, inode = line.split()[:5]
                    if modes.endswith(b"s"):
                        start, end = (int(each, 16) for each in addresses.split(b"-"))
                        self._shared[pid].append((start, end, device + b" " + inode))
        return self._shared[pid]
