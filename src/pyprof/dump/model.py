"""The processes and threads of a dump. They are plain classes, since dataclasses are slow to define."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from pyprof.bundle.model import Frame
from pyprof.remote import processes
from pyprof.remote.frames import Frames, RemoteFrame
from pyprof.remote.memory import Memory
from pyprof.remote.objects import Objects
from pyprof.remote.processes import Listed
from pyprof.remote.snapshot import Interpreter, Look
from pyprof.symbols.view import ProcessView


class Task(NamedTuple):
    """A suspended task of asyncio, or a suspended greenlet."""

    name: str
    stack: int
    variables: Sequence[dict[str, str] | None] = ()
    """As those of a thread."""


class Process:
    def __init__(self, listed: Listed) -> None:
        self.pid = listed.pid
        self.listed = listed
        self.command = processes.command_of(listed.pid)
        self.name = processes.whole_name(listed.name, self.command)
        self.threads: list[Thread] = []
        self.tasks: dict[int, Task] = {}
        """By the sampler's number for each suspension."""
        self.children: list[Process] = []
        self.problem: str | None = listed.ending
        """Why it has no threads: words that follow its name."""
        self.interpreter: Interpreter | None = None
        self.frames: Frames | None = None
        """None unless it runs a Python that the walker knows."""
        self.live_tid = listed.pid
        """The first thread may have ended, and /proc tells little through that."""

    @cached_property
    def memory(self) -> Memory:
        return Memory.of(self.live_tid)

    @cached_property
    def view(self) -> ProcessView | None:
        return ProcessView.of(self.live_tid)

    @property
    def objects(self) -> Objects:
        assert self.frames
        return self.frames.objects

    @cached_property
    def by_inner_tid(self) -> "dict[int, Thread]":
        """By the id that each has in its own PID namespace."""
        if self.inner_pid == self.pid:
            return {thread.tid: thread for thread in self.threads}
        return {_inner_id(thread.tid): thread for thread in self.threads}

    @cached_property
    def inner_pid(self) -> int:
        return _inner_id(self.pid)


class Thread:
    def __init__(self, process: Process, tid: int, look: Look) -> None:
        self.process = process
        self.tid = tid
        self.look = look
        self.name = ""
        self.has_gil = False
        self.python: list[tuple[Frame, RemoteFrame]] = []
        """Its Python frames, outermost first."""
        self.variables: list[dict[str, str] | None] = []
        """With --locals, those of each Python frame. None if they could not be read."""


def _inner_id(tid: int) -> int:
    line = processes.read(f"/proc/{tid}/status").partition(b"\nNSpid:")[2].partition(b"\n")[0]
    return int(line.split()[-1]) if line else tid
