"""The program that looks addresses up in DWARF that is spread over several files, with elfutils' libdw.

`spread_dwarf` runs it in a process of its own, which is all that a damaged file can end. It imports nothing
from pyprof. It reads a request in JSON, and writes each address's frames and the .dwo files that it missed.
"""

import bisect
import contextlib
import ctypes
import json
import os
import resource
import signal
import sys
from collections.abc import Iterator
from ctypes import byref, c_char_p, c_int, c_ssize_t, c_uint8, c_uint64, c_void_p

EXIT_NO_LIBRARY = 5

_LIFETIME_S = 90
_UNIT_SKELETON = 4
_TAG_INLINED_SUBROUTINE = 0x1D
_AT_NAME, _AT_COMP_DIR, _AT_CALL_FILE, _AT_CALL_LINE = 0x03, 0x1B, 0x58, 0x59
_SYMBOL_ATTRIBUTES = (0x6E, 0x2007, _AT_NAME)
_DWO_NAME_ATTRIBUTES = (0x76, 0x2130)
_MAX_DEPTH = 256

Frame = tuple[str, str | None, int | None]
_Die = c_void_p * 4
"""Dwarf_Die. Dwarf_Attribute fits in one too."""
_VISITOR = ctypes.CFUNCTYPE(c_int, c_void_p, c_void_p)


class Reader:
    def __init__(self, library: ctypes.CDLL, descriptor: int, shared_descriptor: int | None) -> None:
        self._dw = library
        for name in "begin", "attr_integrate", "getsrc_die":
            getattr(library, f"dwarf_{name}").restype = c_void_p
        for name in "formstring", "linesrc", "filesrc":
            getattr(library, f"dwarf_{name}").restype = c_char_p
        library.dwarf_ranges.restype = library.dwarf_getfuncs.restype = c_ssize_t
        self._dwarf = c_void_p(library.dwarf_begin(descriptor, 0))
        if not self._dwarf:
            sys.exit(1)
        if shared_descriptor is not None:
            library.dwarf_setalt(self._dwarf, c_void_p(library.dwarf_begin(shared_descriptor, 0)))
        self.missing: list[str] = []

    def look_up(self, addresses: list[int]) -> Iterator[tuple[int, list[Frame]]]:
        """The addresses are sorted."""
        for unit, split, is_skeleton in self._units():
            if not (inside := self._within(unit, addresses)):
                continue
            if is_skeleton and not split[0]:
                self.missing.append(self._text(unit, *_DWO_NAME_ATTRIBUTES))
            functions = self._functions(split if is_skeleton and split[0] else unit, inside)
            for address in inside:
                yield address, self._frames(unit, functions.get(address), address)

    def _units(self) -> Iterator[tuple["ctypes.Array[c_void_p]", "ctypes.Array[c_void_p]", bool]]:
        cursor, kind, unit = c_void_p(), c_uint8(), _Die()
        while not self._dw.dwarf_get_units(self._dwarf, cursor, byref(cursor), None, byref(kind), unit, None):
            split = _Die()
            if kind.value == _UNIT_SKELETON:
                self._dw.dwarf_cu_info(cursor, None, None, None, split, None, None, None)
            yield unit, split, kind.value == _UNIT_SKELETON

    def _within(self, die: object, addresses: list[int]) -> list[int]:
        base, start, end, at = c_uint64(), c_uint64(), c_uint64(), 0
        found = []
        while (at := self._dw.dwarf_ranges(die, c_ssize_t(at), byref(base), byref(start), byref(end))) > 0:
            if start.value > 1:  # A linker leaves the code that it discards at address 0 or 1.
                first, after = (bisect.bisect_left(addresses, each.value) for each in (start, end))
                found += addresses[first:after]
        return sorted(set(found))

    def _functions(self, unit: object, addresses: list[int]) -> dict[int, object]:
        found: dict[int, object] = {}

        def visit(die: int, _: int) -> int:
            for address in self._within(c_void_p(die), addresses):
                found[address] = _Die.from_buffer_copy(ctypes.string_at(die, ctypes.sizeof(_Die)))
            return 0

        self._dw.dwarf_getfuncs(unit, _VISITOR(visit), None, c_ssize_t(0))
        return found

    def _frames(self, unit: object, function: object, address: int) -> list[Frame]:
        folder, frames = self._text(unit, _AT_COMP_DIR), list[Frame]()

        def add(die: object, file: bytes | None, line: int) -> None:
            symbol = self._text(die, *_SYMBOL_ATTRIBUTES) if die else ""
            frames.append((symbol, os.path.join(folder, os.fsdecode(file)) if file else None, line or None))

        files = c_void_p()
        self._dw.dwarf_getsrcfiles(unit, byref(files), None)
        for call in self._inlined_calls(function, address) if function else ():
            file = self._dw.dwarf_filesrc(files, c_uint64(self._number(call, _AT_CALL_FILE)), None, None)
            add(function, file, self._number(call, _AT_CALL_LINE))
            function = call
        row, line = c_void_p(self._dw.dwarf_getsrc_die(unit, c_uint64(address))), c_int()
        self._dw.dwarf_lineno(row, byref(line))
        add(function, self._dw.dwarf_linesrc(row, None, None), line.value)
        return frames

    def _inlined_calls(self, scope: object, address: int) -> Iterator[object]:
        """Outermost first."""
        for _ in range(_MAX_DEPTH):
            child = _Die()
            status = self._dw.dwarf_child(scope, child)
            while not status and self._dw.dwarf_haspc(child, c_uint64(address)) != 1:
                status = self._dw.dwarf_siblingof(child, child)
            if status:
                return
            if self._dw.dwarf_tag(scope := child) == _TAG_INLINED_SUBROUTINE:
                yield scope

    def _text(self, die: object, *attributes: int) -> str:
        for attribute in attributes:
            found = c_void_p(self._dw.dwarf_attr_integrate(die, attribute, room := _Die()))
            if found and (text := self._dw.dwarf_formstring(room)):
                return os.fsdecode(text)
        return ""

    def _number(self, die: object, attribute: int) -> int:
        number = c_uint64()
        if self._dw.dwarf_attr_integrate(die, attribute, room := _Die()):
            self._dw.dwarf_formudata(room, byref(number))
        return number.value


def _become_target(root: int, uid: int, gid: int, groups: list[int]) -> None:
    """libdw opens .dwo files itself, by names that the target chose."""
    if os.geteuid() == 0:
        with contextlib.suppress(PermissionError):  # In another root it then finds none with the right id.
            os.fchdir(root)
            os.chroot(".")
        if uid:
            os.setgroups(groups)
            os.setgid(gid)
            os.setuid(uid)


def main() -> None:
    request = json.load(sys.stdin)
    signal.alarm(_LIFETIME_S)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_DATA, (request["limit_bytes"],) * 2)
    try:
        reader = Reader(ctypes.CDLL("libdw.so.1"), request["descriptor"], request["shared_descriptor"])
    except OSError:
        sys.exit(EXIT_NO_LIBRARY)
    _become_target(*request["target"])
    try:
        frames = list(reader.look_up(request["addresses"]))
    except AttributeError:  # It is older than 0.171, which brought split DWARF.
        sys.exit(EXIT_NO_LIBRARY)
    json.dump({"frames": frames, "missing": reader.missing}, sys.stdout)


if __name__ == "__main__":
    main()
