"""Gives each sleeping thread its place in the graph of waits, and finds the hangs that are certain."""

import contextlib
import os
import time

from pyprof.dump import pools
from pyprof.dump.capture import Dump
from pyprof.dump.descriptors import Descriptors
from pyprof.dump.files import Files
from pyprof.dump.futexes import Futexes
from pyprof.dump.model import Thread
from pyprof.remote.memory import UnreadableError
from pyprof.symbols.system_calls import call_name
from pyprof.wait_graph.graph import Hang, Owner, Wait, WaitKind, hangs

_LOST_JOB = "for a pool's result, but every worker is idle, so the job was lost with a worker that died"
_SETTLE_SECONDS = 0.02
"""For a lock whose holder has just ended to pass to the next."""


class Waits:
    def __init__(self, dump: Dump) -> None:
        self._dump = dump
        self._descriptors = Descriptors(list(dump.processes))
        self._futexes = Futexes(dump, self._descriptors)
        self._files = Files(dump, self._descriptors)
        self._members = {
            pid: [each.tid for each in process.threads] for pid, process in dump.processes.items()
        }
        self._idle_pools: dict[int, list[Thread]] = {}
        for process in dump.processes.values():
            process.memory.refresh()
        self.by_thread = self._read()
        found = hangs(dict(sorted(self.by_thread.items())), self._members)
        has_no_holder = any(
            wait.owner is Owner.RECORDED
            and not (wait.threads or wait.processes)
            and wait.kind is WaitKind.LOCK
            for wait in self.by_thread.values()
        )
        if self._descriptors.was_asked and (found or has_no_holder):
            # A process outside the dump may have the other end of a pipe, or the lock.
            self._descriptors.widen()
            self.by_thread = self._read()
            found = hangs(dict(sorted(self.by_thread.items())), self._members)
        self.hangs: list[Hang] = self._confirmed(found)

    def _confirmed(self, found: list[Hang]) -> list[Hang]:
        """Threads are read one by one, so a cycle counts only if none of its threads has moved since."""
        suspects = {tid for hang in found for tid in (*hang.cycle, *hang.behind)}
        if any(self.by_thread[tid].owner is Owner.ENDED for tid in suspects):
            time.sleep(_SETTLE_SECONDS)
        involved = {self._dump.threads[tid].process for tid in suspects}
        grown = self._dump.grown(involved) if suspects else set()
        threads = map(self._dump.threads.__getitem__, suspects)
        moved = {each.tid for each in threads if not self._is_still(each, each.process in grown)}
        if not moved:
            return found
        return hangs({tid: self.by_thread[tid] for tid in sorted(suspects - moved)}, self._members)

    def _is_still(self, thread: Thread, has_grown: bool) -> bool:
        """A thread or a child that has started since may be the one who can end the wait."""
        wait, witnesses = self.by_thread[thread.tid], [thread]
        if has_grown and (wait.processes or wait.owner is Owner.ENDED):
            return False
        if wait.what == _LOST_JOB:
            witnesses += self._idle_pools[thread.process.pid]
        elif wait.owner is Owner.ENDED:
            thread.process.memory.refresh()
            if self._futexes.wait_of(thread) != wait:
                return False
        return all(map(self._dump.still_waits, witnesses))

    def _read(self) -> dict[int, Wait]:
        found = {}
        for tid, thread in self._dump.threads.items():
            with contextlib.suppress(UnreadableError):
                if thread.look.reason not in (None, "stopped") and (wait := self._wait_of(thread)):
                    found[tid] = wait
        return found

    def _wait_of(self, thread: Thread) -> Wait | None:
        if thread.look.reason == "gil":
            return _for_gil(thread)
        match call_name(thread.look.call):
            case "futex":
                return self._lost_job(thread) or self._futexes.wait_of(thread)
            case "read" | "readv":
                return self._files.pipe(thread, is_writing=False)
            case "write" | "writev":
                return self._files.pipe(thread, is_writing=True)
            case "poll" if _signed(thread.look.arguments[2]) < 0:
                return self._files.poll(thread)
            case "ppoll" if not thread.look.arguments[2]:
                return self._files.poll(thread)
            case "flock":
                return self._files.flock(thread)
            case "fcntl":
                return self._files.fcntl(thread)
            case "wait4":
                return _for_child(thread, _signed(thread.look.arguments[0]))
            case "waitid":
                kind, number = thread.look.arguments[:2]
                return _for_child(thread, _signed(number) if _signed(kind) == os.P_PID else -1)
        return None

    def _lost_job(self, thread: Thread) -> Wait | None:
        if thread.look.arguments[3] or not pools.awaits_result(thread):  # It has a timeout.
            return None
        if (pid := thread.process.pid) not in self._idle_pools:
            self._idle_pools[pid] = pools.idle_pool_threads(thread.process)
        if not self._idle_pools[pid] or not pools.is_awaited(thread, self._idle_pools[pid]):
            return None
        return Wait(WaitKind.RESULT, _LOST_JOB, Owner.ENDED)


def _for_gil(thread: Thread) -> Wait:
    holders = (
        each.tid for each in thread.process.threads if each.look.python_state == thread.look.gil_holder != 0
    )
    return Wait(
        WaitKind.LOCK, "for the GIL", Owner.RECORDED, tuple(tid for tid in holders if tid != thread.tid)
    )


def _for_child(thread: Thread, inner_pid: int) -> Wait:
    children = [child for child in thread.process.children if not child.listed.ending]
    if inner_pid <= 0:
        return Wait(
            WaitKind.JOIN, "for any child to end", Owner.RECORDED, processes=tuple(c.pid for c in children)
        )
    for child in children:
        if inner_pid in (child.pid, child.inner_pid):
            return Wait(
                WaitKind.JOIN,
                f"for its child {child.name} (pid {child.pid}) to end",
                Owner.RECORDED,
                processes=(child.pid,),
            )
    return Wait(WaitKind.JOIN, "for a child to end")


def _signed(argument: int) -> int:
    """A register that holds an int."""
    return (argument & 0x7FFFFFFF) - (argument & 0x80000000)
