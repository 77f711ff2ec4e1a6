"""Which compilation unit an address is in, from .debug_aranges and the first entry of that unit.

It reads only those few bytes: a general DWARF reader would load every section while the user waits.
"""

import bisect
import contextlib
import io
import os
import struct
import time
import zlib
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache

from pyprof.symbols.elf import SHF_COMPRESSED, ElfError, ElfFile

_COMPRESSION_HEADER_BYTES = 24
MAX_SECTION_BYTES = 16 << 20
_ENTRY_BYTES = 4096
_FILES_KEPT = 4
_PIECE_BYTES = 32 << 10
_SET_HEADER = struct.Struct("<I2xIB5x")
_RANGE = struct.Struct("<QQ")

_AT_NAME, _AT_COMP_DIR, _AT_STR_OFFSETS_BASE = 0x03, 0x1B, 0x72
_FORM_STRING, _FORM_IMPLICIT_CONST = 0x08, 0x21
_STRING_SECTIONS = {0x0E: "str", 0x1F: "line_str"}
_INDEXED_STRINGS = (0x1A, 0x25, 0x26, 0x27, 0x28)
_FORMS_BY_SIZE = {
    0: (0x19, _FORM_IMPLICIT_CONST),
    1: (0x0B, 0x0C, 0x25, 0x29),
    2: (0x05, 0x26, 0x2A),
    3: (0x27, 0x2B),
    4: (0x06, 0x0E, 0x17, 0x1D, 0x1F, 0x28, 0x2C, 0x1F21),
    8: (0x01, 0x07),
}
_FORM_SIZES = {form: size for size, forms in _FORMS_BY_SIZE.items() for form in forms}
_VARIABLE_FORMS = (0x0D, 0x0F, 0x1A, 0x1B, 0x22, 0x23)
_HEADER_EXTRA_BYTES = {4: 8}
"""By DWARF 5 unit type: a skeleton unit has an id."""


class _Inflated:
    def __init__(self, packed: bytes) -> None:
        self._packed, self._plain, self._inflater = io.BytesIO(packed), bytearray(), zlib.decompressobj()

    def read(self, start: int, end: int) -> bytes:
        with contextlib.suppress(zlib.error):
            while len(self._plain) < min(end, MAX_SECTION_BYTES) and (
                piece := self._packed.read(_PIECE_BYTES)
            ):
                self._plain += self._inflater.decompress(piece, MAX_SECTION_BYTES - len(self._plain))
        return bytes(self._plain[start:end])


class Sections:
    """Reads parts of the DWARF sections. A compressed one is inflated only as far as is asked for."""

    def __init__(self, elf: ElfFile) -> None:
        self._elf = elf
        self._inflated: dict[str, _Inflated] = {}

    def read(self, part: str, offset: int, most_bytes: int = _ENTRY_BYTES) -> bytes:
        if not (section := self._elf.sections.get(f".debug_{part}")):
            return b""
        if section.flags & SHF_COMPRESSED:
            if part not in self._inflated:
                packed = self._elf.read(section.offset, min(section.size_bytes, MAX_SECTION_BYTES))
                self._inflated[part] = _Inflated(packed[_COMPRESSION_HEADER_BYTES:])
            return self._inflated[part].read(offset, offset + most_bytes)
        return self._elf.read(section.offset + offset, max(min(most_bytes, section.size_bytes - offset), 0))


sections_of = lru_cache(_FILES_KEPT)(Sections)
"""For a recording's end, when excerpts and compilands want the same bytes. It is to be cleared then."""


def is_split(elf: ElfFile) -> bool:
    """Whether some of its units are only skeletons, that name a .dwo file."""
    return ".debug_addr" in elf.sections and b".dwo\0" in Sections(elf).read("str", 0, MAX_SECTION_BYTES)


def units_of(sections: Sections, addresses: Iterable[int]) -> Iterator[tuple[int, list[int]]]:
    """For each range of addresses that there is: its unit's offset, and which of these are in it."""
    wanted = sorted(addresses)
    for unit, start, end in _ranges(sections.read("aranges", 0, MAX_SECTION_BYTES)):
        # A linker leaves the code that it discards at address 0.
        yield (
            unit,
            wanted[bisect.bisect_left(wanted, start) : bisect.bisect_left(wanted, end)] if start else [],
        )


def compilands(elf: ElfFile, addresses: Iterable[int], deadline_s: float) -> dict[int, str]:
    """Leaves out the addresses that it cannot place before the thread's CPU clock reaches the deadline."""
    sections = sections_of(elf)
    name_of = cache(lambda unit: _unit_name(sections, unit))
    names: dict[int, str] = {}
    for unit, inside in units_of(sections, addresses):
        if time.thread_time() > deadline_s:
            break
        if inside and (name := name_of(unit)):
            names.update({address: name for address in inside if address not in names})
    elf.verify()
    return names


def _ranges(table: bytes) -> Iterator[tuple[int, int, int]]:
    at = 0
    while at + _SET_HEADER.size <= len(table):
        length, unit, address_bytes = _SET_HEADER.unpack_from(table, at)
        rows, at = table[at + _SET_HEADER.size : at + 4 + length], at + 4 + length
        if address_bytes != 8 or len(rows) % _RANGE.size:
            return
        yield from ((unit, start, start + size) for start, size in _RANGE.iter_unpack(rows))


def _unit_name(sections: Sections, unit: int) -> str | None:
    try:
        values = _first_entry(sections, unit)
        name, folder = (_string(sections, values, attribute) for attribute in (_AT_NAME, _AT_COMP_DIR))
    except (ElfError, IndexError):
        return None
    # Rust appends the name of a code generation unit. Link-time optimisation makes units of its own.
    name = name.partition("/@/")[0]
    return None if name in ("", "<artificial>") else os.path.normpath(os.path.join(folder, name))


def _first_entry(sections: Sections, unit: int) -> dict[int, tuple[int, bytes | int]]:
    """By attribute, its form and value, up to the first form that a unit's name does not come after."""
    head = sections.read("info", unit)
    is_fifth = head[4] >= 5
    entry = io.BytesIO(head[12 + _HEADER_EXTRA_BYTES.get(head[6], 0) if is_fifth else 11 :])
    table = int.from_bytes(head[8:12] if is_fifth else head[6:10], "little")
    values: dict[int, tuple[int, bytes | int]] = {}
    for attribute, form in _abbreviation(sections.read("abbrev", table, 16 * _ENTRY_BYTES), _number(entry)):
        if form == _FORM_STRING:
            values[attribute] = form, bytes(iter(lambda: entry.read(1)[0], 0))
        elif form in _FORM_SIZES:
            values[attribute] = form, int.from_bytes(entry.read(_FORM_SIZES[form]), "little")
        elif form in _VARIABLE_FORMS:
            values[attribute] = form, _number(entry)
        else:
            break
    return values


def _abbreviation(table: bytes, wanted: int) -> list[tuple[int, int]]:
    stream = io.BytesIO(table)
    while code := _number(stream):
        _number(stream), stream.read(1)  # The tag, and whether it has children.
        fields = []
        while (field := (_number(stream), _number(stream))) != (0, 0):
            fields.append(field)
            if field[1] == _FORM_IMPLICIT_CONST:
                _number(stream)
        if code == wanted:
            return fields
    return []


def _string(sections: Sections, values: dict[int, tuple[int, bytes | int]], attribute: int) -> str:
    form, value = values.get(attribute, (_FORM_STRING, b""))
    if isinstance(value, int):
        _, base = values.get(_AT_STR_OFFSETS_BASE, (0, b""))
        if form in _INDEXED_STRINGS and isinstance(base, int):
            value = int.from_bytes(sections.read("str_offsets", base + 4 * value, 4), "little")
        elif form not in _STRING_SECTIONS:
            return ""
        value = sections.read(_STRING_SECTIONS.get(form, "str"), value).partition(b"\0")[0]
    return os.fsdecode(value)


def _number(stream: io.BytesIO) -> int:
    """An unsigned LEB128. Raises IndexError at the stream's end, and for one of over 70 bits."""
    number = 0
    for shift in range(0, 70, 7):
        byte = stream.read(1)[0]
        number |= (byte & 0x7F) << shift
        if byte < 0x80:
            return number
    raise IndexError
