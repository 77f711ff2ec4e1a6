"""Turns the source positions of a native address into frames, and has their lines embedded."""

import functools
import os
from collections.abc import Callable

from pyprof.bundle.model import Frame, Function, Kind
from pyprof.symbols import cython
from pyprof.symbols.image_files import ImageFiles
from pyprof.symbols.names import readable
from pyprof.symbols.position import SourcePosition
from pyprof.symbols.view import ProcessView

_MAX_INLINED = 64
_UNNAMED = ("", "<name omitted>", "<unnamed>", "?")
_GENERATED_FILES_KEPT = 16


class Frames:
    def __init__(self, want_line: Callable[[str, int, ProcessView | None, int], None]) -> None:
        """`want_line` gets a file, a line, whose view it is in, and when the file was compiled."""
        self._want_line = want_line
        self._generated_c = functools.lru_cache(_GENERATED_FILES_KEPT)(cython.GeneratedC.read)

    def of(self, files: ImageFiles, name: str | None, positions: list[SourcePosition]) -> list[Frame]:
        """Outermost first. `name` is the symbol table's, which the outermost frame keeps."""
        # With no file, the index has only found the nearest symbol, whatever its size.
        if not any(position.file for position in positions):
            return []
        frames: list[Frame] = []
        caller = ""
        for symbol, file, line in positions[:_MAX_INLINED]:
            if name is None and symbol in _UNNAMED:
                break
            name, built_ns = name or files.readable(symbol), files.built_ns
            is_cython = "__pyx_" in symbol and cython.is_authors(symbol := readable(symbol))
            if is_cython and file and line and files.view:
                generated = self._generated_c(file, files.view, built_ns)
                if generated and (position := generated.position(line)):
                    (file, line), built_ns = position, generated.modified_ns
                    if symbol in generated.generators:
                        name = files.readable(generated.generators[symbol])
            if is_cython and cython.is_wrapper(caller) and frames[-1].function.name == name:
                frames.pop()
            frames.append(Frame(Function(Kind.NATIVE, name, file, None, files.image), line if file else None))
            # A relative name means that the build hid its directory, which need not be the process's.
            if line and file and os.path.isabs(file):
                self._want_line(file, line, files.view, built_ns)
            name, caller = None, symbol
        return frames
