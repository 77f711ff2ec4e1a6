"""Gives each Python code object a function of its own, and finds the text that it was compiled from."""

import functools
import os
import re
import sys
from array import array
from collections import OrderedDict
from collections.abc import Callable
from typing import NamedTuple

from pyprof.bundle.model import Frame, Function, Kind
from pyprof.recording.tree import TrackedProcess
from pyprof.symbols import line_tables, python_files
from pyprof.symbols.line_tables import Code
from pyprof.symbols.python_files import PythonFile
from pyprof.symbols.qualified_names import QualifiedNames
from pyprof.symbols.sources import Sources, is_installed
from pyprof.symbols.view import ProcessView, working_directory

CachedSource = Callable[[int, str], tuple[bytes, int | None]]
"""From a pid and a file name to the text in that process's linecache, and the number of the cell."""

_REMEMBERED = 4096
"""A code object that was forgotten is checked against its source again."""
_REMEMBERED_NAMES = 40_000
_FILES_KEPT = 24
_MOST_HELD_BYTES = 32 << 20
_MOST_NAMESAKES = 100
_INSTALLED_TABLE_BYTES = 96
"""Libraries have most of the code, and only what they generate can be wrong, which shows early."""
_NEVER_HAS_TEXT = re.compile(r"<(?:string|stdin|frozen .*)>")
_IN_MEMORY = re.compile(r"<.*>|.*/(?:ipykernel|xpython|marimo)_\d+/[^/]+")
_RUN_ONCE = ("<module>", "__create_fn__")
"""Each eval and each dataclass has its own, and only their sum is of interest."""
_LAMBDA = re.compile(rb"\blambda\b")
_FROM_JINJA = re.compile(r"(?:root|block_\w+)(?:\.<locals>\..*)?")
"""Its code has the template's file, and the lines of a text that nobody sees."""
_PYTHON_SUFFIXES = ("", ".py", ".pyw")


class NamedCode(NamedTuple):
    function: Function
    view: ProcessView | None = None
    source: str | list[bytes] | None = None
    """The path of the file that fits the code, or lines that are in no file."""
    has_lines: bool = True


class PythonCode:
    """Shared by the sampler and the agents, which give equal code the same identity."""

    def __init__(self, sources: Sources, cached_source: CachedSource) -> None:
        self._sources = sources
        self._cached_source = cached_source
        self._qualified_names = QualifiedNames()
        self._named: OrderedDict[int, NamedCode] = OrderedDict()
        self._namesakes: dict[int, bytes] = {}
        """By the hash of a function and version, its codes' identities, packed to save room."""
        self._held: dict[tuple[str, int], list[bytes]] = {}
        self._held_bytes = 0
        self._just_read: dict[tuple[str, ProcessView | None], PythonFile | None] = {}
        self._read_memory = functools.lru_cache(_FILES_KEPT)(self._from_linecache)

    def add(self, identity: int, code: Code, tracked: TrackedProcess | None) -> NamedCode:
        known = self._named.pop(identity, None)
        # A later process may have started after the file's last change.
        if not known or (known.source is None and tracked and tracked.view is not known.view):
            known = self._name(identity, code, tracked, known)
        self._named[identity] = known
        if len(self._named) > _REMEMBERED:
            self._named.popitem(last=False)
        return known

    def frame(self, code: NamedCode, line: int) -> Frame:
        """Also has the line's text embedded."""
        if not code.has_lines:
            return Frame(code.function)
        file = code.function.file or ""
        if isinstance(code.source, str):
            if (read := self._just_read.get((code.source, code.view))) and not read.has_changed:
                self._sources.quote(file, line, read.lines)
            else:
                self._sources.want(file, line, code.view, path=code.source)
        elif code.source:
            self._sources.quote(file, line, code.source)
        elif not _NEVER_HAS_TEXT.fullmatch(file):
            self._sources.withhold(file, line)
        return Frame(code.function, line or None)

    def want_line(self, file: str, line: int, tracked: TrackedProcess) -> None:
        """For a sampler that tells nothing of the code but its file."""
        function = Function(Kind.PYTHON, "", file)
        found = self._find_file(Code("", file, line, 0, b""), tracked, tracked.view) if tracked.view else None
        self.frame(NamedCode(function, tracked.view, self._keep(found)), line)

    def forget_files(self) -> None:
        """Files change, so what was read serves only for a moment."""
        self._just_read.clear()
        self._read_memory.cache_clear()

    def _read(self, path: str, view: ProcessView) -> PythonFile | None:
        file = self._just_read.pop((path, view), None) or python_files.read(path, view)
        self._just_read[path, view] = file
        if len(self._just_read) > _FILES_KEPT:
            del self._just_read[next(iter(self._just_read))]
        return file

    def _name(
        self, identity: int, code: Code, tracked: TrackedProcess | None, before: NamedCode | None
    ) -> NamedCode:
        name, file, found = code.name, code.file, None
        view = tracked.view if tracked else None
        if tracked and view and not _NEVER_HAS_TEXT.fullmatch(file):
            if _IN_MEMORY.fullmatch(file):
                found = self._read_memory(tracked.row.pid, file)
                file = found.path if found else file
                found = found if found and line_tables.fits(code, found.lines) else None
            if not found and not file.startswith("<"):
                file = _frozen_library(file, tracked, view) or file
                found = self._find_file(code, tracked, view) if file == code.file else None
            if found and found.is_on_disk and tracked.has_python_before_3_11:
                name = self._qualified_names.qualified(name, found.path, code.first_line, view)
        if found and name.endswith("<lambda>"):
            name = _numbered(name, _place_among_lambdas(code, found.lines))
        has_lines = bool(found) or not _is_template(code)
        first_line = code.first_line if has_lines and code.first_line < 2**31 else None
        function = Function(Kind.PYTHON, name, file, first_line)
        if not before or before.function.file != file:
            function = self._apart(function, identity, code.minor_version)
        else:
            function = before.function
        return NamedCode(function, view, self._keep(found), has_lines)

    def _apart(self, function: Function, identity: int, minor_version: int) -> Function:
        """Different code with one name, file and line is numbered in the order in which it is met."""
        if function.name in _RUN_ONCE:
            return function
        if len(self._namesakes) >= _REMEMBERED_NAMES:
            self._namesakes.clear()
        key = hash((function, minor_version))
        others = array("Q", self._namesakes.get(key, b""))
        if identity not in others:
            if len(others) >= _MOST_NAMESAKES:
                return function._replace(name=_numbered(function.name, f"{_MOST_NAMESAKES}+"))
            others.append(identity)
            self._namesakes[key] = others.tobytes()
        place = others.index(identity)
        return function._replace(name=_numbered(function.name, place + 1)) if place else function

    def _from_linecache(self, pid: int, file: str) -> PythonFile | None:
        text, cell = self._cached_source(pid, file)
        return PythonFile(f"Cell In[{cell}]" if cell else file, text.splitlines(), False) if text else None

    def _find_file(self, code: Code, tracked: TrackedProcess, view: ProcessView) -> PythonFile | None:
        """A relative name may count from the folder that the process started in, or the one it is in now."""
        folders, built_ns = {view.cwd}, None
        if not os.path.isabs(code.file):
            folders.add(working_directory(tracked.row.pid) or view.cwd)
            built_ns = _frozen_ns(tracked, view)
        elif is_installed(code.file):
            code = code._replace(line_table=code.line_table[:_INSTALLED_TABLE_BYTES])
        files = list(filter(None, (self._read(os.path.join(each, code.file), view) for each in folders)))
        fitting = [file for file in files if _is_source(code, file)]
        if any(file.has_changed for file in fitting or files):
            self._sources.warn_changed(f"{code.file} changed after the process started")
        elif built_ns and any(file.modified_ns > built_ns for file in fitting):
            self._sources.warn_changed(f"{code.file} changed after its program was built")
        elif fitting and all(file.lines == fitting[0].lines for file in fitting):
            return fitting[0]
        return None

    def _keep(self, file: PythonFile | None) -> str | list[bytes] | None:
        if not file or file.is_on_disk:
            return file.path if file else None
        key = file.path, hash(tuple(file.lines))
        if key not in self._held and self._held_bytes < _MOST_HELD_BYTES:
            self._held[key] = file.lines
            self._held_bytes += sum(map(sys.getsizeof, file.lines))
        return self._held.get(key)


def _is_source(code: Code, file: PythonFile) -> bool:
    """With no columns to go by, a template could pass for the code that was generated from it."""
    is_python = os.path.splitext(file.path)[1].lower() in _PYTHON_SUFFIXES
    if not (is_python or (file.lines and file.lines[0].startswith(b"#!")) or line_tables.spans(code)):
        return False
    return line_tables.fits(code, file.lines)


def _is_template(code: Code) -> bool:
    is_elsewhere = code.file == "<template>" or os.path.splitext(code.file)[1].lower() not in _PYTHON_SUFFIXES
    return is_elsewhere and _FROM_JINJA.fullmatch(code.name) is not None


def _frozen_ns(tracked: TrackedProcess, view: ProcessView) -> int | None:
    return python_files.frozen_ns(tracked.row.pid, "".join(tracked.row.command[:1]), view)


def _frozen_library(file: str, tracked: TrackedProcess, view: ProcessView) -> str | None:
    """PyInstaller leaves only a module's path in its package. Its own and Python's get CPython's spelling."""
    module = file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
    top = module.partition(".")[0]
    is_library = top in sys.stdlib_module_names or top.startswith(
        ("PyInstaller", "pyimod", "pyiboot", "pyi_")
    )
    return f"<frozen {module}>" if is_library and _frozen_ns(tracked, view) else None


def _place_among_lambdas(code: Code, lines: list[bytes]) -> int | None:
    """From 1, or None for the only one on its line."""
    text = lines[code.first_line - 1] if 0 < code.first_line <= len(lines) else b""
    starts = [match.start() for match in _LAMBDA.finditer(text.partition(b"  #")[0])]
    if len(starts) < 2 or not (body := min(line_tables.spans(code), default=None)):
        return None
    return sum((code.first_line, start) < (body.line, body.column) for start in starts) or None


def _numbered(name: str, number: int | str | None) -> str:
    if number is None:
        return name
    return f"{name[:-1]} #{number}>" if name.endswith(">") else f"{name} #{number}"
