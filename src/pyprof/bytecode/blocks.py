"""Splits a code object's bytecode into basic blocks. Offsets are in bytes, as `dis` shows them.

The bytes are a target's, so any at all give an answer. A version is a pair such as (3, 12), one of VERSIONS.
"""

from collections.abc import Iterator
from itertools import islice, pairwise
from typing import NamedTuple

from pyprof.bytecode.opcodes import Opcode, opcodes

_LEAVES = frozenset(("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE"))
_ALWAYS_JUMPS = frozenset(("JUMP_FORWARD", "JUMP_BACKWARD", "JUMP_BACKWARD_NO_INTERRUPT"))
# A debugger, a coverage tool or the JIT put these in an instruction's place, and keep that one elsewhere.
_HIDES = frozenset(("INSTRUMENTED_LINE", "INSTRUMENTED_INSTRUCTION", "ENTER_EXECUTOR", "TRACE_RECORD"))


class Block(NamedTuple):
    start: int
    end: int
    """Where the next block starts."""
    last: int
    """Its last instruction, past any EXTENDED_ARG."""
    target: int | None
    """Where that instruction may jump to."""
    falls_through: bool
    """Whether it may go on to `end`."""


def basic_blocks(bytecode: bytes, exception_table: bytes, version: tuple[int, int]) -> list[Block]:
    """The blocks, which tile the bytecode. That may be `co_code`, or specialised as it is in memory.

    One starts at the entry, at a jump's target, at an exception handler, and after a jump, return or raise.
    A call or a yield ends none, since it comes back. From an instruction that is hidden (see `is_whole`),
    the rest is cut only at handlers and at the targets of the jumps before it.
    """
    starts = {0, *_handlers(exception_table)}
    ending: dict[int, tuple[int, int | None, bool]] = {}
    for at, opcode, argument in _instructions(bytecode, version):
        name, end, target = opcode.name, at + opcode.size_bytes, None
        if "JUMP" in name or name in ("FOR_ITER", "SEND"):
            target = end + 2 * (-argument if "BACKWARD" in name else argument)
            starts.update((end, target))
        elif name in _LEAVES:
            starts.add(end)
        ending[end] = at, target, name not in _LEAVES and name not in _ALWAYS_JUMPS
    borders = sorted({start for start in starts if 0 <= start < len(bytecode)} | {len(bytecode)})
    return [Block(start, end, *ending.get(end, (start, None, True))) for start, end in pairwise(borders)]


def is_whole(bytecode: bytes, version: tuple[int, int]) -> bool:
    """Whether no instruction is hidden by line or instruction events, or by the JIT. None is in `co_code`."""
    return not any(opcode.name in _HIDES for _, opcode, _ in _instructions(bytecode, version))


def despecialised(bytecode: bytes, version: tuple[int, int]) -> bytes:
    """`co_code`, from the bytecode as it is in memory. All that follows a hidden instruction is zero."""
    plain = bytearray(len(bytecode))
    for at, opcode, argument in _instructions(bytecode, version):
        plain[at], plain[at + 1] = opcode.number, argument & 0xFF
    return bytes(plain)


def _instructions(bytecode: bytes, version: tuple[int, int]) -> Iterator[tuple[int, Opcode, int]]:
    """Offset, opcode and argument, up to and including the first that is hidden: its size is not known."""
    table, at, extension, last = opcodes(version), 0, 0, len(bytecode) - 2
    while at <= last:
        opcode, argument = table[bytecode[at]], extension | bytecode[at + 1]
        yield at, opcode, argument
        if opcode.name in _HIDES:
            return
        extension = argument << 8 & 0xFFFFFFFF if opcode.name == "EXTENDED_ARG" else 0
        at += opcode.size_bytes


def _handlers(exception_table: bytes) -> Iterator[int]:
    """An entry is four numbers: start, size, handler, and stack depth. The first three count code units."""
    return (2 * handler for handler in islice(_numbers(exception_table), 2, None, 4))


def _numbers(exception_table: bytes) -> Iterator[int]:
    """Six bits a byte, the highest first. Bit 6 says that more follow."""
    number = 0
    for byte in exception_table:
        number = (number << 6 | byte & 63) & 0xFFFFFFFF
        if not byte & 64:
            yield number
            number = 0
