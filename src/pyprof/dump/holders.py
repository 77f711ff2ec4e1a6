"""Finds which threads hold Python's locks.

A plain Lock records no owner, so that is inferred from the frames.
"""

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from pyprof.bundle.model import Frame
from pyprof.dump.model import Process, Thread
from pyprof.dump.stacks import StackNames
from pyprof.remote.frames import Frames, RemoteFrame
from pyprof.remote.memory import UnreadableError
from pyprof.remote.objects import Objects

PLAIN_LOCKS = ("_thread.lock", "thread.lock")
RLOCK, SEMLOCK = "_thread.RLock", "_multiprocessing.SemLock"

_INNER_LOCKS = {
    "Condition": ("_lock", "_Condition__lock"),
    "_Condition": ("_Condition__lock",),
    "_RLock": ("_block", "_RLock__block"),
    "SemLock": ("_semlock",),
}
"""By the name of a class of threading or multiprocessing, the attribute that its `with` acquires."""
_GENERATOR_MANAGERS = {"_GeneratorContextManager", "GeneratorContextManager"}
_MOST_WRAPPERS = 4
_MOST_FRAMES = 1000
_MOST_LINES = 2000
_ACQUIRE = re.compile(rb"([A-Za-z_][\w.]*)\.acquire\((?:|True|1|blocking=True)\)\s*(?:#.*)?")
_RELEASE = re.compile(rb"([A-Za-z_][\w.]*)\.release\(")


class Holding(NamedTuple):
    thread: Thread
    is_in_with: bool
    """Otherwise the source shows that it has called acquire, and not release."""


def innermost_lock(objects: Objects, address: int) -> int:
    """The built-in lock that an object, or a method of it, stands for; or 0."""
    with contextlib.suppress(UnreadableError):
        address = objects.bound_to(address)
        for _ in range(_MOST_WRAPPERS):
            bases = objects.type_of(address).bases
            if any(base in (*PLAIN_LOCKS, RLOCK, SEMLOCK) for base in bases):
                return address
            address = objects.attribute(
                address, *(name for base in bases for name in _INNER_LOCKS.get(base, ()))
            )
    return 0


def holdings(process: Process, names: StackNames) -> dict[int, list[Holding]]:
    """By the address of a built-in lock."""
    found = defaultdict(list)
    by_stack: dict[int, list[tuple[int, list[str]]]] = {}
    for thread in process.threads:
        if not (frames := process.frames):
            break
        if thread.look.stack not in by_stack:
            by_stack[thread.look.stack] = list(_may_hold(thread, frames, names))
        held: dict[int, bool] = {}
        for index, expressions in by_stack[thread.look.stack]:
            frame, remote = thread.python[index]
            with contextlib.suppress(UnreadableError):
                held |= dict.fromkeys(_entered(frames, remote, _MOST_WRAPPERS), True)
                for expression in expressions:
                    held.setdefault(innermost_lock(frames.objects, _value(frames, remote, expression)), False)
                if held and _is_condition_wait(frame):  # It gives up the condition's lock meanwhile.
                    held.pop(innermost_lock(frames.objects, frames.variables(remote).get("self", 0)), 0)
        for lock, is_in_with in held.items():
            found[lock].append(Holding(thread, is_in_with))
    return found


def _may_hold(thread: Thread, frames: Frames, names: StackNames) -> Iterator[tuple[int, list[str]]]:
    """The frames worth a look in any thread with this stack: each one's index, and what it acquired."""
    for index, (frame, remote) in list(enumerate(thread.python))[-_MOST_FRAMES:]:
        with contextlib.suppress(UnreadableError):
            expressions = _acquired(frame, names.source_lines(frame.function))
            if expressions or _is_condition_wait(frame) or frames.block_values(remote):
                yield index, expressions


def _is_condition_wait(frame: Frame) -> bool:
    return is_in(frame, "threading.py", "wait") or is_in(frame, "synchronize.py", "wait")


def is_in(frame: Frame, file: str, *functions: str) -> bool:
    """Whether it is one of these functions or methods, in a file whose path ends so."""
    path, name = frame.function.file or "", frame.function.name.rpartition(".")[2]
    return name in functions and (path == file or path.endswith(f"/{file}"))


def _entered(frames: Frames, frame: RemoteFrame, depth: int) -> Iterator[int]:
    """The locks whose `with` the frame is inside, also by way of a function with @contextmanager.

    The statement keeps the bound __exit__ on the value stack; from 3.14, the function and the object apart.
    """
    objects = frames.objects
    for before, value in pairwise([0, *frames.block_values(frame)]):
        with contextlib.suppress(UnreadableError):
            manager = objects.bound_to(value)
            function = objects.field(value) if manager != value else before * (objects.minor >= 14)
            if lock := innermost_lock(objects, value):
                yield lock
            elif depth and objects.type_name(manager) in _GENERATOR_MANAGERS:
                yield from _entered(frames, frames.of_generator(objects.attribute(manager, "gen")), depth - 1)
            elif objects.type_name(function) == "function":
                yield from _released_by(frames, function, manager)


def _released_by(frames: Frames, function: int, manager: int) -> Iterator[int]:
    """A context manager's lock, if its __exit__ names that attribute and release, but not acquire."""
    used, objects = frames.names_used_by(function), frames.objects
    if "release" in used and "acquire" not in used:
        named = (value for name, value in objects.attributes(manager).items() if name in used)
        yield from filter(None, (innermost_lock(objects, value) for value in named))


def _acquired(frame: Frame, lines: list[bytes]) -> list[str]:
    """The X of each statement `X.acquire()` that must have run before this line, with no `X.release`
    between."""
    first, current = frame.function.first_line or 1, frame.line or 0
    if current > len(lines) or not any(b".acquire(" in line for line in lines[first - 1 : current]):
        return []
    found, released = [], set()
    least_indent = None
    for number in range(current, max(first - 1, current - _MOST_LINES), -1):
        line = lines[number - 1].expandtabs()
        if not (text := line.lstrip()) or text.startswith(b"#"):
            continue
        indent = len(line) - len(text)
        # A line that is indented further than a later one is in a branch, which need not have run.
        is_on_the_way = least_indent is not None and indent <= least_indent
        least_indent = indent if least_indent is None else min(indent, least_indent)
        released.update(_RELEASE.findall(text))
        if is_on_the_way and (match := _ACQUIRE.fullmatch(text)) and match[1] not in released:
            found.append(match[1].decode())
    return found


def _value(frames: Frames, frame: RemoteFrame, expression: str) -> int:
    """Of a variable or a global, and then of its attributes, which may be its class's."""
    objects, (name, *attributes) = frames.objects, expression.split(".")
    value = frames.variables(frame).get(name) or objects.named_entries(frames.globals(frame)).get(name, 0)
    for attribute in attributes:
        value = value and (
            objects.attribute(value, attribute) or objects.attribute(objects.field(value, -8), attribute)
        )
    return value


def name_of(thread: Thread, lock: int) -> str | None:
    """What the thread's code calls a lock: a variable, a global, or an attribute of either."""
    frames, objects = thread.process.frames, thread.process.objects
    assert frames
    for frame, remote in reversed(thread.python[-_MOST_WRAPPERS:]):
        if is_in(frame, "threading.py", "__enter__", "acquire") or is_in(
            frame, "synchronize.py", "__enter__"
        ):
            continue
        with contextlib.suppress(UnreadableError):
            used, everything = frames.names_used(remote), objects.named_entries(frames.globals(remote))
            variables = {
                name: everything[name] for name in sorted(used & everything.keys())
            } | frames.variables(remote)
            for name, value in variables.items():
                if innermost_lock(objects, value) == lock:
                    return name
            for name, value in variables.items():
                with contextlib.suppress(UnreadableError):
                    for attribute, inner in objects.attributes(value).items():
                        if attribute in used and innermost_lock(objects, inner) == lock:
                            return f"{name}.{attribute}"
    return None
