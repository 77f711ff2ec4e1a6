"""Looks for hangs as `pyprof dump` does, and writes who waits for whom. It stops no thread.

It looks when the recording ends, and before that whenever a thread has begun a long wait: Ctrl-C ends a hang
before it ends the recording.
"""

import contextlib
import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from pyprof.bundle.model import Frame, Kind, Notice
from pyprof.bundle.writer import cannot_write
from pyprof.errors import described
from pyprof.instruments.time.rows import Reason, Wait
from pyprof.proc import status_of
from pyprof.recording.instrument import RecordingContext
from pyprof.recording.stacks import Stacks
from pyprof.symbols.sources import is_installed
from pyprof.text import storable

if TYPE_CHECKING:
    from pyprof.dump.capture import Dump
    from pyprof.dump.waits import Waits

_LONG_NS = 10**9
_MAY_HANG = (Reason.LOCK, Reason.PIPE, Reason.CHILD)
_THRIFT = 500
"""Time for each unit of cost: 0.2% of a core."""
_SAVINGS_NS = 100_000_000
_MOST_THREADS = 2000
"""With more, a look would hold up the recording, and is left to its end."""
_MOST_FRAMES = 100


class HangWatch:
    def __init__(self, context: RecordingContext, stacks: Stacks) -> None:
        self._context = context
        self._stacks = stacks
        self._long_waits: dict[int, int] = {}
        """By thread, the id of its last."""
        self._is_wanted = self._has_failed = False
        self._due_ns = self._paid_until_ns = 0

    def drain(self, waits: Iterable[Wait]) -> None:
        for wait in waits:
            is_long = wait.reason in _MAY_HANG and wait.end_ns - wait.start_ns >= _LONG_NS
            if is_long and self._long_waits.get(wait.thread) != wait.id:
                if len(self._long_waits) > _MOST_THREADS:
                    self._long_waits.clear()
                self._long_waits[wait.thread], self._is_wanted = wait.id, True
        now_ns = self._context.writer.now_ns()
        if self._is_wanted and now_ns >= self._due_ns and len(self._stacks.thread_ids) <= _MOST_THREADS:
            began_ns = time.thread_time_ns()
            self.look()
            self._paid_until_ns = max(self._paid_until_ns, now_ns) + _THRIFT * (
                time.thread_time_ns() - began_ns
            )
            self._due_ns = max(now_ns + _LONG_NS, self._paid_until_ns - _THRIFT * _SAVINGS_NS)

    def stop(self) -> None:
        self.look()
        self._is_wanted, self._due_ns = False, 2**63

    def look(self) -> None:
        """What was found before stays if the program has ended."""
        root = self._context.tree.root
        if not root or self._has_failed or not _is_running(root.row.pid) or root.row.end_ns is not None:
            return
        from pyprof.dump.capture import Dump
        from pyprof.dump.waits import Waits

        try:
            with contextlib.closing(Dump(root.row.pid, may_stop=False)) as dump:
                waits = Waits(dump)
                rows = list(self._rows(dump, waits))
        except Exception as error:
            if cannot_write(error):
                raise
            self._has_failed = True
            self._context.writer.warn(
                Notice("hangs-failed", f"Deadlocks were not looked for: {described(error)}.")
            )
            return
        if dump.threads:
            self._context.writer.db.execute("DELETE FROM blocked_threads")
            self._context.writer.add("blocked_threads", rows)
            self._is_wanted = bool(waits.hangs)  # A signal's handler may yet end them.

    def _rows(self, dump: "Dump", waits: "Waits") -> Iterator[tuple[object, ...]]:
        """The threads that are stuck; and under MPI, those that wait for a thread, which may be in a call."""
        tree, now_ns = self._context.tree, self._context.writer.now_ns()
        chosen = {tid for hang in waits.hangs for tid in (*hang.cycle, *hang.behind)}
        if "mpi" in self._context.plan.instruments:
            chosen.update(
                tid
                for tid, wait in waits.by_thread.items()
                if wait.threads and not wait.has_timeout and dump.still_waits(dump.threads[tid])
            )

        def id_of(tid: int) -> int | None:
            tracked = tree.get(dump.threads[tid].process.pid) if tid in dump.threads else None
            return self._stacks.thread_of(tracked, tid) if tracked else None

        stacks = {
            stack: self._stack(dump, stack) for stack in {dump.threads[tid].look.stack for tid in chosen}
        }
        for tid in sorted(chosen):
            wait = waits.by_thread[tid]
            holders = [(id_of(each), None) for each in wait.threads]
            processes = [(None, tracked and tracked.row.id) for tracked in map(tree.get, wait.processes)]
            if (thread := id_of(tid)) is not None and (None, None) not in (*holders, *processes):
                head = (
                    thread,
                    now_ns,
                    stacks[dump.threads[tid].look.stack],
                    wait.kind,
                    storable(wait.what),
                    wait.owner,
                )
                yield from ((*head, *holder) for holder in [*holders, *processes] or [(None, None)])

    def _stack(self, dump: "Dump", stack: int) -> int:
        """Its Python frames, or else the program's own native ones. The bundle has other ids for images."""
        frames = dump.names.python_frames(stack) or [
            Frame(frame.function._replace(image=None), frame.line)
            for frame in dump.names.frames(stack)
            if _is_own(frame)
        ]
        for frame in (
            dump.names.python_frames(stack)[-_MOST_FRAMES:] or dump.names.frames(stack)[-_MOST_FRAMES:]
        ):
            if frame.line and (lines := dump.names.source_lines(frame.function)):
                self._stacks.sources.quote(frame.function.file or "", frame.line, lines)
        return self._context.writer.stack(frames[-_MOST_FRAMES:])


def _is_own(frame: Frame) -> bool:
    image = frame.function.image
    paths = (image.path if image else "/lib", frame.function.file or "")
    return frame.function.kind is Kind.NATIVE and not any(
        is_installed(p) or p.startswith("/lib") for p in paths
    )


def _is_running(pid: int) -> bool:
    status = status_of(pid)
    return "VmRSS" in status or status.get("Threads", "1") != "1"
