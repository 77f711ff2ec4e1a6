"""Short names for functions, source lines and call paths, and which code is a library's."""

import os
import re
from collections.abc import Iterable, Sequence

from rich.cells import cell_len

from pyprof import layout
from pyprof.analysis.plumbing import is_interpreter
from pyprof.bundle.model import Frame, Function, Kind, Role
from pyprof.text import printable

_PLACE_WIDTH = 30
_PATH_NAME_WIDTH = 32
_CALLS = " > "
_LEFT_OUT = "…"
_LIBRARY = re.compile(
    r".*/(?:site|dist)-packages/|.*/lib(?:64)?/python\d[\d.t]*/|(?=<frozen )"
    r"|.*/(?=pyprof/(?:spans/|plugins/|otel\.py))"
)
_FROZEN = re.compile(r"<frozen (.+)>")
_INLINED_LIBRARIES = ("/usr/include/", "/usr/lib/gcc/", "/rustc/")
_FETCHED = re.compile(r"/\.cargo/(?:registry|git)/|/pkg/mod/|^/usr/(?:lib|local|share)/go[^/]*/src/")
"""Where the libraries that Rust and Go link into a program are."""
_GO_RUNTIME = ("runtime.", "runtime/", "internal/", "syscall.")
_WRAPPER = re.compile(
    r"((m|c|z|p|re)alloc(0|_n|_usable|array)?|(str|strn|mem)dup)(\.|$)|^operator new", re.IGNORECASE
)


def is_library(function: Function) -> bool:
    """Whether a function is from Python's standard library, an installed package or a system library."""
    if function.kind is Kind.PYTHON or (function.image is None and function.file):
        return function.file is not None and _LIBRARY.match(function.file) is not None
    image = function.image
    if image is None or image.role is Role.INTERPRETER or _LIBRARY.match(image.path):
        return True
    return image.path.startswith(("/lib", "/usr/lib", "["))


def in_library(path: str) -> str | None:
    """The path of a file within the standard library or the installed packages. None for any other file."""
    if frozen := _FROZEN.fullmatch(path):
        return f"{frozen[1].replace('.', '/')}.py"
    library = _LIBRARY.match(path)
    return path[library.end() :].removeprefix("lib-dynload/") if library else None


def package(function: Function) -> str:
    """The library that a function is in: a top-level package or module, or else a native file."""
    if function.kind is Kind.KERNEL:
        return "kernel"
    path = function.image.path if function.kind is Kind.NATIVE and function.image else function.file
    if is_interpreter(function) or path is None:
        return "built-ins" if function.image else function.name
    if inside := in_library(path):
        # Wheels keep their libraries in NAME.libs.
        return printable(inside.partition("/")[0].partition(".")[0])
    return image_name(path)


def is_installed(function: Function) -> bool:
    """Whether it is from an installed package, as against the standard library or the system."""
    path = function.image.path if function.kind is Kind.NATIVE and function.image else function.file
    return path is not None and ("/site-packages/" in path or "/dist-packages/" in path)


def is_compiled_python(function: Function) -> bool:
    """A frame of Cython or Numba is native, but to its author it is a line of Python."""
    return function.kind is Kind.NATIVE and (function.file or "").endswith((".py", ".pyx", ".pxd", ".pxi"))


def is_library_or_wrapper(function: Function) -> bool:
    """A container or an xmalloc is part of the program, but the line to look at is the one that uses it."""
    if function.kind is Kind.NATIVE and _WRAPPER.search(function.name):
        return True
    file = function.file or ""
    is_go_runtime = function.name.startswith(_GO_RUNTIME) and file.endswith((".go", ".s"))
    if function.kind is Kind.NATIVE and (is_go_runtime or _FETCHED.search(file)):
        return True
    return is_library(function) or file.startswith(_INLINED_LIBRARIES) or "/include/c++/" in file


def most_telling(frames: Sequence[Frame]) -> int:
    """The index of the innermost of the program's own Python; else of its own native code; else of any
    Python."""

    def rank(index: int) -> tuple[bool, bool, bool, int]:
        function = frames[index].function
        is_code = function.kind is not Kind.MARKER
        return is_code, not is_library_or_wrapper(function), function.kind is Kind.PYTHON, index

    return max(range(len(frames)), key=rank)


def kind_of_code(function: Function) -> str:
    """What a graph colours it by."""
    if function.kind is Kind.PYTHON and is_library(function):
        return "library"
    return "builtin" if is_interpreter(function) else function.kind.value


def line_place(file: str, line: int | None) -> str:
    """A library's file goes by its path in the library, and any other by its base name."""
    library = _LIBRARY.match(file)
    name = file[library.end() :] if library else os.path.basename(file)
    if name == "__init__.py":
        name = "/".join(file.split("/")[-2:])
    elif frozen := _FROZEN.fullmatch(file):
        name = frozen[1].replace(".", "/") + ".py"
    text = name if line is None else f"{name}:{line}"
    top, slash, rest = text.partition("/")
    if not slash or cell_len(text) <= _PLACE_WIDTH:
        return layout.clipped_start(text, _PLACE_WIDTH)
    # The package says most, and then the file's own name.
    start = layout.clipped(top, _PLACE_WIDTH // 2) + "/"
    end = f"{_LEFT_OUT}/{os.path.basename(rest)}" if "/" in rest else rest
    return start + layout.clipped_start(end, _PLACE_WIDTH - cell_len(start))


def place(function: Function) -> str:
    image = function.image
    if function.kind is Kind.KERNEL:
        return "kernel"
    if function.kind is Kind.NATIVE and image is not None:
        if image.role is Role.INTERPRETER:
            return "built-in"
        if function.file is None or is_library(function):
            return image_name(image.path)
    return "" if function.file is None else line_place(function.file, function.first_line)


def named(frame: Frame) -> tuple[str, str]:
    """A frame's function, and its line or else its place."""
    function, line = frame
    where = line_place(function.file, line) if function.file and line else place(function)
    return printable(function.name), where


def in_sentence(frame: Frame) -> str:
    """Such as "parse (app.py:12)"."""
    name, where = named(frame)
    return f"{name} ({where})" if where else name


def image_name(path: str) -> str:
    """Without an extension module's ABI tag."""
    return layout.clipped(re.sub(r"\.cpython-[\w-]+(?=\.so)", "", os.path.basename(path)), _PLACE_WIDTH)


def call_path(functions: Sequence[Function], width: int, others: Iterable[Function] = ()) -> str:
    """As much of a path as fits: its end, then the program's own innermost calls, then their neighbours.

    Long names are kept apart from those of `others`.
    """
    short = layout.clipped_apart(sorted({each.name for each in (*functions, *others)}), _PATH_NAME_WIDTH)
    names = [short[function.name] for function in functions]
    last = len(functions) - 1
    inward = range(last, -1, -1)
    python = [index for index in inward if functions[index].kind is Kind.PYTHON]
    own = [index for index in python or inward if not is_library(functions[index])]
    called = [index + 1 for index in own[:1] + python[:1] if index < last]
    shown: set[int] = set()
    text = ""
    for index in [last, *own[:1], *called, *own[1:], *python, *inward]:
        if index not in shown:
            longer = _joined(names, shown | {index})
            if shown and cell_len(longer) > width:
                break
            shown.add(index)
            text = longer
    return text


def _joined(names: Sequence[str], shown: set[int]) -> str:
    parts = []
    for index in sorted(shown):
        if index > 0 and index - 1 not in shown:
            parts.append(_LEFT_OUT)
        parts.append(names[index])
    return _CALLS.join(parts)
