"""Names code that a JIT compiler made, from the `/tmp/perf-PID.map` that its runtime writes."""

import bisect
import os
import re
import weakref
from array import array
from itertools import compress
from typing import BinaryIO

from pyprof.symbols.names import shortened
from pyprof.symbols.view import ProcessView

MAX_RANGES = 200_000

_LINE = re.compile(rb"^(?:0x)?([0-9a-fA-F]{1,16}) (?:0x)?([0-9a-fA-F]{1,8}) ([^\n]+)\n", re.MULTILINE)
_CHUNK_BYTES = 1 << 16
_MAX_BACKLOG_BYTES = 32 << 20
_START_ROUNDING_NS = 20_000_000


class PerfMap:
    """Keeps sorted ranges that do not overlap, each with the offset of its line. Names stay in the file."""

    def __init__(self, view: ProcessView, inner_pid: int) -> None:
        """`inner_pid` is the pid that the process knows itself by."""
        self._view = view
        self._path = f"/tmp/perf-{inner_pid}.map"
        self._file: BinaryIO | None = None
        self._restart(0)

    def name(self, address: int) -> str | None:
        """The name as of now: a runtime may put other code at the address later."""
        self._file = self._file or self._open()
        if not self._file:
            return None
        try:
            self._catch_up(self._file.fileno())
            index = bisect.bisect_right(self._starts, address) - 1
            if index < 0 or address >= self._ends[index]:
                return None
            line = _LINE.match(os.pread(self._file.fileno(), _CHUNK_BYTES, self._offsets[index]))
        except OSError:
            return None
        if not line or not 0 <= address - int(line[1], 16) < int(line[2], 16):
            self._restart(0)  # the file was written anew
            return None
        return shortened(os.fsdecode(line[3]))

    def _open(self) -> BinaryIO | None:
        if not (file := self._view.open(self._path)):
            return None
        # Anybody may write to /tmp, and an earlier process with this pid may have left its map there.
        status = os.fstat(file.fileno())
        is_stale = status.st_mtime_ns < self._view.started_ns - _START_ROUNDING_NS
        if is_stale or status.st_uid not in (0, self._view.user.uid):
            file.close()
            return None
        weakref.finalize(self, file.close)
        return file

    def _restart(self, offset: int) -> None:
        self._read_bytes = offset
        self._starts, self._ends, self._offsets = array("Q"), array("Q"), array("Q")

    def _catch_up(self, descriptor: int) -> None:
        size_bytes = os.fstat(descriptor).st_size
        if not 0 <= size_bytes - self._read_bytes <= _MAX_BACKLOG_BYTES:
            self._restart(max(0, size_bytes - _MAX_BACKLOG_BYTES))
        while self._read_bytes < size_bytes:
            # With the byte before it, a chunk shows whether it starts at the start of a line.
            before = min(1, self._read_bytes)
            offset = self._read_bytes - before
            chunk = os.pread(descriptor, _CHUNK_BYTES, offset)
            for line in _LINE.finditer(chunk, before):
                self._add(int(line[1], 16), int(line[2], 16), offset + line.start())
            whole_bytes = chunk.rfind(b"\n", before) + 1
            if not whole_bytes and len(chunk) < _CHUNK_BYTES:
                break  # the last line is still being written
            self._read_bytes = offset + (whole_bytes or len(chunk))

    def _add(self, start: int, size_bytes: int, offset: int) -> None:
        end = start + size_bytes
        if not size_bytes or end >> 64:
            return
        first, after = bisect.bisect_right(self._ends, start), bisect.bisect_left(self._starts, end)
        ranges = [(start, end, offset)]
        if first < after and self._starts[first] < start:
            ranges.insert(0, (self._starts[first], start, self._offsets[first]))
        if first < after and self._ends[after - 1] > end:
            ranges.append((end, self._ends[after - 1], self._offsets[after - 1]))
        for column, values in zip(self._columns(), zip(*ranges, strict=True), strict=True):
            column[first:after] = array("Q", values)
        if len(self._starts) > MAX_RANGES:
            self._drop_older_half()

    def _drop_older_half(self) -> None:
        median = sorted(self._offsets)[len(self._offsets) // 2]
        kept = [offset > median for offset in self._offsets]
        for column in self._columns():
            column[:] = array("Q", compress(column, kept))

    def _columns(self) -> "tuple[array[int], ...]":
        return self._starts, self._ends, self._offsets
