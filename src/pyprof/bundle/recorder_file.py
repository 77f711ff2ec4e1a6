"""The SQL of one recorder's file. Whatever leaves this class has been checked against the format."""

import json
import sqlite3
from collections.abc import Collection, Mapping, Sequence
from functools import cache, cached_property
from typing import Any, TypeVar

from pyprof import progress
from pyprof.bundle.columns import ABSENT, RowNumbers
from pyprof.bundle.contents import Bytecode, Clock, Dropped, MachineCode, Recording
from pyprof.bundle.model import (
    MOST_RANKS,
    Drop,
    Function,
    Image,
    Kind,
    Notice,
    Process,
    Rank,
    Role,
    Setup,
    Speed,
    Thread,
)
from pyprof.bundle.snapshot import DamageError, check_rows, check_table, check_values, usual_tables
from pyprof.bundle.stacks import FrameTable, Locations, Stacks
from pyprof.text import storable

_Row = TypeVar("_Row")
_STACKS_AT_ONCE = 1024
_kind = cache(Kind)


class RecorderFile:
    """Methods raise DamageError, sqlite3.Error or ValueError for a file that is not what it should be."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._checked: set[str] = set()
        self._usual = usual_tables(db)

    def recording(self) -> Recording:
        rows = self.select("recording", "host, machine, start_ns, end_ns, interval_ns, complete").fetchall()
        if len(rows) != 1:
            raise DamageError(f"the table recording has {len(rows)} rows, not one")
        host, machine, start_ns, end_ns, interval_ns, complete = rows[0]
        if interval_ns <= 0:
            raise DamageError("the sampling interval is not positive")
        return Recording(host, machine, start_ns, end_ns, interval_ns, bool(complete))

    def clock(self) -> Clock:
        [(host, *origins_ns)] = self.select("recording", "host, origin_ns, wall_origin_ns", "LIMIT 1")
        named = self.select("setups", "clock").fetchone() if self.has("setups") else None
        return Clock(named[0] if named else host, *origins_ns)

    def setup(self) -> Setup | None:
        row = self.select("setups", "instruments, options").fetchone() if self.has("setups") else None
        return Setup(*(tuple(names.split()) for names in row)) if row else None

    def speed(self) -> Speed | None:
        row = self.select("speeds", "probe, probe_ns").fetchone() if self.has("speeds") else None
        return Speed(*row) if row else None

    def ranks(self) -> tuple[Rank, ...]:
        rows = self.whole("ranks", Rank._fields) if self.has("ranks") else ()
        ranks = tuple(map(Rank._make, rows))
        if not all(0 <= each.rank < MOST_RANKS and (each.size or 0) <= MOST_RANKS for each in ranks):
            raise DamageError("a rank is out of range")
        if len({each.process for each in ranks}) < len(ranks):
            raise DamageError("a process has two ranks")
        return ranks

    def has(self, table: str) -> bool:
        """A file from an older release lacks the tables that were added since."""
        query = "SELECT 1 FROM sqlite_master WHERE name = ?"
        return table in self._usual or self._db.execute(query, (table,)).fetchone() is not None

    def has_rows(self, table: str) -> bool:
        return self.has(table) and any(self.select_unchecked(table, f"SELECT 1 FROM {table} LIMIT 1"))

    def processes(self) -> tuple[Process, ...]:
        self.check_processes("processes", "parent")
        columns = (
            "id, pid, parent, name, command, start_ns, end_ns, exit_status, sampler, python_version, "
            "cpu_ns, peak_rss_bytes"
        )
        has_details = self.has("process_details")
        rows = (
            self.select("process_details", "process, title, exit_signal, bpf_samples") if has_details else ()
        )
        details = {number: rest for number, *rest in rows}
        return tuple(
            Process(number, pid, parent, name, _command(command), *rest, *details.get(number, ()))
            for number, pid, parent, name, command, *rest in self.select("processes", columns, "ORDER BY id")
        )

    def threads(self) -> tuple[Thread, ...]:
        self.check_processes("threads")
        return tuple(Thread(*row) for row in self.select("threads", "id, process, tid, name", "ORDER BY id"))

    def warnings(self) -> tuple[Notice, ...]:
        self.check_processes("warnings")
        return tuple(Notice(*row) for row in self.select("warnings", "code, message, process"))

    def dropped(self) -> tuple[Dropped, ...]:
        self.check_processes("dropped")
        rows = self.select("dropped", "process, reason, sum(samples)", "WHERE samples > 0 GROUP BY 1, 2")
        return tuple(Dropped(process, Drop(reason), samples) for process, reason, samples in rows)

    def stacks(self) -> Stacks:
        stacks = Stacks(*self._locations(), self._row_numbers("stacks"))
        [(total,)] = self.select("stacks", "count(*)")
        rows = self.select("stacks", "id, parent, location", "ORDER BY id")
        with progress.step("reading stacks", total, stacks.ids.__len__):
            while batch := rows.fetchmany(_STACKS_AT_ONCE):
                try:
                    stacks.extend(*zip(*batch, strict=True))
                except LookupError as error:
                    raise DamageError(str(error)) from None
        return stacks

    def innermost_lines(self, stacks: Collection[int]) -> dict[int, tuple[str, str | None, int | None]]:
        """The function, file and line in which each of a few stacks ends, without reading the others."""
        for table in ("stacks", "locations", "functions", "files"):
            self._check_columns(table)
        query = (
            "SELECT stacks.id, name, path, nullif(line, 0), max(depth) FROM stacks "
            "JOIN locations ON locations.id = location JOIN functions ON functions.id = function "
            f"LEFT JOIN files ON files.id = file WHERE stacks.id IN ({','.join(map(str, stacks))}) GROUP BY 1"
        )
        found = {}
        for stack, name, path, line, _ in self._db.execute(query):
            if not (isinstance(name, str) and isinstance(path, str | None) and isinstance(line, int | None)):
                raise DamageError(f"stack {stack} has a value of the wrong type")
            found[stack] = name, path, line
        return found

    def sources(self) -> dict[tuple[str, int], str]:
        self._check("files")
        found, paths = {}, dict[int, str]()
        rows = self.select("sources", "file, path, line, text", "LEFT JOIN files ON files.id = file")
        for file, path, line, text in rows:
            if path is None:
                raise DamageError(f"file {file} is missing")
            found[paths.setdefault(file, path), line] = text
        return found

    def addresses(self) -> dict[int, int]:
        return dict(self.select("locations", "id, address", "WHERE depth = 0 AND address IS NOT NULL"))

    def machine_code(self) -> tuple[MachineCode, ...]:
        if not self.has("machine_code"):
            return ()
        images, rows = self._images(), self.select("machine_code", "image, address, code, compiland")
        return tuple(MachineCode(_follow(images, image, "image"), *rest) for image, *rest in rows)

    def bytecode(self) -> dict[int, Bytecode]:
        if not self.has("bytecodes"):
            return {}
        rows = self.select("bytecodes", "id, minor_version, code, exception_table")
        kept = {number: Bytecode((3, minor), code, table) for number, minor, code, table in rows}
        rows = self.select("bytecode_locations", "location, bytecode")
        return {location: kept[number] for location, number in rows if number in kept}

    def whole(self, table: str, columns: Sequence[str]) -> list[tuple[Any, ...]]:
        """All of a small table whose first column is `process`. In a large job, each statement counts."""
        self._check_columns(table)
        rows = self._db.execute(f"SELECT {', '.join(columns)} FROM {table}").fetchall()
        check_rows(table, columns, rows)
        if missing := {row[0] for row in rows} - self._process_ids:
            raise DamageError(f"process {min(missing)} is missing")
        return rows

    @cached_property
    def _process_ids(self) -> set[int]:
        self._check_columns("processes")
        return {number for (number,) in self._db.execute("SELECT id FROM processes")}

    def _images(self) -> dict[int, Image]:
        """Rows for one file become one image, so that a function is the same in every process."""
        first: dict[tuple[str, str | None, str], Image] = {}
        return {
            image: first.setdefault((path, build_id, role), Image(image, path, build_id, Role(role)))
            for image, path, build_id, role in self.select("images", "id, path, build_id, role")
        }

    def _row_numbers(self, table: str) -> RowNumbers:
        [(count, lowest, highest)] = self.select(table, "count(*), min(id), max(id)")
        return RowNumbers(count, lowest or 0, max(highest or 0, 0))

    def _functions(self, table: FrameTable) -> RowNumbers:
        """Adds those that a location has."""
        self._check("files")
        self._check("locations")
        images, numbers = self._images(), self._row_numbers("functions")
        columns = "functions.id, kind, name, file, path, first_line, image"
        used = "LEFT JOIN files ON files.id = file WHERE functions.id IN (SELECT function FROM locations)"
        for function, kind, name, file, path, first_line, image in self.select("functions", columns, used):
            if path is None and file is not None:
                raise DamageError(f"file {file} is missing")
            found = None if image is None else _follow(images, image, "image")
            numbers.of[function] = table.add_function(Function(_kind(kind), name, path, first_line, found))
        table.end_functions()
        return numbers

    def _locations(self) -> tuple[FrameTable, Locations]:
        functions = self._functions(table := FrameTable())
        places = Locations(self._row_numbers("locations"))
        for location, function, line in self.select("locations", "id, function, line", "ORDER BY id, depth"):
            if (number := functions.get(function)) == ABSENT:
                raise DamageError(f"function {function} is missing")
            places.add(location, table.add_frame(number, line))
        table.close()
        return table, places

    def check_processes(self, table: str, column: str = "process") -> None:
        if f"{table}.{column}" in self._checked:
            return
        self._check("processes")
        clauses = f"WHERE {column} NOT IN (SELECT id FROM processes) AND {column} IS NOT NULL LIMIT 1"
        if row := self.select(table, column, clauses).fetchone():
            raise DamageError(f"process {row[0]} is missing")
        self._checked.add(f"{table}.{column}")

    def select(self, table: str, columns: str, clauses: str = "") -> sqlite3.Cursor:
        self._check(table)
        return self._db.execute(f"SELECT {columns} FROM {table} {clauses}")

    def select_unchecked(self, table: str, query: str) -> sqlite3.Cursor:
        """For a few rows of a large table. The caller checks their values."""
        self._check_columns(table)
        return self._db.execute(query)

    def _check_columns(self, table: str) -> None:
        if table not in self._usual:
            check_table(self._db, table)

    def _check(self, table: str) -> None:
        if table not in self._checked:
            self._check_columns(table)
            check_values(self._db, table)
            self._checked.add(table)


def _follow(rows: Mapping[int, _Row], key: int, noun: str) -> _Row:
    if key not in rows:
        raise DamageError(f"{noun} {key} is missing")
    return rows[key]


def _command(text: str) -> tuple[str, ...]:
    try:
        words = json.loads(text)
    except (ValueError, RecursionError):
        words = None
    if not isinstance(words, list) or not all(isinstance(word, str) for word in words):
        raise DamageError("a command is not a JSON array of strings")
    return tuple(map(storable, words))
