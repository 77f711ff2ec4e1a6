"""Finds the kernel's tracepoints for system calls and wake-ups."""

import contextlib
import functools
import os
import re

from pyprof.native.sampler_api import Tracepoints, mount_tracefs
from pyprof.recording import access

_PLACES = ("/sys/kernel/tracing", "/sys/kernel/debug/tracing")


@functools.cache
def tracepoints() -> Tracepoints | access.Refusal:
    denied = access.perf_events(kernel_time=True)
    closed = access.lacking("SYS_ADMIN", "tracefs is closed to this user")
    for place in _PLACES:
        with contextlib.suppress(OSError):
            found = _read(os.open(place, os.O_RDONLY | os.O_DIRECTORY))
            return denied or found
    if denied:
        return access.together(denied, None if access.holds("SYS_ADMIN") else closed) or denied
    try:
        return _read(mount_tracefs())
    except PermissionError:
        return access.fatal("unshare", "mount") or closed
    except OSError:
        return access.Refusal("the kernel has no tracepoints for them", "Use one with CONFIG_FTRACE_SYSCALLS")


def refusal() -> access.Refusal | None:
    return None if isinstance(found := tracepoints(), Tracepoints) else found


def _read(root: int) -> Tracepoints:
    try:
        enter, leave, wake = (
            _format(root, name)
            for name in ("raw_syscalls/sys_enter", "raw_syscalls/sys_exit", "sched/sched_wakeup")
        )
    finally:
        os.close(root)
    return Tracepoints(
        enter["ID"], leave["ID"], wake["ID"], enter["id"], enter["args"], leave["ret"], wake["pid"]
    )


def _format(root: int, name: str) -> dict[str, int]:
    """A tracepoint's ID, and the offset of each of its fields."""
    with open(os.open(f"events/{name}/format", os.O_RDONLY, dir_fd=root)) as file:
        found = re.findall(r"(\w+)(?:: |(?:\[\w+\])?;\s+offset:)(\d+)", file.read())
    return {key: int(number) for key, number in found}
