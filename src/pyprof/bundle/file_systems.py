"""Whether a bundle's folder has what SQLite shares a write-ahead log with: record locks and shared maps."""

import errno
import fcntl
import mmap
import os
from pathlib import Path

from pyprof.bundle.model import MANIFEST

_NETWORKED = (
    "nfs",
    "cifs",
    "smb",
    "9p",
    "lustre",
    "gpfs",
    "ceph",
    "beegfs",
    "panfs",
    "afs",
    "virtiofs",
    "fuse.",
)


def can_share(bundle: Path, writing: bool) -> bool:
    """The manifest is what is tried: closing a database would release this process's locks on it."""
    try:
        descriptor = os.open(
            bundle / MANIFEST, (os.O_RDWR if writing else os.O_RDONLY) | os.O_NOFOLLOW | os.O_NONBLOCK
        )
    except OSError:
        return True  # Whatever is wrong, SQLite will name it.
    try:
        fcntl.lockf(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        mmap.mmap(descriptor, 0, access=mmap.ACCESS_WRITE if writing else mmap.ACCESS_READ).close()
    except OSError as error:
        return error.errno in (errno.EAGAIN, errno.EACCES)
    finally:
        os.close(descriptor)
    return True


def is_networked(bundle: Path) -> bool:
    """Then the recorder may be on another host, whose map of a file is not this one's."""
    device = bundle.stat().st_dev
    number = f"{os.major(device)}:{os.minor(device)}"
    with open("/proc/self/mountinfo", errors="replace") as mounts:
        return any(
            line.split()[2] == number and line.partition(" - ")[2].startswith(_NETWORKED) for line in mounts
        )
