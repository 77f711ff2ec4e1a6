"""Follows the paths through the functions that led to an allocation, whether they make it or not.

It enters the calls that were on the stack, and small functions beside them. Of any other call it knows
only the arguments.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from pyprof.instruments.heap.record.pool_code.library import Library
from pyprof.instruments.heap.record.pool_code.machine import Flow, Instruction, Machine
from pyprof.instruments.heap.record.pool_code.values import (
    NEW_BLOCK,
    STACK,
    ZERO,
    Source,
    Unknown,
    Value,
    alone,
    unknown,
)

_MOST_VISITS, _MOST_VISITS_ASIDE = 6, 2
"""Of each way of a branch, before the allocation and again after it. The second is in small functions."""
_SMALL_FUNCTION_BYTES, _MOST_SMALL_CALLS = 400, 2
MODEST_FUNCTION_BYTES = 1200
"""A larger one has had its helpers inlined, and the small functions that it calls are beside the point."""
_NEVER_RETURNS = re.compile(
    r"abort|_?exit|__(assert|stack_chk)_fail|_Unwind_Resume|__cxa_throw|_ZSt\d+__throw_.*"
)
_RESIZES, _TAKES_A_SIZE = re.compile(r"realloc(array)?|mremap"), re.compile(r"[mv]alloc|_Zn[wa]m.*")
_RETURNS_ITS_TARGET = re.compile(r"(__)?mem(set|cpy|move)(_chk)?")
_FILLED_WORDS = 4
"""Of a variable whose address a function is given."""
_LARGEST_ARGUMENT = 1 << 16
"""Of those that come before a size: an alignment, a count, or no address."""


class Call(NamedTuple):
    library: Library
    address: int
    """Of a function, or inside an instruction that calls one."""


@dataclass
class Seen:
    """On any path."""

    steps: int = 0
    is_whole: bool = False
    sizes: set[Value] = field(default_factory=set)
    """That are asked for. A block that is resized has none, as it is no chunk."""
    kept: set[tuple[Value, Value]] = field(default_factory=set)
    """Where a pointer into the new block is stored, and that pointer."""
    linked: set[Value] = field(default_factory=set)
    """What is stored in the new block."""
    passed: set[Value] = field(default_factory=set)
    """To a function, as what it may free or copy."""
    earlier: set[Unknown] = field(default_factory=set)
    """The results of calls that can come before the allocation."""
    spared: list[tuple[dict[Value, Value], frozenset[Value]]] = field(default_factory=list)
    """For each path with no allocation: what it wrote where, and what it used as pointers or returned."""
    asks_again: bool = False
    """A call gave nothing before the allocation, and is made again once the block is kept."""


class _Question(NamedTuple):
    function: int | None
    first_argument: Value


class _Caller(NamedTuple):
    library: Library
    resumes: int
    question: _Question
    stack_pointer: Value
    is_small_call: bool


@dataclass(eq=False)
class _Path:
    library: Library
    at: int
    machine: Machine
    callers: tuple[_Caller, ...] = ()
    has_allocated: bool = False
    has_kept: bool = False
    """It has stored the new block, or handed it to one of the library's functions."""
    pointers: frozenset[Value] = frozenset()
    answer: tuple[_Question, Value] | None = None
    """The call of one of the library's functions that returned last, and its result."""
    refused: frozenset[_Question] = frozenset()
    """The calls that returned null before the allocation."""

    def fork(self, at: int) -> "_Path":
        return replace(self, at=at, machine=self.machine.copy())


class Paths:
    def __init__(self, calls: Sequence[Call], most_steps: int) -> None:
        """The first of `calls` allocates, and the paths begin in the function of the last."""
        self._calls, self._convention = calls, calls[0].library.convention
        self._starts = [library.function_at(address).start for library, address in calls]
        self._visits: Counter[object] = Counter()
        self._seen, self._most_steps = Seen(), most_steps

    def follow(self) -> Seen:
        machine = Machine({self._convention.stack_pointer: alone(STACK)})
        waiting = [_Path(self._calls[-1].library, self._starts[-1], machine)]
        while waiting and self._seen.steps < self._most_steps:
            waiting += self._advance(waiting.pop())
        self._seen.is_whole = not waiting
        return self._seen

    def _advance(self, path: _Path) -> list[_Path]:
        """To the next instruction that has a choice, or goes elsewhere. Returns what goes on from there."""
        machine = path.machine
        while (instruction := path.library.instruction(path.at)).flow is Flow.ON:
            if instruction.effect:
                instruction.effect(machine)
            path.at = instruction.end
            self._seen.steps += 1
            if self._seen.steps >= self._most_steps:
                return [path]
        self._seen.steps += 1
        for address, value in machine.stores:
            path.pointers |= {address, value}
            if path.has_allocated and NEW_BLOCK in value.operands:
                self._seen.kept.add((address, value))
                path.has_kept = True
            if address.sole is NEW_BLOCK:
                self._seen.linked.add(value)
        machine.stores.clear()
        if instruction.flow is Flow.CALL:
            return self._call(path, instruction)
        if instruction.flow is Flow.JUMP:
            return self._jump(path, instruction)
        if instruction.flow is Flow.RETURN:
            return self._return(path)
        return [] if instruction.flow is Flow.STOP else self._choose(path, instruction)

    def _choose(self, path: _Path, instruction: Instruction) -> list[_Path]:
        place, compared = (path.callers, path.at, path.has_allocated), path.machine.compared
        is_followed = not instruction.target or self._is_followed(path, instruction.target)
        taken = path.fork((instruction.target or instruction.end) if is_followed else path.at)
        path.at = instruction.end
        if instruction.effect:
            instruction.effect(taken.machine)
        # Each way gets its turn at going first, and so a share of the visits that follow.
        ways = [taken, path] if self._visits[place, True] % 2 else [path, taken]
        if compared is not None and instruction.flow in (Flow.IF_ZERO, Flow.UNLESS_ZERO):
            zero, other = (taken, path) if instruction.flow is Flow.IF_ZERO else (path, taken)
            may_refuse = path.machine.compared_a_word and not path.has_allocated
            if may_refuse and path.answer and path.answer[1] == compared:
                zero.refused |= {path.answer[0]}
            if not compared.terms or compared.sole is NEW_BLOCK:
                ways = [zero if compared == ZERO else other]
        self._visits.update((place, way is taken) for way in ways)
        most = _MOST_VISITS_ASIDE if path.callers and path.callers[-1].is_small_call else _MOST_VISITS
        ways = [way for way in ways if self._visits[place, way is taken] <= most]
        if taken in ways and not is_followed:
            ways.remove(taken)
            ways += self._jump(taken, instruction)
        return ways

    def _call(self, path: _Path, instruction: Instruction) -> list[_Path]:
        library, (callee, name) = path.library, path.library.callee(instruction)
        within = range(path.at, instruction.end)
        depth = next(
            (n for n, call in enumerate(self._calls) if call.library is library and call.address in within),
            None,
        )
        self._note_arguments(path, callee)
        if depth == 0:
            self._allocate(path, name)
        elif depth and len(path.callers) < len(self._calls) + _MOST_SMALL_CALLS:
            inner = self._calls[depth - 1].library
            start = callee if callee and inner is library else self._starts[depth - 1]
            return self._enter(path, instruction.end, Call(inner, start), False)
        elif callee and self._is_small(path, callee):
            return self._enter(path, instruction.end, Call(library, callee), True)
        else:
            self._pass_over(path, callee, instruction)
        is_last = instruction.end not in library.function_at(path.at) or _NEVER_RETURNS.fullmatch(name)
        path.at = instruction.end
        return [] if is_last else [path]

    def _jump(self, path: _Path, instruction: Instruction) -> list[_Path]:
        if instruction.target and self._is_followed(path, instruction.target):
            path.at = instruction.target
            return [path]
        # Unless the frame is gone, it leads to a switch's case or to cold code. That often ends in a
        # throw, and what lies behind one is no path.
        entered_at = path.callers[-1].stack_pointer if path.callers else alone(STACK)
        is_known = instruction.target or instruction.slot
        if not is_known or path.machine.get(self._convention.stack_pointer) != entered_at:
            return []
        callee, _ = path.library.callee(instruction)
        self._note_arguments(path, callee)
        if callee and (callee in self._starts or self._is_small(path, callee)):
            path.at = callee
            return [path]
        self._pass_over(path, callee, instruction)
        return self._return(path)

    def _is_followed(self, path: _Path, target: int) -> bool:
        function = path.library.function_at(target)
        return path.at in function or (target != function.start and function.start in self._starts)

    def _is_small(self, path: _Path, function: int) -> bool:
        has_room = sum(caller.is_small_call for caller in path.callers) < _MOST_SMALL_CALLS
        has_room &= len(path.library.function_at(path.at)) <= MODEST_FUNCTION_BYTES
        return has_room and 0 < len(path.library.function_at(function)) <= _SMALL_FUNCTION_BYTES

    def _enter(self, path: _Path, resumes: int, callee: Call, is_small_call: bool) -> list[_Path]:
        self._move_stack(path, -self._convention.return_bytes)
        stack_pointer = path.machine.get(self._convention.stack_pointer)
        if (STACK, 1) not in stack_pointer.terms:  # It has switched stacks, as libffi does.
            return []
        question = _Question(callee.address, self._arguments(path)[0])
        path.callers += (_Caller(path.library, resumes, question, stack_pointer, is_small_call),)
        path.library, path.at = callee
        return [path]

    def _return(self, path: _Path) -> list[_Path]:
        result = path.machine.get(self._convention.result)
        path.pointers |= {result}
        if not path.callers:
            if not path.has_allocated:
                self._seen.spared.append((path.machine.written, path.pointers))
            return []
        self._move_stack(path, self._convention.return_bytes)
        path.library, path.at, question, *_ = path.callers[-1]
        path.callers, path.answer = path.callers[:-1], (question, result)
        return [path]

    def _move_stack(self, path: _Path, by_bytes: int) -> None:
        pointer = self._convention.stack_pointer
        path.machine.registers[pointer] = path.machine.get(pointer).moved(by_bytes)

    def _arguments(self, path: _Path) -> list[Value]:
        return [path.machine.get(register) for register in self._convention.arguments]

    def _note_arguments(self, path: _Path, callee: int | None) -> None:
        if path.has_allocated:
            first, second, _ = self._arguments(path)
            self._seen.passed |= {first, second}
            self._seen.asks_again |= path.has_kept and _Question(callee, first) in path.refused

    def _pass_over(self, path: _Path, callee: int | None, instruction: Instruction) -> None:
        first = self._arguments(path)[0]
        path.pointers |= {first}
        if _RETURNS_ITS_TARGET.fullmatch(path.library.callee(instruction).name):
            self._convention.clobber(path.machine, first)
            path.answer = None
            return
        self._seen.passed.add(first)
        result = unknown(Source.RESULT, instruction.target or instruction.slot or path.at, first)
        if not path.has_allocated:
            self._seen.earlier |= result.inside
        for argument in self._arguments(path):
            path.has_kept |= bool(callee) and argument.sole is NEW_BLOCK
            for word in range(_FILLED_WORDS if argument.sole is STACK else 0):
                path.machine.store(argument.moved(8 * word), unknown(Source.RESULT, word, result))
        self._convention.clobber(path.machine, result)
        path.answer = (_Question(callee, first), result) if callee else None

    def _allocate(self, path: _Path, name: str) -> None:
        """With no name, the arguments tell malloc from posix_memalign, mmap and the rest."""
        first, second, third = self._arguments(path)
        self._seen.passed.add(first)
        result = alone(NEW_BLOCK)
        if _RESIZES.fullmatch(name):
            sizes = []
        elif _TAKES_A_SIZE.fullmatch(name):
            sizes = [first]
        elif first.sole and first.sole.source is Source.PLACE:
            path.machine.store(first, result)
            sizes, result = [third], ZERO
        elif not first.terms and first.offset <= _LARGEST_ARGUMENT:
            sizes = [second] if second.terms else [second, first.times(second)]
        else:
            sizes = [first] if first.terms or second.terms else [first, second, first.times(second)]
        self._seen.sizes.update(sizes)
        self._convention.clobber(path.machine, result)
        path.has_allocated, path.answer = True, None
