"""Whose code a function is: the program's own, or else which library's."""

import os
import re
from collections import defaultdict
from functools import cached_property

from pyprof.analysis import code_names
from pyprof.analysis.selection import functions_of
from pyprof.bundle.model import Function, Kind, Role
from pyprof.bundle.reader import Bundle, per_bundle

_IN_BIN = re.compile(r".*/s?bin/[^/]+")
_INTERPRETER = re.compile(r"(.*)/(?:bin/python|lib(?:64)?/libpython)[^/]*")
_LAUNCHING = re.compile(
    r"(?:sys\.exit|raise SystemExit)\((?:[\w.]+|load_entry_point\(.*\))\(\)\)|(?:from [\w.]+ )?import [\w.]+"
    r"|sys\.argv\[0\] = .*"
)
"""The statements of the scripts that pip, uv and setuptools write."""
_STARTS_A_WORKER = re.compile(r"from multiprocessing\.|exec\(eval\(sys\.stdin")
"""What multiprocessing and pytest-xdist give to -c."""
_TYPED_IN = {"<string>": "-c", "<stdin>": ""}
"""The names of code that the user may have typed, and the argument that shows it."""
_REMEMBERED = 16_384
_CELL = ("<ipython-input-", "<python-input-", "<timed ")


class Ownership:
    """Adds to what a path tells: console scripts and generated code are not the program's own."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle
        self.named: tuple[str, ...] = ()
        """The modules and paths that the user has named as their own. Set it before any question is asked."""
        self._answers: dict[Function, bool] = {}

    def is_own(self, function: Function) -> bool:
        if (answer := self._answers.get(function)) is None:
            if len(self._answers) >= _REMEMBERED:
                self._answers.clear()
            answer = self._answers[function] = self._is_own(function)
        return answer

    def is_named(self, function: Function) -> bool:
        return any(is_in(function, name) for name in self.named)

    def is_to_blame(self, function: Function) -> bool:
        """Own code, but not a container or an allocator's wrapper, whose user is the line to see."""
        return self.is_own(function) and (
            self.is_named(function) or not code_names.is_library_or_wrapper(function)
        )

    @cached_property
    def has_own_python(self) -> bool:
        return any(each.kind is Kind.PYTHON and self.is_own(each) for each in functions_of(self._bundle))

    def _is_own(self, function: Function) -> bool:
        if function.kind in (Kind.MARKER, Kind.KERNEL):
            return False
        if self.is_named(function):
            return True
        if code_names.is_library(function):
            return False
        file = function.file or ""
        if function.kind is not Kind.PYTHON:
            return not (function.image and function.image.path.startswith(self._environments))
        if file.startswith("<"):
            return file.startswith(_CELL) or self._was_typed_in(file)
        return not (_IN_BIN.fullmatch(file) and file in self._launchers)

    def _was_typed_in(self, file: str) -> bool:
        """Otherwise it is what a library made with exec, as dataclasses do."""
        if file not in _TYPED_IN:
            return False
        flag = _TYPED_IN[file]
        commands = (process.command for process in self._bundle.processes if process.python_version)
        return not flag or any(
            flag in words and not _STARTS_A_WORKER.search(" ".join(words)) for words in commands
        )

    @cached_property
    def _environments(self) -> tuple[str, ...]:
        """The lib folders of the interpreters, where conda and Spack install MKL, OpenMP and the like."""
        images = {function.image for _, function in self._bundle.stacks.table.beside_python()}
        paths = (image.path for image in images if image and image.role is Role.INTERPRETER)
        prefixes = {found[1] for path in paths if (found := _INTERPRETER.fullmatch(path))}
        return tuple(f"{prefix}/{folder}/" for prefix in prefixes for folder in ("lib", "lib64"))

    @cached_property
    def _launchers(self) -> set[str]:
        """The scripts that define nothing, and were only seen to import a program and call it."""
        only_launches: dict[str, bool] = defaultdict(lambda: True)
        for function, line in self._bundle.stacks.table.frames:
            if function.kind is Kind.PYTHON and function.file and _IN_BIN.fullmatch(function.file):
                source = self._bundle.sources.get((function.file, line or 0), "").strip()
                launches = _LAUNCHING.fullmatch(source) if source else not function.file.endswith(".py")
                only_launches[function.file] &= function.name == "<module>" and bool(launches)
        return {file for file, is_launcher in only_launches.items() if is_launcher}


@per_bundle
def ownership_of(bundle: Bundle) -> Ownership:
    return Ownership(bundle)


def is_in(function: Function, name: str) -> bool:
    """Whether it is in a module or package, named with dots, or in a file or folder, named by its path."""
    paths = (function.file, function.image.path if function.image else None)
    return any(_path_is_in(path, name) for path in paths if path)


def _path_is_in(path: str, name: str) -> bool:
    if "/" in name:
        part = os.path.normpath(name)
        return f"{path}/".startswith(f"{part}/") if os.path.isabs(part) else f"/{part}/" in f"/{path}/"
    if os.path.basename(path) == name:
        return True
    # A library's modules are counted from its top, so that json is not pandas.io.json.
    inside = code_names.in_library(path)
    folder, file = os.path.split(inside.replace(".libs/", "/") if inside else path)
    module = f"/{os.path.join(folder, file.partition('.')[0])}/"
    wanted = f"/{name.replace('.', '/')}/"
    return module.startswith(wanted) if inside else wanted in module
