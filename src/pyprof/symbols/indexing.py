"""The index of one image's DWARF: building it in a worker process, and looking addresses up in it."""

import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from typing import BinaryIO

from pyprof.symbols import index_cache, index_worker
from pyprof.symbols.elf import ElfFile
from pyprof.symbols.position import SourcePosition
from pyprof.symbols.shared_index import SharedIndex

_DEATH_WAIT_S = 0.1


class BadIndexError(Exception):
    """The worker's output is not an index."""


class Index:
    """Starts to build at once. The result lives in a temporary file, or comes from the cache."""

    def __init__(self, elf: ElfFile, limit_bytes: int, in_background: bool, among_ranks: bool) -> None:
        self.in_background = in_background
        self._elf, self._limit_bytes = elf, limit_bytes
        self._load_address = elf.load_address
        self._shared: SharedIndex | None = None
        self._entry = index_cache.Entry(elf.file)
        self._worker: subprocess.Popen[bytes] | None = None
        self._is_kept = False
        if kept := self._entry.open():
            self._file: BinaryIO = kept
            self._is_kept = True
            with contextlib.suppress(BadIndexError), self.opened():
                return
            self._is_kept = False
            kept.close()
        with contextlib.ExitStack() as on_failure:
            if among_ranks:
                # One that is in a hurry must not wait for a worker at idle priority.
                pace = "idle" if in_background else "urgent"
                self._shared = SharedIndex.open(f"{pace}-{index_cache.name_of(elf.file)}")
            self._file = (
                self._shared.file
                if self._shared
                else on_failure.enter_context(tempfile.TemporaryFile(prefix="pyprof-"))
            )
            on_failure.callback(self.close)
            if not self._shared or self._shared.claim():
                self._start_worker()
            on_failure.pop_all()

    def _start_worker(self) -> None:
        descriptors = (self._elf.file.fileno(), self._file.fileno())
        arguments = [*map(str, (*descriptors, self._limit_bytes, os.getpid())), *filter(None, sys.path)]
        self._worker = subprocess.Popen(
            [sys.executable, "-I", "-S", index_worker.__file__, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=descriptors,
            process_group=0,  # out of reach of the Ctrl-C that ends a recording
        )
        if self.in_background:
            with contextlib.suppress(OSError):
                os.sched_setscheduler(self._worker.pid, os.SCHED_IDLE, os.sched_param(0))

    def exit_status(self) -> int | None:
        """None while it is being built. Takes over from another rank that has given up."""
        if self._shared and not self._worker:
            if not self._shared.claim():
                return 0 if self._shared.is_whole else None
            self._start_worker()
        status = self._worker.poll() if self._worker else 0
        if self._shared and status == 0:
            self._shared.publish()
        return status

    def hurry(self) -> bool:
        """Gives the worker an ordinary priority. Few users but root may, and only for their own worker."""
        if not self._worker:
            return self._shared is None or self._shared.is_whole
        try:
            os.sched_setscheduler(self._worker.pid, os.SCHED_OTHER, os.sched_param(0))
        except OSError:
            return False
        return True

    @contextlib.contextmanager
    def opened(self) -> Iterator[Callable[[int], list[SourcePosition]]]:
        """Gives a function from an address to its frames, outermost first. The index is mapped meanwhile."""
        # A recording that meets no DWARF does without the time and memory of this import.
        from symbolic.exceptions import SymbolicError
        from symbolic.symcache import SymCache

        def look_up(address: int) -> list[SourcePosition]:
            # The index counts from the first segment, in 32 bits.
            if not 0 <= address - self._load_address < 1 << 32:
                return []
            found = cache.lookup(address - self._load_address)
            return [
                SourcePosition(frame.symbol, frame.full_path, frame.line or None) for frame in reversed(found)
            ]

        try:
            cache = SymCache.open(f"/proc/self/fd/{self._file.fileno()}")
            if not self._is_kept:
                self._is_kept = True
                self._entry.store(self._file)
            yield look_up
        except SymbolicError as error:
            raise BadIndexError from error

    def close(self) -> None:
        if self._worker and self._worker.poll() is None:
            self.hurry()
            self._worker.kill()
            # At idle priority it needs a free CPU even to die. subprocess reaps it later, if need be.
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._worker.wait(_DEATH_WAIT_S)
        if self._shared:
            self._shared.leave()
        self._file.close()
