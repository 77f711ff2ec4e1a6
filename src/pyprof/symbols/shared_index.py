"""Lets the recorders of a host's ranks build each index once between them, and not once each.

The index is an unlinked file, so nothing is left when they are killed. The first to want it listens at an
abstract socket, only so that the others can learn its pid, and open the file through its descriptors. Whoever
builds the index holds a lock on it, which the kernel drops if that one dies.
"""

import contextlib
import fcntl
import os
import socket
import stat
import struct
import tempfile
import time
from pathlib import Path
from typing import BinaryIO, Self

_WHOLE_MODE = 0o700
_CREDENTIALS = struct.Struct("iII")
_TRIES, _PAUSE_S = 10, 0.005


class SharedIndex:
    def __init__(self, file: BinaryIO, beacon: socket.socket | None = None) -> None:
        self.file = file
        self._beacon = beacon

    @classmethod
    def open(cls, name: str) -> Self | None:
        """None where it cannot be shared, as between PID namespaces."""
        label = f"pyprof-{os.geteuid()}-{name}"
        with contextlib.suppress(OSError):
            for _ in range(_TRIES):
                with contextlib.suppress(ConnectionRefusedError):
                    file = _borrow(label)
                    return cls(file) if file else None
                if offer := _offer(label):
                    return cls(*offer)
                time.sleep(_PAUSE_S)  # Another has the address, and is about to listen.
        return None

    @property
    def is_whole(self) -> bool:
        return stat.S_IMODE(os.fstat(self.file.fileno()).st_mode) == _WHOLE_MODE

    def claim(self) -> bool:
        """Whether the caller is to build it, because nobody else has or does. The file is then empty."""
        if self.is_whole or not self._lock() or self.is_whole:
            return False
        self.file.truncate(0)
        return True

    def publish(self) -> None:
        os.fchmod(self.file.fileno(), _WHOLE_MODE)

    def leave(self) -> None:
        """Those who have the file keep it. Once the first has left, a newcomer starts another."""
        if self._beacon:
            self._beacon.close()

    def _lock(self) -> bool:
        """The lock is the open file's, so a worker that inherits the descriptor holds it until it dies."""
        try:
            fcntl.flock(self.file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True


def _offer(label: str) -> tuple[BinaryIO, socket.socket] | None:
    """None if another was quicker."""
    with contextlib.ExitStack() as on_failure:
        descriptor, path = tempfile.mkstemp(prefix=label)
        file = on_failure.enter_context(open(descriptor, "r+b", buffering=0))
        os.unlink(path)
        beacon = on_failure.enter_context(socket.socket(socket.AF_UNIX))
        try:
            beacon.bind(f"\0{label}")
        except OSError:
            return None
        beacon.listen(socket.SOMAXCONN)
        on_failure.pop_all()
        return file, beacon


def _borrow(label: str) -> BinaryIO | None:
    """An index is parsed inside pyprof, so it must come from the user's own process."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as visitor:
        visitor.connect(f"\0{label}")
        credentials = visitor.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    pid, uid, _ = _CREDENTIALS.unpack(credentials)
    if uid != os.geteuid():
        return None
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError), contextlib.ExitStack() as if_other:
            if _is_labelled(link, label):
                file = if_other.enter_context(open(link, "r+b", buffering=0))
                # The number, or even the pid, may have been used again meanwhile.
                is_own = os.fstat(file.fileno()).st_uid == uid
                if is_own and _is_labelled(Path(f"/proc/self/fd/{file.fileno()}"), label):
                    if_other.pop_all()
                    return file
    return None


def _is_labelled(link: Path, label: str) -> bool:
    return link.readlink().name.startswith(label)
