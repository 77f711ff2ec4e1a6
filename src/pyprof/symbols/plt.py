"""Tells which function a stub of the procedure linkage table leads to."""

import re
import struct

from pyprof.symbols.elf import ElfFile, Section
from pyprof.symbols.table import SYMBOL, TableExtent

_EM_X86_64, _EM_AARCH64 = 62, 183
_RELOCATIONS = {".plt": ".rela.plt", ".plt.sec": ".rela.plt", ".plt.got": ".rela.dyn"}
_RELOCATION = struct.Struct("<Q4xI8x")
_MAX_RELOCATIONS = 200_000
# [endbr64] [bnd] jmp *slot(%rip)
_JUMP = re.compile(rb"(?:\xf3\x0f\x1e\xfa)?\xf2?\xff\x25(....)", re.DOTALL)
# [bti c] adrp x16, page; ldr x17, [x16, offset]; add x16, x16, offset; [autia1716] br x17
_PAGE_MASK, _PAGE_TO_X16, _LOAD_MASK, _LOAD_X17 = 0x9F00001F, 0x90000010, 0xFFC003FF, 0xF9400211
_LANDING_PAD = 0xD503245F


def stub_target(elf: ElfFile, address: int) -> str | None:
    find_slot = {_EM_X86_64: _slot_on_x86_64, _EM_AARCH64: _slot_on_aarch64}.get(elf.machine)
    for name, relocations in _RELOCATIONS.items():
        stubs = elf.sections.get(name)
        is_there = stubs and 0 <= address - stubs.address < stubs.size_bytes
        if find_slot and stubs and is_there and (slot := find_slot(elf, stubs, address - stubs.address)):
            return _symbol_in_slot(elf, relocations, slot)
    return None


def _slot_on_x86_64(elf: ElfFile, stubs: Section, at: int) -> int | None:
    stub_bytes = 8 if stubs.entry_bytes == 8 else 16
    start = at // stub_bytes * stub_bytes
    jump = _JUMP.match(elf.read(stubs.offset + start, stub_bytes))
    return jump and stubs.address + start + jump.end() + int.from_bytes(jump[1], "little", signed=True)


def _slot_on_aarch64(elf: ElfFile, stubs: Section, at: int) -> int | None:
    """Stubs differ in length, so this looks back for the instruction that starts one."""

    def word(place: int) -> int:
        return int.from_bytes(elf.read(stubs.offset + place, 4), "little") if place < stubs.size_bytes else 0

    at &= ~3
    at += 4 * (word(at) == _LANDING_PAD)
    for start in range(at, max(at - 24, -4), -4):
        page, load = word(start), word(start + 4)
        if page & _PAGE_MASK == _PAGE_TO_X16 and load & _LOAD_MASK == _LOAD_X17:
            pages = (page >> 3 & 0x1FFFFC | page >> 29 & 3) - (page >> 2 & 0x200000)
            return ((stubs.address + start >> 12) + pages << 12) + 8 * (load >> 10 & 0xFFF)
    return None


def _symbol_in_slot(elf: ElfFile, relocations: str, slot: int) -> str | None:
    section, symbols = elf.sections.get(relocations), TableExtent.of_section(elf, ".dynsym")
    if not section or not symbols:
        return None
    rows = elf.rows(
        _RELOCATION, section.offset, min(section.size_bytes // _RELOCATION.size, _MAX_RELOCATIONS)
    )
    symbol = next((symbol for place, symbol in rows if place == slot), 0)
    if not 0 < symbol < symbols.symbols:
        return None
    name = elf.string(
        symbols.names_offset + next(elf.rows(SYMBOL, symbols.offset + symbol * SYMBOL.size, 1))[0]
    )
    elf.verify()
    return name
