"""Writes a remote object much as repr would, from its memory alone, and within a fixed length."""

import struct
from collections.abc import Iterable, Iterator

from pyprof.remote.memory import UnreadableError
from pyprof.remote.objects import PYTHON_2_7, Objects

MOST_CHARACTERS = 200
UNREADABLE = "<unreadable>"

_MOST_DEPTH = 4
_MOST_DIGITS = 20
_LEFT_OUT = "..."
_SINGLETONS = {"NoneType": "None", "ellipsis": "Ellipsis", "NotImplementedType": "NotImplemented"}
_NUMPY_SCALARS = {
    **dict.fromkeys(("numpy.bool", "numpy.bool_"), "?"),
    **{f"numpy.float{16 << power}": code for power, code in enumerate("efd")},
    **{f"numpy.int{8 << power}": code for power, code in enumerate("bhiq")},
    **{f"numpy.uint{8 << power}": code for power, code in enumerate("BHIQ")},
}
_BRACKETS = {"list": "[]", "tuple": "()", "dict": "{}", "set": "{}", "frozenset": "{}"}


def shown(objects: Objects, address: int) -> str:
    """At most MOST_CHARACTERS long. A value that was cut ends in three dots."""
    text = ""
    for piece in _Writer(objects).pieces(address, ()):
        if len(text := text + piece) > MOST_CHARACTERS:
            return text[: MOST_CHARACTERS - len(_LEFT_OUT)] + _LEFT_OUT
    return text


class _Writer:
    """Pieces are made only as they are wanted, so a huge value costs no more than a short one."""

    def __init__(self, objects: Objects) -> None:
        self._objects = objects

    def pieces(self, address: int, outer: tuple[int, ...]) -> Iterator[str]:
        try:
            kind = self._objects.type_of(address)
            base = (
                "dict" if kind.built_in.startswith("collections.") and "dict" in kind.bases else kind.built_in
            )
            if base not in _BRACKETS:
                yield self._scalar(address, base) or f"<{kind.name} at {address:#x}>"
                return
            is_wrapped = kind.name != base or base == "frozenset"
            yield f"{kind.name.rpartition('.')[2]}(" * is_wrapped
            yield from self._container(address, base, outer)
            yield ")" * is_wrapped
        except UnreadableError:
            yield UNREADABLE

    def _container(self, address: int, base: str, outer: tuple[int, ...]) -> Iterator[str]:
        objects, opening, closing = self._objects, _BRACKETS[base][0], _BRACKETS[base][1]
        if address in outer or len(outer) >= _MOST_DEPTH:
            yield opening + _LEFT_OUT + closing
            return
        rows: Iterable[tuple[int, ...]]
        if base == "dict":
            rows, length = objects.entries(address), objects.dict_length(address)
        elif base.endswith("set"):
            rows, length = zip(objects.members(address)), objects.field(address, 8)
            if not length:
                yield "set()" * (objects.type_name(address) == "set")
                return
        else:
            rows, length = zip(objects.items(address, MOST_CHARACTERS)), objects.length(address)
        yield opening
        count = 0
        for count, row in enumerate(rows, 1):
            for position, item in enumerate(row):
                yield ": " if position else ", " * (count > 1)
                yield from self.pieces(item, (*outer, address))
        if count < length:
            yield ", " * (count > 0) + _LEFT_OUT
        yield "," * (base == "tuple" and length == 1) + closing

    def _scalar(self, address: int, base: str) -> str | None:
        objects, is_2_7 = self._objects, self._objects.minor == PYTHON_2_7
        match base:
            case "bool":
                return repr(bool(objects.integer(address)))
            case "int" | "long":
                number = objects.integer(address, _MOST_DIGITS)
                return f"<int of over {30 * _MOST_DIGITS} bits>" if number is None else repr(number)
            case "float":
                return repr(self._unpack("d", address)[0])
            case "complex":
                return repr(complex(*self._unpack("dd", address)))
            case "str" if is_2_7:
                return repr(objects.bytes(address, MOST_CHARACTERS))[1:]
            case "str" | "unicode":
                return "u" * is_2_7 + repr(objects.string(address, MOST_CHARACTERS))
            case "bytes":
                return repr(objects.bytes(address, MOST_CHARACTERS))
            case "bytearray":
                size_bytes = min(objects.length(address), MOST_CHARACTERS)
                return repr(bytearray(objects.memory.read(objects.field(address, 24), size_bytes)))
            case "type":
                return f"<class '{objects.as_type(address).name}'>"
            case "instance" if is_2_7:
                return f"<{objects.name(objects.field(objects.field(address), 16))} at {address:#x}>"
            case "numpy.ndarray":
                dimensions = min(objects.memory.signed(address + objects.header + 8, 4), 64)
                shape = tuple(objects.memory.words(objects.field(address, 16), dimensions))
                return f"<numpy.ndarray of shape {shape} at {address:#x}>"
        if code := _NUMPY_SCALARS.get(base):
            return repr(self._unpack(code, address)[0])
        return _SINGLETONS.get(base)

    def _unpack(self, code: str, address: int) -> tuple[float, ...]:
        return struct.unpack(
            code, self._objects.memory.read(address + self._objects.header, struct.calcsize(code))
        )
