"""The headers of an untrusted 64-bit ELF file.

Everything is read with pread, and bounded: a mapping would raise SIGBUS if the file were cut meanwhile.
"""

import contextlib
import os
import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from pyprof.symbols.opening import Stamp

PT_LOAD, PT_DYNAMIC, PT_NOTE = 1, 2, 4

_HEADER = struct.Struct("<18xH12xQQ8xH2xHH")
_SEGMENT = struct.Struct("<I4xQQ8xQ8xQ")
_SECTION = struct.Struct("<IIQQQQI12xQ")
_NOTE = struct.Struct("<III")
_MAGIC = b"\x7fELF\x02\x01"
_SHT_NOTE, _SHT_NOBITS = 7, 8
SHF_COMPRESSED = 0x800
_NT_GNU_BUILD_ID = 3
_MAX_READ_BYTES = 16 << 20
_MAX_NOTE_BYTES = 4096
_MAX_NOTES = 16
_MAX_HEADERS = 1024
_MAX_STRING_BYTES = 16384
_INDEXED_DWARF = ("info", "abbrev", "line", "str", "line_str", "ranges", "rnglists", "addr", "str_offsets")


class ElfError(Exception):
    """The message completes a sentence that starts with the file's name."""


class FileChangedError(ElfError):
    def __init__(self) -> None:
        super().__init__("was overwritten after the program loaded it")


class Segment(NamedTuple):
    type: int
    offset: int
    address: int
    size_bytes: int
    alignment: int


class Section(NamedTuple):
    name_offset: int
    type: int
    flags: int
    address: int
    offset: int
    size_bytes: int
    link: int
    entry_bytes: int


class ElfFile:
    """Borrows the file. What was read is true only if `verify` passes afterwards."""

    def __init__(self, file: BinaryIO) -> None:
        self.file = file
        self.stamp = Stamp.of(file)
        if self.read(0, len(_MAGIC)) != _MAGIC:
            raise ElfError("is not a 64-bit little-endian ELF file")
        self.machine, segments_at, sections_at, segments, sections, names = next(self.rows(_HEADER, 0, 1))
        self.segments = [
            Segment(*row) for row in self.rows(_SEGMENT, segments_at, min(segments, _MAX_HEADERS))
        ]
        self.numbered: list[Section] = []
        self.sections: dict[str, Section] = {}
        with contextlib.suppress(ElfError, IndexError):
            self._read_sections(sections_at, sections, names)
        self.lost_sections = bool(sections) and not self.sections
        self.build_id = self._read_build_id()

    @property
    def load_address(self) -> int:
        return next((segment.address for segment in self.segments if segment.type == PT_LOAD), 0)

    def verify(self) -> None:
        if Stamp.of(self.file) != self.stamp:
            raise FileChangedError

    def read(self, offset: int, size_bytes: int) -> bytes:
        if size_bytes > _MAX_READ_BYTES or not 0 <= offset <= self.stamp.size_bytes - size_bytes:
            raise ElfError("is damaged or cut short")
        try:
            data = os.pread(self.file.fileno(), size_bytes, offset)
        except OSError as error:
            raise ElfError(f"cannot be read ({error.strerror})") from error
        if len(data) < size_bytes:
            raise FileChangedError
        return data

    def rows(self, layout: struct.Struct, offset: int, count: int) -> Iterator[tuple[int, ...]]:
        for first in range(0, count, 4096):
            size_bytes = min(4096, count - first) * layout.size
            yield from layout.iter_unpack(self.read(offset + first * layout.size, size_bytes))

    def string(self, offset: int) -> str:
        for size_bytes in 256, _MAX_STRING_BYTES:
            left_bytes = max(1, self.stamp.size_bytes - offset)
            text, end, _ = self.read(offset, min(size_bytes, left_bytes)).partition(b"\0")
            if end:
                break
        return os.fsdecode(text)

    def offset_of(self, address: int) -> int:
        for segment in self.segments:
            if segment.type == PT_LOAD and 0 <= address - segment.address < segment.size_bytes:
                return segment.offset + address - segment.address
        raise ElfError("refers to an address that it does not hold")

    def dwarf_bytes(self) -> int:
        """The size, once decompressed, of the DWARF that gives lines and inlined calls. 0 if it has none."""
        sizes = {part: self._plain_bytes(part) for part in _INDEXED_DWARF}
        return sum(sizes.values()) if sizes["info"] else 0

    def _plain_bytes(self, part: str) -> int:
        if section := self.sections.get(f".zdebug_{part}"):
            return int.from_bytes(self.read(section.offset + 4, 8), "big")
        section = self.sections.get(f".debug_{part}")
        if section and section.flags & SHF_COMPRESSED:
            return int.from_bytes(self.read(section.offset + 8, 8), "little")
        return section.size_bytes if section else 0

    def _read_sections(self, offset: int, count: int, names: int) -> None:
        self.numbered = [Section(*row) for row in self.rows(_SECTION, offset, min(count, _MAX_HEADERS))]
        text = self.read(self.numbered[names].offset, self.numbered[names].size_bytes)
        for section in self.numbered:
            name = text[section.name_offset : section.name_offset + 64].partition(b"\0")[0]
            if name and section.type != _SHT_NOBITS:
                self.sections[os.fsdecode(name)] = section

    def _read_build_id(self) -> str | None:
        # A debug file keeps the program headers of its program, whose offsets need not fit it.
        places = [(s.offset, s.size_bytes, 4) for s in self.sections.values() if s.type == _SHT_NOTE]
        places += [(s.offset, s.size_bytes, s.alignment) for s in self.segments if s.type == PT_NOTE]
        for offset, size_bytes, alignment in places[:_MAX_NOTES]:
            with contextlib.suppress(ElfError):
                notes = self.read(offset, min(size_bytes, _MAX_NOTE_BYTES))
                if found := _build_id_in(notes, 8 if alignment == 8 else 4):
                    return found
        return None


def _build_id_in(notes: bytes, alignment: int) -> str | None:
    at = 0
    while at + _NOTE.size <= len(notes):
        name_bytes, value_bytes, kind = _NOTE.unpack_from(notes, at)
        name_at = at + _NOTE.size
        value_at = (name_at + name_bytes + alignment - 1) & -alignment
        if kind == _NT_GNU_BUILD_ID and notes[name_at : name_at + name_bytes] == b"GNU\0":
            return notes[value_at : value_at + value_bytes].hex()
        at = (value_at + value_bytes + alignment - 1) & -alignment
    return None
