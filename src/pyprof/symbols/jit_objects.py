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

from pyprof.symbols.elf import ElfError, ElfFile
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
_NUMBA = re.compile(r"(?:cfunc\.)?_ZN(?:7cpython)?(\d\w*?)B\dv\d+")
_NUMBA_ESCAPE = re.compile(r"_(3c|3e)")
_LENGTH = re.compile(r"\d{1,4}")

_descriptors: dict[Stamp, int | None] = {}
"""By file, how far from its first mapping its descriptor is."""


class JitObjects:
    def __init__(self, pid: int, view: ProcessView) -> None:
        self._pid, self._view = pid, view
        self._descriptors: list[int] = []
        self._searched: set[bytes] = set()
        self._search_due_s = 0.0
        self._seen: set[tuple[int, int, int]] = set()
        self._functions: list[tuple[int, int, str]] = []
        """Sorted: start, end and symbol."""

    def name(self, address: int) -> str | None:
        if not (symbol := self._symbol(address)):
            if time.monotonic() >= self._search_due_s:
                self._search_due_s = time.monotonic() + _SEARCH_INTERVAL_S
                self._find_descriptors()
            self.catch_up()
            symbol = self._symbol(address)
        return symbol and (_numba_name(symbol) or readable(symbol))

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

    def _symbol(self, address: int) -> str | None:
        index = bisect.bisect_left(self._functions, (address + 1,)) - 1
        return self._functions[index][2] if index >= 0 and address < self._functions[index][1] else None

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
                for start, end, symbol in _functions_of(ElfFile(file)):
                    # It takes the place of any code that was freed there.
                    first, after = (bisect.bisect_left(self._functions, (each,)) for each in (start, end))
                    if len(self._functions) < MAX_FUNCTIONS:
                        self._functions[first:after] = [(start, end, symbol)]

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


def _numba_name(symbol: str) -> str | None:
    """Numba spells `module.function` as a C++ name, with a tag such as v12. So are its wrappers."""
    if not (match := _NUMBA.match(symbol)):
        return None
    parts, at = [], 0
    while length := _LENGTH.match(match[1], at):
        at = length.end() + int(length[0])
        parts.append(match[1][length.end() : at])
    name = ".".join(parts).removeprefix("__main__.")
    return _NUMBA_ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), name) if "_3c" in name else name
