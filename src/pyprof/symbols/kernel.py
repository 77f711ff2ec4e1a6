"""Names kernel addresses from kallsyms."""

import bisect
import contextlib
import functools
import os
from array import array
from typing import NamedTuple

from pyprof.symbols.names import readable

_MAX_FUNCTION_BYTES = 128 << 10
"""kallsyms gives no sizes. This keeps a module's last function from covering the gap after it."""
_CODE = (b"t", b"T", b"w", b"W")
_ENDS_OF_CODE = (b"_etext", b"_einittext")


class _Table(NamedTuple):
    starts: "array[int]"
    name_offsets: "array[int]"
    names: bytes
    """Each ends with a zero byte. The one at offset 0 is empty, and stands for what is not code."""


class KernelSymbols:
    """Reads the list once, at the first lookup."""

    def __init__(self, path: str = "/proc/kallsyms") -> None:
        self._path = path

    def name(self, address: int) -> str | None:
        """None outside the kernel's code, and where the kernel hides its addresses from this user."""
        starts, name_offsets, names = self._table
        index = bisect.bisect_right(starts, address) - 1
        if index < 0 or address - starts[index] >= _MAX_FUNCTION_BYTES:
            return None
        offset = name_offsets[index]
        return readable(os.fsdecode(names[offset : names.index(0, offset)])) or None

    @functools.cached_property
    def _table(self) -> _Table:
        names = bytearray(1)
        # One integer a symbol sorts in little memory. Of the aliases at an address, the best comes last.
        rows = []
        with contextlib.suppress(OSError), open(self._path, "rb") as file:
            for line in file:
                address, kind, name = line.split()[:3]
                if not (start := int(address, 16)):
                    continue
                if kind in _CODE and name not in _ENDS_OF_CODE:
                    rows.append(start << 33 | (not name.startswith(b"_")) << 32 | len(names))
                    names += name + b"\0"
                else:
                    rows.append(start << 33)
        rows.sort()
        starts = array("Q", (row >> 33 for row in rows))
        return _Table(starts, array("I", (row & 0xFFFFFFFF for row in rows)), bytes(names))
