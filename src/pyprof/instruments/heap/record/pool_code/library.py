"""A library's instructions and functions, read as they are asked for."""

import struct
from functools import cache, cached_property
from typing import NamedTuple

from pyprof.instruments.heap.record.pool_code import x86
from pyprof.instruments.heap.record.pool_code.machine import Flow, Instruction
from pyprof.instruments.heap.record.pool_code.values import Source, unknown
from pyprof.symbols.elf import ElfError, ElfFile
from pyprof.symbols.table import TableExtent
from pyprof.symbols.unwind_table import unwind_extent_at

_EM_X86_64 = 62
_READ_BYTES = 96
_RELOCATION = struct.Struct("<Q4xI8x")
_SYMBOL = struct.Struct("<I2xHQ8x")
_MOST_RELOCATIONS = 200_000


class Callee(NamedTuple):
    address: int | None = None
    """If it is known, and in the same library."""
    name: str = ""
    """If the loader binds it."""


class Library:
    """Any method may raise ElfError."""

    def __init__(self, elf: ElfFile) -> None:
        if elf.machine != _EM_X86_64:
            raise ElfError("is for another processor")
        self.convention = x86.CONVENTION
        self._elf, self._base = elf, unknown(Source.PLACE, elf)
        self._instructions: dict[int, Instruction] = {}
        self._in_slot = cache(self._read_slot)
        self.function_at = cache(lambda address: unwind_extent_at(elf, address) or range(0))

    def instruction(self, address: int) -> Instruction:
        if address not in self._instructions:
            offset = self._elf.offset_of(address)
            code = self._elf.read(offset, min(_READ_BYTES, self._elf.stamp.size_bytes - offset))
            self._instructions.update(x86.decoded(code, address, self._base))
        return self._instructions.get(address) or Instruction(address, Flow.STOP)

    def callee(self, instruction: Instruction) -> Callee:
        """Of a call or a jump, past any stub."""
        if (target := instruction.target) is not None:
            stub = self.instruction(target)
            if stub.flow is Flow.ON and not stub.effect:
                stub = self.instruction(stub.end)
            if stub.flow is not Flow.JUMP or stub.slot is None:
                return Callee(target)
            instruction = stub
        return self._in_slot(instruction.slot) if instruction.slot else Callee()

    def _read_slot(self, slot: int) -> Callee:
        symbols, number = TableExtent.of_section(self._elf, ".dynsym"), self._slots.get(slot, 0)
        if not symbols or not 0 < number < symbols.symbols:
            return Callee()
        name_at, section, address = next(self._elf.rows(_SYMBOL, symbols.offset + number * _SYMBOL.size, 1))
        return Callee(address if section else None, self._elf.string(symbols.names_offset + name_at))

    @cached_property
    def _slots(self) -> dict[int, int]:
        """By address, the number of the symbol that the loader puts there."""
        if not (section := self._elf.sections.get(".rela.plt")):
            return {}
        count = min(section.size_bytes // _RELOCATION.size, _MOST_RELOCATIONS)
        return {row[0]: row[1] for row in self._elf.rows(_RELOCATION, section.offset, count)}
