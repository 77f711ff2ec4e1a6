"""From NAME or PID to a running process and its descendants."""

import contextlib
import os
import signal
from collections import defaultdict
from typing import NamedTuple

from pyprof.errors import PyprofError, UsageError
from pyprof.proc import status_of
from pyprof.text import printable

_FORKED_WITHOUT_EXEC = 0x40
_KERNEL_THREAD = 0x00200000
_EXIT_CODE_FIELD = 49


class Listed(NamedTuple):
    """A process as /proc lists it."""

    pid: int
    parent: int
    name: str
    is_fork: bool
    """Whether it is still a copy of its parent."""
    ending: str | None = None
    """Of a zombie, how it ended: words that follow its name."""


def read(path: str, most_bytes: int = 1 << 16) -> bytes:
    """A small file of /proc, or nothing if its process has gone or is closed to this user."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            return os.read(descriptor, most_bytes)
        finally:
            os.close(descriptor)
    except OSError:
        return b""


def numbers_in(folder: str) -> list[int]:
    with contextlib.suppress(OSError):
        return sorted(int(name) for name in os.listdir(folder) if name.isdecimal())
    return []


def resolve(name_or_pid: str, verb: str) -> int:
    """The pid of a process that this user may read. `verb` says what was to be done with it."""
    if name_or_pid.isascii() and name_or_pid.isdecimal():
        asked = name_or_pid.lstrip("0") or "0"
    else:
        from pyprof.recording.resolve_target import find_by_name  # It imports psutil, which is slow to load.

        asked = str(find_by_name(name_or_pid))
    if not (status := status_of(asked)):
        raise PyprofError(f"there is no process with pid {asked}. Check it with ps.")
    pid = int(status["Tgid"])  # A thread's id stands for its process.
    title = f"{printable(status['Name'])} (pid {pid})"
    if pid == os.getpid():
        raise UsageError(f"pid {asked} is pyprof itself. Name another process.")
    if "VmRSS" not in status and status["Threads"] == "1":
        what = "has ended" if status["State"][0] in "ZX" else "is a kernel thread"
        raise PyprofError(f"{title} {what}. Name a running program.")
    if why := refusal(pid):
        raise PyprofError(f"no permission to {verb} {title}: {why}")
    return pid


def refusal(pid: int) -> str | None:
    """Why a process's memory is closed to this user, with the remedy."""
    from pyprof.native.sampler_api import library

    if not library().pyprof_try_reading() and read(f"/proc/{pid}/syscall"):
        return None
    from pyprof.recording import access

    found = access.process(pid) or access.reading_memory()
    return str(found) if found else None


def tree(root: int) -> list[Listed]:
    """A process and its descendants, each before its children. pyprof leaves itself out."""
    children = defaultdict(list)
    waiting = []
    for process in filter(None, map(_listed, numbers_in("/proc"))):
        if process.pid == root:
            waiting.append(process)
        elif process.pid != os.getpid():
            children[process.parent].append(process)
    found = []
    while waiting:
        found.append(process := waiting.pop())
        waiting += reversed(children.pop(process.pid, []))
    return found


def state_of(tid: int) -> bytes:
    """The letter that ps shows, or nothing if it has gone."""
    return read(f"/proc/{tid}/task/{tid}/stat").rpartition(b")")[2][1:2]


def command_of(pid: int) -> list[str]:
    words = read(f"/proc/{pid}/cmdline", 4096).rstrip(b"\0")
    return [os.fsdecode(word) for word in words.split(b"\0")] if words else []


def whole_name(name: str, command: list[str]) -> str:
    """The kernel keeps 15 bytes of a name.

    The rest is in the program's file name, its script's, or its title.
    """
    words = (each for word in command[:2] for each in (os.path.basename(word), word.strip()))
    return (
        next((word for word in words if word.startswith(name)), name)
        if len(os.fsencode(name)) == 15
        else name
    )


def _listed(pid: int) -> Listed | None:
    head, _, rest = read(f"/proc/{pid}/stat").rpartition(b")")
    if not (fields := rest.split()) or int(fields[6]) & _KERNEL_THREAD:
        return None
    name, is_fork = os.fsdecode(head.partition(b"(")[2]), bool(int(fields[6]) & _FORKED_WITHOUT_EXEC)
    # The kernel also calls a process a zombie whose first thread has ended while others run on.
    has_ended = fields[0] in b"ZX" and int(fields[17]) <= 1
    return Listed(
        pid, int(fields[1]), name, is_fork, _ending(int(fields[_EXIT_CODE_FIELD])) if has_ended else None
    )


def _ending(status: int) -> str:
    """The kernel shows 0 for the status of another user's process."""
    if os.WIFSIGNALED(status):
        with contextlib.suppress(ValueError):
            return f"was killed by {signal.Signals(os.WTERMSIG(status)).name}"
        return f"was killed by signal {os.WTERMSIG(status)}"
    return f"ended with exit status {os.WEXITSTATUS(status)}" if status else "has ended"
