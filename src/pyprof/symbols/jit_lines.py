"""The line table of an object file that a JIT compiler made with debug information."""

import bisect
import contextlib
import io
import os
import struct
from functools import cached_property
from operator import itemgetter

from pyprof.symbols.elf import ElfError, ElfFile
from pyprof.symbols.table import SYMBOL

_MAX_OBJECT_BYTES = 1 << 20
_RELOCATION = struct.Struct("<QIIq")
_ABSOLUTE_BYTES = {1: 8, 10: 4, 257: 8, 258: 4}
"""The width of each type of absolute relocation, on x86-64 and on aarch64."""


class JitLines:
    """Reads the table when a line is first asked for, as most objects are never sampled."""

    def __init__(self, data: bytes) -> None:
        self._data = data

    @classmethod
    def of(cls, elf: ElfFile, data: bytes) -> "JitLines | None":
        if ".debug_line" not in elf.sections or len(data) > _MAX_OBJECT_BYTES:
            return None
        try:
            return cls(_relocated(elf, data))
        except (KeyError, IndexError, ElfError):
            return None

    def at(self, address: int) -> tuple[str, int] | None:
        index = bisect.bisect_right(self._rows, address, key=itemgetter(0))
        _, file, line = self._rows[index - 1] if index else (0, "", 0)
        return (file, line) if line else None

    @cached_property
    def _rows(self) -> list[tuple[int, str, int]]:
        """By address. The end of a sequence has line 0, and precedes a row that starts there."""
        from elftools.elf.elffile import ELFFile

        rows = []
        data, self._data = self._data, b""
        with contextlib.suppress(Exception):  # A damaged file makes pyelftools raise all kinds.
            dwarf = ELFFile(io.BytesIO(data)).get_dwarf_info(
                relocate_dwarf_sections=False, follow_links=False
            )
            for unit in dwarf.iter_CUs():
                if not (program := dwarf.line_program_for_CU(unit)) or program.header["version"] > 4:
                    continue
                start = unit.get_top_DIE().attributes.get("DW_AT_comp_dir")
                folders = [b"", *program.header["include_directory"]]
                files = [
                    os.fsdecode(
                        os.path.join(start.value if start else b"", folders[each.dir_index], each.name)
                    )
                    for each in program.header["file_entry"]
                ]
                for state in filter(None, (entry.state for entry in program.get_entries())):
                    line = 0 if state.end_sequence or not 0 < state.line < 2**31 else state.line
                    rows.append((state.address, not state.end_sequence, files[state.file - 1], line))
        return [(address, file, line) for address, _, file, line in sorted(rows, key=itemgetter(0, 1))]


def _relocated(elf: ElfFile, data: bytes) -> bytes:
    """pyelftools would leave out the addresses that the JIT compiler gave the sections."""
    result = bytearray(data)
    for name in ".debug_info", ".debug_line":
        if not (relocations := elf.sections.get(f".rela{name}")):
            continue
        table = elf.numbered[relocations.link]
        symbols = list(elf.rows(SYMBOL, table.offset, table.size_bytes // SYMBOL.size))
        count = relocations.size_bytes // _RELOCATION.size
        for offset, kind, symbol, addend in elf.rows(_RELOCATION, relocations.offset, count):
            _, _, section, value, _ = symbols[symbol]
            at, width = elf.sections[name].offset + offset, _ABSOLUTE_BYTES[kind]
            value += elf.numbered[section].address + addend
            result[at : at + width] = (value % 256**width).to_bytes(width, "little")
    return bytes(result[: len(data)])
