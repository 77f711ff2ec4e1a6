"""Splits a native function into basic blocks, by disassembling it from its start."""

import re
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import capstone

from pyprof.errors import PyprofError
from pyprof.text import printable


class _Machine(NamedTuple):
    architecture: int
    mode: int
    ends_block: re.Pattern[str]
    """Matches a mnemonic, with its prefixes. A call ends no block, since it comes back."""


_MACHINES = {
    "x86_64": _Machine(
        capstone.CS_ARCH_X86,
        capstone.CS_MODE_64,
        re.compile(r"(\w+ )*(j\w+|loop\w*|retf?q?|ud[012]|hlt|int3)"),
    ),
    "aarch64": _Machine(
        capstone.CS_ARCH_ARM64,
        capstone.CS_MODE_ARM,
        re.compile(r"b|bc?\.\w+|br(a[ab]z?)?|[ct]bn?z|ret(a[ab])?|brk|udf"),
    ),
}
_TARGET = re.compile(r"(?:.*, )?#?(0x[0-9a-f]+|[0-9])")


def basic_blocks(machine: str, address: int, code: bytes) -> tuple[list[range], bool]:
    """The blocks, which tile the function, and whether every instruction was understood.

    From an instruction that is not, the rest is cut only at the targets of the jumps before it.
    """
    if machine not in _MACHINES:
        raise PyprofError(
            f"cannot disassemble code for {printable(machine)}. Use --aggregation-level=function"
        )
    starts, reached, end = {address}, address, address + len(code)
    for at, size_bytes, mnemonic, operands in _disassembler(machine).disasm_lite(code, address):
        reached = at + size_bytes
        if _MACHINES[machine].ends_block.fullmatch(mnemonic):
            starts.add(reached)
            if (target := _TARGET.fullmatch(operands)) and not mnemonic.endswith(("ret", "brk", "udf")):
                starts.add(int(target[1], 0))
    borders = sorted({start for start in starts if address <= start < end} | {end})
    return [range(*pair) for pair in pairwise(borders)], reached == end


@cache
def _disassembler(machine: str) -> capstone.Cs:
    return capstone.Cs(_MACHINES[machine].architecture, _MACHINES[machine].mode)
