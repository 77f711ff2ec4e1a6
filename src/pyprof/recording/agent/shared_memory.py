"""Reads the memory that native/agent/shared_memory.c fills. The process may have written anything there."""

import contextlib
import errno
import fcntl
import functools
import mmap
import os
import struct
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from pyprof import memory_files
from pyprof.recording.agent import layout
from pyprof.recording.agent.layout import Beginning, Trouble

_HEADER = layout.HEADER.struct("magic beginning start_ns troubles piece_count", until="pieces")
_HEARTBEAT, _CLOSED, _TROUBLES = map(layout.HEADER.offset, ("heartbeat", "closed", "troubles"))
_PIECE = layout.PIECE.struct("kind offset size address")
_WORD = struct.Struct("Q")
_LOG_USED, _LOG_ENTRIES = map(layout.LOG.offset, ("used", "entries"))
_ENTRY = layout.LOG_ENTRY.struct("kind size")
_NUMBERED = layout.NUMBERED_ENTRY.struct("number")
_RING = layout.RING.struct("event_size capacity reserved", until="events")
_RING_DROPPED, _RING_TAKEN = map(layout.RING.offset, ("dropped", "taken"))
_MAX_EVENT_BYTES = 4096
_WARNED_OF = sum(Trouble) & ~Trouble.AWAITS_GIL.value


class Piece:
    def __init__(self, descriptor: int, offset: int, size: int, address: int) -> None:
        self._descriptor, self._offset = descriptor, offset
        self.size = size
        self.address = address
        """Where the process has it."""

    def read(self, offset: int = 0, size: int | None = None) -> bytes:
        """Stops at the piece's end."""
        left = self.size - offset if offset >= 0 else 0
        size = left if size is None else min(size, left)
        return os.pread(self._descriptor, size, self._offset + offset) if size > 0 else b""

    def word(self, offset: int) -> int:
        return int.from_bytes(self.read(offset, _WORD.size), "little")

    def extents(self) -> Iterator[tuple[int, int]]:
        """The offset and size of each range that has been touched. All else is zeros."""
        at, end = self._offset, self._offset + self.size
        with contextlib.suppress(OSError):  # There is no more data.
            while (start := os.lseek(self._descriptor, at, os.SEEK_DATA)) < end:
                at = min(os.lseek(self._descriptor, start, os.SEEK_HOLE), end)
                yield start - self._offset, at - start
                if at == end:
                    return

    def filled_bytes(self) -> int:
        """How far it has been touched without a gap. A count that says more must cost no memory here."""
        offset, size = next(self.extents(), (0, 0))
        return 0 if offset else size

    def rows(self, shape: struct.Struct, count: int) -> Iterator[tuple[int, tuple[Any, ...]]]:
        """Of a table's first rows, those that have been touched, with their numbers."""
        count = min(count, self.size // shape.size)
        for offset, size in self.extents():
            first, end = offset // shape.size, min(-(-(offset + size) // shape.size), count)
            packed = self.read(first * shape.size, (end - first) * shape.size)
            yield from enumerate(shape.iter_unpack(packed), first)

    def store(self, offset: int, word: int) -> None:
        """Through a mapping, as a write could be seen half done. It is void once the process has gone."""
        page, within = divmod(self._offset + offset, mmap.PAGESIZE)
        with (
            contextlib.suppress(OSError),
            mmap.mmap(self._descriptor, mmap.PAGESIZE, offset=page * mmap.PAGESIZE) as mapped,
            memoryview(mapped).cast("Q") as words,
        ):
            words[within // _WORD.size] = word


class Ring:
    def __init__(self, memory: "SharedMemory", piece: Piece) -> None:
        self._memory, self._piece = memory, piece
        self._taken = 0
        self._unfinished = 0

    @property
    def dropped(self) -> int:
        """Events that found the ring full, or whose thread died while it wrote them."""
        return self._piece.word(_RING_DROPPED) % 2**62 + self._unfinished

    def take(self, most: int) -> bytes:
        """Whole events, oldest first."""
        size, capacity, reserved = _RING.unpack(self._piece.read(0, _RING.size))
        fits = 0 < size <= _MAX_EVENT_BYTES and 0 < capacity * size <= self._piece.size - _RING.size
        if not fits or size % _WORD.size or (count := min(reserved - self._taken, capacity, most)) <= 0:
            return b""
        first = self._taken + 1
        stamps = memoryview(self._read(count, size, capacity)).cast("Q")[:: size // _WORD.size].tolist()
        unfinished = []
        if stamps != list(range(first, first + count)):
            unfinished = [at for at, stamp in enumerate(stamps) if stamp != first + at]
            if self._memory.is_in_use:
                count, unfinished = unfinished[0], []
        # Again, as only what is read after its stamp is sure to be whole.
        events = bytearray(self._read(count, size, capacity))
        for at in reversed(unfinished):
            del events[at * size : (at + 1) * size]
        self._unfinished += len(unfinished)
        self._taken += count
        self._piece.store(_RING_TAKEN, self._taken)
        return bytes(events)

    def _read(self, count: int, size: int, capacity: int) -> bytes:
        start = self._taken % capacity
        before_end = min(count, capacity - start)
        head = self._piece.read(_RING.size + start * size, before_end * size)
        return head + self._piece.read(_RING.size, (count - before_end) * size)


def split_numbered(entry: bytes) -> tuple[int, bytes]:
    """The number and the text of a log entry that begins with a struct numbered_entry."""
    (number,) = _NUMBERED.unpack_from(entry.ljust(_NUMBERED.size, b"\0"))
    return number, entry[_NUMBERED.size :]


@functools.cache
def _plain_memory_device() -> int:
    """A memfd of huge pages has another. A store into that can fault, when the pool is empty."""
    with open(memory_files.create("pyprof"), "rb") as file:
        return os.fstat(file.fileno()).st_dev


class SharedMemory:
    """It takes over the descriptor, and raises ValueError if that is not an agent's memory."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        try:
            # Only a memfd has seals, so no read of it can block; and this one keeps mappings from faulting.
            is_fixed = fcntl.fcntl(descriptor, memory_files.F_GET_SEALS) & memory_files.F_SEAL_SHRINK
            status = os.fstat(descriptor)
            self._size = min(status.st_size, layout.FILE_BYTES)
            if not is_fixed or status.st_dev != _plain_memory_device() or self._size < layout.HEADER_BYTES:
                raise ValueError("it is not an agent's")
            self._header = Piece(descriptor, 0, layout.HEADER_BYTES, 0)
            magic, beginning, self.start_ns, *_ = _HEADER.unpack(self._header.read(0, _HEADER.size))
            if magic != layout.HEADER_MAGIC:
                raise ValueError("it is from another version")
            self.beginning = Beginning(beginning)
        except (OSError, ValueError) as error:
            os.close(descriptor)
            raise ValueError(str(error)) from error
        self.is_in_use = True
        self.troubles = Trouble(0)
        self._pieces: defaultdict[int, list[Piece]] = defaultdict(list)
        self._piece_count = self._pieces_end = 0
        self._entries: defaultdict[int, list[bytes]] = defaultdict(list)
        self._log_piece = self._log_offset = 0

    @property
    def awaits_gil(self) -> bool:
        """After an attach, Python is hooked only once a thread of the agent's has had the GIL."""
        return bool(self._header.word(_TROUBLES) & Trouble.AWAITS_GIL.value)

    @property
    def forbidden_call(self) -> bytes:
        """With Trouble.FILTERED, its name. Empty if the agent could not read the filter."""
        at = layout.HEADER.offset("forbidden_call")
        return self._header.read(at, layout.HEADER.size - at).partition(b"\0")[0]

    def beat(self, count: int) -> None:
        """Shows that the recorder lives, and finds out whether the process still has the memory."""
        if self.is_mapped():
            with contextlib.suppress(OSError):
                os.pwrite(self._descriptor, _WORD.pack(count), _HEARTBEAT)

    def end(self) -> None:
        """Tells the agent to go quiet."""
        self._header.store(_CLOSED, 1)

    def close(self) -> None:
        os.close(self._descriptor)

    def pieces(self, kind: int, at_least: int | None = None) -> list[Piece]:
        """With `at_least`, it looks for new ones only if it has fewer."""
        if at_least is not None and len(self._pieces[kind]) >= at_least:
            return self._pieces[kind]
        *_, troubles, count = _HEADER.unpack(self._header.read(0, _HEADER.size))
        self.troubles = Trouble(troubles & _WARNED_OF)
        new = min(count, layout.MAX_PIECES) - self._piece_count
        listed = self._header.read(_HEADER.size + self._piece_count * _PIECE.size, new * _PIECE.size)
        for each_kind, offset, size, address in _PIECE.iter_unpack(listed):
            self._piece_count += 1
            is_sound = self._pieces_end <= offset <= self._size - size and size >= mmap.PAGESIZE
            if is_sound and not offset % mmap.PAGESIZE:
                self._pieces[each_kind].append(Piece(self._descriptor, offset, size, address))
                self._pieces_end = offset + size
        return self._pieces[kind]

    def entries(self, kind: int) -> list[bytes]:
        """Those that have not been asked for before."""
        for number, piece in list(enumerate(self.pieces(layout.KIND_LOG)))[self._log_piece :]:
            if number != self._log_piece:
                self._log_piece, self._log_offset = number, 0
            self._read_log(piece)
        return self._entries.pop(kind, [])

    def _read_log(self, piece: Piece) -> None:
        if (used := piece.word(_LOG_USED)) <= self._log_offset:
            return
        log = piece.read(_LOG_ENTRIES + self._log_offset, min(used, piece.filled_bytes()) - self._log_offset)
        at = 0
        while at + _ENTRY.size <= len(log):
            kind, size = _ENTRY.unpack_from(log, at)
            if not kind or at + _ENTRY.size + size > len(log):
                break
            at += _ENTRY.size + size
            self._entries[kind].append(log[at - size : at])
        self._log_offset += at

    def is_mapped(self) -> bool:
        """The kernel refuses this seal for as long as anyone has the memory mapped."""
        try:
            fcntl.fcntl(self._descriptor, memory_files.F_ADD_SEALS, memory_files.F_SEAL_WRITE)
            self.is_in_use = False
        except OSError as error:
            self.is_in_use &= error.errno == errno.EBUSY
        return self.is_in_use
