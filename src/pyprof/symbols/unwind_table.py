"""The size of a function that has no symbol, from its entry in the unwind table."""

import bisect
import struct

from pyprof.symbols.elf import ElfFile

_PT_GNU_EH_FRAME = 0x6474E550
_USUAL_ENCODINGS = b"\x01\x1b\x03\x3b"
"""Version 1, with 32-bit fields and a sorted table that counts from the header."""
_HEADER = struct.Struct("<4s4xI")
_ROW = struct.Struct("<ii")
_ENTRY = struct.Struct("<8xiI")
_START_FIELD_AT = 8


def unwind_extent(elf: ElfFile, function_start: int) -> range | None:
    extent = unwind_extent_at(elf, function_start)
    return extent if extent and extent.start == function_start else None


def unwind_extent_at(elf: ElfFile, address: int) -> range | None:
    header = next((segment for segment in elf.segments if segment.type == _PT_GNU_EH_FRAME), None)
    if not header:
        return None
    encodings, count = _HEADER.unpack(elf.read(header.offset, _HEADER.size))
    if encodings != _USUAL_ENCODINGS:
        return None

    def row(index: int) -> tuple[int, ...]:
        return _ROW.unpack(elf.read(header.offset + _HEADER.size + index * _ROW.size, _ROW.size))

    index = bisect.bisect_right(range(count), address - header.address, key=lambda at: row(at)[0])
    if not index:
        return None
    function_start, entry = (header.address + field for field in row(index - 1))
    start, size_bytes = _ENTRY.unpack(elf.read(elf.offset_of(entry), _ENTRY.size))
    # An entry in any other encoding fails this check.
    is_it = entry + _START_FIELD_AT + start == function_start and address < function_start + size_bytes
    return range(function_start, function_start + size_bytes) if is_it else None
