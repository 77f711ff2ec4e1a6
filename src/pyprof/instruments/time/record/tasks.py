"""Writes the native sampler's events about asyncio's tasks."""

from pyprof.bundle.model import Frame, Function, Kind
from pyprof.bundle.writer import Writer
from pyprof.c_types import SamplerEvent
from pyprof.native import layout
from pyprof.native.sampler_events import task_name
from pyprof.recording.tree import TrackedProcess

TASK_EVENTS = (
    layout.TaskNameEvent,
    layout.TaskSuspendedEvent,
    layout.TaskResumedEvent,
    layout.TaskRunningEvent,
    layout.TaskPassesEvent,
    layout.TasksGoneEvent,
)


class Tasks:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._processes: dict[int, int] = {}
        """By pid. The last events about a process's tasks can come after that of its end."""
        self._begun: list[tuple[int, int, int, int]] = []
        self._ended: list[tuple[int, int]] = []
        self._owned: list[tuple[int, int]] = []

    def take(self, event: SamplerEvent, tracked: TrackedProcess | None) -> None:
        process = self._processes.get(event.pid)
        if process is None and tracked:
            process = self._processes[event.pid] = tracked.row.id
        if isinstance(event, layout.TaskResumedEvent):
            self._ended.append((event.time_ns, event.suspension))
        elif isinstance(event, layout.TaskNameEvent):
            self._writer.put_location(event.location, [Frame(Function(Kind.MARKER, task_name(event)))], None)
        elif isinstance(event, layout.TasksGoneEvent):
            self._processes.pop(event.pid, None)
        elif process is not None and isinstance(event, layout.TaskSuspendedEvent):
            self._begun.append((event.suspension, event.time_ns, process, event.stack))
            if event.span:
                self._owned.append((event.suspension, event.span))
        elif process is not None and isinstance(event, layout.TaskRunningEvent):
            self._writer.add("running_tasks", [(event.time_ns, process, event.stack)])
        elif process is not None and isinstance(event, layout.TaskPassesEvent):
            counts = event.passes, event.span_ns, event.longest_gap_ns, event.failures
            self._writer.add("task_passes", [(event.time_ns, process, *counts)])

    def drain(self) -> None:
        self._writer.db.executemany("INSERT INTO task_waits VALUES (?, ?, NULL, ?, ?)", self._begun)
        self._writer.db.executemany("UPDATE task_waits SET end_ns = ? WHERE id = ?", self._ended)
        self._writer.add("task_owners", self._owned)
        self._begun, self._ended, self._owned = [], [], []
