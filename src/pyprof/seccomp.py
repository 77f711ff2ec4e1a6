"""Lets pyprof live under a seccomp filter that kills, as systemd's SystemCallFilter does.

A process cannot read its filter, and a second filter cannot soften the first. So a child tries each call
that pyprof can do without. Those that end the child then fail with EPERM in pyprof, as under a filter that
only refuses. native/guard/guard.c does the same for the sampler's C.
"""

import contextlib
import errno
import functools
import os
from typing import NamedTuple, NoReturn

from pyprof.errors import PyprofError
from pyprof.proc import status_of

_PR_SET_DUMPABLE = 4
_SET_SYSTEM_CALL = 18
"""The word of struct sqlite3_vfs that holds xSetSystemCall."""
_PTRACE_SEIZE, _NO_PID = 0x4206, 2**31 - 1
_CLONE_NEWNS, _CLONE_NEWNET, _UNKNOWN_FLAG = 0x20000, 0x40000000, 1


class _Call(NamedTuple):
    x86_64: int
    aarch64: int
    arguments: tuple[int, ...] = ()
    """With these, and then zeros, it does nothing. Those that a filter may look at are as in real use."""

    @property
    def number(self) -> int:
        return self.x86_64 if os.uname().machine == "x86_64" else self.aarch64


_OPTIONAL_CALLS = {
    "perf_event_open": _Call(298, 241, (0, 0, -1, -1)),
    "ptrace": _Call(101, 117, (_PTRACE_SEIZE, _NO_PID)),
    "process_vm_readv": _Call(310, 270),
    "process_vm_writev": _Call(311, 271),
    "pidfd_open": _Call(434, 434),
    "pidfd_getfd": _Call(438, 438, (-1,)),
    "close_range": _Call(436, 436, (1, 0)),
    "kcmp": _Call(312, 272),
    "bpf": _Call(321, 280, (-1,)),
    "get_robust_list": _Call(274, 100),
    "memfd_create": _Call(319, 279),
    "timer_create": _Call(222, 107, (1,)),
    "mount": _Call(165, 40),
    "unshare": _Call(272, 97, (_CLONE_NEWNS | _UNKNOWN_FLAG,)),
    "setns": _Call(308, 268, (-1, _CLONE_NEWNET)),
    "sched_setscheduler": _Call(144, 119, (0, os.SCHED_FIFO)),
    "sched_setaffinity": _Call(203, 122),
    "sched_setattr": _Call(314, 274),
    "sched_getattr": _Call(315, 275),
    "fchown": _Call(93, 55, (-1,)),
    "setgroups": _Call(116, 159, (-1,)),
    "setfsuid": _Call(122, 151, (-1,)),
    "setfsgid": _Call(123, 152, (-1,)),
}


@functools.cache
def fatal_calls() -> dict[str, int]:
    """Names and numbers. It forks if there is a filter, so ask before starting a thread."""
    if status_of("self").get("Seccomp", "0") == "0":
        return {}
    fatal, untried = {}, list(_OPTIONAL_CALLS)
    while untried := untried[_count_survived(untried) :]:
        name = untried.pop(0)
        fatal[name] = _OPTIONAL_CALLS[name].number
    return fatal


def guard() -> None:
    """Makes the functions of `os` for the fatal calls raise PermissionError. Users of ctypes must ask."""
    for name in fatal_calls():
        if hasattr(os, name):
            setattr(os, name, functools.partial(_refuse, name))
    if "fchown" in fatal_calls() and os.geteuid() == 0:
        _disable_fchown_in_sqlite()


def _disable_fchown_in_sqlite() -> None:
    """As root, SQLite gives each journal its database's owner. It ignores the result, so getpid stands in."""
    import _sqlite3
    import ctypes

    try:
        find_vfs = ctypes.CDLL(getattr(_sqlite3, "__file__", None)).sqlite3_vfs_find
    except AttributeError:  # This Python has SQLite linked in, with its symbols hidden.
        raise PyprofError(
            "a seccomp filter kills for fchown, which SQLite calls as root. Allow that call in the filter; "
            "for a systemd unit, add SystemCallFilter=fchown."
        ) from None
    find_vfs.restype = ctypes.POINTER(ctypes.c_void_p)
    vfs = find_vfs(None)
    prototype = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)
    prototype(vfs[_SET_SYSTEM_CALL])(vfs, b"fchown", ctypes.CDLL(None).getpid)


def _refuse(name: str, *arguments: object, **keywords: object) -> NoReturn:
    raise PermissionError(errno.EPERM, f"a seccomp filter denies {name}")


def _count_survived(names: list[str]) -> int:
    """How many of the calls a child makes in turn before it dies."""
    import ctypes

    libc = ctypes.CDLL(None)
    reading, writing = os.pipe()
    try:
        if not (child := os.fork()):
            try:
                libc.prctl(_PR_SET_DUMPABLE, *map(ctypes.c_ulong, (0, 0, 0, 0)))  # No core file.
                for call in map(_OPTIONAL_CALLS.__getitem__, names):
                    libc.syscall(*map(ctypes.c_long, (call.number, *call.arguments, *[0] * 6)[:7]))
                    os.write(writing, b".")
            finally:
                os._exit(0)
    except OSError as error:
        os.close(reading)
        raise PyprofError(f"cannot start a process: {error.strerror}. Check ulimit -u.") from error
    finally:
        os.close(writing)
    with open(reading, "rb") as answers:
        survived = len(answers.read())
    with contextlib.suppress(ChildProcessError):  # SIGCHLD may be ignored.
        os.waitpid(child, 0)
    return survived
