"""Names, lines and inlined calls from the table that Go keeps for its tracebacks, which stripping leaves.

The layouts are those of runtime/symtab.go and runtime/runtime2.go, from Go 1.16.
"""

import bisect
import struct
from collections.abc import Iterator

from pyprof.symbols.elf import ElfError, ElfFile
from pyprof.symbols.position import SourcePosition

_VERSIONS = {0xFFFFFFFA: 16, 0xFFFFFFF0: 18, 0xFFFFFFF1: 20}
"""By magic number, the first minor version with that layout."""
_SECTIONS = (".gopclntab", ".data.rel.ro.gopclntab")
_HEADER = struct.Struct("<IHBB8Q")
_FUNCTION = struct.Struct("<I12xIIII")
"""After its address: its name, its tables of files and lines, how many more it has, and its unit."""
_INLINE_INDEX_TABLE, _INLINE_TREE_DATA = 2, 3
_INLINED_CALLS = {18: struct.Struct("<12xIi"), 20: struct.Struct("<4xIi4x")}
"""The callee's name, and the offset of an instruction that has the call's position."""
_FUNCTION_DATA_WORDS = {18: 38, 20: 40}
"""Where runtime.moduledata has `gofunc`."""
_TEXT_WORD = 22
_NONE = 0xFFFFFFFF
_MAX_TABLE_BYTES = 1 << 16
_MAX_SEARCH_BYTES = 16 << 20
_MAX_INLINED = 64


class GoTable:
    def __init__(self, elf: ElfFile, offset: int, address: int) -> None:
        self._elf = elf
        magic, _, self._quantum, _, self._count, _, *words = _HEADER.unpack(elf.read(offset, _HEADER.size))
        self._version = _VERSIONS[magic]
        self._text = words.pop(0) if self._version >= 18 else 0
        self._names, self._units, self._files, self._values, self._functions = (
            offset + word for word in words[:5]
        )
        self._word_bytes = 4 if self._version >= 18 else 8
        self._function_data = 0
        if self._version >= 18:
            self._read_module(address)

    @classmethod
    def of(cls, elf: ElfFile) -> "GoTable | None":
        if ".go.buildinfo" not in elf.sections:
            return None
        # An external linker merges the table into another section.
        for name in (*_SECTIONS, ".data.rel.ro"):
            if section := elf.sections.get(name):
                size_bytes = min(section.size_bytes, 8 if name in _SECTIONS else _MAX_SEARCH_BYTES)
                data = elf.read(section.offset, size_bytes)
                for head in (
                    struct.pack("<IHBB", magic, 0, each, 8) for magic in _VERSIONS for each in (1, 4)
                ):
                    if (at := data.find(head)) >= 0:
                        return cls(elf, section.offset + at, section.address + at)
        return None

    def positions(self, address: int) -> list[SourcePosition]:
        """Outermost first. Empty for code that is not Go's."""
        index = bisect.bisect_right(range(self._count + 1), address, key=self._start_of) - 1
        if not 0 <= index < self._count:
            return []
        record = self._functions + self._number(self._functions + (2 * index + 1) * self._word_bytes)
        record += self._word_bytes
        name, files, lines, tables, unit = _FUNCTION.unpack(self._elf.read(record, _FUNCTION.size))
        indexes, tree = self._inline_tree(record, tables)
        offset, found = address - self._start_of(index), []
        for _ in range(_MAX_INLINED):
            file, line = self._value(files, offset), self._value(lines, offset)
            if file < 0:  # It is padding, or C that the linker has put between Go's functions.
                return []
            path = self._string(self._files, self._number(self._units + 4 * (unit + file), 4))
            callee, call = name, self._value(indexes, offset)
            if call >= 0:
                shape = _INLINED_CALLS[self._version]
                callee, offset = shape.unpack(self._elf.read(tree + call * shape.size, shape.size))
            found.append(SourcePosition(self._string(self._names, callee), path, line if line > 0 else None))
            if call < 0:
                break
        self._elf.verify()
        return found[::-1]

    def _read_module(self, table_address: int) -> None:
        """runtime.moduledata starts with the table's address. Some linkers leave that to the loader."""
        for section in filter(None, map(self._elf.sections.get, (".go.module", ".noptrdata"))):
            data = self._elf.read(section.offset, min(section.size_bytes, _MAX_SEARCH_BYTES))
            if (at := data.find(table_address.to_bytes(8, "little"))) >= 0:
                word = _FUNCTION_DATA_WORDS[self._version]
                self._text = self._number(section.offset + at + 8 * _TEXT_WORD, 8)
                self._function_data = self._number(section.offset + at + 8 * word, 8)
                return
        if not self._text and (text := self._elf.sections.get(".text")):
            self._text = text.address

    def _inline_tree(self, record: int, tables: int) -> tuple[int, int]:
        """The table that gives an instruction's node in the tree, and where in the file the tree is."""
        if not self._function_data or tables <= _INLINE_INDEX_TABLE:
            return 0, 0
        lists = record + _FUNCTION.size + (8 if self._version >= 20 else 4)
        if self._number(lists - 1, 1) <= _INLINE_TREE_DATA:
            return 0, 0
        tree = self._number(lists + 4 * (tables + _INLINE_TREE_DATA), 4)
        if tree == _NONE:
            return 0, 0
        return self._number(lists + 4 * _INLINE_INDEX_TABLE, 4), self._elf.offset_of(
            self._function_data + tree
        )

    def _start_of(self, index: int) -> int:
        return self._text + self._number(self._functions + 2 * index * self._word_bytes)

    def _number(self, offset: int, size_bytes: int = 0) -> int:
        return int.from_bytes(self._elf.read(offset, size_bytes or self._word_bytes), "little")

    def _string(self, table: int, offset: int) -> str:
        return self._elf.string(table + offset)

    def _value(self, table: int, offset: int) -> int:
        """A table is pairs: a change of the value, and how many instructions have it. -1 is no value."""
        if not table:
            return -1
        start = self._values + table
        data = self._elf.read(start, max(min(_MAX_TABLE_BYTES, self._elf.stamp.size_bytes - start), 0))
        value, end, numbers = -1, 0, _varints(data)
        for change, instructions in zip(numbers, numbers, strict=False):
            if not change and end:
                break
            value += ~(change >> 1) if change & 1 else change >> 1
            end += instructions * self._quantum
            if offset < end:
                return value
        return -1


def _varints(data: bytes) -> Iterator[int]:
    number = shift = 0
    for byte in data:
        number, shift = number | (byte & 127) << shift, shift + 7
        if byte < 128:
            yield number
            number = shift = 0
        elif shift > 35:
            raise ElfError("has a damaged table of Go functions")
