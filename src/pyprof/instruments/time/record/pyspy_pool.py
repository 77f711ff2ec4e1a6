"""Runs py-spy for the processes that need it, and writes its samples."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from pyprof.bundle.model import Drop, Frame, Marker, Notice
from pyprof.instruments.time.record.pyspy.batch import Batch
from pyprof.instruments.time.record.shortfall import Shortfall
from pyprof.instruments.time.rows import Reason, Wait
from pyprof.native.layout import PythonKind
from pyprof.recording.instrument import RecordingContext
from pyprof.recording.python_code import PythonCode
from pyprof.recording.tree import TrackedProcess

if TYPE_CHECKING:
    from pyprof.instruments.time.record.pyspy.sampler import SpySampler

MAX_AT_ONCE = 64
"""Each py-spy is a process of its own."""
_STOPS = (
    "py-spy stops the program for each sample. That can cut a write short, which loses output, and can make "
    "a wait fail with EINTR or never time out. Leave out --sampler py-spy, or add --nonblocking."
)


@dataclass
class _Spy:
    tracked: TrackedProcess
    sampler: "SpySampler"
    threads: dict[tuple[int, str], int] = field(default_factory=dict)


class PySpyPool:
    def __init__(self, context: RecordingContext, python_code: PythonCode, shortfall: Shortfall) -> None:
        self._context = context
        self._python_code = python_code
        self._shortfall = shortfall
        self._changed: dict[int, TrackedProcess] = {}
        self._running: dict[int, _Spy] = {}
        self._ending: list[_Spy] = []
        self._stopped = False

    @property
    def any_running(self) -> bool:
        return bool(self._running or self._ending)

    def forget_threads(self) -> None:
        """Each gets a new row when it is next seen."""
        for spy in self._all():
            spy.threads.clear()
        self._shortfall.first_threads.clear()

    def note_change(self, tracked: TrackedProcess) -> None:
        """A process has loaded a Python, or has become another program."""
        self._changed[tracked.row.id] = tracked

    def drain(self) -> None:
        while self._changed and not self._stopped:
            self._reconsider(self._changed.popitem()[1])
        for spy in self._all():
            self._write(spy, spy.sampler.drain())
            if spy.sampler.done:
                self._retire(spy)

    def stop(self) -> None:
        self._stopped = True
        for spy in self._all():
            spy.sampler.stop()

    def finish(self) -> None:
        for spy in self._all():
            self._write(spy, spy.sampler.finish())
            self._retire(spy)

    def _all(self) -> list[_Spy]:
        return [*self._running.values(), *self._ending]

    def _reconsider(self, tracked: TrackedProcess) -> None:
        plan, writer, process = self._context.plan, self._context.writer, tracked.row.id
        wanted = tracked.python == PythonKind.FOREIGN or (tracked.python and plan.sampler == "py-spy")
        if not wanted:
            if spy := self._running.pop(process, None):
                spy.sampler.stop()
                self._ending.append(spy)
        elif plan.sampler == "native" or plan.kernel_stacks:
            self._give_up(tracked, "The native sampler does not know its Python: use --sampler auto, alone.")
        elif tracked.row.end_ns is not None or process in self._running:
            return
        elif len(self._running) >= MAX_AT_ONCE:
            self._give_up(
                tracked, f"py-spy samples at most {MAX_AT_ONCE} processes: attach to this one alone."
            )
        else:
            from pyprof.instruments.time.record.pyspy.sampler import (
                SpySampler,  # Most recordings never need it.
            )

            sampler = SpySampler(
                tracked.row.pid,
                writer.interval_ns,
                writer.origin_ns,
                idle=plan.all_thread_states,
                nonblocking=plan.nonblocking or bool(self._reason_not_to_stop()),
            )
            self._running[process] = _Spy(tracked, sampler)
            tracked.update(sampler="py-spy")
            if not sampler.nonblocking:
                writer.warn(Notice("py-spy-stops", _STOPS))

    def _reason_not_to_stop(self) -> str | None:
        """py-spy's stops can harm a program, so they are made only for a user who has asked for py-spy."""
        if self._context.plan.sampler != "py-spy":
            return "runs a build of Python that the native sampler does not know"
        return "is traced by -systemtrace" if self._context.sampler.traces_by_ptrace else None

    def _give_up(self, tracked: TrackedProcess, why: str) -> None:
        message = f"{tracked.row.name} (pid {tracked.row.pid}) has no Python frames. {why}"
        self._context.writer.warn(Notice("no-python-frames", message, tracked.row.id))
        if self._context.plan.sampler != "py-spy" and tracked.row.end_ns is None:
            self._context.sampler.sample_anyway(tracked.row.pid)
            tracked.update(sampler="native")

    def _retire(self, spy: _Spy) -> None:
        row = spy.tracked.row
        if self._running.get(row.id) is spy:
            del self._running[row.id]
        else:
            self._ending.remove(spy)
        if spy.sampler.failure:
            self._give_up(spy.tracked, spy.sampler.failure)
        elif spy.sampler.nonblocking and not self._context.plan.nonblocking:
            why = self._reason_not_to_stop() or "catches real-time signals, which py-spy's stops can swallow"
            message = (
                f"{row.name} (pid {row.pid}) {why}, so "
                "py-spy read it while it ran. Its stacks are less exact: some may never have existed."
            )
            self._context.writer.warn(Notice("read-while-running", message, row.id))

    def _write(self, spy: _Spy, batch: Batch) -> None:
        writer, process = self._context.writer, spy.tracked.row.id
        stacks: dict[tuple[Frame, ...], int] = {}
        rows = []
        waits: list[Wait] = []
        last_waits: dict[int, int] = {}
        for sample in batch.samples:
            if (thread := (sample.tid, sample.thread_name)) not in spy.threads:
                spy.threads[thread] = writer.new_thread(process, *thread).id
                self._shortfall.first_threads.setdefault(spy.tracked, spy.threads[thread])
            if sample.frames not in stacks:
                stacks[sample.frames] = writer.stack(sample.frames)
            time_ns, number, stack = sample.time_ns, spy.threads[thread], stacks[sample.frames]
            if sample.running:
                rows.append((time_ns, number, stack))
                last_waits.pop(number, None)
            elif number in last_waits and (last := waits[last_waits[number]]).stack == stack:
                waits[last_waits[number]] = last._replace(end_ns=last.end_ns + writer.interval_ns)
            else:
                last_waits[number] = len(waits)
                end_ns = time_ns + writer.interval_ns
                waits.append(Wait(writer.new_id(), time_ns, end_ns, number, stack, Reason.UNKNOWN))
        for frame in {frame for frames in stacks for frame in frames}:
            if frame.function.file and frame.line:
                self._python_code.want_line(frame.function.file, frame.line, spy.tracked)
        writer.add_samples(rows)
        writer.add("waits", waits)
        if batch.dropped:
            to_ns = spy.tracked.row.end_ns or writer.now_ns()
            from_ns = max(to_ns - batch.dropped * writer.interval_ns, spy.tracked.row.start_ns)
            if rows:
                from_ns, to_ns = min(rows)[0], max(rows)[0]
            writer.add_dropped(to_ns, process, Drop.UNREADABLE, batch.dropped)
            self._shortfall.mark(spy.tracked, Marker.DROPPED_UNREADABLE, batch.dropped, from_ns, to_ns)
        self._shortfall.count(spy.tracked, len(rows))
