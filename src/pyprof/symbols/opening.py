"""Opens a path that a target chose: inside the target's root, and with the target's rights."""

import ctypes
import os
import stat
import threading
from typing import BinaryIO, NamedTuple

from pyprof import seccomp

_MAX_LINKS = 40
_MAX_PATH_CHARACTERS = 4096
_SETGROUPS = {"x86_64": 116, "aarch64": 159}


class User(NamedTuple):
    uid: int
    gid: int
    groups: tuple[int, ...]


class Stamp(NamedTuple):
    """Tells one file, in one state, from every other."""

    device: int
    inode: int
    size_bytes: int
    modified_ns: int

    @classmethod
    def of(cls, file: BinaryIO) -> "Stamp":
        status = os.fstat(file.fileno())
        return cls(status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns)


def open_as(user: User, root: int, path: str) -> BinaryIO | None:
    if user.uid == os.geteuid():
        return _open_regular(root, path)
    opened: list[BinaryIO | None] = []
    # Credentials belong to a thread. This one ends with the call, so nothing has to be changed back.
    thread = threading.Thread(
        target=lambda: opened.append(_open_regular(root, path) if _become(user) else None)
    )
    thread.start()
    thread.join()
    return opened[0]


def _become(user: User) -> bool:
    """Lets the kernel judge this thread's file access as the user's, directories and ACLs included."""
    if seccomp.fatal_calls().keys() & {"setgroups", "setfsgid", "setfsuid"}:
        return False
    libc = ctypes.CDLL(None)
    groups = (ctypes.c_uint * len(user.groups))(*user.groups)
    # libc's own setgroups would change every thread.
    if libc.syscall(ctypes.c_long(_SETGROUPS[os.uname().machine]), ctypes.c_long(len(groups)), groups):
        return False
    for change, wanted in (libc.setfsgid, user.gid), (libc.setfsuid, user.uid):
        change.argtypes, change.restype = [ctypes.c_uint], ctypes.c_uint
        change(wanted)
        # These calls report no error, only the id that was in force before.
        if change(wanted) != wanted:
            return False
    return True


def _open_regular(root: int, path: str) -> BinaryIO | None:
    trail: list[int] = []
    try:
        if len(path) > _MAX_PATH_CHARACTERS or not _walk(root, path, trail):
            return None
        status = os.fstat(trail[-1])
        # Files of /proc and /sys look regular, but take no space, and reading one can block or act.
        if not stat.S_ISREG(status.st_mode) or not (status.st_blocks or os.fstatvfs(trail[-1]).f_blocks):
            return None
        return os.fdopen(
            os.open(f"/proc/self/fd/{trail[-1]}", os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0
        )
    except (OSError, ValueError):
        return None
    finally:
        _leave(trail, len(trail))


def _walk(root: int, path: str, trail: list[int]) -> bool:
    """Leaves an O_PATH descriptor in `trail` for each step from the root to the file.

    This is openat2's RESOLVE_IN_ROOT, which older kernels and containers' seccomp rules do not offer.
    """
    ahead = path.split("/")[::-1]
    links = 0
    while ahead and links <= _MAX_LINKS:
        name = ahead.pop()
        if name == "..":
            _leave(trail, 1)
        elif name not in ("", "."):
            trail.append(os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=trail[-1] if trail else root))
            if stat.S_ISLNK(os.fstat(trail[-1]).st_mode):
                target = os.readlink("", dir_fd=trail[-1])
                _leave(trail, len(trail) if target.startswith("/") else 1)
                ahead += target.split("/")[::-1]
                links += 1
    return bool(trail) and links <= _MAX_LINKS


def _leave(trail: list[int], steps: int) -> None:
    for _ in range(min(steps, len(trail))):
        os.close(trail.pop())
