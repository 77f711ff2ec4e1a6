"""Finds each process's spans, and has them written. It only ever reads the processes' memory."""

import itertools
import os
import time
from typing import NamedTuple

from pyprof import _spans
from pyprof.bundle.model import Notice
from pyprof.c_types import SamplerEvent
from pyprof.instruments.spans.record import discovery
from pyprof.instruments.spans.record.source import EVERYTHING, Rows, Source
from pyprof.native import layout
from pyprof.native.sampler_events import Drained
from pyprof.proc import own_id
from pyprof.recording.fd_socket import FdMessage
from pyprof.recording.instrument import Instrument, RecordingContext
from pyprof.recording.plan import Launch
from pyprof.recording.process_lookup import MOST_MEMORIES, ProcessLookup, Unknown
from pyprof.recording.tree import TrackedProcess

_TICK_BYTES = 2 << 20
"""How much is stored between two looks at the other instruments: about 40,000 spans."""
_LEAST_SHARE_BYTES = 16 << 10
_SEARCH_NS = 10**9
_SEARCH_THRIFT = 200
_BACKLOG_NS = 5 * 10**9
"""About how long it takes to store a full ring."""
_INIT = 1


class _Waiting(NamedTuple):
    received: FdMessage
    reader: _spans.Reader
    inode: int
    since_ns: int


class Spans(Instrument):
    uses = (ProcessLookup,)

    def __init__(self, context: RecordingContext, lookup: ProcessLookup) -> None:
        self._context, self._writer = context, context.writer
        self._open_rowids: dict[str, list[tuple[int | None]]] = {}
        """Open spans are stored too, so that the bundle has them even if the recorder is killed."""
        root = context.tree.root
        launched = isinstance(context.plan.target, Launch)
        self._socket = discovery.socket_of(os.getpid() if launched else root.row.pid if root else _INIT)
        if not self._socket.is_open:
            message = "pyprof cannot listen for spans, so those of short processes may be missing."
            context.writer.warn(Notice("spans-not-heard", f"{message} End other recordings of this target."))
        self._lookup = lookup
        self._execs_ns: dict[int, int] = {}
        self._sources: dict[int, Source] = {}
        """By the inode of their memory."""
        self._waiting: list[_Waiting] = []
        self._looked_at: set[int] = set()
        self._search_due_ns = _SEARCH_NS if launched else 0
        self._end_ns: int | None = None

    def take(self, event: SamplerEvent, tracked: TrackedProcess | None) -> None:
        if (
            tracked and isinstance(event, layout.ExecEvent) and self._context.trigger.perf
        ):  # Polls are too late.
            self._execs_ns[event.pid] = event.time_ns

    def drain(self, drained: Drained) -> None:
        if self._end_ns is not None:
            return
        self._take_messages()
        if self._writer.now_ns() >= self._search_due_ns:
            self._search()
        self._store(max(_TICK_BYTES // max(len(self._sources), 1), _LEAST_SHARE_BYTES))
        self._execs_ns = {pid: ns for pid, ns in self._execs_ns.items() if pid in self._lookup.processes}

    @property
    def lag_ns(self) -> int:
        return _BACKLOG_NS if any(source.is_behind for source in self._sources.values()) else 0

    def stop(self) -> None:
        """A process that runs on would soon write over what is still unread."""
        end_ns = self._writer.now_ns()
        self._take_messages()
        self._search()
        self._end_ns = end_ns
        for source in self._sources.values():
            self._note_end(source)
            source.read(EVERYTHING)

    def finish(self) -> None:
        for _ in self._socket.last_rounds():
            if not self._take_messages():
                break
        self._store(EVERYTHING)

    def close(self) -> None:
        self._socket.close()
        self._sources, self._waiting = {}, []

    def _store(self, most_bytes: int) -> None:
        # Before any insert: a window may have deleted these rows, and their rowids come again.
        for table, rowids in self._open_rowids.items():
            self._writer.db.executemany(f"DELETE FROM {table} WHERE rowid = ?", rowids)
        for inode, source in list(self._sources.items()):
            self._note_end(source)
            if not (is_past := self._is_before_window(source)):
                source.read(most_bytes)
            if is_past or source.write():
                del self._sources[inode]
        for table in Rows._fields:
            rows = [row for source in self._sources.values() for row in getattr(source.open_rows, table)]
            self._open_rowids[table] = [(self._writer.rewrite(table, None, row),) for row in rows]

    def _is_before_window(self, source: Source) -> bool:
        """Then its process may have been swept from the bundle already."""
        window_ns, now_ns = self._context.plan.window_ns, self._end_ns or self._writer.now_ns()
        return window_ns is not None and source.end_ns is not None and source.end_ns < now_ns - window_ns

    def _note_end(self, source: Source) -> None:
        """An exec ends a program's spans as an exit does."""
        row = source.tracked.row
        exec_ns = self._execs_ns.get(row.pid, source.created_ns)
        ends_ns = (source.end_ns, self._end_ns, row.end_ns, exec_ns if exec_ns > source.created_ns else None)
        source.end_ns = min((end_ns for end_ns in ends_ns if end_ns is not None), default=None)

    def _take_messages(self) -> bool:
        """Returns whether there were new ones."""
        now_ns, messages = self._writer.now_ns(), self._socket.messages()
        for received in messages:
            if received.descriptor is None:
                continue
            opened = self._open(received.descriptor, self._lookup.processes.get(received.pid))
            if opened and self._lookup.may_wait(received, self._waiting):
                self._waiting.append(_Waiting(received, *opened, now_ns))
        waiting, self._waiting = self._waiting, []
        for each in waiting:
            created_ns = each.reader.origin()[1] - self._writer.origin_ns
            tracked = self._lookup.sender_of(each.received, created_ns, each.since_ns, self._end_ns)
            if tracked is Unknown.NOT_YET:
                self._waiting.append(each)
            elif tracked is not Unknown.STRANGER and each.inode not in self._sources:
                others = [other for other in self._sources.values() if other.tracked is tracked]
                for other in others:  # Only an exec gives a process new memory.
                    if other.end_ns is None and other.created_ns < created_ns:
                        other.end_ns = min(max(created_ns, 0), now_ns)
                if sum(other.end_ns is None for other in others) < MOST_MEMORIES:
                    self._sources[each.inode] = self._source(each.reader, tracked)
        return bool(messages)

    def _search(self) -> None:
        """For processes that had spans before the recording, or cannot reach the socket."""
        began_ns = time.thread_time_ns()
        found = {source.tracked for source in self._sources.values()}
        for tracked in [tracked for tracked in self._context.tree if tracked not in found]:
            self._search_in(tracked)
        cost_ns = time.thread_time_ns() - began_ns
        self._search_due_ns = self._writer.now_ns() + max(_SEARCH_NS, _SEARCH_THRIFT * cost_ns)

    def _search_in(self, tracked: TrackedProcess) -> None:
        pid, number = tracked.row.pid, tracked.row.id
        is_first_look = tracked.was_running and number not in self._looked_at
        has_memory = is_first_look and discovery.has_memory(pid)
        if is_first_look:
            self._looked_at.add(number)
        descriptors = list(itertools.islice(discovery.held_by(pid), MOST_MEMORIES))
        for descriptor in descriptors:
            opened = self._open(descriptor, tracked if has_memory else None)
            # A child has its parent's descriptor for a moment after a fork.
            if opened and opened[0].origin()[0] == own_id(f"/proc/{pid}"):
                self._sources.setdefault(opened[1], self._source(opened[0], tracked))
        if has_memory and not descriptors:
            message = (
                f"The spans of pid {pid} cannot be read: it has closed their descriptor. Launch it instead."
            )
            self._writer.warn(Notice("spans-unreadable", message, number))

    def _source(self, reader: _spans.Reader, tracked: TrackedProcess) -> Source:
        return Source(self._writer, reader, tracked, "timeprofiler" not in self._context.plan.instruments)

    def _open(self, descriptor: int, tracked: TrackedProcess | None) -> tuple[_spans.Reader, int] | None:
        try:
            return _spans.Reader(descriptor), os.fstat(descriptor).st_ino
        except ValueError as error:
            if tracked:
                message = f"The spans of pid {tracked.row.pid} cannot be read: {error}."
                remedy = "Use the same pyprof in the program as for the recording."
                self._writer.warn(Notice("spans-unreadable", f"{message} {remedy}", tracked.row.id))
            return None
        finally:
            os.close(descriptor)
