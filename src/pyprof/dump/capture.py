"""Reads a process and its descendants, a thread at a time. The program runs on meanwhile."""

import contextlib
import os

from pyprof.dump.model import Process, Thread
from pyprof.dump.stacks import StackNames
from pyprof.remote import processes, values
from pyprof.remote.frames import Frames, RemoteFrame
from pyprof.remote.layout import ThreadLook
from pyprof.remote.memory import UnreadableError
from pyprof.remote.objects import Objects
from pyprof.remote.snapshot import Look, Snapshot

HOLD_NS = 50_000_000
"""The longest that a running thread is kept stopped."""
MOST_FRAMES_WITH_LOCALS = 200
"""Of each thread, the innermost."""
MOST_LOCALS = 100
MOST_TASKS_WITH_LOCALS = 1000
"""Of each process."""
CHANGED = "<changed while it was read>"

_ATTEMPTS = 3

_Values = dict[str, tuple[int, str]]
"""By a variable's name, the address of its value and the text."""


class Dump:
    """Close it, since it holds the files that name native frames."""

    def __init__(self, root: int, with_locals: bool = False, may_stop: bool = True) -> None:
        """Without `may_stop`, a thread that runs gives only its Python frames."""
        self.processes = {listed.pid: Process(listed) for listed in processes.tree(root)}
        self.names = StackNames(self.processes)
        self._snapshot = Snapshot()
        self._with_locals = with_locals
        self._hold_ns = HOLD_NS * may_stop
        for process in self.processes.values():
            if process.pid != root:
                self.processes[process.listed.parent].children.append(process)
            if not process.problem:
                self._read_process(process)
        self.names.take(self._snapshot.drain())
        self.threads = {
            thread.tid: thread for process in self.processes.values() for thread in process.threads
        }
        python_frames = {
            stack: self.names.python_frames(stack) for stack in {t.look.stack for t in self.threads.values()}
        }
        for thread in self.threads.values():
            thread.python = list(zip(python_frames[thread.look.stack], thread.look.frames, strict=False))

    def read_tasks(self) -> None:
        if not self._snapshot.read_tasks():
            self.names.warnings.append(
                "Some suspended tasks or greenlets may be missing: they kept changing."
            )
        self.names.take(self._snapshot.drain())
        for process in self.processes.values():
            if self._with_locals and process.frames:
                self._read_locals_of_tasks(process, process.frames)

    def still_waits(self, thread: Thread) -> bool:
        """Whether it has not moved since it was read."""
        pid, tid, before = thread.process.pid, thread.tid, thread.look
        if before.reason != "gil":
            # A thread that a tracer has stopped at a call's entry is in that call too, but need not block.
            return processes.state_of(tid) == b"S" and self._snapshot.has_slept_since(pid, tid, before)
        # A thread that waits for the GIL wakes every few milliseconds, only to ask for it again.
        looks = (self._snapshot.look(pid, tid, 0) for _ in range(_ATTEMPTS))
        now = next((look for look in looks if look.reason), None)
        return bool(
            now and (now.reason, now.frames, now.gil_holder) == ("gil", before.frames, before.gil_holder)
        )

    def grown(self, among: set[Process]) -> set[Process]:
        """Those that have a thread or a child that the dump lacks, or a thread that it could not tell."""
        found = {process for process in among if self._has_unknown_thread(process)}
        parents = {
            each.parent
            for each in processes.tree(next(iter(self.processes)))
            if each.pid not in self.processes
        }
        return found | {process for process in among if process.pid in parents}

    def _has_unknown_thread(self, process: Process) -> bool:
        """One that had no Python frames may have been about to run its first."""
        tids = processes.numbers_in(f"/proc/{process.pid}/task")
        if any(tid not in self.threads and tid != process.pid for tid in tids):
            return True
        unsure = [each for each in process.threads if process.frames and not each.look.python_state]
        moved = (
            each for each in unsure if not self._snapshot.has_slept_since(process.pid, each.tid, each.look)
        )
        return any(
            not each.look.stack or self._snapshot.look(process.pid, each.tid, 0).python_state
            for each in moved
        )

    def close(self) -> None:
        self.names.close()
        self._snapshot.close()

    def _read_process(self, process: Process) -> None:
        tids = processes.numbers_in(f"/proc/{process.pid}/task")
        tids.sort(key=lambda tid: tid != process.pid)
        process.live_tid = next((tid for tid in tids if processes.read(f"/proc/{tid}/maps", 1)), process.pid)
        if why := processes.refusal(process.live_tid):
            process.problem = f"was not read: {why.removesuffix('.')}"
            return
        with contextlib.suppress(OSError):
            process.interpreter = self._snapshot.open(process.listed, process.live_tid)
        if process.interpreter and process.interpreter.layout:
            process.frames = Frames(Objects(process.memory, process.interpreter.layout))
        process.threads = [thread for tid in tids if (thread := self._read_thread(process, tid))]
        if not process.threads:
            process.problem = "ended while it was read"
        self._name_threads(process)
        _find_gil_holders(process.threads)

    def _name_threads(self, process: Process) -> None:
        given = self._snapshot.thread_names(process.pid, [thread.tid for thread in process.threads])
        for thread, name in zip(process.threads, given, strict=True):
            thread.name = name or os.fsdecode(processes.read(f"/proc/{thread.tid}/comm").removesuffix(b"\n"))

    def _read_thread(self, process: Process, tid: int) -> Thread | None:
        try:
            thread = Thread(process, tid, self._snapshot.look(process.pid, tid, self._hold_ns))
            if self._with_locals and process.frames:
                self._read_locals(thread, process.frames)
        finally:
            self._snapshot.release()
        return None if thread.look.how == ThreadLook.GONE else thread

    def _read_locals(self, thread: Thread, frames: Frames) -> None:
        """If the thread moved meanwhile, a value counts only if its frame and variable are unchanged."""
        pid, tid, look = thread.process.pid, thread.tid, thread.look
        frames.objects.memory.refresh()
        texts: dict[int, str] = {}
        wanted = look.frames[-MOST_FRAMES_WITH_LOCALS:]
        found = [_values(frames, frame, texts) for frame in reversed(wanted)][::-1]
        was_held = self._snapshot.release() and look.how == ThreadLook.STOPPED
        if not was_held and not self._snapshot.has_slept_since(pid, tid, look):
            kept = (
                _common_depth(look, self._snapshot.look(pid, tid, self._hold_ns))
                - len(look.frames)
                + len(wanted)
            )
            frames.objects.memory.refresh()
            found = [
                each and _confirmed(each, frames, frame if index < kept else None)
                for index, (frame, each) in enumerate(zip(wanted, found, strict=True))
            ]
        thread.variables = _texts(found, len(look.frames))

    def _read_locals_of_tasks(self, process: Process, frames: Frames) -> None:
        """Nothing is stopped, so a value counts only if the task is still where it was, and still has it."""
        if len(process.tasks) > MOST_TASKS_WITH_LOCALS:
            self.names.warnings.append(
                f"Only {MOST_TASKS_WITH_LOCALS:,} of the {len(process.tasks):,} tasks and greenlets of "
                f"pid {process.pid} are shown with their variables."
            )
        for number, task in list(process.tasks.items())[:MOST_TASKS_WITH_LOCALS]:
            chain = self._snapshot.task_frames(number)
            wanted = chain[-MOST_FRAMES_WITH_LOCALS:]
            frames.objects.memory.refresh()
            texts: dict[int, str] = {}
            found = [_values(frames, frame, texts) for frame in wanted]
            frames.objects.memory.refresh()
            found = [
                each and _confirmed(each, frames, frame) for frame, each in zip(wanted, found, strict=True)
            ]
            if chain and self._snapshot.task_frames(number) == chain:
                variables = _texts(found, len(chain))
            else:
                variables = [None] * (len(self.names.python_frames(task.stack)) - 1) + [{"...": CHANGED}]
            process.tasks[number] = task._replace(variables=variables)


def _texts(found: list[_Values | None], depth: int) -> list[dict[str, str] | None]:
    """For each of `depth` frames, of which only the innermost were read."""
    unread: list[dict[str, str] | None] = [None] * (depth - len(found))
    return unread + [None if each is None else {name: each[name][1] for name in each} for each in found]


def _values(frames: Frames, frame: RemoteFrame, texts: dict[int, str]) -> _Values | None:
    """`texts` is by address. Frames hand the same objects on, and those are read once."""
    try:
        variables = list(frames.variables(frame).items())
    except UnreadableError:
        return None
    found = {}
    for name, value in variables[:MOST_LOCALS]:
        if value not in texts:
            texts[value] = values.shown(frames.objects, value)
        found[name] = value, texts[value]
    if len(variables) > MOST_LOCALS:
        found["..."] = 0, f"<{len(variables) - MOST_LOCALS} more variables>"
    return found


def _common_depth(before: Look, after: Look) -> int:
    """How many frames, from the outermost, are in both. Those after one that has moved on are other calls."""
    for depth, (first, second) in enumerate(zip(before.frames, after.frames, strict=False)):
        if first != second:
            return depth + (first.address == second.address)
    return min(len(before.frames), len(after.frames))


def _confirmed(found: _Values, frames: Frames, frame: RemoteFrame | None) -> _Values:
    now = (frame and _values(frames, frame, {})) or {}
    return {name: value if now.get(name) == value else (0, CHANGED) for name, value in found.items()}


def _find_gil_holders(threads: list[Thread]) -> None:
    """Threads are read one after another, so several may have had a GIL in turn.

    The first of those is named.
    """
    holders = [thread for thread in threads if thread.look.python_state == thread.look.gil_holder != 0]
    for thread in holders[:1]:
        thread.has_gil = True
    if not holders:
        wanted = next((thread.look.gil_holder for thread in threads if thread.look.reason == "gil"), 0)
        for thread in threads:
            thread.has_gil = thread.look.python_state == wanted != 0 and thread.look.reason != "gil"
