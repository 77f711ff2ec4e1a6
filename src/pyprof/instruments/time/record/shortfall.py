"""Warns where much of a process's CPU time has no samples, and writes the marker rows of py-spy's processes.

The native sampler writes its own: see native/sampler/accounting.c.
"""

from collections import Counter, defaultdict

from pyprof.bundle.model import Frame, Function, Kind, Marker, Notice
from pyprof.recording import access
from pyprof.recording.instrument import RecordingContext
from pyprof.recording.stacks import Stacks
from pyprof.recording.tree import TrackedProcess

_NOTICED_SHARE = 0.1
_NOTICED_NS = 100_000_000
_NOTICED_SAMPLES = 20
_LAST_SAMPLES_NS = 5_000_000_000
"""py-spy's last samples come after its process has ended."""

_CAUSES = {
    Marker.UNSAMPLED_SHORT_THREADS: "Its threads ended before they were sampled. A shorter -I samples more.",
    Marker.UNSAMPLED_START_OR_EXIT: "The kernel used it to start or end the process or its threads.",
    Marker.UNSAMPLED_PY_SPY: "py-spy takes a moment to start, and sees only threads that run Python.",
    Marker.UNSAMPLED_NOT_PYTHON: "py-spy samples only Python: use --sampler auto.",
}


class Shortfall:
    def __init__(self, context: RecordingContext, stacks: Stacks) -> None:
        self._context = context
        self._stacks = stacks
        self._rows: Counter[TrackedProcess] = Counter()
        self._unsampled: dict[TrackedProcess, Counter[Marker]] = defaultdict(Counter)
        self.first_threads: dict[TrackedProcess, int] = {}
        """Of those that py-spy has told of."""
        self._ended: dict[TrackedProcess, int] = {}
        self._without_timer: set[TrackedProcess] = set()

    def count(self, tracked: TrackedProcess, rows: int) -> None:
        self._rows[tracked] += rows

    def note_unsampled(self, tracked: TrackedProcess, marker: Marker, rows: int) -> None:
        self._unsampled[tracked][marker] += rows

    def note_no_timer(self, tracked: TrackedProcess) -> None:
        self._without_timer.add(tracked)

    def note_end(self, tracked: TrackedProcess) -> None:
        self._ended[tracked] = self._context.writer.now_ns()

    def mark(self, tracked: TrackedProcess, marker: Marker, rows: int, from_ns: int, to_ns: int) -> None:
        """Spreads marker rows evenly over a time, on the process's first thread."""
        writer = self._context.writer
        thread = self.first_threads.get(tracked) or self._stacks.thread_of(tracked, tracked.row.pid)
        stack = writer.stack([Frame(Function(Kind.MARKER, marker.value))])
        writer.add_samples((from_ns + row * (to_ns - from_ns) // rows, thread, stack) for row in range(rows))
        self.count(tracked, rows)

    def drain(self) -> None:
        due_ns = self._context.writer.now_ns() - _LAST_SAMPLES_NS
        while self._ended and next(iter(self._ended.values())) < due_ns:
            self._judge(next(iter(self._ended)))

    def finish(self) -> None:
        for tracked in list(self._ended):
            self._judge(tracked)

    def _judge(self, tracked: TrackedProcess) -> None:
        row, writer = tracked.row, self._context.writer
        ended_ns, cpu_ns = self._ended.pop(tracked), row.cpu_ns or 0
        missing = round(cpu_ns / writer.interval_ns) - self._rows[tracked]
        if missing > 0 and "py-spy" in (row.sampler, self._context.plan.sampler):
            marker = Marker.UNSAMPLED_PY_SPY if row.python_version else Marker.UNSAMPLED_NOT_PYTHON
            self.mark(tracked, marker, missing, row.start_ns, row.end_ns or ended_ns)
            self.note_unsampled(tracked, marker, missing)
        del self._rows[tracked]
        self.first_threads.pop(tracked, None)
        had_timer = self._context.trigger.timer and tracked not in self._without_timer
        self._without_timer.discard(tracked)
        least_ns = max(_NOTICED_NS, _NOTICED_SAMPLES * writer.interval_ns, _NOTICED_SHARE * cpu_ns)
        for marker, rows in self._unsampled.pop(tracked, Counter()).most_common(1):
            # A refusal has a warning of its own.
            if cpu_ns and rows * writer.interval_ns > least_ns and marker is not Marker.UNSAMPLED_REFUSED:
                share = min(rows * writer.interval_ns / cpu_ns, 1)
                message = f"{share:.0%} of the CPU time of {row.name} (pid {row.pid}) has no samples."
                writer.warn(Notice("unsampled-time", f"{message} {self._why(marker, had_timer)}", row.id))

    def _why(self, marker: Marker, had_timer: bool) -> str:
        if marker is Marker.UNSAMPLED_KERNEL and had_timer:
            return (
                "It was in the kernel between two ticks, where neither the timer nor this user's perf events "
                "can sample. --trigger ptrace can."
            )
        if marker is Marker.UNSAMPLED_KERNEL:
            return (
                f"Time in the kernel is not sampled, since {access.perf_events(kernel_time=True)} "
                "--trigger ptrace samples it without privileges."
            )
        if marker in _CAUSES:
            return _CAUSES[marker]
        if had_timer:
            return "The timer samples at the kernel's tick, and its threads mostly ran between two ticks."
        if self._context.trigger.perf:
            return "The kernel's timer came less often than once per interval. Use a longer -I."
        return (
            "ptrace seldom found its threads on a CPU: they ran briefly, or the machine was busy. "
            "Allow perf events: see pyprof doctor."
        )
