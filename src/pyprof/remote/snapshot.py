"""Binds sampler/snapshot/snapshot.h: reads threads once, and wakes none that sleeps."""

import ctypes
import os
from ctypes import c_uint64, c_void_p
from typing import NamedTuple

from pyprof.native.layout import STACKS_USER, WAIT_REASON_NAMES, PythonKind
from pyprof.native.sampler_api import Sampler
from pyprof.native.sampler_events import Drained
from pyprof.remote import layout
from pyprof.remote.frames import RemoteFrame
from pyprof.remote.layout import ThreadLook
from pyprof.remote.objects import Layout
from pyprof.remote.processes import Listed

_PROCESS = layout.PROCESS_SNAPSHOT.struct(
    "python version free_threaded runtime", *(f"layout.{name}" for name in Layout._fields)
)
_THREAD = layout.THREAD_SNAPSHOT.struct(
    "look reason stack call arguments arrivals python_state gil_holder frames frame_count"
)
_FRAME = layout.FRAME_SNAPSHOT.struct("address offset")
_UNKNOWN_MICRO = 0xFF


class Interpreter(NamedTuple):
    version: str
    """Such as 3.13.1t."""
    runtime: int
    """The address of _PyRuntime."""
    layout: Layout | None
    """None for a build that the walker does not know."""


class Look(NamedTuple):
    """One thread at one moment."""

    how: ThreadLook
    reason: str | None
    """What it waits for, as in the bundle's table of waits. None if it runs."""
    stack: int
    """An id in what `drain` gives, or 0."""
    call: int
    arguments: tuple[int, ...]
    arrivals: int
    python_state: int
    gil_holder: int
    """The thread state that had the GIL."""
    frames: list[RemoteFrame]
    """The stack's Python frames, outermost first."""


class Snapshot(Sampler):
    def __init__(self) -> None:
        super().__init__(stacks=STACKS_USER)
        self._library.pyprof_snapshot_new.restype = c_void_p
        self._snapshot = c_void_p(self._library.pyprof_snapshot_new(self._sampler))
        self._thread = ctypes.create_string_buffer(_THREAD.size)

    @property
    def handle(self) -> c_void_p:
        """The `struct sampler`, which has the layouts of the interpreters that were opened."""
        return self._sampler

    def open(self, process: Listed, tid: int) -> Interpreter | None:
        """Reads a process's mappings, through a thread that lives. Returns its Python, if it has one."""
        packed, forked_from = ctypes.create_string_buffer(_PROCESS.size), process.parent * process.is_fork
        if error := self._library.pyprof_snapshot_process(
            self._snapshot, process.pid, tid, forked_from, packed
        ):
            raise OSError(error, os.strerror(error))
        kind, version, is_free_threaded, runtime, *offsets = _PROCESS.unpack(packed)
        if kind == PythonKind.NONE:
            return None
        major, minor, micro, _ = version.to_bytes(4)
        text = f"{major}.{minor}" + f".{micro}" * (micro != _UNKNOWN_MICRO) + "t" * bool(is_free_threaded)
        return Interpreter(text if version else "", runtime, Layout(*offsets) if runtime else None)

    def look(self, pid: int, tid: int, hold_ns: int) -> Look:
        """A thread that runs is stopped until `release`, for at most `hold_ns`; with 0 it is not stopped."""
        self._library.pyprof_snapshot_thread(self._snapshot, pid, tid, c_uint64(hold_ns), self._thread)
        how, reason, stack, call, *arguments, arrivals, state, holder, at, count = _THREAD.unpack(
            self._thread
        )
        frames = _frames(at, count)
        why = WAIT_REASON_NAMES[reason].lower() if how == ThreadLook.ASLEEP else None
        return Look(ThreadLook(how), why, stack, call, tuple(arguments), arrivals, state, holder, frames)

    def release(self) -> bool:
        """False if the thread's time had run out, and it has been running since."""
        return bool(self._library.pyprof_snapshot_release(self._snapshot))

    def has_slept_since(self, pid: int, tid: int, look: Look) -> bool:
        is_asleep = self._library.pyprof_snapshot_is_asleep
        return look.how == ThreadLook.ASLEEP and bool(is_asleep(pid, tid, c_uint64(look.arrivals)))

    def thread_names(self, pid: int, tids: list[int]) -> list[str | None]:
        """What the threading module calls threads that have had a `look`."""
        self._library.pyprof_snapshot_name_threads(self._snapshot, pid)
        name_of = self._library.pyprof_snapshot_thread_name
        name_of.restype = ctypes.c_char_p
        return [name and os.fsdecode(name) for name in (name_of(self._snapshot, tid) for tid in tids)]

    def read_tasks(self) -> bool:
        """Those of every open process come with the next `drain`. False if some may be missing."""
        return bool(self._library.pyprof_snapshot_tasks(self._snapshot))

    def task_frames(self, suspension: int) -> list[RemoteFrame]:
        """Outermost first, and without their offsets. There are none once the task has moved on."""
        self._library.pyprof_snapshot_task_frames(self._snapshot, c_uint64(suspension), self._thread)
        return _frames(*_THREAD.unpack(self._thread)[-2:])

    def drain(self) -> Drained:
        self._library.pyprof_snapshot_publish(self._snapshot)
        return super().drain()

    def close(self) -> None:
        if self._snapshot:
            self._library.pyprof_snapshot_free(self._snapshot)
            self._snapshot = c_void_p()
        super().close()


def _frames(address: int, count: int) -> list[RemoteFrame]:
    return list(map(RemoteFrame._make, _FRAME.iter_unpack(ctypes.string_at(address, count * _FRAME.size))))
