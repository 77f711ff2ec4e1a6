"""The registers and the memory on one path through some code, and the instructions that change them."""

from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

from pyprof.instruments.heap.record.pool_code.values import STACK, ZERO, Source, Value, content, unknown


class Machine:
    def __init__(self, registers: dict[str, Value]) -> None:
        self.registers = registers
        self.stack: dict[Value, Value] = {}
        self.written: dict[Value, Value] = {}
        """By address, outside the stack. Two addresses that are spelt differently are taken to differ."""
        self.stores: list[tuple[Value, Value]] = []
        """The addresses and values that were added to `written` since this was last emptied."""
        self.compared: Value | None = None
        """With zero, by the last instruction that set the flags."""
        self.compared_a_word = False
        """It was as wide as a pointer, which a status or a truth value is not."""

    def copy(self) -> "Machine":
        other = Machine(self.registers.copy())
        other.stack, other.written, other.compared = self.stack.copy(), self.written.copy(), self.compared
        other.compared_a_word = self.compared_a_word
        return other

    def get(self, register: str) -> Value:
        return self.registers.get(register) or unknown(Source.CALLER, register)

    def load(self, address: Value) -> Value:
        return self.stack.get(address) or self.written.get(address) or content(address)

    def store(self, address: Value, value: Value) -> None:
        if (STACK, 1) in address.terms:
            self.stack[address] = value
        else:
            self.written[address] = value
            self.stores.append((address, value))


class Flow(Enum):
    ON = auto()
    EITHER = auto()
    """It may or may not have its effect."""
    CALL = auto()
    JUMP = auto()
    BRANCH = auto()
    IF_ZERO = auto()
    UNLESS_ZERO = auto()
    RETURN = auto()
    STOP = auto()


Effect = Callable[[Machine], None]


class Instruction(NamedTuple):
    end: int
    flow: Flow
    effect: Effect | None = None
    target: int | None = None
    slot: int | None = None
    """Where the target is read from, if that is a fixed place."""


class Convention(NamedTuple):
    stack_pointer: str
    arguments: tuple[str, ...]
    """The first three."""
    result: str
    scratch: tuple[str, ...]
    """What a call need not preserve."""
    return_bytes: int
    """What a call pushes."""

    def clobber(self, machine: Machine, result: Value) -> None:
        machine.registers.update(dict.fromkeys(self.scratch, unknown(Source.MIXTURE, None, ZERO)))
        machine.registers[self.result], machine.compared = result, None
