"""Names the frames of a snapshot's stacks, and finds their source lines.

Nothing is named until it is asked for.
"""

import contextlib
import functools
import os
import time
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from pyprof.bundle.model import Frame, Function, Image, Kind, Marker, Notice, Role
from pyprof.c_types import SamplerEvent
from pyprof.dump.model import Process, Task
from pyprof.native import layout
from pyprof.native.sampler_events import MARKERS, Drained, task_name
from pyprof.symbols import line_tables, python_files
from pyprof.symbols.frames import Frames
from pyprof.symbols.image_files import ImageFiles
from pyprof.symbols.line_tables import Code
from pyprof.symbols.position import SourcePosition
from pyprof.symbols.sources import MAX_LINE_CHARACTERS, is_installed
from pyprof.symbols.view import ProcessView

if TYPE_CHECKING:
    from pyprof.symbols.qualified_names import QualifiedNames

_NO_DESCRIPTOR = 2**64 - 1
_UNREAD = Frame(Function(Kind.MARKER, Marker.UNREAD.value))
_MOST_DWARF_BYTES = 32 << 20
_INDEX_MEMORY_BYTES = 1 << 30
_INDEX_SECONDS = 5


class StackNames:
    def __init__(self, processes: dict[int, Process]) -> None:
        self.warnings: list[str] = []
        self._processes = processes
        self._nodes: dict[int, tuple[int, int]] = {}
        self._frames: dict[int, tuple[Frame, ...]] = {}
        """By location, outermost first."""
        self._native: dict[int, layout.NativeEvent] = {}
        self._images: dict[int, ImageFiles] = {}
        self._functions: dict[int, Function] = {}
        self._origins: dict[Function, tuple[Code | None, Process]] = {}
        self._built_ns: dict[str, int] = {}
        self._by_position = Frames(self._note_build)
        self._generated: dict[int, list[Callable[[int], str | None]]] = {}
        self._sources: dict[Function, list[bytes]] = {}
        self._files: dict[tuple[str, int], python_files.PythonFile | None] = {}
        self._look_ups: dict[int, Callable[[int], list[SourcePosition]] | None] = {}
        self._cleanup = contextlib.ExitStack()

    def take(self, drained: Drained) -> None:
        self._nodes.update((stack, (parent, location)) for stack, parent, location in drained.stacks())
        for event in drained.events():
            self._take(event)

    def locations(self, stack: int) -> list[int]:
        """Outermost first."""
        found = []
        while stack:
            stack, location = self._nodes[stack]
            found.append(location)
        return found[::-1]

    def frames(self, stack: int) -> list[Frame]:
        """Outermost first, with the interpreter's own."""
        return [frame for location in self.locations(stack) for frame in self._at(location)] or [_UNREAD]

    def python_frames(self, stack: int) -> list[Frame]:
        known = (self._frames[each][0] for each in self.locations(stack) if each not in self._native)
        return [frame for frame in known if frame.function.kind is Kind.PYTHON]

    def innermost_symbols(self, stack: int, count: int) -> Iterator[str]:
        for location in self.locations(stack)[: -count - 1 : -1]:
            if event := self._native.get(location):
                yield self._symbol(event) or ""

    def source(self, frame: Frame) -> str:
        lines, number = self.source_lines(frame.function), frame.line or 0
        text = lines[number - 1][: 4 * MAX_LINE_CHARACTERS] if 0 < number <= len(lines) else b""
        return text.decode(errors="replace").strip()[:MAX_LINE_CHARACTERS]

    def source_lines(self, function: Function) -> list[bytes]:
        """All those of its file, or none if that may not be what was compiled."""
        if function not in self._sources:
            self._sources[function] = self._find_source(function) if function in self._origins else []
        return self._sources[function]

    def close(self) -> None:
        self._cleanup.close()

    def _take(self, event: SamplerEvent) -> None:
        match event:
            case layout.NativeEvent():
                self._native[event.location] = event
            case layout.PythonCodeEvent():
                texts = event.first_text[: event.name_size], event.first_text[event.name_size :]
                name, file = (text.decode(errors="surrogateescape") for text in texts)
                code = Code(name, file, event.first_line, event.minor_version, event.second_text)
                self._functions[event.code] = self._function(code, self._processes[event.pid])
            case layout.PythonLineEvent():
                self._frames[event.location] = (Frame(self._functions[event.code], event.line or None),)
            case layout.MarkerEvent():
                self._frames[event.location] = (Frame(Function(Kind.MARKER, MARKERS[event.value].value)),)
            case layout.TaskNameEvent():
                self._frames[event.location] = (Frame(Function(Kind.MARKER, task_name(event))),)
            case layout.TaskSuspendedEvent():
                name = self._frames[self.locations(event.stack)[0]][0].function.name
                self._processes[event.pid].tasks[event.suspension] = Task(name, event.stack)
            case layout.TaskResumedEvent():
                self._processes[event.pid].tasks.pop(event.suspension, None)
            case layout.ImageEvent():
                self._take_image(event)

    def _function(self, code: Code, process: Process) -> Function:
        name = code.name
        if code.minor_version < 11 and process.view:
            name = self._qualified_names.qualified(name, code.file, code.first_line, process.view)
        function = Function(Kind.PYTHON, name, code.file, code.first_line)
        self._origins[function] = code, process
        return function

    @functools.cached_property
    def _qualified_names(self) -> "QualifiedNames":
        from pyprof.symbols.qualified_names import QualifiedNames

        return QualifiedNames()

    def _take_image(self, event: layout.ImageEvent) -> None:
        role = (
            Role.INTERPRETER if event.is_interpreter else Role.EMBEDDER if event.holds_python else Role.PLAIN
        )
        path = os.fsdecode(event.first_text).removesuffix(" (deleted)")
        image = Image(event.image, path, event.second_text.hex() or None, role)
        descriptor = None if event.descriptor == _NO_DESCRIPTOR else event.descriptor
        self._images[image.id] = ImageFiles(image, descriptor, self._processes[event.pid].view, self._warn)
        self._cleanup.callback(self._images[image.id].close)

    def _warn(self, notice: Notice) -> None:
        if notice.message not in self.warnings:
            self.warnings.append(notice.message)

    def _at(self, location: int) -> tuple[Frame, ...]:
        if location not in self._frames:
            self._frames[location] = self._native_frames(self._native[location])
        return self._frames[location]

    def _symbol(self, event: layout.NativeEvent) -> str | None:
        files = self._images.get(event.image)
        return files.name_at(event.address, event.function_start or None) if files else None

    def _native_frames(self, event: layout.NativeEvent) -> tuple[Frame, ...]:
        if not (files := self._images.get(event.image)):
            return (Frame(Function(Kind.NATIVE, self._generated_name(event) or "[generated code]")),)
        name, address = self._symbol(event), event.address
        frames = self._by_position.of(files, None, files.go_positions(address))
        frames = frames or self._by_position.of(files, name, self._positions(files, address))
        self._origins.update((frame.function, (None, self._processes[event.pid])) for frame in frames)
        name = name or f"{os.path.basename(files.path)}+{event.function_start or address:#x}"
        return tuple(frames) or (Frame(Function(Kind.NATIVE, name, image=files.image)),)

    def _generated_name(self, event: layout.NativeEvent) -> str | None:
        from pyprof.symbols.jit_objects import JitObjects
        from pyprof.symbols.perf_map import PerfMap

        process = self._processes[event.pid]
        if process.pid not in self._generated and process.view:
            tables = PerfMap(process.view, process.inner_pid), JitObjects(process.pid, process.view)
            self._generated[process.pid] = [table.name for table in tables]
        return next(
            filter(None, (name(event.address) for name in self._generated.get(process.pid, ()))), None
        )

    def _note_build(self, file: str, line: int, view: ProcessView | None, built_ns: int) -> None:
        self._built_ns[file] = built_ns

    def _positions(self, files: ImageFiles, address: int) -> list[SourcePosition]:
        """Reading DWARF takes as long as all the rest, so only the program's own code gets lines."""
        is_library = is_installed(files.path) or files.path.startswith(("/lib", "["))
        if not files.dwarf or is_library or files.image.role is Role.INTERPRETER:
            return []
        from pyprof.symbols.indexing import BadIndexError, Index

        try:
            if files.image.id not in self._look_ups:
                self._look_ups[files.image.id] = None
                if files.dwarf_bytes > _MOST_DWARF_BYTES:
                    raise BadIndexError
                index = Index(files.dwarf, _INDEX_MEMORY_BYTES, in_background=False, among_ranks=False)
                self._cleanup.callback(index.close)
                deadline = time.monotonic() + _INDEX_SECONDS
                while index.exit_status() is None and time.monotonic() < deadline:
                    time.sleep(0.002)
                if index.exit_status() != 0:
                    raise BadIndexError
                self._look_ups[files.image.id] = self._cleanup.enter_context(index.opened())
            look_up = self._look_ups[files.image.id]
            return look_up(address) if look_up else []
        except (BadIndexError, OSError):
            message = (
                f"The debug information of {files.path} is too large or damaged, so its lines are missing."
            )
            self._warn(Notice("debug-info-skipped", message))
            return []

    def _find_source(self, function: Function) -> list[bytes]:
        (origin, process), path = self._origins[function], function.file or "<>"
        if (
            path.startswith("<")
            or not process.view
            or not (file := self._read(path, process.pid, process.view))
        ):
            return []
        if origin is None:
            return file.lines if file.modified_ns <= self._built_ns.get(path, -1) else []
        if file.has_changed:
            message = f"{path} changed after the process started, so its source lines are left out."
            self._warn(Notice("source-changed", message))
        return file.lines if not file.has_changed and line_tables.fits(origin, file.lines) else []

    def _read(self, path: str, pid: int, view: ProcessView) -> python_files.PythonFile | None:
        if (path, pid) not in self._files:
            self._files[path, pid] = python_files.read(path, view)
        return self._files[path, pid]
