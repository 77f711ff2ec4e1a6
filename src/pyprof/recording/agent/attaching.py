"""Gives the agent to a running process and to its descendants."""

import contextlib
import ctypes
import os
import threading
from collections.abc import Callable, Iterator

import psutil

from pyprof import seccomp
from pyprof.recording.agent.injection import RefusedError, inject
from pyprof.recording.fd_socket import FdSocket
from pyprof.text import printable

MAX_PROCESSES = 1024
_TOO_MANY = f"the tree has over {MAX_PROCESSES:,} processes. Attach to a smaller one."
_EXECS_FOLLOWED = 3
_CLONE_NEWNET = 0x40000000


class FdSockets:
    """An abstract socket belongs to a network namespace, so each of those gets its own, with one name."""

    def __init__(self, make: Callable[[], FdSocket]) -> None:
        self._make = make
        self._sockets = {_namespace("self"): make()}

    def __iter__(self) -> Iterator[FdSocket]:
        return iter(self._sockets.values())

    def open_for(self, pid: int) -> None:
        if (namespace := _namespace(pid)) in self._sockets or "setns" in seccomp.fatal_calls():
            return

        def open_there() -> None:
            with contextlib.suppress(OSError), open(f"/proc/{pid}/ns/net", "rb") as file:
                if not ctypes.CDLL(None).setns(file.fileno(), _CLONE_NEWNET):
                    self._sockets[namespace] = self._make()

        # A namespace belongs to a thread. This one ends at once, so nothing has to be changed back.
        thread = threading.Thread(target=open_there)
        thread.start()
        thread.join()


def _namespace(pid: int | str) -> int | None:
    with contextlib.suppress(OSError):
        return os.stat(f"/proc/{pid}/ns/net").st_ino
    return None


def attach_tree(root: int, settings: str, fd_sockets: FdSockets) -> Iterator[tuple[int, str | None]]:
    """Each process, with why it has no agent, or None."""
    for count, pid in enumerate(_parents_first(root)):
        with contextlib.suppress(ProcessLookupError, psutil.Error):
            who = f"{printable(psutil.Process(pid).name())} (pid {pid})"
            why = _attach(pid, settings, fd_sockets) if count < MAX_PROCESSES else _TOO_MANY
            yield pid, why and f"{who}: {why}"


def _parents_first(root: int) -> Iterator[int]:
    """A child that is forked once its parent has the agent inherits it. A second look finds the others."""
    seen = {root, os.getpid(), *(child.pid for child in psutil.Process().children(recursive=True))}
    yield root
    for _ in range(2):
        with contextlib.suppress(psutil.Error):
            new = [each.pid for each in psutil.Process(root).children(recursive=True) if each.pid not in seen]
            seen.update(new)
            yield from new


def _attach(pid: int, settings: str, fd_sockets: FdSockets) -> str | None:
    fd_sockets.open_for(pid)
    for _ in range(_EXECS_FOLLOWED):
        try:
            inject(pid, settings)
        except ProcessLookupError:
            continue
        except RefusedError as error:
            return str(error)
        return None
    raise ProcessLookupError
