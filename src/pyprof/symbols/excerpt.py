"""A copy of a debug file with only a few of its compilation units, which is far quicker to index.

A short recording meets a few dozen addresses in the C library, which has thousands of units.
"""

import contextlib
import re
import struct
import tempfile
from collections.abc import Collection, Iterator
from typing import BinaryIO

from pyprof.symbols.compilands import MAX_SECTION_BYTES, sections_of, units_of
from pyprof.symbols.elf import SHF_COMPRESSED, ElfError, ElfFile

LEAST_DWARF_BYTES = 2 << 20
"""With less, starting the worker is most of the work."""

_MOST_FILE_BYTES = 16 << 20
_SECTION_HEADERS_AT, _SECTION_HEADER_BYTES, _FLAGS_AT = 0x28, 64, 8
_PLACE = struct.Struct("<QQQQ")
"""A section header's flags, address, offset and size."""
_NAMED_IN_ANOTHER_UNIT = re.compile(rb"[\x31\x47]\x10")
"""DW_AT_abstract_origin or DW_AT_specification as DW_FORM_ref_addr. A chance match only costs time."""


def may_suit(elf: ElfFile, dwarf_bytes: int) -> bool:
    is_in_range = LEAST_DWARF_BYTES <= dwarf_bytes <= MAX_SECTION_BYTES
    return (
        is_in_range
        and elf.stamp.size_bytes <= _MOST_FILE_BYTES
        and {".debug_aranges", ".debug_info"} <= elf.sections.keys()
    )


@contextlib.contextmanager
def excerpt(elf: ElfFile, addresses: Collection[int]) -> Iterator[ElfFile]:
    """A file that tells the same of these addresses: the excerpt, or else the file itself."""
    with tempfile.TemporaryFile(prefix="pyprof-") as file:
        made = elf
        with contextlib.suppress(ElfError):
            if units := _units(elf, addresses):
                _write(elf, units, file)
                elf.verify()
                made = ElfFile(file)
        yield made


def _units(elf: ElfFile, addresses: Collection[int]) -> bytes | None:
    """Those that hold the addresses, if they are known and can stand alone."""
    sections = sections_of(elf)
    found = [(unit, inside) for unit, inside in units_of(sections, addresses) if inside]
    if {address for _, inside in found for address in inside} != set(addresses):
        return None
    if _NAMED_IN_ANOTHER_UNIT.search(sections.read("abbrev", 0, MAX_SECTION_BYTES)):
        return None
    units = bytearray()
    for offset in sorted({unit for unit, _ in found}):
        size_bytes = 4 + int.from_bytes(sections.read("info", offset, 4), "little")
        unit = sections.read("info", offset, size_bytes)
        if len(unit) < size_bytes or len(units) + size_bytes > MAX_SECTION_BYTES:
            return None
        units += unit
    return bytes(units)


def _write(elf: ElfFile, units: bytes, out: BinaryIO) -> None:
    """The file as it is, but with a hole for its .debug_info, and a new one at the end."""
    info, size_bytes = elf.sections[".debug_info"], elf.stamp.size_bytes
    out.write(elf.read(0, info.offset))
    out.seek(after := min(info.offset + info.size_bytes, size_bytes))
    out.write(elf.read(after, size_bytes - after))
    out.write(units)
    headers_at = int.from_bytes(elf.read(_SECTION_HEADERS_AT, 8), "little")
    out.seek(headers_at + elf.numbered.index(info) * _SECTION_HEADER_BYTES + _FLAGS_AT)
    out.write(_PLACE.pack(info.flags & ~SHF_COMPRESSED, 0, size_bytes, len(units)))
    out.flush()
