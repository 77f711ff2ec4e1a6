"""Binds sampler/api.h. Methods that the kernel can refuse raise OSError."""

import ctypes
import functools
import mmap
import os
from ctypes import c_uint64, c_void_p
from typing import NamedTuple

from pyprof import seccomp
from pyprof.errors import PyprofError
from pyprof.native import layout
from pyprof.native.files import SAMPLER
from pyprof.native.sampler_events import Drained

_DRAINED = layout.DRAINED.struct(
    *(f"{part}.items {part}.size" for part in ("events", "stacks", "samples", "waits")), until="rows"
)
_CACHED_SOURCE_BYTES = 1 << 20
_DRAINED_ROWS = layout.DRAINED_ROWS.struct("items size")
_MOST_PATH_BYTES = 4096


class EventSpec(NamedTuple):
    """An event, as perf_event_open(2) takes it."""

    type: int
    config: tuple[int, int, int]
    exclude_user: bool = False
    exclude_kernel: bool = False

    def packed(self) -> bytes:
        return layout.EVENT_SPEC.pack(**self._asdict())


class Tracepoints(NamedTuple):
    enter: int
    leave: int
    wake: int
    number_at: int
    arguments_at: int
    result_at: int
    woken_at: int


@functools.cache
def library() -> ctypes.CDLL:
    try:
        loaded = ctypes.CDLL(str(SAMPLER))
    except OSError as error:
        raise PyprofError(f"cannot load the sampler ({error}). Install pyprof again, with pip.") from error
    for number in seccomp.fatal_calls().values():
        loaded.pyprof_forbid_call(number)
    loaded.pyprof_new.restype = c_void_p
    loaded.pyprof_probe_ns.restype = c_uint64
    return loaded


def is_own_helper(pid: int) -> bool:
    """Whether a child is one that pyprof started for its own work, once it had a Sampler."""
    return bool(library().pyprof_is_own(pid))


def try_event(spec: EventSpec, sampled: bool) -> int:
    """Opens it on pyprof itself. Returns 0 or an errno."""
    return int(library().pyprof_try_event(spec.packed(), sampled))


def mount_tracefs() -> int:
    """A descriptor for the root of a tracefs that only pyprof sees."""
    descriptor = int(library().pyprof_mount_tracefs())
    _check(max(-descriptor, 0))
    return descriptor


def _check(error: int) -> None:
    if error:
        raise OSError(error, os.strerror(error))


@functools.cache
def _room_for_source() -> "ctypes.Array[ctypes.c_char]":
    """Clearing a new buffer would take far longer than the search. A mapping costs only the pages used."""
    room = mmap.mmap(-1, _CACHED_SOURCE_BYTES, mmap.MAP_PRIVATE)
    return (ctypes.c_char * _CACHED_SOURCE_BYTES).from_buffer(room)


class Sampler:
    """Follows processes from threads of its own and, if asked for stacks, samples them."""

    def __init__(self, **options: int) -> None:
        """It takes the fields of `struct options`. Those that are left out are zero."""
        self.traces_by_ptrace = False
        self._library = library()
        self._sampler = c_void_p(self._library.pyprof_new(layout.OPTIONS.pack(**options)))

    def use_perf(self, kernel_time: bool, ring_bytes: int) -> None:
        _check(self._library.pyprof_use_perf(self._sampler, kernel_time, c_uint64(ring_bytes)))

    def try_rings(self) -> None:
        _check(self._library.pyprof_try_rings(self._sampler))

    def use_bpf(self) -> None:
        _check(self._library.pyprof_use_bpf(self._sampler))

    def use_polling(self, stop_threads: bool) -> None:
        self._library.pyprof_use_polling(self._sampler, stop_threads)

    def use_timers(self, socket_name: str, may_share: bool, may_give_way: bool, spare_threads: int) -> None:
        name = socket_name.encode()
        _check(self._library.pyprof_use_timers(self._sampler, name, may_share, may_give_way, spare_threads))

    def count(self, spec: EventSpec, poll_ns: int) -> None:
        self._library.pyprof_count(self._sampler, spec.packed(), c_uint64(poll_ns))

    def sample_event(self, spec: EventSpec, index: int, period: int | None) -> None:
        self._library.pyprof_sample_event(self._sampler, spec.packed(), index, c_uint64(period or 0))

    def trace_by_perf(self, tracepoints: Tracepoints) -> None:
        packed = layout.TRACEPOINTS.pack(**tracepoints._asdict())
        self._library.pyprof_trace_by_perf(self._sampler, packed)

    def trace_by_ptrace(self) -> None:
        self.traces_by_ptrace = True
        self._library.pyprof_trace_by_ptrace(self._sampler)

    def await_exec(self, pid: int) -> None:
        _check(self._library.pyprof_await_exec(self._sampler, pid))

    def attach(self, pid: int | None) -> None:
        """With None, to every process."""
        _check(self._library.pyprof_attach(self._sampler, pid or 0))

    def measure_speed(self) -> None:
        self._library.pyprof_measure_speed(self._sampler)

    def start(self) -> None:
        _check(self._library.pyprof_start(self._sampler))

    def drain(self) -> Drained:
        self._library.pyprof_drain(self._sampler, packed := ctypes.create_string_buffer(layout.DRAINED.size))
        words = _DRAINED.unpack_from(packed)
        parts = [
            *zip(words[::2], words[1::2], strict=True),
            *_DRAINED_ROWS.iter_unpack(packed.raw[_DRAINED.size :]),
        ]
        events, stacks, samples, waits, *rows = (
            ctypes.string_at(at, size) if size else b"" for at, size in parts
        )
        self._library.pyprof_release(self._sampler)
        return Drained(events, stacks, samples, waits, tuple(rows))

    def sample_anyway(self, pid: int) -> None:
        self._library.pyprof_sample_anyway(self._sampler, pid)

    def cached_source(self, pid: int, file: str) -> tuple[bytes, int | None]:
        """What the process's linecache has under a file name, and its number if it is a cell of IPython."""
        text, cell = _room_for_source(), ctypes.c_uint32()
        name = file.encode(errors="replace")
        size = self._library.pyprof_cached_source(
            self._sampler, pid, name, text, c_uint64(len(text)), ctypes.byref(cell)
        )
        return ctypes.string_at(text, size), cell.value or None

    def module_file(self, pid: int, module: str) -> str | None:
        text, name = ctypes.create_string_buffer(_MOST_PATH_BYTES), module.encode(errors="replace")
        size = self._library.pyprof_module_file(self._sampler, pid, name, text, c_uint64(len(text)))
        return (
            text.raw[:size].decode(errors="surrogateescape")
            if size and b"\0" not in text.raw[:size]
            else None
        )

    def forget(self) -> None:
        self._library.pyprof_forget(self._sampler)

    def pause(self, paused: bool) -> None:
        self._library.pyprof_pause(self._sampler, paused)

    def stop(self) -> None:
        self._library.pyprof_stop(self._sampler)

    def probe_ns(self) -> int:
        """Once it has stopped: how long a fixed piece of work took on the target's CPUs, or 0."""
        return int(self._library.pyprof_probe_ns(self._sampler))

    def close(self) -> None:
        if self._sampler:
            self._library.pyprof_free(self._sampler)
            self._sampler = c_void_p()
