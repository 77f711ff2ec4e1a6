"""What a register or a word of memory holds, as a sum of unknowns."""

from enum import Enum, auto
from functools import cache
from typing import NamedTuple

_LARGEST_ALIGNMENT = 1 << 16
_MOST_TERMS, _MOST_INSIDE = 16, 100
"""A long computation, such as a hash, would otherwise take the square of its length in time and memory."""


class Source(Enum):
    CALLER = auto()
    """What a register held on entry."""
    PLACE = auto()
    """The address of the stack, of a library, or of the thread's own storage."""
    MEMORY = auto()
    """What a word held before the code wrote to it."""
    RESULT = auto()
    MIXTURE = auto()
    NEW_BLOCK = auto()


class Unknown:
    """Equal ones are the same object."""

    def __init__(self, source: Source, label: object, inputs: tuple["Value", ...]) -> None:
        self.source, self.label, self.inputs = source, label, inputs
        self.inside: frozenset[Unknown] = frozenset({self}).union(*(each.inside for each in inputs))
        self.operands: frozenset[Unknown] = frozenset({self})
        """What it was computed from, without the addresses that those were read at."""
        if source is Source.MIXTURE:
            self.operands = self.operands.union(*(each.operands for each in inputs))
        if len(self.inside) > _MOST_INSIDE:
            self.inside = self.operands = frozenset({self})


class Value(NamedTuple):
    terms: frozenset[tuple[Unknown, int]] = frozenset()
    """Each with its factor."""
    offset: int = 0

    @property
    def inside(self) -> frozenset[Unknown]:
        return frozenset[Unknown]().union(*(term.inside for term, _ in self.terms))

    @property
    def operands(self) -> frozenset[Unknown]:
        return frozenset[Unknown]().union(*(term.operands for term, _ in self.terms))

    @property
    def sole(self) -> Unknown | None:
        """The unknown that it is, but for the offset."""
        return next((term for term, factor in self.terms if factor == len(self.terms) == 1), None)

    def moved(self, by: int) -> "Value":
        return Value(self.terms, _signed(self.offset + by))

    def plus(self, other: "Value", times: int = 1) -> "Value":
        if not other.terms:
            return self.moved(times * other.offset)
        factors = dict(self.terms)
        for term, factor in other.terms:
            factors[term] = _signed(factors.get(term, 0) + times * factor)
        terms = frozenset(pair for pair in factors.items() if pair[1])
        total = Value(terms, _signed(self.offset + times * other.offset))
        return total if len(terms) <= _MOST_TERMS else mixed(total)

    def times(self, other: "Value") -> "Value":
        if self.terms and other.terms:
            return mixed(self, other)
        return ZERO.plus(self, other.offset) if self.terms else ZERO.plus(other, self.offset)

    def masked(self, mask: "Value") -> "Value":
        """What is being aligned is taken to be so already, but for its offset."""
        if not self.terms and not mask.terms:
            return constant(self.offset & mask.offset)
        if not mask.terms and -_LARGEST_ALIGNMENT <= mask.offset < 0:
            return Value(self.terms, self.offset & mask.offset)
        return mixed(self, mask)


def _signed(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


def constant(number: int) -> Value:
    return Value(offset=_signed(number))


@cache
def _unknown(source: Source, label: object, inputs: tuple[Value, ...]) -> Value:
    return alone(Unknown(source, label, inputs))


def unknown(source: Source, label: object = None, *inputs: Value) -> Value:
    return _unknown(source, label, inputs)


def alone(term: Unknown) -> Value:
    return Value(frozenset({(term, 1)}))


def mixed(*inputs: Value) -> Value:
    return unknown(Source.MIXTURE, None, *inputs)


def content(address: Value) -> Value:
    return unknown(Source.MEMORY, None, address)


def forget_unknowns() -> None:
    _unknown.cache_clear()


ZERO = Value()
STACK = Unknown(Source.PLACE, "stack", ())
NEW_BLOCK = Unknown(Source.NEW_BLOCK, None, ())
