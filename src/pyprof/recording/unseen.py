"""The row among the processes that has the CPU time which ended ones used beyond their own rows.

native/sampler/reaping.h says how that time is found.
"""

from pyprof.bundle.model import Frame, Function, Kind, Marker, Notice, Thread
from pyprof.c_types import SamplerEvent
from pyprof.native.layout import Trouble, TroubleEvent, UnseenEvent
from pyprof.recording.instrument import RecordingContext
from pyprof.recording.tree import TrackedProcess

_NOTICED_SHARE = 0.1
_NOTICED_NS = 100_000_000


class UnseenTime:
    def __init__(self, context: RecordingContext) -> None:
        self._context = context
        self._stand_in: TrackedProcess | None = None
        self._thread: Thread | None = None
        self._rows = 0
        self._share = 0.0
        # Perf events tell of every process, unless they are refused for its parent.
        is_polled = not context.trigger.perf
        self._marker = Marker.UNSAMPLED_SHORT_PROCESS if is_polled else Marker.UNSAMPLED_START_OR_EXIT

    def take(self, event: SamplerEvent) -> None:
        if isinstance(event, TroubleEvent) and event.trouble in (Trouble.LET_GO, Trouble.CANNOT_WATCH):
            self._marker = Marker.UNSAMPLED_REFUSED
        elif isinstance(event, UnseenEvent):
            self._stand_in = self._stand_in or self._context.tree.add_stand_in(event.time_ns)
            self._stand_in.update(cpu_ns=event.cpu_ns, end_ns=event.time_ns + event.length_ns)
            if event.cpu_ns > _NOTICED_NS:
                self._share = event.cpu_ns / (event.cpu_ns + event.ended_ns)
            if "timeprofiler" in self._context.plan.instruments:
                self._write_rows(self._stand_in, event)

    def _write_rows(self, stand_in: TrackedProcess, event: UnseenEvent) -> None:
        writer, row = self._context.writer, stand_in.row
        if not (rows := event.rows_ns // writer.interval_ns - self._rows):
            return
        self._rows += rows
        self._thread = self._thread or writer.new_thread(row.id, row.pid, row.name)
        writer.put_thread(self._thread)  # It may have left a window meanwhile.
        thread, stack = self._thread.id, writer.stack([Frame(Function(Kind.MARKER, self._marker.value))])
        writer.add_samples(
            (event.time_ns + at * event.length_ns // rows, thread, stack) for at in range(rows)
        )

    def finish(self) -> None:
        if self._stand_in and self._share > _NOTICED_SHARE and self._marker is Marker.UNSAMPLED_SHORT_PROCESS:
            message = (
                f"Ended processes used {self._share:.0%} of their CPU time before pyprof found them or after "
                "its last look. That is under [unseen processes], so their own figures are missing or too "
                "low. Allow perf events: see pyprof doctor."
            )
            # In a window it goes when the row does.
            process = self._stand_in.row.id if self._context.plan.window_ns else None
            self._context.writer.warn(Notice("unseen-processes", message, process))
