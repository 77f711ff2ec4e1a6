"""The variables and the value stack of a Python frame, by its address. Methods may raise UnreadableError."""

from collections.abc import Iterator
from typing import NamedTuple

from pyprof.remote.memory import UnreadableError
from pyprof.remote.objects import MOST_ENTRIES, PYTHON_2_7, Objects

_MOST_VARIABLES = 1024
_MOST_TABLE_BYTES = 1 << 16
_MOST_DEPTH = 256
_IN_CELL = 0x40 | 0x80
"""CO_FAST_CELL and CO_FAST_FREE."""
_TAGS = _TAGGED_INT = 3
_BLOCKS, _BLOCK_BYTES, _BLOCK_LEVEL = 20, 12, 8


class RemoteFrame(NamedTuple):
    address: int
    offset: int
    """Of its instruction, in the bytecode."""


class Code(NamedTuple):
    variables: tuple[str, ...]
    """The names of a frame's slots, which its value stack follows."""
    cells: frozenset[int]
    """The slots that hold a cell, with the value inside."""


class Frames:
    def __init__(self, objects: Objects) -> None:
        self.objects = objects
        self._memory = objects.memory
        self._layout = objects.layout
        self._has_frame_objects = objects.minor < 11
        self._codes: dict[int, Code] = {}
        self._depths: dict[tuple[int, int], int] = {}

    def code_address(self, frame: RemoteFrame) -> int:
        return self._memory.word(frame.address + self._layout.frame_code) & ~_TAGS

    def variables(self, frame: RemoteFrame) -> dict[str, int]:
        """The addresses of the values of the arguments and other variables that have one, in their order."""
        code = self._code(frame)
        slots = self._slots(self._stack_start(frame, code) - 8 * len(code.variables), len(code.variables))
        found = {}
        for index, (name, value) in enumerate(zip(code.variables, slots, strict=True)):
            if value and index in code.cells and self.objects.type_name(value) == "cell":
                value = self.objects.field(value)
            if value:
                found[name] = value
        return found

    def globals(self, frame: RemoteFrame) -> int:
        """The address of their dict."""
        minor = self.objects.minor
        return self._memory.word(frame.address + (48 if minor < 11 else 8 if minor == 11 else 24))

    def names_used(self, frame: RemoteFrame) -> set[str]:
        """The globals and attributes that its code mentions."""
        return self._names_in(self.code_address(frame))

    def names_used_by(self, function: int) -> set[str]:
        return self._names_in(self.objects.field(function, 32 if self.objects.minor >= 10 else 0))

    def _names_in(self, code: int) -> set[str]:
        offset = self._layout.code_bytecode + 16 if self._has_frame_objects else self.objects.header + 16
        return set(self._names(self._memory.word(code + offset)))

    def block_values(self, frame: RemoteFrame) -> list[int]:
        """What the `with`, `try` and `for` statements around its instruction keep, such as each __exit__.

        A running frame does not record how deep its stack is. But an exception would unwind it to a known
        depth, so all that lies below that is alive.
        """
        depth = self._block_level(frame) if self._has_frame_objects else self._handler_depth(frame)
        return self.stack_slots(frame, min(depth, _MOST_DEPTH)) if depth > 0 else []

    def stack_slots(self, frame: RemoteFrame, count: int) -> list[int]:
        """The bottom of its value stack. Past the top there are stale pointers, and other frames."""
        return list(filter(None, self._slots(self._stack_start(frame, self._code(frame)), count)))

    def of_generator(self, generator: int) -> RemoteFrame:
        if self._has_frame_objects:
            return RemoteFrame(self.objects.field(generator), 0)
        frame = RemoteFrame(generator + self.objects.header + (64 if self.objects.minor == 11 else 56), 0)
        instruction = self._memory.word(frame.address + self._layout.frame_instruction)
        return frame._replace(offset=instruction - self._bytecode_start(frame))

    def _bytecode_start(self, frame: RemoteFrame) -> int:
        """In a free-threaded build each thread may run a copy of its own."""
        code, layout = self.code_address(frame), self._layout
        if layout.frame_copy and (copy := self._memory.signed(frame.address + layout.frame_copy, 4)):
            return self._memory.word(self._memory.word(code + layout.code_copies) + 8 + 8 * copy)
        return code + layout.code_bytecode

    def _slots(self, address: int, count: int) -> list[int]:
        """From 3.14 a slot's lowest bits are tags, and a loop's index may be there in place of a pointer."""
        words = self._memory.words(address, count)
        return [0 if word & _TAGS == _TAGGED_INT else word & ~_TAGS for word in words]

    def _stack_start(self, frame: RemoteFrame, code: Code) -> int:
        if self._has_frame_objects:
            return self._memory.word(frame.address + 64)
        return frame.address + self._layout.frame_size + 8 * len(code.variables)

    def _block_level(self, frame: RemoteFrame) -> int:
        """The number of blocks follows the instruction and the line.

        Python 3 has a flag before the blocks.
        """
        count_at = frame.address + self._layout.frame_instruction + 8
        if not 0 < (count := self._memory.signed(count_at, 4)) <= _BLOCKS:
            return 0
        blocks = count_at + (4 if self.objects.minor == PYTHON_2_7 else 8)
        return self._memory.signed(blocks + (count - 1) * _BLOCK_BYTES + _BLOCK_LEVEL, 4)

    def _handler_depth(self, frame: RemoteFrame) -> int:
        """See CPython's InternalDocs/exception_handling.md. The table counts in code units of two bytes."""
        key = self.code_address(frame), frame.offset // 2
        if (depth := self._depths.get(key)) is None:
            numbers = _varints(self.objects.bytes(self.objects.field(key[0], 24), _MOST_TABLE_BYTES))
            entries = zip(numbers, numbers, numbers, numbers, strict=False)
            depths = (last >> 1 for start, length, _, last in entries if 0 <= key[1] - start < length)
            depth = self._depths[key] = next(depths, 0)
        return depth

    def _code(self, frame: RemoteFrame) -> Code:
        if not (code := self._codes.get(address := self.code_address(frame))):
            if self.objects.type_name(address) != "code":
                raise UnreadableError
            if len(self._codes) >= MOST_ENTRIES:
                self._codes.clear()
            code = self._codes[address] = self._read_code(address)
        return code

    def _read_code(self, code: int) -> Code:
        if self._has_frame_objects:
            plain, free, cells = map(
                self._names, self._memory.words(code + self._layout.code_bytecode + 24, 3)
            )
            names = (*plain, *cells, *free)
            return Code(names, frozenset(range(len(plain), len(names))))
        tuple_of_names, kinds = self._memory.words(code + self._layout.code_file - 16, 2)
        in_cells = (
            index for index, kind in enumerate(self.objects.bytes(kinds, _MOST_VARIABLES)) if kind & _IN_CELL
        )
        return Code(self._names(tuple_of_names), frozenset(in_cells))

    def _names(self, address: int) -> tuple[str, ...]:
        if self.objects.type_name(address) != "tuple" or self.objects.length(address) > _MOST_VARIABLES:
            raise UnreadableError
        return tuple(self.objects.name(each) or "?" for each in self.objects.items(address, _MOST_VARIABLES))


def _varints(table: bytes) -> Iterator[int]:
    """Six bits a byte, the highest first. The seventh says that more follow."""
    number = 0
    for byte in table:
        number = (number << 6 | byte & 63) & 0xFFFFFFFF
        if not byte & 64:
            yield number
            number = 0
