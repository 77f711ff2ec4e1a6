"""Opens an untrusted SQLite file as it is now, and writes nothing beside it."""

import contextlib
import functools
import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from pyprof.bundle import file_systems
from pyprof.bundle.schema import definitions, schema
from pyprof.errors import PyprofError
from pyprof.text import printable

_SQL_TYPES = {int: "'integer'", float: "'real'", str: "'text'", bytes: "'blob'", type(None): "'null'"}
_MOST_COPIES = 10
_LOG_HEADER_BYTES = 32
"""A kill can leave a log with only its header. SQLite cannot open that with a read-only index."""


class DamageError(Exception):
    """A file breaks the rules of the format. The message says which."""


@contextlib.contextmanager
def open_snapshot(path: Path, is_own: bool = False) -> Iterator[sqlite3.Connection]:
    """A connection inside one read transaction, so that a live recorder's later commits stay unseen.

    `is_own`: this process is that recorder.
    """
    with _address(path, is_own) as (address, logged):
        db = sqlite3.connect(address, uri=True, isolation_level=None, check_same_thread=False)
        with contextlib.closing(db):
            db.executescript("PRAGMA trusted_schema = OFF; PRAGMA cell_size_check = ON; BEGIN;")
            [(pages,)], [(page_bytes,)] = db.execute("PRAGMA page_count"), db.execute("PRAGMA page_size")
            # SQLite notices missing pages, but fills the rest of a cut one with zeros.
            if not logged and path.stat().st_size < pages * page_bytes:
                raise DamageError("the file is cut short")
            yield db


@contextlib.contextmanager
def attached(db: sqlite3.Connection, path: Path) -> Iterator[None]:
    """The file as the schema `part` of another database, for one transaction."""
    with _address(path) as (address, _):
        db.execute("ATTACH ? AS part", (address,))
        db.execute("BEGIN")
        yield
        db.commit()
        db.execute("DETACH part")


@contextlib.contextmanager
def _address(path: Path, is_own: bool = False) -> Iterator[tuple[str, bool]]:
    """The URI that reads a file, and whether it has a log."""
    log, index = f"{path}-wal", f"{path}-shm"
    for file in (path, log, index):
        if os.path.exists(file) and not os.path.isfile(file):
            raise DamageError(f"{os.path.basename(file)} is not a regular file")
    with contextlib.ExitStack() as cleanup:
        if not (logged := os.path.exists(log) and os.path.getsize(log) != _LOG_HEADER_BYTES):
            options = "immutable=1"  # No recorder has it open, or none has committed to it yet.
        elif os.path.exists(index) and (is_own or _shares_index(path.parent)):
            options = "readonly_shm=1"
        else:
            # SQLite must rebuild the log's index, and can only do that in a file beside the log.
            folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="pyprof-")))
            path, options = _copied(path, folder), "readonly_shm=0"
        yield f"{path.absolute().as_uri()}?mode=ro&{options}", logged


def _shares_index(bundle: Path) -> bool:
    return file_systems.can_share(bundle, writing=False) and not file_systems.is_networked(bundle)


def _copied(path: Path, folder: Path) -> Path:
    """A recorder may be writing. Until its log starts over, with a new header, the file gets only pages that
    the log keeps, so a later copy of the log makes any copy of the file whole."""
    log, copied_log = Path(f"{path}-wal"), folder / f"{path.name}-wal"
    for _ in range(_MOST_COPIES):
        header = _header_of(log)
        shutil.copyfile(path, folder / path.name)
        copied_log.unlink(missing_ok=True)
        with contextlib.suppress(FileNotFoundError):  # The recording has just ended.
            shutil.copyfile(log, copied_log)
        if _header_of(log) == header:
            return folder / path.name
    raise PyprofError(
        f"{printable(str(path.parent))} changes faster than it can be copied. Read it when it is finished."
    )


def _header_of(log: Path) -> bytes:
    with contextlib.suppress(FileNotFoundError), open(log, "rb") as file:
        return file.read(_LOG_HEADER_BYTES)
    return b""


def lacks_its_log(path: Path) -> bool:
    """Whether the file's header says that it has a write-ahead log, and none is beside it."""
    if os.path.exists(f"{path}-wal"):  # Closing the file would then release SQLite's locks in this process.
        return False
    with open(path, "rb") as file:
        return file.read(19)[18:] == b"\2"


def check_table(db: sqlite3.Connection, table: str, database: str = "main") -> None:
    """Holds a table to the schema's columns. Views and computed columns could run for ever."""
    query = f"SELECT sql FROM {database}.sqlite_master WHERE name = ? AND type = 'table' AND rootpage > 0"
    if not (found := db.execute(query, (table,)).fetchall()):
        raise DamageError(f"the table {table} is missing")
    if found == [(definitions()[table],)]:
        return
    hidden = dict(db.execute("SELECT name, hidden FROM pragma_table_xinfo(?, ?)", (table, database)))
    for column in schema()[table]:
        if hidden.get(column) != 0:
            raise DamageError(f"the column {table}.{column} is missing")


def usual_tables(db: sqlite3.Connection) -> set[str]:
    """Those that are defined exactly as in the schema, and so need no `check_table`."""
    found = db.execute("SELECT name, sql FROM main.sqlite_master WHERE type = 'table' AND rootpage > 0")
    rows = {*found}
    usual = rows & definitions().items()
    return {name for name, _ in usual} - {name for name, _ in rows - usual}


def check_values(db: sqlite3.Connection, table: str) -> None:
    """Holds every value of a table to its column's type, which SQLite itself does not."""
    if db.execute(f"SELECT 1 FROM {table} WHERE {_has_wrong_type(table)} LIMIT 1").fetchone():
        raise DamageError(f"the table {table} has a value of the wrong type")


def check_rows(table: str, columns: Sequence[str], rows: Iterable[tuple[object, ...]]) -> None:
    """The same, for rows that have been read."""
    allowed = [schema()[table][column] for column in columns]
    for types in {tuple(map(type, row)) for row in rows}:
        if not all(_SQL_TYPES[kind] in names for kind, names in zip(types, allowed, strict=True)):
            raise DamageError(f"the table {table} has a value of the wrong type")


@functools.cache
def _has_wrong_type(table: str) -> str:
    """A test of a row, in SQL."""
    tests = (
        " AND ".join(f"typeof({column}) != {kind}" for kind in types.split(", "))
        for column, types in schema()[table].items()
    )
    return " OR ".join(tests)
