"""The file system as one process sees it, usable after that process has gone."""

import dataclasses
import functools
import os
import time
import weakref
from dataclasses import dataclass
from typing import BinaryIO

from pyprof import proc
from pyprof.symbols.opening import Stamp, User, open_as

_TICK_NS = 10**9 // os.sysconf("SC_CLK_TCK")
_FORKED_WITHOUT_EXEC = 0x40
_MAX_ANCESTORS = 32


class _Root:
    """Holds the mount namespace too: when one dies, the kernel takes its tree of mounts apart."""

    def __init__(self, pid: int, directory: int) -> None:
        self.descriptor = os.dup(directory)
        weakref.finalize(self, os.close, self.descriptor)
        weakref.finalize(self, os.close, os.open(f"/proc/{pid}/ns/mnt", os.O_RDONLY))


_roots: weakref.WeakValueDictionary[tuple[bytes, int, int], _Root] = weakref.WeakValueDictionary()


class Rights:
    """A server's workers give up root after they start, and from then on must not borrow it."""

    def __init__(self, pid: int | None, user: User) -> None:
        """With no pid, they are those that a process had from its parent, and it is gone."""
        self._pid = pid
        self.user = user
        self.is_doubtful = pid is None and user.uid == 0
        """The process was root when last seen and is gone, so it may have given root up since."""
        self._since_ns = self._due_ns = time.monotonic_ns()

    def look(self) -> User:
        """Rights are only ever lowered here, so a pid that is used again grants nothing."""
        if self.user.uid == 0 and self._pid is not None:
            try:
                self.user = _user_of(self._pid)
            except (FileNotFoundError, ProcessLookupError):
                self._pid, self.is_doubtful = None, True
            except OSError:  # pyprof is out of descriptors, and the next look may do better.
                pass
        return self.user

    def settle(self) -> None:
        """A last look, at a process that is about to be reaped or has left the recording."""
        self.look()
        self._pid = None

    def look_if_due(self, now_ns: int) -> None:
        """The process may be gone when its files are wanted. Most change early, so looks grow rarer."""
        if now_ns >= self._due_ns:
            self.look()
            self._due_ns = now_ns + (now_ns - self._since_ns) // 2


@dataclass(frozen=True)
class ProcessView:
    root: _Root
    cwd: str
    rights: Rights
    started_ns: int
    """The wall-clock time from which the process can have read files, rounded up to a clock tick."""

    @classmethod
    def of(cls, pid: int) -> "ProcessView | None":
        """None if the process is gone, or is not ours to look at."""
        try:
            return cls(_root_of(pid), _cwd_of(pid), Rights(pid, _user_of(pid)), _start_of(pid))
        except OSError:
            return None

    @functools.cached_property
    def for_unseen_child(self) -> "ProcessView":
        """For a child that was gone before pyprof could look at it."""
        return dataclasses.replace(self, rights=Rights(None, self.user))

    @property
    def user(self) -> User:
        return self.rights.user

    def open(self, path: str) -> BinaryIO | None:
        """A regular file that the process's user may read. No link leads out of the process's root."""
        return open_as(self.rights.look(), self.root.descriptor, os.path.join(self.cwd, path))

    def stamp(self, path: str) -> Stamp | None:
        if not (file := self.open(path)):
            return None
        with file:
            return Stamp.of(file)


def working_directory(pid: int) -> str | None:
    """Where a process is now, as it spells that itself."""
    try:
        return _cwd_of(pid)
    except OSError:
        return None


def _root_of(pid: int) -> _Root:
    directory = os.open(f"/proc/{pid}/root", os.O_PATH | os.O_DIRECTORY)
    try:
        status = os.fstat(directory)
        mount = proc.fields(f"/proc/self/fdinfo/{directory}").get(b"mnt_id", [b""])[0]  # gVisor has none.
        key = (mount, status.st_dev, status.st_ino)
        return _roots.get(key) or _roots.setdefault(key, _Root(pid, directory))
    finally:
        os.close(directory)


def _cwd_of(pid: int) -> str:
    # Both links are spelled from outside a chroot.
    return os.path.join(
        "/", os.path.relpath(os.readlink(f"/proc/{pid}/cwd"), os.readlink(f"/proc/{pid}/root"))
    )


def _user_of(pid: int) -> User:
    fields = proc.fields(f"/proc/{pid}/status")
    # A process that is root on one side only (setuid, or after seteuid) counts as the other user.
    uid, gid = (int(fields[name][0]) or int(fields[name][-1]) for name in (b"Uid", b"Gid"))
    return User(uid, gid, tuple(map(int, fields[b"Groups"])))


def _start_of(pid: int) -> int:
    """A forked child runs code that its parent read, so it counts from its parent's start."""
    fields = proc.stat(f"/proc/{pid}")
    for _ in range(_MAX_ANCESTORS):
        if not int(fields[6]) & _FORKED_WITHOUT_EXEC:
            break
        try:
            fields = proc.stat(f"/proc/{int(fields[1])}")
        except OSError:
            break
    boot_ns = -time.clock_gettime_ns(time.CLOCK_BOOTTIME) + time.time_ns()
    return boot_ns + (int(fields[19]) + 1) * _TICK_NS
