"""One py-spy process, from its start to what it wrote. Both of its outputs are files in memory."""

import contextlib
import fcntl
import functools
import importlib.metadata
import os
import re
import signal
import time
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from pyprof import memory_files, proc
from pyprof.instruments.time.record.pyspy import speedscope
from pyprof.native.files import GATE

_OUTPUT_FD = 3
_BACKSTOP_S = 2
"""py-spy ends by itself after this long, should pyprof be suspended."""
_LONGEST_START_NS = 10_000_000_000
_PATIENCE_NS = 1_000_000_000
"""Between SIGINT and SIGKILL. The kernel lets the target go when its tracer dies."""
_PATIENCE_WHILE_RUNNABLE_NS = 10_000_000_000
"""One that only waits for a CPU may be passing a signal on to the target, and that would die with it."""

_ENVIRONMENT = {"RUST_LOG": "warn,py_spy::python_spy=info"}
_FOUND = re.compile(r"^\[(\S+) INFO +py_spy::python_spy\] Found interpreter", re.MULTILINE)
_TOTALS = re.compile(r"Samples: \d+ Errors: (\d+)$", re.MULTILINE)


@functools.cache
def executable() -> str:
    """The py-spy that was installed with pyprof, whether or not PATH leads to it."""
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        for file in importlib.metadata.files("py-spy") or ():
            if file.name == "py-spy" and os.access(file.locate(), os.X_OK):
                return os.path.abspath(file.locate())
    raise FileNotFoundError("the py-spy package is not installed")


@dataclass(frozen=True)
class Recording:
    """Times are on the monotonic clock."""

    tracks: list[speedscope.Track]
    errors: int
    """Ticks at which py-spy read no thread at all."""
    start_ns: int
    end_ns: int


class Run:
    def __init__(self, pid: int, rate_hz: int, options: list[str]) -> None:
        self.log = ""
        self.sampling_since_ns: int | None = None
        self.interrupted_ns: int | None = None
        self.ended = False
        self.recording: Recording | None = None
        self._log_bytes = 0
        self._spawned_ns = time.monotonic_ns()
        command = [str(GATE), "--tethered", executable(), "record", f"--pid={pid}", f"--rate={rate_hz}"]
        command += [f"--duration={_BACKSTOP_S}", "--format=speedscope", "--full-filenames", *options]
        command += [f"--output=/proc/self/fd/{_OUTPUT_FD}"]
        with contextlib.ExitStack() as files:
            self._log_fd, self._output_fd = _memory_file(files), _memory_file(files)
            copies = {1: self._log_fd, 2: self._log_fd, _OUTPUT_FD: self._output_fd}
            # Its own session keeps the terminal's signals from it; a clean mask lets pyprof's through.
            self.pid = os.posix_spawn(
                GATE,
                command,
                _ENVIRONMENT,
                file_actions=[(os.POSIX_SPAWN_DUP2, source, copy) for copy, source in copies.items()],
                setsid=True,
                setsigmask=(),
                setsigdef=(signal.SIGINT,),
            )
            self._files = files.pop_all()

    @property
    def hangs_at_start(self) -> bool:
        return self.sampling_since_ns is None and time.monotonic_ns() > self._spawned_ns + _LONGEST_START_NS

    def interrupt(self) -> None:
        """py-spy keeps no sample that it takes after this, so a successor may start at once."""
        if not self.ended and self.interrupted_ns is None:
            self.interrupted_ns = time.monotonic_ns()
            self._send(signal.SIGINT)

    def poll(self) -> None:
        if self.ended:
            return
        with contextlib.suppress(ChildProcessError):  # with SIGCHLD ignored, the kernel has reaped it
            if os.waitpid(self.pid, os.WNOHANG)[0] == 0:
                self._read_log()
                if self._is_stuck():
                    self._send(signal.SIGKILL)
                return
        self.ended = True
        with self._files:
            self._read_log()
            self.recording = self._read_output()

    def _is_stuck(self) -> bool:
        waited_ns = time.monotonic_ns() - self.interrupted_ns if self.interrupted_ns else 0
        if _PATIENCE_NS < waited_ns < _PATIENCE_WHILE_RUNNABLE_NS:
            with contextlib.suppress(OSError):  # A thread has just ended, so it is not.
                return all(proc.stat(each)[0] != b"R" for each in Path(f"/proc/{self.pid}/task").iterdir())
        return waited_ns >= _PATIENCE_WHILE_RUNNABLE_NS

    def _send(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.kill(self.pid, number)

    def _read_log(self) -> None:
        news = _read(self._log_fd, self._log_bytes)
        self._log_bytes += len(news)
        self.log += news.decode(errors="replace")
        if self.sampling_since_ns is None and "Sampling process" in self.log:
            stamps = _FOUND.findall(self.log)
            found_ns = int(datetime.fromisoformat(stamps[-1]).timestamp() * 1e9) if stamps else 0
            self.sampling_since_ns = self._monotonic_ns(found_ns)

    def _read_output(self) -> Recording | None:
        totals = _TOTALS.search(self.log)
        if totals is None or self.sampling_since_ns is None:
            return None
        try:
            tracks = speedscope.parse(_read(self._output_fd, 0))
        except ValueError:
            return None
        written_ns = self._monotonic_ns(os.fstat(self._output_fd).st_mtime_ns)
        end_ns = max(self.sampling_since_ns, min(written_ns, self.interrupted_ns or written_ns))
        return Recording(tracks, int(totals[1]), self.sampling_since_ns, end_ns)

    def _monotonic_ns(self, calendar_ns: int) -> int:
        """Kept within this run's life, since the calendar may have been set meanwhile."""
        now_ns = time.monotonic_ns()
        return max(self._spawned_ns, min(now_ns, now_ns - (time.time_ns() - calendar_ns)))


def _memory_file(files: contextlib.ExitStack) -> int:
    """Numbered above the descriptors that py-spy gets, so that no copy overwrites it."""
    first = memory_files.create("py-spy")
    try:
        fd = fcntl.fcntl(first, fcntl.F_DUPFD_CLOEXEC, _OUTPUT_FD + 1)
    finally:
        os.close(first)
    files.callback(os.close, fd)
    return fd


def _read(fd: int, offset_bytes: int) -> bytes:
    return os.pread(fd, os.fstat(fd).st_size - offset_bytes, offset_bytes)
