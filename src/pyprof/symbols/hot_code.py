"""Copies the functions that samples land in, so that their blocks and compilands are known anywhere."""

import contextlib
import time
from collections import defaultdict
from collections.abc import Mapping

from pyprof.bundle.writer import Writer
from pyprof.symbols.compilands import compilands
from pyprof.symbols.elf import ElfError
from pyprof.symbols.image_files import ImageFiles

MAX_FUNCTION_BYTES = 1 << 20
MAX_TOTAL_BYTES = 32 << 20
MAX_FUNCTIONS = 20_000

_NAMING_LIMIT_S = 0.25
"""Of CPU time, so that the result does not depend on the machine's load."""


class HotCode:
    """What is past a limit is not kept, and grind says how much heat that leaves unplaced."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._extents: dict[tuple[int, int], range] = {}
        """By image, and the start that the unwind table gives, or else the sampled address."""
        self._unnamed: set[tuple[int, int]] = set()
        self._room_bytes = MAX_TOTAL_BYTES

    def keep(self, files: ImageFiles, address: int, function_start: int | None) -> None:
        image = files.image.id
        key = image, address if function_start is None else function_start
        if address in self._extents.get(key, ()) or len(self._extents) >= MAX_FUNCTIONS:
            return
        if found := files.code_at(address, function_start, min(MAX_FUNCTION_BYTES, self._room_bytes)):
            start, code = found
            extent = range(start, start + len(code))
            if self._extents.get((image, start)) != extent:
                self._writer.put_machine_code(image, start, code)
                self._room_bytes -= len(code)
                if files.dwarf and len(self._unnamed) < MAX_FUNCTIONS:
                    self._unnamed.add((image, start))
            self._extents[image, start] = extent
            if function_start is not None:
                self._extents[key] = extent

    def forget(self) -> None:
        self._extents.clear()
        self._room_bytes = MAX_TOTAL_BYTES

    def name_compilands(self, images: Mapping[int, ImageFiles]) -> None:
        """The smallest debug information goes first, since it is likeliest to be the program's own."""
        deadline_s = time.thread_time() + _NAMING_LIMIT_S
        starts = defaultdict(list)
        for image, start in self._unnamed:
            starts[image].append(start)
        for image in sorted(starts.keys() & images.keys(), key=lambda image: images[image].dwarf_bytes):
            if (dwarf := images[image].dwarf) and time.thread_time() < deadline_s:
                with contextlib.suppress(ElfError):
                    for start, name in compilands(dwarf, starts[image], deadline_s).items():
                        self._writer.put_compiland(image, start, name)
