"""Waits on pipes and file locks. These are held by processes, and the thread that uses one is inferred."""

import contextlib
import fcntl
import os
import signal
import struct
from collections.abc import Iterable, Iterator
from itertools import islice

from pyprof.dump.capture import Dump
from pyprof.dump.descriptors import Descriptor, Descriptors, FileLock
from pyprof.dump.holders import is_in
from pyprof.dump.model import Thread
from pyprof.proc import status_of
from pyprof.remote.frames import Frames
from pyprof.remote.memory import UnreadableError
from pyprof.remote.objects import Objects
from pyprof.wait_graph.graph import Owner, Wait, WaitKind

_STANDARD = ("stdin", "stdout", "stderr")
_FLOCK = struct.Struct("=hh4xqq")
"""struct flock: the type, whence, the start and the length."""
_POLLED, _POLLOUT, _MOST_POLLED = struct.Struct("=ih2x"), 4, 64
_USUAL_HANDLERS = 1 << signal.SIGINT - 1 | 3 << 31
"""Python's, and the two signals that glibc keeps for itself."""
_SETLKW, _OFD_SETLKW = 7, 38
_MOST_OBJECTS, _MOST_DEPTH, _MOST_FRAMES = 3000, 4, 50
_WRAPPERS = {"_io.TextIOWrapper", "_io.BufferedReader", "_io.BufferedWriter", "_io.BufferedRandom"}
_OPAQUE = {"module", "type", "function"}


class Files:
    def __init__(self, dump: Dump, descriptors: Descriptors) -> None:
        self._dump = dump
        self._descriptors = descriptors
        self._reached: dict[int, set[int] | None] = {}

    def pipe(self, thread: Thread, is_writing: bool) -> Wait | None:
        own = Descriptor(thread.process.live_tid, thread.look.arguments[0] & 0xFFFFFFFF)
        if not (link := _other_end(thread, own.link)):
            return None
        others = [each for each in self._descriptors.with_link(link) if each.allows(writing=not is_writing)]
        theirs = next((each for each in others if each.number < len(_STANDARD)), None)
        name = f"the {_STANDARD[theirs.number]} of pid {theirs.pid}, " if theirs else ""
        name = f"its {_STANDARD[own.number]}, " if own.number < len(_STANDARD) else name
        if is_writing:
            return self._ended_by(others, WaitKind.PIPE_WRITE, f"to write to {name}a full pipe")
        what = f"to read from {name}an empty pipe"
        if any(each.pid == thread.process.pid for each in others) and _handles_signals(thread.process.pid):
            return Wait(WaitKind.PIPE_READ, what)  # A handler may write to it.
        return self._ended_by(others, WaitKind.PIPE_READ, what)

    def poll(self, thread: Thread) -> Wait | None:
        """One with no timeout, on other processes' pipes alone, as in subprocess.run. Servers idle so too."""
        address, count = thread.look.arguments[0], min(thread.look.arguments[1], _MOST_POLLED + 1)
        others = []
        for number, events in _POLLED.iter_unpack(thread.process.memory.read(address, count * _POLLED.size)):
            link = Descriptor(thread.process.live_tid, number).link
            if not link.startswith("pipe:") or count > _MOST_POLLED:
                return None
            others += [
                each for each in self._descriptors.with_link(link) if each.allows(not events & _POLLOUT)
            ]
        pids = tuple(dict.fromkeys(each.pid for each in others))
        if not pids or thread.process.pid in pids:
            return None
        return Wait(WaitKind.IDLE, "on pipes", Owner.RECORDED, processes=pids)

    def flock(self, thread: Thread) -> Wait:
        is_exclusive = bool(thread.look.arguments[1] & fcntl.LOCK_EX)
        return self._file_lock(thread, FileLock(True, is_exclusive, 0, float("inf")), is_process_lock=False)

    def fcntl(self, thread: Thread) -> Wait | None:
        _, command, address = thread.look.arguments[:3]
        if command & 0xFFFFFFFF not in (_SETLKW, _OFD_SETLKW):
            return None
        kind, whence, start, length = _FLOCK.unpack(thread.process.memory.read(address, _FLOCK.size))
        if whence != os.SEEK_SET or length < 0:
            start = length = 0  # More holders than the true ones can only hide a deadlock.
        wanted = FileLock(False, kind == fcntl.F_WRLCK, start, start + length - 1 if length else float("inf"))
        return self._file_lock(thread, wanted, is_process_lock=command & 0xFFFFFFFF == _SETLKW)

    def _file_lock(self, thread: Thread, wanted: FileLock, is_process_lock: bool) -> Wait:
        """A process's own locks of fcntl's old kind never stand in its way."""
        own = Descriptor(thread.process.pid, thread.look.arguments[0] & 0xFFFFFFFF)
        holders = [
            each
            for each in self._descriptors.with_link(own.link)
            if each != own
            and any(
                wanted.conflicts_with(held)
                and not (is_process_lock and is_of_process and each.pid == own.pid)
                for held, is_of_process in each.locks()
            )
        ]
        return self._ended_by(holders, WaitKind.LOCK, f"for the lock on {own.link}")

    def _ended_by(self, descriptors: list[Descriptor], kind: WaitKind, what: str) -> Wait:
        threads: list[int] = []
        pids = []
        for pid in dict.fromkeys(each.pid for each in descriptors):
            numbers = {each.number for each in descriptors if each.pid == pid}
            # Any thread may print, or write to a file that it is handed later.
            if kind is not WaitKind.PIPE_READ and (users := self._users(pid, numbers)):
                threads += users
            else:
                pids.append(pid)
        return Wait(kind, what, Owner.INFERRED if threads else Owner.RECORDED, tuple(threads), tuple(pids))

    def _users(self, pid: int, numbers: set[int]) -> list[int]:
        """Of several threads, those whose variables may lead to the descriptors.

        None, if that is not known.
        """
        process = self._dump.processes.get(pid)
        if not process or not process.frames or len(process.threads) == 1:
            return []
        for thread in process.threads:
            if thread.tid not in self._reached:
                self._reached[thread.tid] = _descriptors_reached(thread, process.frames)
        reached = {thread.tid: self._reached[thread.tid] for thread in process.threads}
        if not any(numbers & found for found in reached.values() if found):
            return []
        return [tid for tid, found in reached.items() if found is None or numbers & found]


def _other_end(thread: Thread, link: str) -> str | None:
    """A two-way multiprocessing.Pipe is a pair of sockets.

    Any other socket could have a timeout of its own.
    """
    if link.startswith("pipe:"):
        return link
    is_connection = any(
        is_in(frame, "multiprocessing/connection.py", "_recv", "_send") for frame, _ in thread.python[-1:]
    )
    if not (is_connection and link.startswith("socket:[")):
        return None
    from pyprof.dump.sockets import peer_of

    return f"socket:[{peer}]" if (peer := peer_of(int(link[len("socket:[") : -1]))) else None


def _handles_signals(pid: int) -> bool:
    return bool(int(status_of(pid).get("SigCgt", "0"), 16) & ~_USUAL_HANDLERS)


def _descriptors_reached(thread: Thread, frames: Frames) -> set[int] | None:
    """Those of the files and small ints near its variables, and the globals that it names.

    None if it may use any.
    """
    if not thread.look.stack or (thread.look.reason is None and not thread.python):
        return None
    objects, level, found = frames.objects, set[int](), set[int]()
    for _, remote in thread.python[-_MOST_FRAMES:]:
        with contextlib.suppress(UnreadableError):
            used = frames.names_used(remote)
            level.update(frames.variables(remote).values(), frames.block_values(remote))
            level.update(
                value for name, value in objects.named_entries(frames.globals(remote)).items() if name in used
            )
    seen = set(level)
    for _ in range(_MOST_DEPTH):
        following = set[int]()
        for address in level:
            with contextlib.suppress(UnreadableError):
                if (number := _descriptor_of(objects, address)) is not None:
                    found.add(number)
                else:
                    following.update(islice(_referents(objects, address), _MOST_OBJECTS))
            if len(seen) + len(following) > _MOST_OBJECTS:
                return None
        level = following - seen
        seen |= level
    return found


def _descriptor_of(objects: Objects, address: int) -> int | None:
    """A wrapper has the wrapped file among its first fields, and a raw file starts with its descriptor."""
    for _ in _WRAPPERS:
        if (name := objects.type_name(address)) == "_io.FileIO":
            return objects.memory.signed(address + objects.header, 4)
        if name not in _WRAPPERS:
            break
        inner = objects.memory.words(address + objects.header, 3)
        address = next((each for each in inner if objects.type_name(each).startswith("_io.")), 0)
    return objects.integer(address, 1) if objects.type_name(address) == "int" else None


def _referents(objects: Objects, address: int) -> Iterator[int]:
    built_in = objects.type_of(address).built_in
    found: Iterable[int] = ()
    if built_in in ("list", "tuple"):
        found = objects.items(address, _MOST_OBJECTS)
    elif built_in == "dict":
        found = (each for entry in objects.entries(address) for each in entry)
    elif built_in == "set":
        found = objects.members(address)
    elif (bound := objects.bound_to(address)) != address:
        found = [bound]
    elif built_in not in _OPAQUE:
        found = objects.attributes(address).values()
    return iter(found)
