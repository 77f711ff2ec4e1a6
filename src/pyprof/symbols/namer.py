"""Names the native locations of a recording: from symbol tables at once, and from DWARF when it is ready."""

import os
import resource
from collections import OrderedDict
from collections.abc import Callable

from pyprof.bundle.model import Frame, Function, Image, Kind, Role
from pyprof.bundle.writer import Writer
from pyprof.symbols.compilands import sections_of
from pyprof.symbols.debuginfod import Downloads
from pyprof.symbols.details import Details
from pyprof.symbols.hot_code import HotCode
from pyprof.symbols.image_files import ImageFiles
from pyprof.symbols.sources import Sources
from pyprof.symbols.view import ProcessView

TABLES_MEMORY_BYTES = 12 << 20
MAX_IMAGES = 8192

_MAX_OPEN_IMAGES = 1024
_RECENT_IMAGES = 8
_DESCRIPTORS_PER_IMAGE = 3
"""The mapped file, its debug file, and its index or the file that it shares with others."""


class Namer:
    """Only the writer's thread may use it."""

    def __init__(self, writer: Writer, sources: Sources, among_ranks: bool = False) -> None:
        """`among_ranks`: other recorders on this host are likely to want the same indexes."""
        self._writer = writer
        self._sources = sources
        self._details = Details(writer, sources, among_ranks)
        self._downloads = Downloads(writer.warn)
        self._hot_code = HotCode(writer)
        # Both have the image that was used longest ago first.
        self._images: OrderedDict[int, ImageFiles] = OrderedDict()
        self._open: OrderedDict[int, ImageFiles] = OrderedDict()

    def add_image(self, image: Image, descriptor: int | None, view: ProcessView | None) -> None:
        """Takes over the descriptor: the file that was mapped, or a copy of its segments at their offsets."""
        self._writer.put_image(image)
        self._remove(image.id)
        self._images[image.id] = ImageFiles(image, descriptor, view, self._writer.warn)
        self._use(image.id)
        if len(self._images) > MAX_IMAGES:
            self._remove(next(iter(self._images)))

    def add_location(
        self, location: int, image_id: int, address: int, function_start: int | None
    ) -> Function:
        """Addresses are the ELF file's. A caller's address lies inside its call instruction."""
        start = address if function_start is None else function_start
        if image_id in self._images:
            files = self._use(image_id)
            memory_bytes = files.memory_bytes
            name = files.name_at(address, function_start)
            if files.memory_bytes > memory_bytes:
                self._trim_tables()
            self._downloads.want(files, location, address, function_start)
            if go_frames := self._details.write_now(files, location, address, files.go_positions(address)):
                return go_frames[0].function
            if files.image.role is not Role.INTERPRETER:  # Those are known only by function.
                self._details.want(files, location, address, name)
            function = Function(
                Kind.NATIVE, name or f"{os.path.basename(files.path)}+{start:#x}", image=files.image
            )
        else:
            function = Function(Kind.NATIVE, f"{start:#x}")
        self._writer.put_location(location, [Frame(function)], address)
        return function

    def keep_code(self, image_id: int, address: int, function_start: int | None) -> None:
        """Copies the function of a location that was just added, and that is innermost in a stack."""
        if files := self._open.get(image_id):
            self._hot_code.keep(files, address, function_start)

    def forget_code(self) -> None:
        """The bundle may have lost some of what was kept."""
        self._hot_code.forget()

    def drain(self) -> None:
        """Writes the detail that has become ready, and leaves what takes over 20 ms to the next call."""
        for arrived in self._downloads.arrived():
            self.add_location(*arrived)
        self._details.drain()

    def finish(self, meanwhile: Callable[[], None] = lambda: None) -> None:
        """Waits for the rest, and embeds its source lines. It calls `meanwhile` before it waits."""

        def work_meanwhile() -> None:
            self._hot_code.name_compilands(self._open)
            meanwhile()

        for arrived in self._downloads.remaining():
            self.add_location(*arrived)
        self._details.finish(work_meanwhile)
        sections_of.cache_clear()
        self._sources.drain()

    def close(self) -> None:
        for image_id in list(self._images):
            self._remove(image_id)

    def _use(self, image_id: int) -> ImageFiles:
        self._images.move_to_end(image_id)
        if image_id not in self._open:
            self._make_room()
            self._open[image_id] = self._images[image_id]
        self._open.move_to_end(image_id)
        return self._images[image_id]

    def _make_room(self) -> None:
        """Images get at most half of the process's descriptors."""
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        if len(self._open) >= min(_MAX_OPEN_IMAGES, descriptors // 2 // _DESCRIPTORS_PER_IMAGE):
            idle = (image_id for image_id, files in self._open.items() if not self._details.is_waiting(files))
            self._shut(next(idle, next(iter(self._open), -1)))

    def _trim_tables(self) -> None:
        """The images used last keep theirs in any case, or one stack could read a table at every frame."""
        total_bytes = 0
        for age, files in enumerate(reversed(self._open.values())):
            total_bytes += files.memory_bytes
            if total_bytes > TABLES_MEMORY_BYTES and age >= _RECENT_IMAGES:
                files.forget_tables()

    def _shut(self, image_id: int) -> None:
        if files := self._open.pop(image_id, None):
            self._downloads.forget(files)
            self._details.forget(files)
            files.close()

    def _remove(self, image_id: int) -> None:
        self._shut(image_id)
        self._images.pop(image_id, None)
