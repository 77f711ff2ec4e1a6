"""Copies the sampled allocations of processes that make spans. A process may have written anything there."""

import functools

from pyprof.bundle.model import Notice
from pyprof.bundle.writer import Writer
from pyprof.instruments.heap.record import layout
from pyprof.recording.agent.session import AgentSession

_EVENT = layout.SPAN_ALLOCATION.struct("time_ns bytes stack serial tid is_sampled")
_EVENTS_PER_DRAIN = 32_768
_LARGEST_BYTES = 2**48


class SpanLog:
    def __init__(self, writer: Writer, step_bytes: int) -> None:
        self._writer, self._step_bytes = writer, step_bytes
        self._end_ns: int | None = None

    def stop(self) -> None:
        """The heap's totals end now, so later allocations are left out here too."""
        self._end_ns = self._writer.now_ns()

    def drain(self, session: AgentSession) -> None:
        for ring in session.rings(layout.KIND_SPAN_LOG)[:1]:
            self._store(session, ring.take(layout.SPAN_LOG_EVENTS if session.ended else _EVENTS_PER_DRAIN))
            if session.ended and ring.dropped:
                message = (
                    f"{ring.dropped:,} sampled allocations came too fast to be given to spans, so the bytes "
                    "under --span are too low. The totals are right. Record with a larger -samplebytes."
                )
                self._writer.warn(Notice("span-allocations-dropped", message, session.tracked.row.id))

    def _store(self, session: AgentSession, events: bytes) -> None:
        thread_of, stack_of = functools.cache(session.thread), functools.cache(session.stack)
        origin_ns, end_ns = self._writer.origin_ns, self._end_ns or self._writer.now_ns()
        rows = [
            (time_ns - origin_ns, thread_of(tid), stack_of(stack), serial, step_bytes, size_bytes)
            for time_ns, size_bytes, stack, serial, tid, is_sampled in _EVENT.iter_unpack(events)
            if 0 <= time_ns - origin_ns <= end_ns and size_bytes < _LARGEST_BYTES
            for step_bytes in [self._step_bytes if is_sampled else 0]
        ]
        self._writer.add("span_allocations", rows)
