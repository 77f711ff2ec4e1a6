"""The Unix socket over which a target's processes send the descriptors of their shared memory."""

import contextlib
import os
import socket
import struct
import time
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

_CREDENTIALS = struct.Struct("iII")
_MOST_AT_ONCE = 512
_MOST_SILENT = 128
"""Of one user, so that callers who say nothing cannot keep the others out."""
_MESSAGE_BYTES = 2048
_PATIENCE_NS = 5 * 10**9


class FdMessage(NamedTuple):
    pid: int
    uid: int
    message: bytes
    descriptor: int | None
    """The taker closes it."""


class FdSocket:
    """An abstract socket, under the first of some names that is free. Anyone may connect."""

    def __init__(self, names: Iterable[str], backlog: int) -> None:
        self._backlog = backlog
        self._callers: list[tuple[socket.socket, int]] = []
        self._listener: socket.socket | None = None
        for name in names:
            with contextlib.suppress(OSError), contextlib.ExitStack() as cleanup:
                listener = cleanup.enter_context(socket.socket(socket.AF_UNIX))
                listener.bind(f"\0{name}")
                listener.listen(backlog)
                listener.setblocking(False)
                self._listener = listener
                cleanup.pop_all()
                return

    @property
    def is_open(self) -> bool:
        return self._listener is not None

    def messages(self) -> list[FdMessage]:
        now_ns = time.monotonic_ns()
        with contextlib.suppress(OSError):
            while self._listener and len(self._callers) < _MOST_AT_ONCE:
                self._callers.append((self._listener.accept()[0], now_ns))
        callers, self._callers, messages = self._callers, [], []
        silent = Counter[int]()
        for caller, since_ns in callers:
            credentials = caller.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
            pid, uid, _ = _CREDENTIALS.unpack(credentials)
            try:
                caller.setblocking(False)
                message, descriptors, _, _ = socket.recv_fds(caller, _MESSAGE_BYTES, 1)
                for descriptor in descriptors:
                    os.set_inheritable(descriptor, False)
                    messages.append(FdMessage(pid, uid, message, descriptor))
                if not descriptors:
                    messages.append(FdMessage(pid, uid, message, None))
            except OSError as error:
                may_wait = now_ns - since_ns < _PATIENCE_NS and silent[uid] < _MOST_SILENT
                if isinstance(error, BlockingIOError) and may_wait:
                    silent[uid] += 1
                    self._callers.append((caller, since_ns))
                    continue
            caller.close()
        return messages

    def last_rounds(self) -> range:
        """Enough calls of `messages` for all who wait now. Later callers must not hold off the end."""
        return range(self._backlog // (_MOST_AT_ONCE - _MOST_SILENT) + 2)

    def close(self) -> None:
        for each in filter(None, (self._listener, *(caller for caller, _ in self._callers))):
            each.close()
        self._listener, self._callers = None, []
