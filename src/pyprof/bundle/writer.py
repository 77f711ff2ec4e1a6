"""Writes one recorder's file as the recording goes. Only the thread that made it may use it."""

import contextlib
import errno
import functools
import hashlib
import itertools
import json
import os
import sqlite3
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from pyprof.bundle import directory, file_systems, window
from pyprof.bundle.model import Drop, Frame, Function, Image, Notice, Process, Setup, Thread
from pyprof.bundle.schema import schema_script
from pyprof.text import storable

_REMEMBERED = 50_000
"""Entries per table of known rows. A forgotten row is written again, so memory stays flat."""
_REMEMBERED_FILES, _REMEMBERED_FUNCTIONS = 1024, 4096
_COUNTED_AT_ONCE = 50_000
_ERASE_DELETED_ROWS = "PRAGMA secure_delete = ON"
"""What lies before a window must not stay in the free pages of a bundle that is passed on."""
_WITHOUT_LOCKS = "vfs=unix-none"
_FILE_ERRORS = {
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_CORRUPT,
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_PROTOCOL,
}


def cannot_write(error: Exception) -> bool:
    """Whether it is the file that failed, as on a full disk, and not one statement."""
    return isinstance(error, sqlite3.Error) and getattr(error, "sqlite_errorcode", 0) & 0xFF in _FILE_ERRORS


def _clock_name() -> str:
    """A host's monotonic clock starts at boot, and a time namespace may move it."""
    facts = hashlib.sha256(os.uname().nodename.encode(errors="replace"))
    for path in ("/proc/sys/kernel/random/boot_id", "/proc/self/timens_offsets"):
        with contextlib.suppress(OSError):
            facts.update(Path(path).read_bytes())
    return facts.hexdigest()[:16]


@functools.cache
def blank_file() -> bytes:
    """An incomplete recording of nothing. It takes milliseconds to make, so ask before making a bundle."""
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        db.executescript(f"PRAGMA page_size = 1024; BEGIN; {schema_script()}")
        db.execute(
            "INSERT INTO recording VALUES (?, ?, 0, 0, 0, 0, 1, 0)", (os.uname().nodename, os.uname().machine)
        )
        db.commit()
        if sqlite3.sqlite_version_info >= (3, 36) and hasattr(db, "serialize"):
            return db.serialize()
        import tempfile

        with tempfile.NamedTemporaryFile() as file:
            with contextlib.closing(
                sqlite3.connect(f"{Path(file.name).as_uri()}?{_WITHOUT_LOCKS}", uri=True)
            ) as copy:
                copy.execute("PRAGMA synchronous = OFF")
                db.backup(copy)
            return file.read()


def _create(path: Path, contents: bytes = b"") -> sqlite3.Connection:
    with open(directory.create_private(path), "wb") as file:
        file.write(contents)
        made = os.fstat(file.fileno())
    # SQLite follows links, and whoever may write in a directory above can have put one there by now.
    is_shared = file_systems.can_share(path.parent, writing=True)
    db = sqlite3.connect(
        f"{path.absolute().as_uri()}?mode=rw{'' if is_shared else f'&{_WITHOUT_LOCKS}'}", uri=True
    )
    if not is_shared:  # The log's index then stays in this process's memory, and a reader makes its own.
        db.execute("PRAGMA locking_mode = EXCLUSIVE")
    db.text_factory = bytes
    [(_, _, opened)] = db.execute("PRAGMA database_list")
    db.text_factory = str
    if not os.path.samestat(made, os.lstat(opened)):
        db.close()
        raise OSError(errno.ELOOP, f"{path.name} was replaced as it was made")
    # A killed process loses nothing that it wrote, so there is no need to wait for the disk.
    db.execute("PRAGMA synchronous = OFF")
    return db


def _shrink(db: sqlite3.Connection) -> None:
    """Gives back the room of deleted rows. Do it while there is a log: readers take no lock without one."""
    with contextlib.suppress(sqlite3.OperationalError):
        db.execute("VACUUM")


class Writer:
    """Rows reach the disk at each `commit`; a file whose writer is killed opens as of the last one.

    The native sampler numbers its own locations and stacks, with even ids. `stack` takes the odd ones.
    """

    def __init__(
        self,
        bundle: Path,
        interval_ns: int,
        origin_ns: int | None = None,
        windowed: bool = False,
        rank: int = 0,
    ) -> None:
        self.path = directory.recorder_path(bundle, rank)
        self.origin_ns = time.monotonic_ns() if origin_ns is None else origin_ns
        self.start_ns = 0
        self.interval_ns = interval_ns
        wall_origin_ns = time.time_ns() - self.now_ns()
        self.db = _create(self.path, blank_file())
        """For an instrument whose statements `add` cannot make."""
        self.db.execute("PRAGMA journal_mode = WAL")
        if windowed:
            self.db.execute(_ERASE_DELETED_ROWS)
        query = "UPDATE recording SET origin_ns = ?, wall_origin_ns = ?, interval_ns = ?"
        self.db.execute(query, (self.origin_ns, wall_origin_ns, interval_ns))
        self.db.commit()
        self.sweeps = 0
        """How often `forget` has been called."""
        self._odd_ids = itertools.count(1, 2)
        self._windowed = windowed
        self._uncounted: Counter[tuple[int, int]] = Counter()
        self._uncounted_samples = 0
        self._thread_ids = itertools.count(1)
        self._warned: set[tuple[str, int | None]] = set()
        remember = functools.lru_cache(_REMEMBERED)
        self._file_id = functools.lru_cache(_REMEMBERED_FILES)(self._add_file)
        self._function_id = functools.lru_cache(_REMEMBERED_FUNCTIONS)(self._add_function)
        self._location_id = remember(self._add_location)
        self._stack_id = remember(self._add_stack)

    def now_ns(self) -> int:
        """The time on the bundle's clock."""
        return time.monotonic_ns() - self.origin_ns

    def begin(self, start_ns: int) -> None:
        """The measurement starts here, a moment after the clock did."""
        self.start_ns = start_ns
        self.db.execute("UPDATE recording SET start_ns = ?", (start_ns,))
        self.commit(start_ns)

    def put_setup(self, setup: Setup) -> None:
        self.add("setups", [(_clock_name(), " ".join(setup.instruments), " ".join(setup.options))])

    def warn(self, notice: Notice, again: bool = False) -> None:
        """Keeps the first notice of each code, per process, unless told to keep this one too."""
        if again or (notice.code, notice.process) not in self._warned:
            self._warned.add((notice.code, notice.process))
            self.add("warnings", [(notice.code, notice.process, storable(notice.message))])

    def put_process(self, process: Process) -> None:
        row = process._asdict()
        row["name"] = storable(process.name)
        row["command"] = json.dumps([storable(word) for word in process.command], ensure_ascii=False)
        title, *details = (row.pop(name) for name in ("title", "exit_signal", "bpf_samples"))
        self.add("processes", [tuple(row.values())])
        if title or any(details):
            self.add("process_details", [(process.id, title and storable(title), *details)])
        else:  # An exec takes a title away.
            self.db.execute("DELETE FROM process_details WHERE process = ?", (process.id,))

    def new_thread(self, process: int, tid: int, name: str) -> Thread:
        thread = Thread(next(self._thread_ids), process, tid, name)
        self.put_thread(thread)
        return thread

    def put_thread(self, thread: Thread) -> None:
        self.add("threads", [(thread.id, thread.process, thread.tid, storable(thread.name))])

    def put_image(self, image: Image) -> None:
        self.add("images", [(image.id, storable(image.path), image.build_id, image.role.value)])

    def put_location(self, location: int, frames: Sequence[Frame], address: int | None) -> None:
        """Names a location, outermost frame first. A later call may name it again, in more detail."""
        self.add(
            "locations",
            [
                (location, depth, self._function_id(frame.function), frame.line, address)
                for depth, frame in enumerate(frames)
            ],
        )

    def put_source(self, file: str, line: int, text: str) -> None:
        self.add("sources", [(self._file_id(file), line, storable(text))])

    def delete_source(self, file: str, line: int) -> None:
        self.db.execute("DELETE FROM sources WHERE file = ? AND line = ?", (self._file_id(file), line))

    def put_machine_code(self, image: int, address: int, code: bytes) -> None:
        self.add("machine_code", [(image, address, code, None)])

    def put_compiland(self, image: int, address: int, compiland: str) -> None:
        query = "UPDATE machine_code SET compiland = ? WHERE image = ? AND address = ?"
        self.db.execute(query, (storable(compiland), image, address))

    def stack(self, frames: Iterable[Frame]) -> int:
        """The id of the stack with these frames, outermost first."""
        stack = 0
        for frame in frames:
            stack = self._stack_id(stack, self._location_id(frame))
        return stack

    def extend(self, stack: int, location: int) -> int:
        """The id of the stack in which another, or none, calls a location."""
        return self._stack_id(stack, location)

    def add_stacks(self, rows: Iterable[tuple[int, int, int]]) -> None:
        """Rows are (id, parent, location)."""
        self.db.executemany("INSERT INTO stacks VALUES (?, ?, ?)", rows)

    def add_samples(self, rows: Iterable[tuple[int, int, int]]) -> None:
        """Rows are (time_ns, thread, stack)."""
        remaining = iter(rows)
        while batch := list(itertools.islice(remaining, _COUNTED_AT_ONCE)):
            self.db.executemany("INSERT INTO samples VALUES (?, ?, ?)", batch)
            if not self._windowed:
                self._uncounted.update([row[1:] for row in batch])
                self._uncounted_samples += len(batch)
                if self._uncounted_samples >= _COUNTED_AT_ONCE:
                    self._count_samples()

    def new_id(self) -> int:
        return next(self._odd_ids)

    def add_dropped(self, time_ns: int, process: int | None, reason: Drop, samples: int) -> None:
        self.add("dropped", [(time_ns, process, reason.value, samples)])

    def commit(self, end_ns: int) -> None:
        self.db.execute("UPDATE recording SET end_ns = ?", (end_ns,))
        self.db.commit()

    def finish(self, end_ns: int) -> None:
        """Marks the recording complete, and leaves a single file that opens on read-only media."""
        if self._windowed:
            window.conclude(self.db)
        self.db.execute("UPDATE recording SET complete = 1")
        self.commit(end_ns)
        if self._windowed:
            _shrink(self.db)
        self._drop_log()

    def close(self) -> None:
        """Without its log and still in WAL mode, an incomplete file would read as one whose log was lost."""
        with contextlib.suppress(sqlite3.Error):
            self.db.rollback()
            self._drop_log()
        self.db.close()

    def _drop_log(self) -> None:
        with contextlib.suppress(sqlite3.OperationalError):  # While someone reads it, the log has to stay.
            self.db.executescript("PRAGMA busy_timeout = 0; PRAGMA journal_mode = DELETE;")

    def _count_samples(self) -> None:
        [(last,)] = self.db.execute("SELECT max(rowid) FROM samples")
        self.db.executemany(
            "INSERT INTO sample_counts VALUES (?, ?, ?, ?) ON CONFLICT (thread, stack) "
            "DO UPDATE SET samples = samples + excluded.samples, last_rowid = excluded.last_rowid",
            [(*pair, samples, last) for pair, samples in sorted(self._uncounted.items())],
        )
        self._uncounted.clear()
        self._uncounted_samples = 0

    def keep_from(self, start_ns: int, end_ns: int) -> None:
        """Deletes what happened earlier."""
        window.cut(self.db, start_ns, end_ns)

    def forget(self, last_location: int, last_stack: int, live_threads: Iterable[int]) -> None:
        """Deletes the names and stacks that nothing uses, but for the sampler's ids above these."""
        for known in (self._file_id, self._function_id, self._location_id, self._stack_id):
            known.cache_clear()
        self.sweeps += 1
        window.sweep(self.db, last_location, last_stack, live_threads)
        kept = set(self.db.execute("SELECT code, process FROM warnings"))
        self._warned &= kept

    def copy_to(self, bundle: Path, start_ns: int, end_ns: int) -> None:
        """Writes a finished recording of one stretch of time into another bundle."""
        self.commit(end_ns)
        with contextlib.closing(_create(bundle / self.path.name)) as copy:
            self.db.backup(copy)
            copy.execute(_ERASE_DELETED_ROWS)
            window.cut(copy, start_ns, end_ns)
            window.conclude(copy)
            copy.execute("UPDATE recording SET complete = 1")
            copy.commit()
            _shrink(copy)
            copy.execute("PRAGMA journal_mode = DELETE")

    def add(self, table: str, rows: Sequence[Sequence[object]]) -> None:
        """Rows with every column of schema.sql, in order. Text from a target must be made storable."""
        if rows:
            marks = ", ".join("?" * len(rows[0]))
            self.db.executemany(f"INSERT OR REPLACE INTO {table} VALUES ({marks})", rows)

    def rewrite(self, table: str, rowid: int | None, row: Sequence[object] | None) -> int | None:
        """Puts a row in place of another, either of which may be none. Returns the new one's rowid."""
        if rowid is not None:
            self.db.execute(f"DELETE FROM {table} WHERE rowid = ?", (rowid,))
        if row is None:
            return None
        return self.db.execute(f"INSERT INTO {table} VALUES ({', '.join('?' * len(row))})", row).lastrowid

    def words_for(self, location: int) -> str | None:
        """A location as it is named so far: NAME (FILE:LINE), or NAME."""
        query = (
            "SELECT name || coalesce(' (' || path || ':' || line || ')', '') FROM locations "
            "JOIN functions ON functions.id = function LEFT JOIN files ON files.id = file "
            "WHERE locations.id = ? ORDER BY depth DESC"
        )
        return next((str(words) for (words,) in self.db.execute(query, (location,))), None)

    def _add_file(self, path: str) -> int:
        query = "INSERT INTO files (path) VALUES (?) ON CONFLICT (path) DO NOTHING"
        self.db.execute(query, (storable(path),))
        return int(self.db.execute("SELECT id FROM files WHERE path = ?", (storable(path),)).fetchone()[0])

    def _add_function(self, function: Function) -> int:
        if self._windowed and function.image:  # It may have been swept.
            self.put_image(function.image)
        row = (
            function.kind.value,
            storable(function.name),
            None if function.file is None else self._file_id(function.file),
            function.first_line,
            None if function.image is None else function.image.id,
        )
        return self.db.execute("INSERT INTO functions VALUES (NULL, ?, ?, ?, ?, ?)", row).lastrowid or 0

    def _add_location(self, frame: Frame) -> int:
        location = next(self._odd_ids)
        self.put_location(location, [frame], None)
        return location

    def _add_stack(self, parent: int, location: int) -> int:
        stack = next(self._odd_ids)
        self.add_stacks([(stack, parent, location)])
        return stack
