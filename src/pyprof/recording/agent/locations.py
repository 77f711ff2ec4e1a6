"""Turns one agent's locations and stacks into the bundle's, when asked. See native/agent/locations.c."""

import contextlib
import functools
import os
import struct
from collections.abc import Callable
from typing import BinaryIO, NamedTuple

from pyprof.bundle.model import Frame, Function, Image, Kind, Marker, Role
from pyprof.bundle.writer import Writer
from pyprof.native.sampler_events import MARKERS
from pyprof.recording.agent import layout
from pyprof.recording.agent.shared_memory import SharedMemory
from pyprof.recording.python_code import NamedCode
from pyprof.recording.stacks import Stacks
from pyprof.recording.tree import TrackedProcess
from pyprof.symbols.line_tables import Code

_LOCATION = layout.LOCATION.struct("kind owner address detail")
_NODE = layout.NODE.struct("parent location")
_LIBRARY_HEAD = layout.LIBRARY_ENTRY.struct("id holds_python start end build_id_size build_id")
_CODE_HEAD = layout.CODE_ENTRY.struct("identity id first_line name_size file_size minor_version")
_RUN_ITEMS, _RUNS_KEPT = 256, 128
_FIRST_IMAGE_ID = 2**32
"""The sampler numbers its own images from 1."""
_MOST_TABLE_BYTES = 4096
_MAX_DEPTH = 20_000
_REMEMBERED = 100_000


class Library(NamedTuple):
    image: Image
    open: Callable[[], BinaryIO | None]


class SharedLocations:
    """What all the agents of a recording have in common: equal places get one location."""

    def __init__(self, writer: Writer, stacks: Stacks) -> None:
        self.writer, self.stacks = writer, stacks
        self._images: dict[object, Image] = {}
        self._sweeps = writer.sweeps
        self.native = functools.lru_cache(_REMEMBERED)(self._add_native)
        self.plain = functools.lru_cache(_REMEMBERED)(self._add_plain)

    def sweeps(self) -> int:
        """When this changes, the bundle has lost the locations and stacks that no row used."""
        if self._sweeps != self.writer.sweeps:
            self._sweeps = self.writer.sweeps
            self.native.cache_clear()
            self.plain.cache_clear()
        return self._sweeps

    def image(
        self, path: str, build_id: str | None, role: Role, file: BinaryIO | None, tracked: TrackedProcess
    ) -> Image:
        status = os.fstat(file.fileno()) if file else None
        key = (path, build_id or (status and (status.st_dev, status.st_ino, status.st_mtime_ns)), bool(file))
        if key not in self._images:
            image = self._images[key] = Image(_FIRST_IMAGE_ID + len(self._images), path, build_id, role)
            self.stacks.namer.add_image(image, os.dup(file.fileno()) if file else None, tracked.view)
        return self._images[key]

    def marker(self, marker: Marker) -> int:
        return self.plain(Frame(Function(Kind.MARKER, marker.value)), None)

    def _add_native(self, image: int, address: int, function_start: int) -> int:
        location = self.writer.new_id()
        self.stacks.namer.add_location(location, image, address, function_start or None)
        return location

    def _add_plain(self, frame: Frame, offset: int | None) -> int:
        self.writer.put_location(location := self.writer.new_id(), [frame], offset)
        return location


class AgentLocations:
    def __init__(self, names: SharedLocations, memory: SharedMemory, tracked: TrackedProcess) -> None:
        self._names, self._memory, self._tracked = names, memory, tracked
        self._libraries: dict[int, Library] = {}
        self._codes: dict[int, NamedCode] = {}
        self._locations: dict[int, int] = {}
        self._stacks: dict[int, int] = {}
        self._runs: dict[tuple[int, int], bytes] = {}
        """By kind and first number, items that have been read."""
        self._sweeps = names.sweeps()

    def catch_up(self) -> None:
        """Opens new libraries soon, since their files may be deleted."""
        for entry in self._memory.entries(layout.KIND_LIBRARY):
            if len(entry) >= _LIBRARY_HEAD.size:
                self._take_library(entry)
        for entry in self._memory.entries(layout.KIND_CODE):
            if len(entry) >= _CODE_HEAD.size:
                self._take_code(entry)

    def library(self, number: int) -> Library | None:
        if number not in self._libraries:
            self.catch_up()
        return self._libraries.get(number)

    def library_of_image(self, image: int) -> Library | None:
        return next((each for each in self._libraries.values() if each.image.id == image), None)

    def location(self, place: int) -> int:
        self._forget_if_swept()
        if place not in self._locations:
            self._locations[place] = self._name(*self._item(layout.KIND_LOCATIONS, _LOCATION, place))
        return self._locations[place]

    def stack(self, number: int) -> int:
        self._forget_if_swept()
        if known := self._stacks.get(number):
            return known
        inner: list[tuple[int, int]] = []
        while number and number not in self._stacks and len(inner) < _MAX_DEPTH:
            parent, place = self._item(layout.KIND_STACKS, _NODE, number)
            inner.append((number, place))
            number = parent if parent < number else 0
        extend = self._names.writer.extend
        if not (stack := self._stacks.get(number, 0)) and (number or not inner):
            stack = extend(0, self._names.marker(Marker.TRUNCATED if number else Marker.UNREAD))
        for number, place in reversed(inner):
            stack = self._stacks[number] = extend(stack, self.location(place))
        return stack

    def _forget_if_swept(self) -> None:
        if self._sweeps != self._names.sweeps():
            self._sweeps, self._locations, self._stacks = self._names.sweeps(), {}, {}

    def _item(self, kind: int, shape: struct.Struct, number: int) -> tuple[int, ...]:
        """Items are written in order and never change, so those before one that is in use are whole too."""
        within = number % _RUN_ITEMS
        first, size = number - within, (within + 1) * shape.size
        if len(run := self._runs.get((kind, first), b"")) < size:
            if len(self._runs) >= _RUNS_KEPT:
                self._runs.clear()
            chunk = (first // layout.FIRST_CHUNK_ITEMS + 1).bit_length() - 1
            offset = (first - layout.FIRST_CHUNK_ITEMS * (2**chunk - 1)) * shape.size
            chunks = self._memory.pieces(kind, at_least=chunk + 1)
            run = chunks[chunk].read(offset, size) if 0 <= chunk < len(chunks) else b""
            run = self._runs[kind, first] = run.ljust(size, b"\0")
        return shape.unpack_from(run, size - shape.size)

    def _name(self, kind: int, owner: int, address: int, detail: int) -> int:
        if kind == layout.LOCATION_NATIVE and not owner:
            return self._names.plain(self._names.stacks.generated.frame(self._tracked, address), None)
        if (
            kind == layout.LOCATION_NATIVE
            and (library := self.library(owner))
            and max(address, detail) < 2**63
        ):
            return self._names.native(library.image.id, address, detail)
        if kind == layout.LOCATION_PYTHON and owner not in self._codes:
            self.catch_up()
        if (
            kind == layout.LOCATION_PYTHON
            and (code := self._codes.get(owner))
            and max(address, detail) < 2**31
        ):
            return self._names.plain(self._names.stacks.python_code.frame(code, detail), address)
        return self._names.marker(
            MARKERS.get(address, Marker.UNREAD) if kind == layout.LOCATION_MARKER else Marker.UNREAD
        )

    def _take_code(self, entry: bytes) -> None:
        identity, number, first_line, name_size, file_size, minor = _CODE_HEAD.unpack_from(entry)
        text, table_at = entry[_CODE_HEAD.size :], name_size + file_size
        name, file = (
            part.decode(errors="surrogateescape") for part in (text[:name_size], text[name_size:table_at])
        )
        code = Code(name, file, first_line, minor, text[table_at:][:_MOST_TABLE_BYTES])
        self._codes[number] = self._names.stacks.python_code.add(identity, code, self._tracked)

    def _take_library(self, entry: bytes) -> None:
        number, holds_python, start, end, build_id_size, build_id = _LIBRARY_HEAD.unpack_from(entry)
        spelled = os.fsdecode(entry[_LIBRARY_HEAD.size :]).replace("\0", "")
        path, tracked = spelled.removesuffix(" (deleted)"), self._tracked

        def open_file() -> BinaryIO | None:
            if path == spelled:
                return tracked.view.open(path) if tracked.view else None
            return _open_deleted(tracked.row.pid, f"map_files/{start:x}-{end:x}", spelled)

        role = Role.PLAIN
        if holds_python:
            is_interpreter = os.path.basename(path).startswith(("python", "libpython"))
            role = Role.INTERPRETER if is_interpreter else Role.EMBEDDER
        with open_file() or contextlib.nullcontext() as file:
            image = self._names.image(path, build_id[:build_id_size].hex() or None, role, file, tracked)
        self._libraries[number] = Library(image, open_file)


def _open_deleted(pid: int, mapping: str, spelled: str) -> BinaryIO | None:
    for link in (f"/proc/{pid}/exe", f"/proc/{pid}/{mapping}"):
        with contextlib.suppress(OSError), contextlib.ExitStack() as cleanup:
            # The process may map a device there at any moment, which must not be opened: hold it, and look.
            cleanup.callback(os.close, held := os.open(link, os.O_PATH))
            if os.readlink(path := f"/proc/self/fd/{held}") == spelled and os.path.isfile(path):
                return os.fdopen(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0)
    return None
