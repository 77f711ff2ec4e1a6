"""Writes the native sampler's threads, stacks and names, for every instrument that takes stacks."""

import contextlib
import os
from collections.abc import Iterator

from pyprof.bundle.model import Drop, Notice, Thread
from pyprof.bundle.writer import cannot_write
from pyprof.c_types import SamplerEvent
from pyprof.errors import described
from pyprof.native import layout
from pyprof.native.sampler_events import Drained
from pyprof.proc import thread_name
from pyprof.recording import access
from pyprof.recording.generated_code import GeneratedCode
from pyprof.recording.instrument import RecordingContext, Service
from pyprof.recording.locations import Locations
from pyprof.recording.plan import Need
from pyprof.recording.python_code import PythonCode
from pyprof.recording.tree import TrackedProcess
from pyprof.symbols.sources import Sources

_LAG_NS = 50_000_000
_REMEMBERED_THREADS = 50_000


class Stacks(Service):
    def __init__(self, context: RecordingContext) -> None:
        self._writer = context.writer
        self._while_waiting = context.while_waiting
        self.sources = Sources(context.writer)
        self.python_code = PythonCode(self.sources, context.sampler.cached_source)
        among_ranks = context.plan.rank_info is not None
        self.generated = GeneratedCode(self.sources, context.sampler.module_file)
        self._locations = Locations(
            context.writer, self.sources, self.python_code, self.generated, among_ranks
        )
        self.namer = self._locations.namer
        # These three are by the sampler's number for a thread.
        self.thread_ids: dict[int, int] = {}
        self.processes: dict[int, TrackedProcess] = {}
        self._threads: dict[int, Thread] = {}
        self._by_tid: dict[tuple[int, int], Thread] = {}
        self._unsampled: set[int] = set()
        """The ids of threads that an agent has told of, and the sampler has not."""
        self._ended: list[int] = []
        self._forgot: layout.ForgotEvent | None = None
        if context.plan.nonblocking and not access.in_gvisor() and Need.STACKS in context.needs:
            message = "With --nonblocking, frames are read while a thread runs on, so stacks are less exact."
            context.writer.warn(Notice("nonblocking", message))

    @property
    def lag_ns(self) -> int:
        return _LAG_NS

    def thread_of(self, tracked: TrackedProcess, tid: int) -> int:
        """The bundle's id for a thread, whether or not the sampler has seen it."""
        if not (thread := self._by_tid.get((tracked.row.id, tid))):
            name = thread_name(tracked.row.pid, tid) or tracked.row.name
            self._remember(thread := self._writer.new_thread(tracked.row.id, tid, name))
            self._unsampled.add(thread.id)
        return thread.id

    def take(self, event: SamplerEvent, tracked: TrackedProcess | None) -> None:
        if isinstance(event, layout.DroppedEvent):
            process, reason = tracked.row.id if tracked else None, Drop[layout.DROP_NAMES[event.reason]]
            self._writer.add_dropped(event.time_ns, process, reason, event.samples)
        elif isinstance(event, layout.SpanSightingEvent):
            self._writer.add("span_sightings", [(event.time_ns, self.thread_ids[event.thread], event.span)])
        elif isinstance(event, layout.ForgotEvent):
            self._forgot = event
        elif isinstance(event, layout.ThreadEndEvent):
            self._ended.append(event.thread)
        elif tracked and isinstance(event, layout.ThreadEvent):
            self._take_thread(event, tracked)
        else:
            try:
                self._locations.take(event, tracked)
            except Exception as error:
                self._note_unnamed(error)
                self._locations.leave_unnamed(event)

    def drain(self, drained: Drained) -> None:
        self._writer.add_stacks(stacks := list(drained.stacks()))
        with self._naming():
            self._locations.keep_hot_code(stacks)

    def settle(self) -> None:
        while self._ended:
            number = self._ended.pop()
            del self._threads[number], self.thread_ids[number], self.processes[number]
        with self._naming():
            self._locations.drain()
        if self._forgot:
            last_location, last_stack = self._forgot.last_location, self._forgot.last_stack
            self._writer.forget(last_location, last_stack, self.thread_ids.values())
            self._by_tid = {(thread.process, thread.tid): thread for thread in self._threads.values()}
            self._unsampled.clear()
            self.sources.forget()
            self._locations.forget(last_location)
            self._forgot = None

    def finish(self) -> None:
        with self._naming():
            self._locations.finish(self._while_waiting)

    def close(self) -> None:
        self._locations.close()

    @contextlib.contextmanager
    def _naming(self) -> Iterator[None]:
        """Names come from the target's files. A failure over one must not end all that takes stacks."""
        try:
            yield
        except Exception as error:
            self._note_unnamed(error)

    def _note_unnamed(self, error: Exception) -> None:
        if cannot_write(error):
            raise error
        message = f"Some frames lack their name, line or source: {described(error)}."
        self._writer.warn(Notice("naming-failed", message))

    def _take_thread(self, event: layout.ThreadEvent, tracked: TrackedProcess) -> None:
        number, tid, name = event.thread, event.tid, os.fsdecode(event.first_text)
        known = self._threads.get(number)
        if not known and (other := self._by_tid.get((tracked.row.id, tid))) and other.id in self._unsampled:
            self._unsampled.remove((known := other).id)
        if known:
            self._writer.put_thread(thread := known._replace(name=name))
        else:
            thread = self._writer.new_thread(tracked.row.id, tid, name)
        self._threads[number], self.thread_ids[number], self.processes[number] = thread, thread.id, tracked
        self._remember(thread)

    def _remember(self, thread: Thread) -> None:
        if len(self._by_tid) >= _REMEMBERED_THREADS:
            self._by_tid = dict(list(self._by_tid.items())[_REMEMBERED_THREADS // 2 :])
        self._by_tid[thread.process, thread.tid] = thread
