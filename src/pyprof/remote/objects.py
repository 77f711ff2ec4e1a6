"""Reads CPython's objects, of 2.7 and 3.6 to 3.15, by their addresses.

Offsets are from each version's headers, and count from the end of an object's header, which is longer in a
free-threaded build. Every size comes from the target and is bounded before use. Any method may raise
UnreadableError, and none raises anything else, whatever the memory holds.
"""

import contextlib
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from pyprof.remote.memory import Memory, UnreadableError

PYTHON_2_7 = 0
"""As a minor version, so that it counts as the oldest."""
MOST_ENTRIES = 20_000
"""Of a dict or a set, in one reading."""

_MOST_BASES = 32
_MOST_NAME_CHARACTERS = 200
_TYPE_NAME, _TYPE_BASIC_SIZE, _TYPE_FLAGS, _TYPE_BASE, _TYPE_DICT_OFFSET = 8, 16, 152, 240, 272
_INLINE_VALUES, _MANAGED_DICT, _HEAP_TYPE, _IS_TYPE = 1 << 2, 1 << 4, 1 << 9, 1 << 31
_DIGIT_BITS = 30
_ENCODINGS = {1: "latin-1", 2: "utf-16-le", 4: "utf-32-le"}


class Layout(NamedTuple):
    """Some fields of the walker's `struct python_layout`, in its order."""

    minor: int
    thread_native_id: int
    frame_size: int
    frame_code: int
    frame_instruction: int
    frame_copy: int
    code_file: int
    code_bytecode: int
    code_copies: int
    object_length: int
    bytes_data: int
    string_state: int
    string_kind_shift: int
    string_ascii_data: int
    string_data: int


class Type(NamedTuple):
    address: int
    name: str
    flags: int
    bases: tuple[str, ...]
    """The names of the type and of the bases that decide its layout, down to `object`."""
    built_in: str
    """The first of those that is no class made at run time: "dict" for a Counter, "object" for most."""


class Objects:
    def __init__(self, memory: Memory, layout: Layout) -> None:
        self.memory = memory
        self.layout = layout
        self.minor = layout.minor
        self.header = layout.object_length
        self._types: dict[int, Type] = {}
        self._names: dict[int, str] = {}

    def field(self, address: int, offset: int = 0) -> int:
        return self.memory.word(address + self.header + offset)

    def type_of(self, address: int) -> Type:
        if address % 8:
            raise UnreadableError
        kind = self.memory.word(address + self.header - 8)
        return self._types.get(kind) or self.as_type(kind)

    def type_name(self, address: int) -> str:
        """Nothing, for what is no object."""
        try:
            return self.type_of(address).name
        except UnreadableError:
            return ""

    def as_type(self, address: int) -> Type:
        if not (found := self._types.get(address)):
            if len(self._types) >= MOST_ENTRIES:
                self._types.clear()
            found = self._types[address] = self._read_type(address)
        return found

    def _read_type(self, address: int) -> Type:
        if not self.field(self.field(address, -8), _TYPE_FLAGS) & _IS_TYPE:
            raise UnreadableError
        names, built_in, base = [], [], address
        while base:
            name = self.memory.c_string(self.field(base, _TYPE_NAME), _MOST_NAME_CHARACTERS)
            names.append(name.decode(errors="replace"))
            if not self.field(base, _TYPE_FLAGS) & _HEAP_TYPE:
                built_in.append(names[-1])
            if len(names) > _MOST_BASES:
                raise UnreadableError
            base = self.field(base, _TYPE_BASE)
        if not built_in:
            raise UnreadableError
        return Type(address, names[0], self.field(address, _TYPE_FLAGS), tuple(names), built_in[0])

    def length(self, address: int) -> int:
        """Of a str, bytes, list, tuple or dict."""
        if (length := self.field(address)) >> 48:
            raise UnreadableError
        return length

    def string(self, address: int, most_characters: int) -> str:
        """The start of a str. That of 2.7 is bytes, and is taken as UTF-8."""
        count, layout = min(self.length(address), most_characters), self.layout
        if self.minor == PYTHON_2_7:
            if self.type_of(address).built_in == "unicode":
                return self._unicode_2_7(address, count)
            return self.bytes(address, count).decode(errors="surrogateescape")
        state = self.memory.word(address + layout.string_state) >> layout.string_kind_shift
        width, is_compact, is_ascii = state & 7, state & 8, state & 16
        data = address + (layout.string_ascii_data if is_compact and is_ascii else layout.string_data)
        return self._characters(data if is_compact else self.memory.word(data), count, width)

    def _unicode_2_7(self, address: int, count: int) -> str:
        """A build has characters of two bytes or of four. Read as four, two make a number that is none."""
        with contextlib.suppress(UnreadableError):
            return self._characters(self.field(address, 8), count, 4)
        return self._characters(self.field(address, 8), count, 2)

    def _characters(self, address: int, count: int, width: int) -> str:
        try:
            return self.memory.read(address, count * width).decode(_ENCODINGS[width], "surrogatepass")
        except (KeyError, UnicodeError):
            raise UnreadableError from None

    def name(self, address: int) -> str | None:
        """A str that is unlikely to be freed, as a variable's name is. None for any other object."""
        if (name := self._names.get(address)) is None and self.type_of(address).built_in in (
            "str",
            "unicode",
        ):
            if len(self._names) >= MOST_ENTRIES:
                self._names.clear()
            name = self._names[address] = self.string(address, _MOST_NAME_CHARACTERS)
        return name

    def bytes(self, address: int, most_bytes: int) -> bytes:
        return self.memory.read(address + self.layout.bytes_data, min(self.length(address), most_bytes))

    def integer(self, address: int, most_digits: int = 3) -> int | None:
        """None if it is no int, or has more digits than this, of 30 bits each."""
        built_in = self.type_of(address).built_in
        if built_in not in ("int", "long", "bool"):
            return None
        size = self.memory.signed(address + self.header)
        if self.minor == PYTHON_2_7 and built_in != "long":
            return size
        count, sign = (size >> 3, 1 - (size & 3)) if self.minor >= 12 else (abs(size), -1 if size < 0 else 1)
        if count > most_digits:
            return None
        digits = memoryview(self.memory.read(address + self.header + 8, 4 * count)).cast("I")
        return sign * sum(digit << _DIGIT_BITS * place for place, digit in enumerate(digits))

    def items(self, address: int, most: int) -> list[int]:
        """The first of a list or a tuple."""
        if self.type_of(address).built_in == "list":
            start = self.field(address, 8)
        else:
            start = address + self.header + (16 if self.minor >= 14 else 8)  # From 3.14 its hash comes first.
        return self.memory.words(start, min(self.length(address), most))

    def members(self, address: int) -> Iterator[int]:
        """Those of a set."""
        slots, table = self.field(address, 16) + 1, self.field(address, 24)
        for entry in range(table, table + 16 * min(slots, MOST_ENTRIES), 16):
            first, second = self.memory.words(entry, 2)
            if self.minor != PYTHON_2_7:
                if first and second != 2**64 - 1:  # That hash marks one that was removed.
                    yield first
            elif second and not (
                self.type_name(second) == "str" and self.string(second, 12) == "<dummy key>"
            ):
                yield second

    def dict_length(self, address: int) -> int:
        return self.length(address + 8 * (self.minor == PYTHON_2_7))

    def entries(self, address: int) -> Iterator[tuple[int, int]]:
        """A dict's keys and values."""
        if self.minor != PYTHON_2_7:
            return self._entries(self.field(address, 16), self.field(address, 24))
        slots, table = self.field(address, 16) + 1, self.field(address, 24)
        pairs = (self.memory.words(table + 24 * index + 8, 2) for index in range(min(slots, MOST_ENTRIES)))
        return ((key, value) for key, value in pairs if value)

    def _entries(self, keys: int, values: int) -> Iterator[tuple[int, int]]:
        """`values` is 0 if they lie beside their keys.

        An entry starts with a hash unless all keys are str.
        """
        if self.minor >= 11:
            index_bits, has_only_strings = self.memory.read(keys + 9, 2)
            stride = 16 if has_only_strings else 24
            first, count = keys + 32 + (1 << index_bits) + stride - 16, self.memory.word(keys + 24)
        else:
            size, stride, count = self.memory.word(keys + 8), 24, self.memory.word(keys + 32)
            first = keys + 40 + size * (1 if size <= 0xFF else 2 if size <= 0xFFFF else 4) + 8
        start = values + 8 * (self.minor >= 13)
        if values and self.minor >= 13:
            count = min(count, self.memory.read(values, 1)[0])  # Its capacity.
        for index in range(min(count, MOST_ENTRIES)):
            entry = first + index * stride
            if value := self.memory.word(start + 8 * index if values else entry + 8):
                yield self.memory.word(entry), value

    def named_entries(self, address: int, most: int = MOST_ENTRIES) -> dict[str, int]:
        """Those of a dict whose keys are str, as a module's globals."""
        return self._by_name(self._dict_entries(address), most)

    def _dict_entries(self, address: int) -> Iterator[tuple[int, int]]:
        if self.type_of(address).built_in != "dict":
            raise UnreadableError
        return self.entries(address)

    def _by_name(self, entries: Iterator[tuple[int, int]], most: int) -> dict[str, int]:
        return {name: value for key, value in islice(entries, most) if (name := self.name(key))}

    def attributes(self, address: int, most: int = 200) -> dict[str, int]:
        """The __dict__ of an instance, a module or a class."""
        return self._by_name(self._attribute_entries(address), most)

    def _attribute_entries(self, address: int) -> Iterator[tuple[int, int]]:
        """Until its __dict__ is asked for, an instance has only values."""
        kind = self.type_of(address)
        if kind.name in ("instance", "classobj") and self.minor == PYTHON_2_7:
            return self._dict_entries(self.field(address, 8))
        if self.minor < 11 or not kind.flags & _MANAGED_DICT:
            offset = self.memory.signed(kind.address + self.header + _TYPE_DICT_OFFSET)
            found = self.memory.word(address + offset) if offset > 0 else 0
            return self._dict_entries(found) if found else iter(())
        found, values = self.memory.word(address - (8 if self.header > 16 else 24)), 0
        if self.minor == 12 and found & 1:
            values = found + 1
        elif found:
            return self._dict_entries(found)
        elif self.minor == 11:
            values = self.memory.word(address - 32)
        elif self.minor >= 13 and kind.flags & _INLINE_VALUES:
            values = address + self.field(kind.address, _TYPE_BASIC_SIZE)
        shared_keys = 856 if self.minor == 11 else 864 if self.minor < 15 else 872
        return self._entries(self.field(kind.address, shared_keys), values) if values else iter(())

    def attribute(self, address: int, *names: str) -> int:
        """The first of these that the object itself has, or 0."""
        found = {}
        with contextlib.suppress(UnreadableError):
            for key, value in islice(self._attribute_entries(address), MOST_ENTRIES) if names else ():
                if (name := self.name(key)) == names[0]:
                    return value
                found[name] = value
            return next((found[name] for name in names if name in found), 0)
        return 0

    def bound_to(self, address: int) -> int:
        """The object that a method is bound to. Anything else is returned as it is."""
        is_method = self.type_name(address) in ("method", "instancemethod", "builtin_function_or_method")
        return self.field(address, 8) if is_method or self.type_name(address) == "builtin_method" else address
