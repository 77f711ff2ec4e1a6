"""Opens an untrusted SQLite file as it is now, and writes nothing beside it."""

import contextlib
import functools
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from pathlib import Path


class DamageError(Exception):
    """A file breaks the rules of the format. The message says which."""


@contextlib.contextmanager
def open_snapshot(path: Path) -> Iterator[sqlite3.Connection]:
    """A connection inside one read transaction, so that a live recorder's later commits stay unseen."""
    log, index = Path(f"{path}-wal"), Path(f"{path}-shm")
    for file in (path, log, index):
        if file.exists() and not file.is_file():
            raise DamageError(f"{file.name} is not a regular file")
    with contextlib.ExitStack() as cleanup:
        if not (logged := log.exists()):
            options = "immutable=1"  # No recorder has it open: one that does always has a log.
        elif index.exists():
            options = "readonly_shm=1"
        else:
            # SQLite must rebuild the log's index, and can only do that in a file beside the log.
            folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="pyprof-")))
            shutil.copyfile(log, folder / log.name)
            path, options = shutil.copyfile(path, folder / path.name), "readonly_shm=0"
        address = f"{path.absolute().as_uri()}?mode=ro&{options}"
        db = sqlite3.connect(address, uri=True, isolation_level=None, check_same_thread=False)
        cleanup.callback(db.close)
        db.executescript("PRAGMA trusted_schema = OFF; PRAGMA cell_size_check = ON; BEGIN;")
        [(size_bytes,)] = db.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
        # SQLite notices missing pages, but fills the rest of a cut one with zeros.
        if not logged and path.stat().st_size < size_bytes:
            raise DamageError("the file is cut short")
        yield db


def check_table(db: sqlite3.Connection, table: str) -> None:
    """Holds a table to the schema's columns. Views and computed columns could run for ever."""
    query = "SELECT 1 FROM sqlite_master WHERE name = ? AND type = 'table' AND rootpage > 0"
    if not db.execute(query, (table,)).fetchone():
        raise DamageError(f"the table {table} is missing")
    hidden = dict(db.execute("SELECT name, hidden FROM pragma_table_xinfo(?)", (table,)))
    for column in _schema()[table]:
        if hidden.get(column) != 0:
            raise DamageError(f"the column {table}.{column} is missing")


def check_values(db: sqlite3.Connection, table: str) -> None:
    """Holds every value of a table to its column's type, which SQLite itself does not."""
    wrong = " OR ".join(f"typeof({column}) NOT IN ({types})" for column, types in _schema()[table].items())
    if db.execute(f"SELECT 1 FROM {table} WHERE {wrong} LIMIT 1").fetchone():
        raise DamageError(f"the table {table} has a value of the wrong type")


@functools.cache
def _schema() -> dict[str, dict[str, str]]:
    """By table and column, the types that a value may have, as a list in SQL."""
    tables: dict[str, dict[str, str]] = {}
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        db.executescript(Path(__file__).with_name("schema.sql").read_text())
        for table, column, kind, required in db.execute(
            'SELECT t.name, c.name, lower(c.type), c."notnull" OR c.pk '
            "FROM sqlite_master AS t, pragma_table_info(t.name) AS c WHERE t.type = 'table'"
        ):
            tables.setdefault(table, {})[column] = f"'{kind}'" if required else f"'{kind}', 'null'"
    return tables
