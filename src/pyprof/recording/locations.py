"""Gives the native sampler's locations their names."""

import os
from collections import OrderedDict
from collections.abc import Callable, Sequence

from pyprof.bundle.model import Frame, Function, Image, Kind, Role
from pyprof.bundle.writer import Writer
from pyprof.bytecode.blocks import despecialised
from pyprof.bytecode.opcodes import VERSIONS
from pyprof.c_types import SamplerEvent
from pyprof.native import layout
from pyprof.native.sampler_events import MARKERS
from pyprof.recording.generated_code import GeneratedCode
from pyprof.recording.python_code import NamedCode, PythonCode
from pyprof.recording.tree import TrackedProcess
from pyprof.symbols.kernel import KernelSymbols
from pyprof.symbols.line_tables import Code
from pyprof.symbols.namer import Namer
from pyprof.symbols.sources import Sources
from pyprof.symbols.system_calls import call_name

_REMEMBERED = 100_000
"""More locations than the sampler keeps before it numbers them afresh."""
_REMEMBERED_CODES = 4096
"""More code objects than the sampler keeps before it tells of them afresh."""
_NO_DESCRIPTOR = 2**64 - 1
_UNNAMED = "[name not read]"
_MOST_BYTECODE_BYTES = 32 << 20
_NOT_NATIVE = (layout.PythonLineEvent, layout.KernelEvent, layout.CallEvent, layout.MarkerEvent)


class Locations:
    def __init__(
        self,
        writer: Writer,
        sources: Sources,
        python_code: PythonCode,
        generated: GeneratedCode,
        among_ranks: bool,
    ) -> None:
        self._writer = writer
        self._sources = sources
        self.namer = Namer(writer, sources, among_ranks)
        self._kernel = KernelSymbols()
        self._python_code = python_code
        self._generated = generated
        self._new_native: dict[int, tuple[int, int, int | None]] = {}
        self._native: set[int] = set()
        self._codes: OrderedDict[int, NamedCode] = OrderedDict()
        self._interpreters: set[int] = set()
        self._bytecode_bytes = 0

    def take(self, event: SamplerEvent, tracked: TrackedProcess | None) -> None:
        match event:
            case layout.NativeEvent():
                self._take_native(event, tracked)
            case layout.PythonCodeEvent():
                self._take_code(event, tracked)
            case layout.PythonLineEvent():
                self._take_python(event)
            case layout.BytecodeEvent():
                self._take_bytecode(event)
            case layout.ImageEvent():
                self._take_image(event, tracked)
            case layout.KernelEvent():
                # The address is not kept: it would tell a reader of the bundle where the kernel is loaded.
                name = self._kernel.name(event.value) or "[unnamed kernel code]"
                self._put(event.location, Kind.KERNEL, name)
            case layout.CallEvent():
                self._put(event.location, Kind.KERNEL, call_name(event.value))
            case layout.MarkerEvent():
                self._put(event.location, Kind.MARKER, MARKERS[event.value].value)

    def leave_unnamed(self, event: SamplerEvent) -> None:
        """In place of a `take` that failed, since stacks will refer to the location."""
        if isinstance(event, (layout.NativeEvent, _NOT_NATIVE)):
            self._put(event.location, Kind.NATIVE, _UNNAMED)

    def keep_hot_code(self, new_stacks: Sequence[tuple[int, int, int]]) -> None:
        """A caller's address is inside its call instruction, so it is never one that a sample lands on.

        Hence an address that is sampled is the innermost native one of the first stack that holds it.
        """
        native_callers = set()
        for stack, parent, location in reversed(new_stacks if self._new_native else ()):
            if stack in native_callers or location in self._native:
                native_callers.add(parent)
            if stack not in native_callers and (place := self._new_native.pop(location, None)):
                self.namer.keep_code(*place)
        self._new_native.clear()

    def forget(self, last_location: int) -> None:
        self._native = {location for location in self._native if location > last_location}
        self.namer.forget_code()
        self._bytecode_bytes = 0

    def drain(self) -> None:
        self.namer.drain()
        self._sources.drain()
        self._python_code.forget_files()
        self._generated.catch_up()

    def finish(self, meanwhile: Callable[[], None]) -> None:
        self.namer.finish(meanwhile)

    def close(self) -> None:
        self.namer.close()

    def _take_image(self, event: layout.ImageEvent, tracked: TrackedProcess | None) -> None:
        path = os.fsdecode(event.first_text).removesuffix(" (deleted)")
        role = Role.PLAIN
        if event.holds_python:
            role = Role.INTERPRETER if event.is_interpreter else Role.EMBEDDER
        if role is Role.INTERPRETER:
            self._interpreters.add(event.image)
        elif tracked:
            path = _as_started(path, tracked)
        self.namer.add_image(
            Image(event.image, path, event.second_text.hex() or None, role),
            None if event.descriptor == _NO_DESCRIPTOR else event.descriptor,
            tracked.view if tracked else None,
        )

    def _take_native(self, event: layout.NativeEvent, tracked: TrackedProcess | None) -> None:
        location, image, address, start = event.location, event.image, event.address, event.function_start
        if len(self._native) >= _REMEMBERED:
            self._native.clear()
        self._native.add(location)
        if image:
            self.namer.add_location(location, image, address, start or None)
            if image not in self._interpreters:  # Their functions are large, and are folded away.
                self._new_native[location] = image, address, start or None
        else:
            self._writer.put_location(location, [self._generated.frame(tracked, address)], None)

    def _take_code(self, event: layout.PythonCodeEvent, tracked: TrackedProcess | None) -> None:
        names = event.first_text[: event.name_size], event.first_text[event.name_size :]
        name, file = (text.decode(errors="surrogateescape") for text in names)
        code = Code(name, file, event.first_line, event.minor_version, event.second_text)
        self._codes[event.code] = self._python_code.add(event.code, code, tracked)
        self._codes.move_to_end(event.code)
        if len(self._codes) > _REMEMBERED_CODES:
            self._codes.popitem(last=False)

    def _take_python(self, event: layout.PythonLineEvent) -> None:
        frame = self._python_code.frame(self._codes[event.code], event.line)
        self._writer.put_location(event.location, [frame], event.offset)

    def _take_bytecode(self, event: layout.BytecodeEvent) -> None:
        number, minor = event.code, event.minor_version
        self._writer.add("bytecode_locations", [(event.location, number)])
        self._bytecode_bytes += len(event.first_text) + len(event.second_text)
        if event.first_text and (3, minor) in VERSIONS and self._bytecode_bytes <= _MOST_BYTECODE_BYTES:
            code = despecialised(event.first_text, (3, minor))
            self._writer.add("bytecodes", [(number, minor, code, event.second_text)])

    def _put(self, location: int, kind: Kind, name: str) -> None:
        self._writer.put_location(location, [Frame(Function(kind, name))], None)


def _as_started(path: str, tracked: TrackedProcess) -> str:
    """One file may be several programs by its links: Debian's redis-server is a link to redis-check-rdb."""
    folder, name = os.path.split(path)
    started = os.path.basename(tracked.row.name.partition(" ")[0])  # The name may be a title by now.
    if not tracked.view or name.startswith(started):
        return path
    link = os.path.join(folder, started)
    return link if (stamp := tracked.view.stamp(link)) and stamp == tracked.view.stamp(path) else path
