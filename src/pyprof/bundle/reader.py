"""Reads a bundle, which is untrusted input: whatever is wrong with it becomes one PyprofError."""

import contextlib
import os
import sqlite3
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeVar, cast

from pyprof.bundle import directory
from pyprof.bundle.contents import Dropped, Job, Recorder
from pyprof.bundle.layout import AlignedFile, Contents, Layout
from pyprof.bundle.merging import merged
from pyprof.bundle.model import Manifest, Notice, Process, Thread
from pyprof.bundle.opening import read_manifest, reading, require_readable
from pyprof.bundle.recorder_file import RecorderFile
from pyprof.bundle.sample_tables import SampleTables
from pyprof.bundle.scope import EVERYTHING, Period, Scope
from pyprof.bundle.snapshot import DamageError, lacks_its_log, open_snapshot
from pyprof.bundle.tables import Tables
from pyprof.descriptor import Descriptor, PartKind, metrics_of

_Tables = TypeVar("_Tables", bound=Tables)
_Read = TypeVar("_Read")
_Derive = TypeVar("_Derive", bound=Callable[..., Any])


def per_bundle(derive: _Derive) -> _Derive:
    """Like functools.cache, but results are kept by the first argument: a bundle, or one of its Tables."""

    def cached(owner: object, /, *args: Hashable) -> Any:
        results = vars(owner).setdefault("_derived", {})
        if (key := (derive, *args)) not in results:
            results[key] = derive(owner, *args)
        return results[key]

    return cast(_Derive, cached)


def _from_file(read: Callable[[RecorderFile], _Read]) -> "cached_property[_Read]":
    """A property of Bundle that is read when it is first asked for."""

    def checked(bundle: "Bundle") -> _Read:
        with reading(bundle.path):
            return read(bundle._file)

    return cached_property(checked)


class Bundle:
    """A recording as it was when it was opened. Tables are read when first asked for, and then kept.

    An MPI job's files read as one, with the ranks as IDs and one clock. They are merged when a large table
    is first asked for, which takes time in proportion to the whole job: for one rank, use `part_with`.
    """

    threads = _from_file(RecorderFile.threads)
    stacks = _from_file(RecorderFile.stacks)
    sources = _from_file(RecorderFile.sources)
    """The text of the hot lines, by file and line."""
    addresses = _from_file(RecorderFile.addresses)
    """By location, its address in the ELF file or its bytecode offset."""
    speed = _from_file(RecorderFile.speed)
    machine_code = _from_file(RecorderFile.machine_code)
    bytecode = _from_file(RecorderFile.bytecode)
    """By location, for those that were the innermost Python frame of a stack."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        part: Path | Layout | None = None,
        catalog: Sequence[Descriptor] = (),
    ) -> None:
        """With a part, it reads only that file. Without the catalog, it has no metrics and no parts."""
        self.path = path = Path(path)
        self.catalog = catalog
        self.is_part = part is not None
        self._tables: dict[type[Tables], Any] = {}
        self._derived: dict[Hashable, Any] = {}
        with reading(path), contextlib.ExitStack() as cleanup:
            self.manifest = read_manifest(path)
            self._layout = part if isinstance(part, Layout) else self._open(part, cleanup)
            self.recording = self._layout.recording() if self._layout else self._file.recording()
            self.processes = self._layout.processes() if self._layout else self._file.processes()
            self.job: Job | None = self._layout.job if self._layout else None
            if self._layout:
                self.manifest = _with_setups(self.manifest, self._layout)
            self._cleanup = cleanup.pop_all()
        self._ran = {*self.manifest.instruments, *self.manifest.options}
        self._ran.update([name for each in catalog if each.name in self._ran for name in each.includes])
        self.is_windowed = "window" in self._ran
        self.descriptors = tuple(filter(self.ran, catalog))
        """Of the instruments whose data it has."""
        self.metrics = metrics_of(self.descriptors)

    def _open(self, only: Path | None, cleanup: contextlib.ExitStack) -> Layout | None:
        """None for one file with no ranks, which is read in place."""
        paths = [only] if only else directory.recorder_paths(self.path)
        for path in paths or [directory.recorder_path(self.path, 0)]:
            if not path.exists():
                raise DamageError(f"{path.name} is missing")
            require_readable(path.absolute())  # As SQLite will open it.
        if len(paths) > 1:
            return Layout.read(paths)
        self._lone_path = paths[0]
        db = cleanup.enter_context(open_snapshot(paths[0]))
        if (file := RecorderFile(db)).ranks():
            return Layout.of([Contents.of(paths[0], file)])
        self.database, self._file = db, file
        return None

    @cached_property
    def database(self) -> sqlite3.Connection:
        """All the tables, unchecked, with this bundle's IDs and times."""
        assert self._layout
        with reading(self.path):
            return self._cleanup.enter_context(merged(self._layout.files, self.recording))

    @cached_property
    def _file(self) -> RecorderFile:
        return RecorderFile(self.database)

    @cached_property
    def recorders(self) -> tuple[Recorder, ...]:
        if self._layout:
            return tuple(file.recorder for file in self._layout.files)
        return (Recorder(self._lone_path, self.recording, 0, {each.id: each.id for each in self.processes}),)

    @cached_property
    def ranks(self) -> tuple[Process, ...]:
        """The processes that are ranks of the job, in order."""
        return tuple(process for process in self.processes if self.job and process.id < self.job.size)

    def recorder_of(self, process: int) -> Recorder:
        return self._file_of[process].recorder if self._layout else self.recorders[0]

    @contextlib.contextmanager
    def part_with(self, process: int) -> Iterator["Bundle"]:
        """The one file that has a process. IDs and times are this bundle's; stacks and threads, its own."""
        if self._layout is None or len(self._layout.files) == 1:
            yield self
        else:
            with Bundle(self.path, Layout((self._file_of[process],), self.job), self.catalog) as part:
                yield part

    @cached_property
    def _file_of(self) -> Mapping[int, AlignedFile]:
        files = self._layout.files if self._layout else ()
        return {process: file for file in files for process in file.recorder.ids.values()}

    def close(self) -> None:
        self._derived.clear()
        self._cleanup.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def ran(self, instrument: Descriptor) -> bool:
        """Whether it was recorded with an instrument, or with one that records all that this one does."""
        return instrument.name in self._ran

    def parts(self, kind: PartKind) -> dict[str, Any]:
        """By the name of each instrument that ran, its part of one kind, loaded and in order."""
        found = [(part, each.name) for each in self.descriptors if (part := getattr(each, kind))]
        if kind in ("summary", "findings"):
            found = [(part, name) for part, name in found if name not in self._silent]
        return {name: part.load() for part, name in sorted(found, key=lambda pair: pair[0].order)}

    @cached_property
    def _silent(self) -> set[str]:
        may_be = [] if self._layout else [each for each in self.descriptors if each.silent_without]
        with reading(self.path):
            return {each.name for each in may_be if not any(map(self._file.has_rows, each.silent_without))}

    def tables(self, reader: type[_Tables]) -> _Tables:
        """The bundle's one reader of an instrument's tables."""
        if reader not in self._tables:
            self._tables[reader] = reader(self._file, lambda: reading(self.path), lambda: self.stacks)
        return cast(_Tables, self._tables[reader])

    @cached_property
    def process_by_id(self) -> Mapping[int, Process]:
        return {process.id: process for process in self.processes}

    @cached_property
    def thread_by_id(self) -> Mapping[int, Thread]:
        return {thread.id: thread for thread in self.threads}

    def find_process(self, text: str) -> Process | None:
        """The process with this ID or, if there is none, the first with this pid."""
        if not (text.isascii() and text.isdecimal() and len(text) < 20):
            return None
        by_id = [process for process in self.processes if process.id == int(text)]
        by_pid = [process for process in self.processes if process.pid == int(text)]
        return next(iter(by_id + by_pid), None)

    @cached_property
    def warnings(self) -> tuple[Notice, ...]:
        with reading(self.path):
            stored = self._layout.warnings() if self._layout else self._file.warnings()
            return (*self._missing_logs(), *stored)

    def _missing_logs(self) -> Iterator[Notice]:
        unfinished = (each.path for each in self.recorders if not each.recording.complete)
        if names := [f"{path.name}-wal" for path in unfinished if lacks_its_log(path)]:
            others = f", like {len(names) - 1:,} more logs" * (len(names) > 1)
            yield Notice(
                "log-missing",
                f"{names[0]} is missing{others}. It holds what was recorded last, which can be all of it. "
                "Copy the whole directory again.",
            )

    @cached_property
    def dropped(self) -> tuple[Dropped, ...]:
        with reading(self.path):
            return self._layout.dropped() if self._layout else self._file.dropped()

    @cached_property
    def sample_counts(self) -> Mapping[int, Mapping[int, int]]:
        """By process and then by stack, the number of samples. Every process has an entry."""
        counts = self.tables(SampleTables).counts({thread.id: thread.process for thread in self.threads})
        return {process.id: counts.get(process.id, {}) for process in self.processes}

    def samples_in(self, process: Process, scope: Scope) -> Mapping[int, int]:
        """By stack, the number of a process's samples that are in a scope's threads and period."""
        if scope == EVERYTHING:
            return self.sample_counts[process.id]
        samples: Counter[int] = Counter()
        for thread in self.threads_in(process, scope):
            samples.update(self._thread_counts(scope.period)[thread])
        return samples

    @per_bundle
    def _thread_counts(self, period: Period) -> Mapping[int, Mapping[int, int]]:
        return self.tables(SampleTables).counts({thread.id: thread.id for thread in self.threads}, period)

    def holds_first_thread(self, process: Process, scope: Scope) -> bool:
        """What belongs to no one thread counts under the first, so that threads add up to their process."""
        return scope.has_thread(min(self._threads_of_process[process.id], default=0))

    def threads_in(self, process: Process, scope: Scope) -> set[int]:
        threads = self._threads_of_process[process.id]
        return threads if scope.threads is None else threads & scope.threads

    @cached_property
    def _threads_of_process(self) -> Mapping[int, set[int]]:
        threads = {process.id: set[int]() for process in self.processes}
        for thread in self.threads:
            threads[thread.process].add(thread.id)
        return threads


def _with_setups(manifest: Manifest, layout: Layout) -> Manifest:
    """The manifest is the first rank's, and the others may have been given other instruments."""
    if not (setups := [file.contents.setup for file in layout.files if file.contents.setup]):
        return manifest
    return manifest._replace(
        instruments=tuple(dict.fromkeys(name for setup in setups for name in setup.instruments)),
        options=tuple(dict.fromkeys(name for setup in setups for name in setup.options)),
    )
