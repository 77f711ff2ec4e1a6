"""What x86-64's instructions do to sizes and pointers. Most only mix their inputs."""

import re
from collections.abc import Callable, Iterator
from functools import cache

import capstone

from pyprof.instruments.heap.record.pool_code.machine import Convention, Effect, Flow, Instruction, Machine
from pyprof.instruments.heap.record.pool_code.values import ZERO, Source, Value, constant, mixed, unknown

CONVENTION = Convention("sp", ("di", "si", "dx"), "ax", ("cx", "dx", "si", "di", "r8", "r9", "r10", "r11"), 8)

_REGISTER = re.compile(r"(r\d+)[dwb]?|[re]?([abcd])[xlh]|[re]?(si|di|bp|sp)l?|[xyz](mm\d+)")
_WORD = re.compile(r"qword|r(\d+|[a-z]{2})$")
_NUMBER = re.compile(r"-?(0x[0-9a-f]+|\d+)")
_TERM = re.compile(r"(- )?(\w+)(?:\*(\d))?")
_SLOT = re.compile(r"qword ptr \[rip ([-+]) (\w+)\]")
_FLOWS = {
    "call": Flow.CALL,
    "jmp": Flow.JUMP,
    "je": Flow.IF_ZERO,
    "jne": Flow.UNLESS_ZERO,
    "ret": Flow.RETURN,
}
_FLOWS |= dict.fromkeys(("ud2", "hlt", "int3"), Flow.STOP)
_WHOLE_MOVES = ("movaps", "movups", "movapd", "movupd", "movdqa", "movdqu", "movdqa64", "movdqu64")
_IDLE = ("nop", "endbr", "prefetch", "cmps", "scas")
_OTHER_TESTS = ("bt", "ucomisd", "ucomiss", "comisd", "comiss", "ptest")
_ARITHMETIC: dict[str, Callable[[Value, Value], Value]] = {
    "add": Value.plus,
    "sub": lambda a, b: a.plus(b, -1),
    "imul": Value.times,
    "and": Value.masked,
    "shl": lambda a, b: mixed(a, b) if b.terms else a.times(constant(1 << b.offset % 64)),
    "xor": lambda a, b: ZERO if a == b else mixed(a, b),
}


class _Operand:
    """A vector register is two words. `half` is 1 for the second."""

    def __init__(self, text: str, next_address: Value) -> None:
        self.register = _register(text)
        self._base, self._parts = ZERO, list[tuple[str, int]]()
        self._is_memory = "[" in text
        self.is_word = _WORD.match(text) is not None
        if _NUMBER.fullmatch(text):
            self._base = constant(int(text, 0))
        elif self._is_memory:
            self._base = unknown(Source.PLACE, "thread") if "fs:" in text else ZERO
            for minus, word, scale in _TERM.findall(text.partition("[")[2].partition("]")[0]):
                if word == "rip":
                    self._base = self._base.plus(next_address)
                elif _NUMBER.fullmatch(word):
                    self._base = self._base.moved(int(word, 0) * (-1 if minus else 1))
                else:
                    self._parts.append((_register(word) or word, int(scale or 1)))

    def address(self, machine: Machine) -> Value:
        address = self._base
        for register, scale in self._parts:
            address = address.plus(machine.get(register), scale)
        return address

    def read(self, machine: Machine, half: int = 0) -> Value:
        if self._is_memory:
            return machine.load(self.address(machine).moved(8 * half))
        return machine.get(self.register + "'" * half) if self.register else self._base

    def write(self, machine: Machine, value: Value, half: int = 0) -> None:
        if self._is_memory:
            machine.store(self.address(machine).moved(8 * half), value)
        elif self.register:
            machine.registers[self.register + "'" * half] = value


@cache
def _register(text: str) -> str | None:
    if not (found := _REGISTER.fullmatch(text)):
        return None
    return f"{found[2]}x" if found[2] else found[1] or found[3] or found[4]


@cache
def _disassembler() -> capstone.Cs:
    return capstone.Cs(capstone.CS_ARCH_X86, capstone.CS_MODE_64)


def decoded(code: bytes, start: int, library: Value) -> Iterator[tuple[int, Instruction]]:
    """By address, up to the first that may go elsewhere."""
    for address, size, mnemonic, text in _disassembler().disasm_lite(code, start):
        end, name = address + size, mnemonic.rpartition(" ")[2]
        if flow := _FLOWS.get(name, Flow.BRANCH if name.startswith("j") else None):
            slot = _SLOT.fullmatch(text)
            target = int(text, 0) if _NUMBER.fullmatch(text) else None
            yield (
                address,
                Instruction(end, flow, None, target, end + int(slot[1] + slot[2], 0) if slot else None),
            )
            return
        effect = None
        if not name.startswith(_IDLE):
            operands = [_Operand(each, library.moved(end)) for each in text.split(", ") if each]
            effect = _effect(name.removeprefix("v"), operands)
        yield address, Instruction(end, Flow.EITHER if name.startswith("cmov") else Flow.ON, effect)


def _effect(name: str, operands: list[_Operand]) -> Effect | None:
    if name in ("push", "pop", "leave"):
        return lambda machine: _on_stack(machine, name, operands)
    if not operands:
        return None
    if name in _OTHER_TESTS:
        return _forget_flags
    if any((each.register or "").startswith("mm") for each in operands) and len(operands) > 1:
        return lambda machine: _on_vectors(machine, name, operands)
    first, last = operands[0], operands[-1]
    if name == "lea":
        return lambda machine: first.write(machine, last.address(machine))
    if name.startswith(("mov", "cmov", "stos")):
        return lambda machine: first.write(machine, last.read(machine))
    return lambda machine: _compute(machine, name, operands)


def _forget_flags(machine: Machine) -> None:
    machine.compared = None


def _on_stack(machine: Machine, name: str, operands: list[_Operand]) -> None:
    top = machine.get("bp" if name == "leave" else "sp")
    if name == "push":
        machine.store(top.moved(-8), operands[0].read(machine))
    elif name == "pop":
        operands[0].write(machine, machine.load(top))
    else:
        machine.registers["bp"] = machine.load(top)
    machine.registers["sp"] = top.moved(-8 if name == "push" else 8)


def _compute(machine: Machine, name: str, operands: list[_Operand]) -> None:
    values = [each.read(machine) for each in operands]
    first, last, machine.compared = values[0], values[-1], None
    if name in ("test", "cmp"):
        machine.compared = first if last == (first if name == "test" else ZERO) else None
        machine.compared_a_word = operands[0].is_word
    elif name in ("xadd", "xchg"):
        operands[0].write(machine, first.plus(last) if name == "xadd" else last)
        operands[-1].write(machine, first)
    elif name == "cmpxchg":
        operands[0].write(machine, last)
    elif name in ("inc", "dec"):
        operands[0].write(machine, first.moved(1 if name == "inc" else -1))
    elif len(values) == 1 and name.endswith(("mul", "div")):
        machine.registers["ax"] = machine.registers["dx"] = mixed(machine.get("ax"), first)
    elif len(values) == 1:
        operands[0].write(machine, mixed(first))
    else:
        operands[0].write(machine, _ARITHMETIC.get(name, mixed)(*values[-2:]))


def _on_vectors(machine: Machine, name: str, operands: list[_Operand]) -> None:
    """Compilers use them to move two fields of a structure at once."""
    into, *inputs = operands[:-1] if name in ("pinsrq", "pextrq") else operands
    a, b = [(each.read(machine), each.read(machine, 1)) for each in (into, *inputs)[-2:]]
    halves: tuple[Value, ...]
    if name in _WHOLE_MOVES:
        halves = b
    elif name in ("pextrq", "movhlps") or (name == "movhps" and not into.register):
        halves = b[1:]
    elif name in ("punpcklqdq", "movlhps", "movhps", "pinsrq"):
        halves = a[0], b[0]
    elif name in ("movddup", "pbroadcastq"):
        halves = b[0], b[0]
    elif name.startswith("mov"):
        halves = b[:1]
    else:
        combine = _ARITHMETIC.get(
            {"paddq": "add", "psubq": "sub", "pxor": "xor", "xorps": "xor"}.get(name, ""), mixed
        )
        halves = tuple(map(combine, a, b))
    for half, value in enumerate(halves):
        into.write(machine, value, half)
