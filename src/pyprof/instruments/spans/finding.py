"""The two ways to a process's spans. include/pyprof/system.h is the other end of both."""

import contextlib
import os
import socket
import struct
import time
from collections.abc import Iterator
from dataclasses import dataclass

_PLACES = 4
_CREDENTIALS = struct.Struct("iII")
_MOST_AT_ONCE = 512
_PATIENCE_NS = 5 * 10**9
_LINK = "/memfd:pyprof-spans (deleted)"


@dataclass(frozen=True)
class Offer:
    pid: int
    uid: int
    descriptor: int
    """The taker closes it."""


class Door:
    """Where the descendants of one process hand in their memory, at their first span. Anyone may knock."""

    def __init__(self, ancestor: int) -> None:
        self._callers: list[tuple[socket.socket, int]] = []
        self._listener: socket.socket | None = None
        for place in range(_PLACES):
            with contextlib.suppress(OSError), contextlib.ExitStack() as cleanup:
                listener = cleanup.enter_context(socket.socket(socket.AF_UNIX))
                listener.bind(f"\0pyprof-spans-{os.stat('/proc/self/ns/pid').st_ino}-{ancestor}-{place}")
                # Descriptors that wait here count against the limit on those that the program may send.
                listener.listen(256)
                listener.setblocking(False)
                self._listener = listener
                cleanup.pop_all()
                return

    @property
    def is_open(self) -> bool:
        return self._listener is not None

    def offers(self) -> list[Offer]:
        now_ns = time.monotonic_ns()
        with contextlib.suppress(OSError):
            while self._listener and len(self._callers) < _MOST_AT_ONCE:
                self._callers.append((self._listener.accept()[0], now_ns))
        callers, self._callers, offers = self._callers, [], []
        for caller, since_ns in callers:
            try:
                caller.setblocking(False)
                descriptors = socket.recv_fds(caller, 1, 1)[1]
                credentials = caller.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
                pid, uid, _ = _CREDENTIALS.unpack(credentials)
                for descriptor in descriptors:
                    os.set_inheritable(descriptor, False)
                    offers.append(Offer(pid, uid, descriptor))
            except OSError as error:
                if isinstance(error, BlockingIOError) and now_ns - since_ns < _PATIENCE_NS:
                    self._callers.append((caller, since_ns))
                    continue
            caller.close()
        return offers

    def close(self) -> None:
        for each in filter(None, (self._listener, *(caller for caller, _ in self._callers))):
            each.close()
        self._listener, self._callers = None, []


def held_by(pid: int) -> Iterator[int]:
    """Descriptors for the memory that a running process has. The taker closes them."""
    try:
        numbers = os.listdir(f"/proc/{pid}/fd")
    except OSError:
        return
    for path in (f"/proc/{pid}/fd/{number}" for number in numbers):
        with contextlib.suppress(OSError), contextlib.ExitStack() as cleanup:
            if os.readlink(path) == _LINK:
                # The number may be a device's by now, which must not be opened: hold it, and look again.
                held = os.open(path, os.O_PATH)
                cleanup.callback(os.close, held)
                if os.readlink(f"/proc/self/fd/{held}") == _LINK:
                    yield os.open(f"/proc/self/fd/{held}", os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY)


def has_memory(pid: int) -> bool:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/maps", "rb") as maps:
        return _LINK.encode() in maps.read()
    return False


def own_id(path: str) -> int | None:
    """The id by which the process or thread of a /proc directory knows itself, in its PID namespace."""
    with contextlib.suppress(OSError), open(f"{path}/status", "rb") as status:
        for line in status:
            if line.startswith(b"NSpid:"):
                return int(line.split()[-1])
    return None


def thread_name(pid: int, tid: int) -> str | None:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/task/{tid}/comm", "rb") as name:
        return os.fsdecode(name.read().removesuffix(b"\n"))
    return None
