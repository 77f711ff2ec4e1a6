"""What the kernel says of the sampled process at one moment."""

import contextlib
import ctypes
import platform
import signal
import time
from dataclasses import dataclass
from pathlib import Path

from pyprof import proc, seccomp
from pyprof.recording.target import cpu_clock

_GET_ROBUST_LIST = {"x86_64": 274, "aarch64": 100}.get(platform.machine())
_libc = ctypes.CDLL(None)


@dataclass(frozen=True, slots=True)
class ThreadReading:
    cpu_ns: int
    queued_ns: int
    """Time spent runnable, with no CPU."""
    turns: int
    """How many times it was given a CPU."""
    asleep: bool
    inner_tid: int
    """In the target's own PID namespace."""
    robust_list: int
    """The C library keeps this list inside the thread's pthread structure. 0 when unknown."""


@dataclass(frozen=True)
class Reading:
    time_ns: int
    cpu_ns: int
    """Of the whole process, with the threads that have ended."""
    threads: dict[int, ThreadReading]
    """Empty on a kernel that keeps no scheduler statistics."""
    stopped: bool
    tracer: int
    nested: bool
    """The process is in a PID namespace below pyprof's."""
    catches_realtime_signals: bool
    program: bytes
    """Differs after an exec."""


class Target:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._folder = Path(f"/proc/{pid}")
        self._birth: bytes | None = None

    def read(self) -> Reading | None:
        """None once the process has ended, even if its pid is in use again."""
        try:
            state, *rest = proc.stat(self._folder)
            self._birth = self._birth or rest[18]
            if state in (b"Z", b"X") or rest[18] != self._birth:
                return None
            status = proc.fields(self._folder / "status")
            caught = int(status.get(b"SigCgt", [b"0"])[0], 16)  # gVisor does not show it.
            nested = len(status.get(b"NSpid", ())) > 1
            return Reading(
                time_ns=time.monotonic_ns(),
                cpu_ns=self._cpu_ns(),
                threads=self._threads(nested),
                stopped=state == b"T",
                tracer=int(status[b"TracerPid"][0]),
                nested=nested,
                catches_realtime_signals=caught >> (signal.SIGRTMIN - 1) != 0,
                program=b" ".join(rest[22:25]),  # the addresses of its code and its stack
            )
        except (FileNotFoundError, ProcessLookupError, PermissionError):
            return None

    def final_cpu_ns(self) -> int | None:
        """The CPU time of a process that has ended. It is known until its parent reaps it."""
        with contextlib.suppress(OSError):
            cpu_ns = self._cpu_ns()
            if proc.stat(self._folder)[19] == self._birth:
                return cpu_ns
        return None

    def _cpu_ns(self) -> int:
        with contextlib.suppress(OSError):
            return time.clock_gettime_ns(cpu_clock(self._pid))
        raise ProcessLookupError

    def _threads(self, nested: bool) -> dict[int, ThreadReading]:
        threads = {}
        for folder in (self._folder / "task").iterdir():
            tid = int(folder.name)
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                cpu_ns, queued_ns, turns = map(int, (folder / "schedstat").read_bytes().split())
                inner_tid = int(proc.fields(folder / "status")[b"NSpid"][-1]) if nested else tid
                asleep = proc.stat(folder)[0] in b"SD"
                if turns:
                    threads[tid] = ThreadReading(
                        cpu_ns, queued_ns, turns, asleep, inner_tid, _robust_list(tid)
                    )
        return threads


def _robust_list(tid: int) -> int:
    head, size = ctypes.c_void_p(), ctypes.c_size_t()
    if _GET_ROBUST_LIST is not None and "get_robust_list" not in seccomp.fatal_calls():
        number, thread = ctypes.c_long(_GET_ROBUST_LIST), ctypes.c_long(tid)
        _libc.syscall(number, thread, ctypes.byref(head), ctypes.byref(size))
    return head.value or 0
