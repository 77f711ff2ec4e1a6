"""The files behind one image: the one that was mapped, and its debug file. Nothing is read until asked."""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import BinaryIO

from pyprof.bundle.model import Image, Notice, Role
from pyprof.symbols import cython
from pyprof.symbols.compilands import is_split
from pyprof.symbols.debug_file import (
    find_debug_file,
    find_shared_file,
    open_build,
    shared_link,
    unpack_mini_debug_file,
)
from pyprof.symbols.dynamic import dynamic_symbols
from pyprof.symbols.elf import ElfError, ElfFile, FileChangedError
from pyprof.symbols.go import GoTable
from pyprof.symbols.names import readable
from pyprof.symbols.opening import Stamp
from pyprof.symbols.plt import stub_target
from pyprof.symbols.position import SourcePosition
from pyprof.symbols.table import SymbolTable, TableExtent
from pyprof.symbols.unwind_table import unwind_extent
from pyprof.symbols.view import ProcessView

_MAX_NAMES_BYTES = 16 << 20


class ImageFiles:
    def __init__(
        self, image: Image, descriptor: int | None, view: ProcessView | None, warn: Callable[[Notice], None]
    ) -> None:
        self.image = image
        self.view = view
        self.path = image.path.removesuffix(" (deleted)")
        self.dwarf: ElfFile | None = None
        """The file that has DWARF. Known after the first `name_at`, like all up to `built_ns`."""
        self.dwarf_bytes = 0
        self.is_spread = False
        """Whether parts of its DWARF are in other files."""
        self.shared_dwarf: ElfFile | None = None
        self.lacks_shared_dwarf = False
        self.missing_build_id: str | None = None
        """Of a debug file that would add something."""
        self.built_ns = 0
        self._warn = warn
        self._file: BinaryIO | None = None if descriptor is None else os.fdopen(descriptor, "rb", buffering=0)
        self._stamp = Stamp.of(self._file) if self._file else None
        self._is_loaded = False
        self._elf: ElfFile | None = None
        self._debug: ElfFile | None = None
        self._mini_debug: ElfFile | None = None
        self._go: GoTable | None = None
        self._downloaded: dict[str, str] = {}
        """Paths, by build id."""
        self._cython_wrappers: set[str] | None = None
        self._tables: dict[tuple[ElfFile, str], SymbolTable | None] = {}

    @property
    def memory_bytes(self) -> int:
        return sum(table.memory_bytes for table in self._tables.values() if table)

    def is_readable(self) -> bool:
        """Whether the file is still the one that was mapped."""
        if not self._is_loaded:
            self._load()
        return self._elf is not None

    def name_at(self, address: int, function_start: int | None) -> str | None:
        if not self._is_loaded:
            self._load()
        for elf, section in self._symbol_tables():
            with self._reading():
                table = self._table(elf, section)
                if table and (symbol := table.symbol_at(address, function_start)):
                    return self.readable(symbol)
        with self._reading():
            if self._elf and (symbol := stub_target(self._elf, address)):
                return f"{readable(symbol)}@plt"
        return None

    def readable(self, symbol: str) -> str:
        name = readable(symbol)
        if not name.startswith("__pyx_"):
            return name
        if self._cython_wrappers is None:
            self._cython_wrappers = self._read_cython_wrappers()
        return cython.name_of(name, os.path.basename(self.path).partition(".")[0], self._cython_wrappers)

    def go_positions(self, address: int) -> list[SourcePosition]:
        """Outermost first. Only a Go program without DWARF has any."""
        with self._reading():
            if self._go and not self.dwarf:
                return self._go.positions(address)
        return []

    def adopt(self, build_id: str, path: str) -> bool:
        """Takes a debug file that was downloaded. False if it was not the missing one."""
        self._downloaded[build_id] = path
        self._load_debug_files()
        return self.missing_build_id != build_id

    def code_at(self, address: int, function_start: int | None, most_bytes: int) -> tuple[int, bytes] | None:
        """The start and the machine code of the function that `name_at` has named for an address."""
        with contextlib.suppress(ElfError):
            if not self._elf:
                return None
            tables = filter(None, (self._table(elf, section) for elf, section in self._symbol_tables()))
            extent = next(filter(None, (table.extent_at(address) for table in tables)), None)
            if not extent and function_start is not None:
                extent = unwind_extent(self._elf, function_start)
            if extent and address in extent and len(extent) <= most_bytes:
                code = self._elf.read(self._elf.offset_of(extent.start), len(extent))
                self._elf.verify()
                return extent.start, code
        return None

    def dwarf_is_intact(self) -> bool:
        with self._reading():
            if self.dwarf:
                self.dwarf.verify()
                return True
        return False

    def forget_tables(self) -> None:
        self._tables.clear()

    def close(self) -> None:
        """A later `name_at` opens the image again by its path, if that still is the same file."""
        for elf in self._debug, self._mini_debug, self.shared_dwarf:
            if elf:
                elf.file.close()
        if self._file:
            self._file.close()
        self._file = self._elf = self._debug = self._mini_debug = self.dwarf = self.shared_dwarf = (
            self._go
        ) = None
        self._is_loaded = False
        self.forget_tables()

    def _symbol_tables(self) -> list[tuple[ElfFile, str]]:
        full = [(elf, ".symtab") for elf in (self._debug, self._elf, self._mini_debug) if elf]
        return [*full, (self._elf, ".dynsym")] if self._elf else full

    def _read_cython_wrappers(self) -> set[str]:
        for elf, section in self._symbol_tables():
            with contextlib.suppress(ElfError):
                if table := TableExtent.of_section(elf, section):
                    names = elf.read(table.names_offset, min(table.names_bytes, _MAX_NAMES_BYTES))
                    return cython.wrappers_in(names)
        return set()

    def _table(self, elf: ElfFile, section: str) -> SymbolTable | None:
        if (elf, section) not in self._tables:
            self._tables[elf, section] = None  # stays, if the table is damaged
            place = TableExtent.of_section(elf, section)
            if not place and section == ".dynsym":
                place = dynamic_symbols(elf)
            self._tables[elf, section] = SymbolTable(elf, place) if place else None
        return self._tables[elf, section]

    def _load(self) -> None:
        self._is_loaded = True
        with self._reading():
            self._load_mapped_file()
        with self._reading():
            self._look_for_dwarf(self._elf)
        self._load_debug_files()
        if self._elf and not self.dwarf:
            with self._reading():
                self._go = GoTable.of(self._elf)
                self._mini_debug = unpack_mini_debug_file(self._elf)
        self.built_ns = min((elf.stamp.modified_ns for elf in (self._elf, self._debug) if elf), default=0)
        if not self._file and not self._debug:
            message = f"{self.path} could not be opened, so its functions are named by address."
            self._warn(Notice("image-unreadable", message))

    def _load_debug_files(self) -> None:
        build_id = self.image.build_id or (self._elf.build_id if self._elf else None)
        if not self.dwarf:
            with self._reading():
                if downloaded := self._open_download(build_id):
                    if self._debug:  # It had only symbols.
                        self._debug.file.close()
                    self._debug = downloaded
                elif not self._debug:
                    self._debug = find_debug_file(self.path, build_id, self._elf, self.view, self._reject)
                self._look_for_dwarf(self._debug)
        is_file = self.path.startswith("/")
        self.missing_build_id = (
            build_id if is_file and not self.dwarf and not self._was_opened(build_id) else None
        )
        if not self.dwarf or self.image.role is Role.INTERPRETER:
            return
        with self._reading():
            if link := shared_link(self.dwarf):
                self.shared_dwarf = self._open_download(link[1]) or find_shared_file(self.dwarf, self.view)
                self.lacks_shared_dwarf = not self.shared_dwarf
                self.missing_build_id = None if self.shared_dwarf else link[1]
            self.is_spread = bool(link) or is_split(self.dwarf)

    def _was_opened(self, build_id: str | None) -> bool:
        return build_id in self._downloaded and self._debug is not None

    def _open_download(self, build_id: str | None) -> ElfFile | None:
        if not build_id or build_id not in self._downloaded:
            return None
        return open_build(ProcessView.of(os.getpid()), self._downloaded[build_id], build_id)

    def _load_mapped_file(self) -> None:
        if not self._file and self._stamp and self.view and (file := self.view.open(self.path)):
            if Stamp.of(file) == self._stamp:
                self._file = file
            else:
                file.close()
        if not self._file:
            return
        elf = ElfFile(self._file)
        is_same = elf.build_id == self.image.build_id if self.image.build_id else elf.stamp == self._stamp
        if not is_same:
            raise FileChangedError
        self._elf = elf
        is_copy_of_memory = os.readlink(f"/proc/self/fd/{self._file.fileno()}").startswith("/memfd:")
        if elf.lost_sections and not is_copy_of_memory:
            raise ElfError("is damaged or cut short")

    def _look_for_dwarf(self, elf: ElfFile | None) -> None:
        if elf and (size_bytes := elf.dwarf_bytes()):
            self.dwarf, self.dwarf_bytes = elf, size_bytes

    def _reject(self, debug_path: str) -> None:
        message = f"{debug_path} is damaged or is from another build than {self.path}, and was not used."
        self._warn(Notice("debug-file-mismatch", message))

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except ElfError as error:
            code = "image-changed" if isinstance(error, FileChangedError) else "image-damaged"
            subject = f"{self.path} or its debug file" if self._debug else self.path
            self._warn(Notice(code, f"{subject} {error}, so some of its names and lines are missing."))
