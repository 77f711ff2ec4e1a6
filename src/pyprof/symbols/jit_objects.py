"""Names generated code from the object files that a JIT compiler lists for debuggers, as Numba's LLVM does.

The list is described in GDB's manual, under "JIT Compilation Interface". The process is not stopped.
"""

import bisect
import contextlib
import os
import re
import struct
import tempfile
import time
from collections.abc import Iterator
from operator import attrgetter
from typing import NamedTuple

from pyprof.symbols import numba
from pyprof.symbols.elf import ElfError, ElfFile
from pyprof.symbols.jit_lines import JitLines
from pyprof.symbols.names import readable
from pyprof.symbols.opening import Stamp
from pyprof.symbols.table import SYMBOL, TableExtent
from pyprof.symbols.view import ProcessView

MAX_FUNCTIONS = 200_000

_DESCRIPTOR_NAME = b"__jit_debug_descriptor\0"
_DESCRIPTOR = struct.Struct("<I12xQ")
_ENTRY = struct.Struct("<Q8xQQ")
_MAPPING = re.compile(rb"^([0-9a-f]+)-\S+ \S+ 00000000 \S+ \d+ +(/.*)$", re.MULTILINE)
_STT_FUNC = 2
_MAX_OBJECT_BYTES = 16 << 20
_MAX_TABLE_BYTES = 64 << 20
_CHUNK_BYTES = 1 << 20
_MAX_NEW_OBJECTS = 20_000
_SEARCH_INTERVAL_S = 1
_MAX_KEPT_BYTES = 16 << 20
"""Of objects that have lines."""

_descriptors: dict[Stamp, int | None] = {}
"""By file, how far from its first mapping its descriptor is."""


class JitFunction(NamedTuple):
    start: int
    end: int
    symbol: str
    lines: JitLines | None

    @property
    def name(self) -> str:
        return numba.name_of(self.symbol) or readable(self.symbol)


_START = attrgetter("start")


class JitObjects:
    def __init__(self, pid: int, view: ProcessView) -> None:
        self._pid, self._view = pid, view
        self._descriptors: list[int] = []
        self._searched: set[bytes] = set()
        self._search_due_s = 0.0
        self._seen: set[tuple[int, int, int]] = set()
        self._functions: list[JitFunction] = []
        """By address."""
        self._kept_bytes = 0

    def name(self, address: int) -> str | None:
        function = self.function_at(address)
        return function.name if function else None

    def function_at(self, address: int) -> JitFunction | None:
        if not self._known_at(address):
            if time.monotonic() >= self._search_due_s:
                self._search_due_s = time.monotonic() + _SEARCH_INTERVAL_S
                self._find_descriptors()
            self.catch_up()
        return self._known_at(address)

    def catch_up(self) -> None:
        """The process may be gone by the time that its newest code is asked about."""
        if not self._descriptors:
            return
        with (
            contextlib.suppress(OSError, OverflowError, struct.error),
            open(f"/proc/{self._pid}/mem", "rb", buffering=0) as memory,
        ):
            for descriptor in self._descriptors:
                for entry in reversed(list(self._new_entries(memory.fileno(), descriptor))):
                    self._seen.add(entry)
                    _, start, size_bytes = entry
                    if size_bytes <= _MAX_OBJECT_BYTES:
                        self._add_object(os.pread(memory.fileno(), size_bytes, start))

    def _known_at(self, address: int) -> JitFunction | None:
        index = bisect.bisect_right(self._functions, address, key=_START) - 1
        return self._functions[index] if index >= 0 and address < self._functions[index].end else None

    def _new_entries(self, memory: int, descriptor: int) -> Iterator[tuple[int, int, int]]:
        """The newest is first in the list."""
        version, address = _DESCRIPTOR.unpack(os.pread(memory, _DESCRIPTOR.size, descriptor))
        met: set[int] = set()
        while version == 1 and address and address not in met and len(met) < _MAX_NEW_OBJECTS:
            met.add(address)
            following, start, size_bytes = _ENTRY.unpack(os.pread(memory, _ENTRY.size, address))
            if (address, start, size_bytes) in self._seen or len(self._seen) >= MAX_FUNCTIONS:
                break
            yield address, start, size_bytes
            address = following

    def _add_object(self, data: bytes) -> None:
        with tempfile.TemporaryFile(prefix="pyprof-", buffering=0) as file:
            file.write(data)
            with contextlib.suppress(ElfError):
                elf = ElfFile(file)
                lines = JitLines.of(elf, data) if self._kept_bytes < _MAX_KEPT_BYTES else None
                self._kept_bytes += len(data) if lines else 0
                for start, end, symbol in _functions_of(elf):
                    # It takes the place of any code that was freed there.
                    first, after = (
                        bisect.bisect_left(self._functions, each, key=_START) for each in (start, end)
                    )
                    if len(self._functions) < MAX_FUNCTIONS:
                        self._functions[first:after] = [JitFunction(start, end, symbol, lines)]

    def _find_descriptors(self) -> None:
        try:
            with open(f"/proc/{self._pid}/maps", "rb") as maps:
                mappings = _MAPPING.findall(maps.read())
        except OSError:
            return
        for start, path in mappings:
            if path not in self._searched:
                is_program = not self._searched
                self._searched.add(path)
                if offset := self._descriptor_in(os.fsdecode(path), is_program):
                    self._descriptors.append(int(start, 16) + offset)

    def _descriptor_in(self, path: str, is_program: bool) -> int | None:
        if not (file := self._view.open(path)):
            return None
        with file, contextlib.suppress(ElfError):
            elf = ElfFile(file)
            if elf.stamp not in _descriptors:
                # Full symbol tables are large, so only those of the likely files are searched.
                sections = [".dynsym", *[".symtab"] * (is_program or "llvm" in path.lower())]
                address = next(filter(None, (_defined(elf, section) for section in sections)), None)
                _descriptors[elf.stamp] = address and address - (elf.load_address & -4096)
            return _descriptors[elf.stamp]
        return None


def _defined(elf: ElfFile, section: str) -> int | None:
    """The descriptor's address in the file."""
    if not (table := TableExtent.of_section(elf, section)):
        return None
    for name in _occurrences(elf, table.names_offset, table.names_bytes, _DESCRIPTOR_NAME):
        for at in _occurrences(elf, table.offset, table.symbols * SYMBOL.size, name.to_bytes(4, "little")):
            if not at % SYMBOL.size:
                _, _, home, address, _ = SYMBOL.unpack(elf.read(table.offset + at, SYMBOL.size))
                if home:
                    return int(address)
        break
    return None


def _occurrences(elf: ElfFile, offset: int, size_bytes: int, wanted: bytes) -> Iterator[int]:
    for start in range(0, min(size_bytes, _MAX_TABLE_BYTES), _CHUNK_BYTES):
        chunk = elf.read(offset + start, min(_CHUNK_BYTES + len(wanted) - 1, size_bytes - start))
        at = -1
        while (at := chunk.find(wanted, at + 1)) >= 0:
            yield start + at


def _functions_of(elf: ElfFile) -> Iterator[tuple[int, int, str]]:
    """In an object that is not linked, a symbol counts from its section's address."""
    if table := TableExtent.of_section(elf, ".symtab"):
        for name, info, section, start, size_bytes in elf.rows(SYMBOL, table.offset, table.symbols):
            if info & 15 == _STT_FUNC and size_bytes and 0 < section < len(elf.numbered):
                start += 0 if elf.segments else elf.numbered[section].address
                yield start, start + size_bytes, elf.string(table.names_offset + name)[:1024]
