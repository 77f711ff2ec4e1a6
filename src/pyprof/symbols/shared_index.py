"""Lets the recorders of a host's ranks build each index once between them, and not once each.

They meet at a file in the temporary directory. One of its bytes is locked by whoever builds, and another by
all who use it, so that the last of them can remove it. The kernel drops the locks of one that is killed.
"""

import contextlib
import errno
import fcntl
import os
import stat
import struct
import tempfile
from typing import BinaryIO, Self

_BUILDING, _USING = 0, 1
_PARTIAL_MODE, _WHOLE_MODE = 0o600, 0o700
_FLOCK = struct.Struct("hhqqi4x")


class SharedIndex:
    def __init__(self, path: str, file: BinaryIO) -> None:
        self._path = path
        self.file = file

    @classmethod
    def open(cls, name: str) -> Self | None:
        """None where it cannot be shared. An index is parsed inside pyprof, so it must be the user's own."""
        with contextlib.suppress(OSError), contextlib.ExitStack() as on_failure:
            path = os.path.join(tempfile.gettempdir(), f".pyprof-{os.geteuid()}-{name}")
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, _PARTIAL_MODE)
            shared = cls(path, on_failure.enter_context(open(descriptor, "r+b", buffering=0)))
            status = os.fstat(descriptor)
            is_private = status.st_mode in (stat.S_IFREG | _PARTIAL_MODE, stat.S_IFREG | _WHOLE_MODE)
            is_own = is_private and status.st_uid == os.geteuid() and status.st_nlink == 1
            if is_own and shared._lock(_USING, fcntl.F_RDLCK):
                on_failure.pop_all()
                return shared
        return None

    @property
    def is_whole(self) -> bool:
        return stat.S_IMODE(os.fstat(self.file.fileno()).st_mode) == _WHOLE_MODE

    def claim(self) -> bool:
        """Whether the caller is to build it, because nobody else has or does. The file is then empty."""
        if self.is_whole or not self._lock(_BUILDING, fcntl.F_WRLCK) or self.is_whole:
            return False
        self.file.truncate(0)
        return True

    def publish(self) -> None:
        os.fchmod(self.file.fileno(), _WHOLE_MODE)

    def leave(self) -> None:
        with contextlib.suppress(OSError):
            self._lock(_USING, fcntl.F_UNLCK)
            if self._lock(_USING, fcntl.F_WRLCK):
                os.unlink(self._path)

    def _lock(self, byte: int, kind: int) -> bool:
        """The lock is the open file's, so a worker that inherits the descriptor holds it until it dies."""
        try:
            fcntl.fcntl(self.file, fcntl.F_OFD_SETLK, _FLOCK.pack(kind, os.SEEK_SET, byte, 1, 0))
        except OSError as error:
            if error.errno not in (errno.EAGAIN, errno.EACCES):
                raise
            return False
        return True
