"""Tells from a stack which event loop its thread runs, and whether the loop is running a callback."""

from enum import Enum, auto
from typing import NamedTuple

from pyprof.bundle.contents import NO_STACK
from pyprof.bundle.model import Function, Kind
from pyprof.bundle.stacks import Stacks

IMPORTER = "_find_and_load"
_LIBUV_CALLERS = ("asyncio/runners.py", "uvloop/__init__.py")


class Phase(Enum):
    NO_LOOP = auto()
    LOOP = auto()
    """The loop's own work, and its wait for events."""
    CALLBACK = auto()
    """A callback, a step of a task, or a greenlet. It counts only in a thread that runs a loop."""
    EXEMPT = auto()
    """Code that is meant to block: a notebook's cell, or a worker of gevent's thread pool."""


class Position(NamedTuple):
    phase: Phase = Phase.NO_LOOP
    loop: str | None = None
    entry: Function | None = None
    """The callback's outermost Python function: a task's coroutine, or what a greenlet runs."""
    is_importing: bool = False
    caller: str = ""
    """Outside any loop, the file of the innermost Python frame."""


class Positions:
    """Each stack is judged once, in one step from its parent."""

    def __init__(self, stacks: Stacks) -> None:
        self._stacks = stacks
        self._known = {NO_STACK: Position()}
        self._steps: dict[tuple[Position, int], Position] = {}

    def of(self, stack: int) -> Position:
        unseen = []
        while stack not in self._known:
            unseen.append(stack)
            stack = self._stacks.nodes[stack][0]
        position = self._known[stack]
        for stack in reversed(unseen):
            key = position, self._stacks.nodes[stack][1]
            if key not in self._steps:
                for function, _ in self._stacks.locations[key[1]]:
                    position = _step(position, function)
                self._steps[key] = position
            position = self._known[stack] = self._steps[key]
        return position


def _step(position: Position, function: Function) -> Position:
    if function.kind is Kind.PYTHON:
        return _step_in_python(position, function)
    if function.kind is Kind.NATIVE and function.image:
        return _step_in_native(position, function.name, function.image.path)
    return position


def _step_in_python(position: Position, function: Function) -> Position:
    file, name = function.file or "", function.name.rpartition(".")[2]
    if name in ("run_forever", "_run_once") and file.endswith(("asyncio/base_events.py", "nest_asyncio.py")):
        return Position(Phase.LOOP, "asyncio")
    if name == "_run" and file.endswith("asyncio/events.py"):
        return Position(Phase.CALLBACK, "asyncio")
    if name == "run" and file.endswith("gevent/hub.py"):
        return Position(Phase.LOOP, "gevent")
    if name == "run" and file.endswith("gevent/greenlet.py"):
        return Position(Phase.CALLBACK, "gevent")
    if (name == "run" and file.endswith("gevent/threadpool.py")) or "/ipykernel/" in file:
        return Position(Phase.EXEMPT)
    if position.phase is Phase.NO_LOOP:
        return Position(caller=file)
    if position.phase is Phase.LOOP and position.loop == "uvloop":
        position = Position(Phase.CALLBACK, "uvloop")
    if position.phase is not Phase.CALLBACK:
        return position
    is_importing = position.is_importing or name == IMPORTER
    return Position(Phase.CALLBACK, position.loop, position.entry or function, is_importing)


def _step_in_native(position: Position, name: str, path: str) -> Position:
    if position.phase is Phase.NO_LOOP:
        if "/uvloop/loop." in path and ("Loop__run" in name or position.caller.endswith(_LIBUV_CALLERS)):
            return Position(Phase.LOOP, "uvloop")
        if "/greenlet/_greenlet." in path and not position.caller:
            return Position(Phase.CALLBACK)
    elif position.phase is Phase.LOOP and position.loop == "uvloop" and "Handle__run" in name:
        return Position(Phase.CALLBACK, "uvloop")
    elif position == Position(Phase.CALLBACK) and "/gevent/_gevent_cgreenlet." in path:
        return Position(Phase.CALLBACK, "gevent")
    return position
