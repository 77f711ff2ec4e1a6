"""Binds sampler/census/census.h: the graph of one process's objects."""

import ctypes
from collections.abc import Iterable, Sequence
from ctypes import c_uint32, c_uint64, c_void_p
from typing import NamedTuple

from pyprof import progress
from pyprof.census import layout
from pyprof.census.room import room_bytes
from pyprof.native.sampler_api import library
from pyprof.proc import status_of
from pyprof.remote.mappings import mappings_of
from pyprof.remote.resident import kilobytes
from pyprof.remote.snapshot import Snapshot

_READINGS_OF_MEMORY = 4
"""Containers may be read this many times the process's size in all. Only false ones overlap."""
_LEAST_SLOTS = 1 << 22


class Outcome(NamedTuple):
    is_too_large: int
    objects: int
    bytes: int
    vanished: int
    """Objects that were freed between being found and being read."""
    changed_containers: int
    """Those that could not be read whole."""
    rechecked: int
    gone: int
    """Of that sample, the objects that had been freed by the end."""
    read_ns: int
    main_globals: int


class Node(NamedTuple):
    """An object, a frame, or a HolderNode."""

    address: int
    type: int
    retained_bytes: int
    code: int
    """Only a frame has this, and globals."""
    globals: int
    dominator: int
    group: int


class Row(NamedTuple):
    key: int
    type: int
    objects: int
    size_bytes: int


_OUTCOME = layout.CENSUS_OUTCOME.struct(*Outcome._fields)
_NODE = layout.CENSUS_NODE.struct(*Node._fields)
_ROW = layout.CENSUS_ROW.struct("key type count bytes")


class Graph:
    """Call `walk`, then `rank` for all that concerns dominators, and `group` last."""

    def __init__(self, snapshot: Snapshot, pid: int, tid: int, runtime: int) -> None:
        """Raises OSError if its memory cannot be opened."""
        self._native = library()
        self.room_bytes = room_bytes()
        data = [edge for each in mappings_of(tid) if each.is_private_data for edge in (each.start, each.end)]
        status = status_of(tid)
        words = (kilobytes(status, "VmRSS") + kilobytes(status, "VmSwap")) // 8
        limits = layout.CENSUS_LIMITS.pack(
            memory_bytes=self.room_bytes, slots=_LEAST_SLOTS + _READINGS_OF_MEMORY * words
        )
        new = self._native.pyprof_census_new
        new.restype = c_void_p
        ranges = (c_uint64 * len(data))(*data), c_uint64(len(data) // 2)
        self._census = c_void_p(new(snapshot.handle, pid, tid, c_uint64(runtime), *ranges, limits))
        if not self._census:
            raise OSError(f"/proc/{tid}/mem cannot be opened")

    def walk(self, watched_blocks: Iterable[int] = ()) -> Outcome:
        for block in watched_blocks:
            self._native.pyprof_census_watch(self._census, c_uint64(block))
        packed = ctypes.create_string_buffer(_OUTCOME.size)
        with progress.step("Reading the objects", 1000, self._permille):
            self._native.pyprof_census_walk(self._census, packed)
        return Outcome._make(_OUTCOME.unpack(packed))

    def cancel(self) -> None:
        """From another thread."""
        self._native.pyprof_census_cancel(self._census)

    def rank(self) -> None:
        with progress.step("Finding the holders"):
            self._native.pyprof_census_rank(self._census)

    def node(self, number: int) -> Node:
        packed = ctypes.create_string_buffer(_NODE.size)
        self._native.pyprof_census_node(self._census, number, packed)
        return Node._make(_NODE.unpack(packed))

    def path(self, number: int) -> list[int]:
        """From a module's globals, a frame or a HolderNode. It lacks its end if it is long."""
        numbers = (c_uint32 * layout.MOST_PATH_NODES)()
        count = self._native.pyprof_census_path(self._census, number, numbers)
        return list(numbers[:count])

    def types(self) -> list[Row]:
        """`key` is how many the collector tracks."""
        return [row for row in self._rows("types") if row.objects]

    def owners(self) -> dict[int, int]:
        """By watched block, the node that it is part of."""
        return {row.size_bytes: row.key for row in self._rows("owners")}

    def untouched(self) -> list[tuple[int, int]]:
        """Nodes with large buffers, and how many of those bytes were never touched."""
        return [(row.key, row.size_bytes) for row in self._rows("untouched")]

    def heavy(self, least_bytes: int) -> list[int]:
        return [row.key for row in self._rows("heavy", c_uint64(least_bytes))]

    def group(self, holders: Sequence[int], least_bytes: int) -> list[Row]:
        """What each holder keeps alive, and what pairs of variables share, by type. `key` is a node."""
        numbers = (c_uint32 * len(holders))(*holders)
        with progress.step("Adding up"):
            return self._rows("group", numbers, c_uint64(len(holders)), c_uint64(least_bytes))

    def sharers(self, group: int) -> list[int]:
        """One or two nodes that lead to a typical member of a group of shared nodes."""
        example = self._native.pyprof_census_example(self._census, group)
        return list(filter(None, (example, self._native.pyprof_census_other_parent(self._census, example))))

    def close(self) -> None:
        self._native.pyprof_census_free(self._census)
        self._census = c_void_p()

    def _permille(self) -> int:
        return int(self._native.pyprof_census_permille(self._census))

    def _rows(self, query: str, *arguments: object) -> list[Row]:
        rows = c_void_p()
        count = getattr(self._native, f"pyprof_census_{query}")(self._census, *arguments, ctypes.byref(rows))
        return list(map(Row._make, _ROW.iter_unpack(ctypes.string_at(rows, count * _ROW.size))))
