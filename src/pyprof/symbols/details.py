"""Adds files, lines and inlined frames to locations that have a name, as their image's index gets ready."""

import math
import os
import time
from array import array
from collections.abc import Callable
from dataclasses import dataclass, field

import psutil

from pyprof.bundle.model import Frame, Notice
from pyprof.bundle.writer import Writer
from pyprof.symbols import excerpt, index_cache
from pyprof.symbols.frames import Frames
from pyprof.symbols.image_files import ImageFiles
from pyprof.symbols.index_worker import EXIT_CANNOT_WRITE, EXIT_OUT_OF_MEMORY
from pyprof.symbols.indexing import BadIndexError, Index
from pyprof.symbols.libdw_worker import EXIT_NO_LIBRARY
from pyprof.symbols.position import SourcePosition
from pyprof.symbols.sources import Sources
from pyprof.symbols.spread_dwarf import SpreadLookup

BACKGROUND_MEMORY_BYTES = 75 << 20
BACKGROUND_DWARF_BYTES = 32 << 20
"""More DWARF than this does not fit the memory above, so it is not tried."""
PROMPT_DWARF_BYTES = 512 << 10
"""Ranks spin, which starves a worker at idle priority, and a failing job leaves no time at the end.
So in a job, this much is indexed at once, at ordinary priority."""
FINISH_LIMIT_S = 60

_DRAIN_LIMIT_S = 0.02
_POLL_INTERVAL_S = 0.005
_MAX_WORKERS = 4
_MAX_WAITING = 200_000
_YOUNG_S = 0.5
"""A recording that ends sooner is served by an excerpt, so a whole index is not begun until then."""


@dataclass
class _Backlog:
    """One image's locations that have only a name so far."""

    files: ImageFiles
    fits_background: bool
    is_spread: bool
    index: Index | SpreadLookup | None = None
    is_ready: bool = False
    has_failed: bool = False
    locations: "array[int]" = field(default_factory=lambda: array("q"))
    addresses: "array[int]" = field(default_factory=lambda: array("Q"))
    names: list[str | None] = field(default_factory=list)

    def drop_index(self) -> None:
        if self.index:
            self.index.close()
        self.index, self.is_ready = None, False


class Details:
    def __init__(self, writer: Writer, sources: Sources, among_ranks: bool) -> None:
        self._among_ranks = among_ranks
        self._writer = writer
        self._backlogs: dict[ImageFiles, _Backlog] = {}
        self._frames = Frames(sources.want)
        self._young_until_s = time.monotonic() + _YOUNG_S

    def want(self, files: ImageFiles, location: int, address: int, name: str | None) -> None:
        """`name` is the symbol table's, which the outermost frame keeps."""
        if not files.dwarf:
            return
        if files not in self._backlogs:
            is_spread = files.is_spread and files.view is not None
            fits_background = files.dwarf_bytes <= BACKGROUND_DWARF_BYTES and not is_spread
            self._backlogs[files] = _Backlog(files, fits_background, is_spread)
        backlog = self._backlogs[files]
        if backlog.has_failed:
            return
        if len(backlog.names) >= _MAX_WAITING:
            self._warn("debug-info-skipped", files, "had too many addresses waiting for it")
            return
        backlog.locations.append(location)
        backlog.addresses.append(address)
        backlog.names.append(name)

    def write_now(
        self, files: ImageFiles, location: int, address: int, positions: list[SourcePosition]
    ) -> list[Frame]:
        """For positions that took no index to find."""
        if frames := self._frames.of(files, None, positions):
            self._writer.put_location(location, frames, address)
        return frames

    def is_waiting(self, files: ImageFiles) -> bool:
        return files in self._backlogs and bool(self._backlogs[files].names)

    def drain(self) -> None:
        self._collect(time.monotonic() + _DRAIN_LIMIT_S)
        if self._among_ranks and all(each.index and each.index.in_background for each in self._building()):
            small = [
                each
                for each in self._unstarted()
                if each.files.dwarf_bytes <= PROMPT_DWARF_BYTES and not each.is_spread
            ]
            if small:
                first = min(small, key=lambda backlog: backlog.files.dwarf_bytes)
                self._start(first, BACKGROUND_MEMORY_BYTES, in_background=False)
        if not self._building():
            waiting = [backlog for backlog in self._unstarted() if backlog.fits_background]
            if time.monotonic() < self._young_until_s:
                waiting = [backlog for backlog in waiting if not self._suits_excerpt(backlog)]
            if waiting:
                first = max(waiting, key=lambda backlog: len(backlog.names))
                self._start(first, BACKGROUND_MEMORY_BYTES, in_background=True)

    def finish(self, meanwhile: Callable[[], None]) -> None:
        """`meanwhile` is called once, when the first workers are under way."""
        deadline_s = time.monotonic() + FINISH_LIMIT_S
        self._collect(math.inf)
        for backlog in self._building():
            if backlog.index and (self._suits_excerpt(backlog) or not backlog.index.hurry()):
                backlog.drop_index()
        workers = min(_MAX_WORKERS, len(os.sched_getaffinity(0)))
        self._start_largest(workers)
        meanwhile()
        self._collect(math.inf)
        while (self._building() or self._unstarted()) and time.monotonic() < deadline_s:
            self._start_largest(workers)
            time.sleep(_POLL_INTERVAL_S)
            self._collect(math.inf)
        for backlog in self._building() + self._unstarted():
            self._give_up(backlog, "debug-info-skipped", f"was not read within {FINISH_LIMIT_S} s")

    def forget(self, files: ImageFiles) -> None:
        if backlog := self._backlogs.pop(files, None):
            backlog.drop_index()

    def _building(self) -> list[_Backlog]:
        return [backlog for backlog in self._backlogs.values() if backlog.index and not backlog.is_ready]

    def _unstarted(self) -> list[_Backlog]:
        return [backlog for backlog in self._backlogs.values() if backlog.names and not backlog.index]

    def _suits_excerpt(self, backlog: _Backlog) -> bool:
        """An index that is shared or kept has to be whole."""
        if self._among_ranks or os.environ.get(index_cache.VARIABLE) or backlog.is_spread:
            return False
        return bool(backlog.files.dwarf and excerpt.may_suit(backlog.files.dwarf, backlog.files.dwarf_bytes))

    def _start_largest(self, workers: int) -> None:
        largest_first = sorted(self._unstarted(), key=lambda backlog: -backlog.files.dwarf_bytes)
        for backlog in largest_first[: workers - len(self._building())]:
            limit_bytes = psutil.virtual_memory().available // (workers + 1)
            self._start(backlog, limit_bytes, in_background=False)

    def _start(self, backlog: _Backlog, limit_bytes: int, in_background: bool) -> None:
        assert backlog.files.dwarf
        try:
            if backlog.is_spread:
                backlog.index = SpreadLookup(backlog.files, backlog.addresses, limit_bytes)
            elif not in_background and self._suits_excerpt(backlog):  # No more addresses will come.
                named = zip(backlog.addresses, backlog.names, strict=True)
                in_units = [address for address, name in named if not (name or "").endswith("@plt")]
                with excerpt.excerpt(backlog.files.dwarf, in_units) as elf:
                    backlog.index = Index(elf, limit_bytes, in_background, among_ranks=False)
            else:
                backlog.index = Index(backlog.files.dwarf, limit_bytes, in_background, self._among_ranks)
        except OSError as error:
            self._give_up(backlog, "debug-info-skipped", f"could not be indexed ({error.strerror})")

    def _collect(self, deadline_s: float) -> None:
        for backlog in self._backlogs.values():
            if backlog.index and not backlog.is_ready:
                self._check_worker(backlog, backlog.index)
            if backlog.index and backlog.is_ready and backlog.names:
                try:
                    self._write_backlog(backlog, backlog.index, deadline_s)
                except BadIndexError:
                    self._give_up(backlog, "debug-info-damaged", "could not be understood")

    def _check_worker(self, backlog: _Backlog, index: Index | SpreadLookup) -> None:
        try:
            if (status := index.exit_status()) is None:
                return
        except OSError as error:
            self._give_up(backlog, "debug-info-skipped", f"could not be indexed ({error.strerror})")
            return
        if not backlog.files.dwarf_is_intact():
            self._give_up(backlog, "image-changed", "was overwritten while it was read")
        elif status == 0:
            backlog.is_ready = True
        elif backlog.is_spread and status == EXIT_NO_LIBRARY:
            self._warn(
                "debug-info-incomplete",
                backlog.files,
                "is in several files, and elfutils' libdw is not installed",
            )
            backlog.drop_index()
            backlog.is_spread = False
        elif status == EXIT_OUT_OF_MEMORY and index.in_background:
            backlog.drop_index()
            backlog.fits_background = False
        elif status == EXIT_OUT_OF_MEMORY:
            self._give_up(backlog, "debug-info-skipped", "needs more memory than is free")
        elif status == EXIT_CANNOT_WRITE:
            self._give_up(backlog, "debug-info-skipped", "found no room for its index in TMPDIR")
        else:
            self._give_up(backlog, "debug-info-damaged", "could not be understood")

    def _write_backlog(self, backlog: _Backlog, index: Index | SpreadLookup, deadline_s: float) -> None:
        with index.opened() as look_up:
            while backlog.names:
                location, address, name = (
                    backlog.locations.pop(),
                    backlog.addresses.pop(),
                    backlog.names.pop(),
                )
                if frames := self._frames.of(backlog.files, name, look_up(address)):
                    self._writer.put_location(location, frames, address)
                if time.monotonic() > deadline_s:
                    break
        if isinstance(index, SpreadLookup) and (index.missing or backlog.files.lacks_shared_dwarf):
            part = index.missing[0] if index.missing else "the file that .gnu_debugaltlink names"
            self._warn("debug-info-incomplete", backlog.files, f"is partly in {part}, which was not found")

    def _give_up(self, backlog: _Backlog, code: str, reason: str) -> None:
        backlog.drop_index()
        backlog.has_failed = True
        del backlog.locations[:], backlog.addresses[:], backlog.names[:]
        self._warn(code, backlog.files, reason)

    def _warn(self, code: str, files: ImageFiles, reason: str) -> None:
        message = f"The debug information of {files.path} {reason}, so lines and inlined calls are missing."
        self._writer.warn(Notice(code, message))
