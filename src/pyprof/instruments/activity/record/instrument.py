"""-activitymonitor: each process's resources over time, by psutil."""

import contextlib
import math
import os
import time
from collections.abc import Iterator

import psutil

from pyprof.bundle.model import Notice
from pyprof.instruments.activity.rows import Activity
from pyprof.native.sampler_events import Drained
from pyprof.recording.instrument import Instrument, RecordingContext
from pyprof.recording.tree import TrackedProcess
from pyprof.units import counted

_THRIFT = 10
"""A poll is not repeated until this many times its cost has passed."""
_DEEP_THRIFT = 50
"""The same for the deep part. Adding up PSS walks the page tables, and holds up the target's own mmap."""
_STEADY_NS, _STEADY_SHARE = 1_000_000_000, 0.01
"""A lone process whose threads stay, and whose RSS stays within this share, has a deep poll only so often."""
_EARLY_NS = 10_000_000
"""The recorder's ticks are not exact."""

_COUNTERS = (
    "user_ns",
    "system_ns",
    "read_bytes",
    "written_bytes",
    "disk_read_bytes",
    "disk_written_bytes",
    "voluntary_switches",
    "involuntary_switches",
)


class _Watched:
    def __init__(self, tracked: TrackedProcess) -> None:
        self._process = psutil.Process(tracked.row.pid)
        self._switches: dict[int, tuple[int, int]] = {}
        self._exited_switches = (0, 0)
        self._before: dict[str, int] = {}

    def count_from_here(self) -> None:
        readings = self.read() | self.read_deep()
        self._before = {name: readings[name] for name in _COUNTERS if name in readings}

    def read(self) -> dict[str, int]:
        return self._gather(self._times(), self._io(), self._levels())

    def read_deep(self) -> dict[str, int]:
        return self._gather(self._shares(), self._context_switches())

    def _gather(self, *groups: Iterator[tuple[str, int]]) -> dict[str, int]:
        readings: dict[str, int] = {}
        with self._process.oneshot():
            for group in groups:
                # psutil raises the last two for a field that the kernel lacks, as gVisor does some.
                with contextlib.suppress(psutil.Error, OSError, ValueError, NotImplementedError):
                    readings.update((name, value - self._before.get(name, 0)) for name, value in group)
        return readings

    def _times(self) -> Iterator[tuple[str, int]]:
        times = self._process.cpu_times()
        yield "user_ns", round(times.user * 1e9)
        yield "system_ns", round(times.system * 1e9)

    def _io(self) -> Iterator[tuple[str, int]]:
        if hasattr(self._process, "io_counters"):  # A kernel can be built without them.
            io = self._process.io_counters()
            yield "read_bytes", io.read_chars
            yield "written_bytes", io.write_chars
            yield "disk_read_bytes", io.read_bytes
            yield "disk_written_bytes", io.write_bytes

    def _levels(self) -> Iterator[tuple[str, int]]:
        if rss_bytes := self._process.memory_info().rss:  # A zombie has none of these.
            yield "rss_bytes", rss_bytes
            yield "threads", self._process.num_threads()
            yield "descriptors", self._process.num_fds()

    def _shares(self) -> Iterator[tuple[str, int]]:
        if (memory := self._process.memory_full_info()).rss:
            yield "pss_bytes", memory.pss
            yield "private_bytes", memory.uss

    def _context_switches(self) -> Iterator[tuple[str, int]]:
        """The kernel counts these per thread. One that has exited stays in the sum as it was last seen."""
        before, self._switches = self._switches, {}
        for tid in map(int, os.listdir(f"/proc/{self._process.pid}/task")):
            with contextlib.suppress(psutil.Error):
                voluntary, involuntary = psutil.Process(tid).num_ctx_switches()
                self._switches[tid] = voluntary, involuntary
        exited = [counts for tid, counts in before.items() if tid not in self._switches]
        self._exited_switches = _added([self._exited_switches, *exited])
        voluntary, involuntary = _added([self._exited_switches, *self._switches.values()])
        yield "voluntary_switches", voluntary
        yield "involuntary_switches", involuntary


def _added(pairs: list[tuple[int, int]]) -> tuple[int, int]:
    return sum(first for first, _ in pairs), sum(second for _, second in pairs)


class ActivityMonitor(Instrument):
    def __init__(self, context: RecordingContext) -> None:
        self._context = context
        self._watched: dict[int, _Watched] = {}
        self._watched = dict(self._current())  # An attached target counts from here, not from the first poll.
        self._polled_ns = self._due_ns = self._deep_due_ns = 0
        self._stopped = False
        self._last_deep: tuple[int, dict[int, dict[str, int]]] = 0, {}

    def drain(self, drained: Drained) -> None:
        if not self._stopped and self._context.writer.now_ns() >= self._due_ns - _EARLY_NS:
            self._poll()

    def stop(self) -> None:
        """A launched program that has ended is not reaped yet, so its counters can still be read."""
        self._deep_due_ns, self._last_deep = 0, (0, {})
        self._poll()
        self._stopped = True

    def finish(self) -> None:
        """A program's parent is told of all its switches, even in threads that no poll saw."""
        root = self._context.tree.root
        if root and root.ending and root.ending.voluntary_switches is not None:
            last = Activity(
                self._polled_ns + 1,  # A poll of its own.
                root.row.id,
                voluntary_switches=root.ending.voluntary_switches,
                involuntary_switches=root.ending.involuntary_switches,
            )
            self._context.writer.add("activity", [last])

    def _poll(self) -> None:
        writer, interval_ns = self._context.writer, self._context.plan.poll_interval_ns
        self._watched = dict(self._current())
        now_ns, began_ns = writer.now_ns(), time.thread_time_ns()
        readings = {process: watched.read() for process, watched in self._watched.items()}
        cost_ns = time.thread_time_ns() - began_ns
        self._polled_ns = now_ns
        self._due_ns = now_ns + max(interval_ns, _THRIFT * cost_ns)
        if _THRIFT * cost_ns > 2 * interval_ns:
            processes = counted(len(readings), "process", "processes")
            message = f"Memory and I/O of {processes} were read less often than usual, to save CPU."
            writer.warn(Notice("polls-slowed", message))
        if now_ns >= self._deep_due_ns and not self._is_steady(now_ns, readings):
            self._last_deep = now_ns, readings
            for process, watched in self._watched.items():
                readings[process] |= watched.read_deep()
            deep_cost_ns = time.thread_time_ns() - began_ns - cost_ns
            self._deep_due_ns = now_ns + _DEEP_THRIFT * deep_cost_ns
        writer.add(
            "activity", [Activity(now_ns, process, **read) for process, read in readings.items() if read]
        )

    def _is_steady(self, now_ns: int, readings: dict[int, dict[str, int]]) -> bool:
        """Among several processes, pages can become private while every RSS stays the same."""
        then_ns, earlier = self._last_deep
        if len(readings) != 1 or readings.keys() != earlier.keys() or now_ns >= then_ns + _STEADY_NS:
            return False
        [now], [then] = readings.values(), earlier.values()
        return now.get("threads") == then.get("threads") and math.isclose(
            now.get("rss_bytes", 0), then.get("rss_bytes", 0), rel_tol=_STEADY_SHARE
        )

    def _current(self) -> Iterator[tuple[int, _Watched]]:
        processes, root = list(self._context.tree), self._context.tree.root
        # A launched program's end can be reported a tick before `stop`. It is not reaped until after that.
        if root and not root.was_running and root.row.end_ns is not None:
            processes.append(root)
        for tracked in processes:
            with contextlib.suppress(psutil.Error):
                watched = self._watched.get(tracked.row.id)
                if not watched:
                    watched = _Watched(tracked)
                    if tracked.was_running:
                        watched.count_from_here()
                yield tracked.row.id, watched
