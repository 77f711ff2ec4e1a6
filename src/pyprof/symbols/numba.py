"""Gives a function that Numba compiled the name, the file and the first line that its author wrote."""

import functools
import os
import re
from collections.abc import Callable

from pyprof.bundle.model import Function, Kind
from pyprof.symbols import python_files
from pyprof.symbols.qualified_names import outline
from pyprof.symbols.view import ProcessView

_SYMBOL = re.compile(r"(?:cfunc\.)?_ZN(?:7cpython)?(\d\w*?)B\dv\d+")
_ESCAPE = re.compile(r"_(3c|3e)")
_LENGTH = re.compile(r"\d{1,4}")
_MOST_PACKAGES = 16
_REMEMBERED_FUNCTIONS = 4096
_REMEMBERED_MODULES = 256


class NumbaFunctions:
    """Those of one process."""

    def __init__(self, view: ProcessView, module_file: Callable[[str], str | None]) -> None:
        self._view = view
        self._module_file = functools.lru_cache(_REMEMBERED_FUNCTIONS)(module_file)
        self._first_lines = functools.lru_cache(_REMEMBERED_MODULES)(self._read_first_lines)
        self.function = functools.lru_cache(_REMEMBERED_FUNCTIONS)(self._function)

    def _function(self, symbol: str) -> Function | None:
        """None for a symbol that is not Numba's."""
        if not (name := name_of(symbol)):
            return None
        parts = _parts(symbol)
        # Nothing tells where the module's name ends. A function may be named like a submodule, as it is last.
        for cut in range(min(len(parts) - 1, _MOST_PACKAGES), 0, -1):
            if file := self._module_file(".".join(parts[:cut])):
                return Function(Kind.NATIVE, name, file, self._first_lines(file).get(".".join(parts[cut:])))
        return Function(Kind.NATIVE, name)

    def _read_first_lines(self, path: str) -> dict[str, int]:
        """By qualified name, for the names that the file defines only once."""
        file = python_files.read(path, self._view) if os.path.isabs(path) else None
        if not file or file.has_changed:
            return {}
        lines: dict[str, list[int]] = {}
        definitions = outline(b"\n".join(file.lines).decode(errors="replace")).definitions
        for (line, name), prefix in definitions.items():
            if not file.lines[line - 1].lstrip().startswith(b"@"):
                lines.setdefault(prefix + name, []).append(line)
        return {name: found[0] for name, found in lines.items() if len(found) == 1}


def name_of(symbol: str) -> str | None:
    return ".".join(_parts(symbol)).removeprefix("__main__.") or None


def _parts(symbol: str) -> list[str]:
    """Numba spells `module.function` as a C++ name, with a tag such as v12. So are its wrappers."""
    parts, at = [], 0
    mangled = match[1] if (match := _SYMBOL.match(symbol)) else ""
    while length := _LENGTH.match(mangled, at):
        at = length.end() + int(length[0])
        part = mangled[length.end() : at]
        parts.append(_ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), part) if "_3c" in part else part)
    return parts
