"""Read-only SQL over a whole bundle.

Views and derived tables are temporary. A derived table is made when SQLite first reports it missing, so a
statement pays only for what it names. An authorizer allows it nothing but reading.
"""

import contextlib
import difflib
import re
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pyprof.bundle.reader import Bundle
from pyprof.bundle.schema import schema
from pyprof.bundle.snapshot import DamageError, check_table
from pyprof.errors import PyprofError, UsageError
from pyprof.reading import derived
from pyprof.reading.views import views
from pyprof.text import printable, storable

Rows = Iterator[tuple[Any, ...]]

_ALLOWED = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_RECURSIVE)
_UNSAFE_FUNCTIONS = ("load_extension", "fts3_tokenizer")
_MISSING = re.compile(r"no such (table|function): (?:temp\.)?(\w+)")
_STEPS_BETWEEN_SIGNAL_CHECKS = 100_000
_ONLY_READING = "a bundle is read-only, and this statement is not a query. Give one SELECT."


class Database:
    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle
        self._has_refused = False
        self._is_ready = False

    @contextlib.contextmanager
    def select(
        self, sql: str, parameters: Sequence[object] | Mapping[str, object] = ()
    ) -> Iterator[tuple[list[str], Rows]]:
        """The names of the columns, made distinct, and the rows, which come as they are read."""
        db, sql = self._bundle.database, storable(sql).removeprefix("\ufeff")
        self._has_refused = False
        try:
            self._prepare(db)
            with contextlib.closing(db.cursor()) as cursor, contextlib.ExitStack() as guarded:
                while not self._try(cursor, sql, parameters, guarded):
                    pass
                if cursor.description is None:
                    raise UsageError("there is no query in the SQL. Give one SELECT.")
                yield _distinct([column[0] for column in cursor.description]), cursor
        except (sqlite3.Error, DamageError, OverflowError, MemoryError) as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_INTERRUPT:
                raise KeyboardInterrupt from None
            raise self._explained(error) from error

    def _prepare(self, db: sqlite3.Connection) -> None:
        """A table that is newer than the bundle is empty. A view of ours hides any that the file has."""
        if self._is_ready:
            return
        stored = {name.lower() for (name,) in db.execute("SELECT CAST(name AS TEXT) FROM main.sqlite_master")}
        for name in stored & derived.TABLES.keys():
            raise DamageError(f"it has a {name} of its own")
        for table in stored & schema().keys():
            check_table(db, table)
        for table in schema().keys() - stored:
            db.execute(_creation(table, [f'"{column}"' for column in schema()[table]]))
        for statement in views().values():
            db.execute(statement)
        # SQLite declares these on first use, which an authorizer takes for a change to the schema.
        db.execute("SELECT * FROM json_each('[]'), json_tree('[]')").fetchall()
        self._is_ready = True

    def _try(self, cursor: sqlite3.Cursor, sql: str, parameters: Any, guarded: contextlib.ExitStack) -> bool:
        """Starts the statement, or makes one thing that it lacks.

        A statement that has started keeps its guard, since older SQLites abort it when that changes.
        """
        db = cursor.connection
        try:
            with contextlib.ExitStack() as guard:
                guard.enter_context(self._guard(db))
                cursor.execute(sql, parameters)
                guarded.push(guard.pop_all())
            return True
        except sqlite3.OperationalError as error:
            missing = _MISSING.fullmatch(str(error))
            kind, name = (missing[1], missing[2].lower()) if missing else ("", "")
            if kind == "function" and name in derived.FUNCTIONS:
                function = derived.function(self._bundle, name)
                db.create_function(name, derived.FUNCTIONS[name], function, deterministic=True)
            elif kind == "table" and name in derived.TABLES:
                rows, columns = derived.rows(self._bundle, name), derived.TABLES[name]
                db.execute("SAVEPOINT deriving")
                try:
                    db.execute(_creation(name, columns))
                    db.executemany(f"INSERT INTO temp.{name} VALUES ({', '.join('?' * len(columns))})", rows)
                except BaseException:  # A notebook goes on after an interruption, and must not see half.
                    db.execute(f"DROP TABLE IF EXISTS temp.{name}")
                    raise
                finally:
                    db.execute("RELEASE deriving")
            else:
                raise
            return False

    @contextlib.contextmanager
    def _guard(self, db: sqlite3.Connection) -> Iterator[None]:
        db.set_authorizer(self._authorize)
        # Calling into Python lets Ctrl-C raise there, which ends the statement.
        db.set_progress_handler(lambda: 0, _STEPS_BETWEEN_SIGNAL_CHECKS)
        try:
            yield
        finally:
            db.set_authorizer(None)
            db.set_progress_handler(None, 0)

    def _authorize(self, action: int, first: str | None, second: str | None, *where: str | None) -> int:
        if action in _ALLOWED or (action == sqlite3.SQLITE_FUNCTION and second not in _UNSAFE_FUNCTIONS):
            return sqlite3.SQLITE_OK
        self._has_refused = True
        return sqlite3.SQLITE_DENY

    def _explained(self, error: Exception) -> PyprofError:
        cause = printable(str(error) or "out of memory")[:300].rstrip(".")
        name = printable(str(self._bundle.path))
        if self._has_refused or "within a transaction" in cause or cause.endswith("because it is a view"):
            return UsageError(_ONLY_READING)
        if type(error) in (sqlite3.DatabaseError, DamageError):
            return PyprofError(f"{name} is damaged: {cause}. Copy the whole directory again.")
        if getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
            return PyprofError(f"the query failed: {cause}. Set TMPDIR to a place with more room.")
        remedy = "Given no SQL, pyprof query lists the tables, views and columns."
        if unknown := re.fullmatch(r"no such (table|column): (?:\w+\.)?(.*)", cause):
            columns = {each for names in catalog().values() for each in names}
            wanted, known = unknown[2].lower(), catalog() if unknown[1] == "table" else columns
            if (meant := difflib.get_close_matches(wanted, known, 1, 0.7)) and meant != [wanted]:
                remedy = f"Did you mean {meant[0]}? {remedy}"
        return UsageError(f"the query failed: {cause}. {remedy}")


def catalog() -> dict[str, list[str]]:
    """By table or view, its columns. Every bundle has the same."""
    tables = {name: [f'"{column}"' for column in columns] for name, columns in schema().items()}
    with contextlib.closing(sqlite3.connect(":memory:")) as db:
        for name, columns in {**tables, **derived.TABLES}.items():
            db.execute(_creation(name, columns))
        for statement in views().values():
            db.execute(statement)
        return {
            name: [column[0] for column in db.execute(f"SELECT * FROM {name}").description]
            for name in (*tables, *views(), *derived.TABLES)
        }


def _creation(table: str, columns: Sequence[str]) -> str:
    return f"CREATE TEMP TABLE IF NOT EXISTS {table} ({', '.join(columns)})"


def _distinct(names: list[str]) -> list[str]:
    found: dict[str, None] = {}
    for name in names:
        distinct, number = name, 1
        while distinct in found:
            distinct = f"{name}:{(number := number + 1)}"
        found[distinct] = None
    return list(found)
