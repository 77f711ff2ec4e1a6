"""Writes the tables of -coverage."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

from pyprof.bundle.writer import Writer
from pyprof.instruments.coverage.rows import Routine
from pyprof.text import storable


class Counts(NamedTuple):
    """Of one routine."""

    lines: dict[tuple[int, int], int]
    """By listing and line."""
    blocks: dict[int, tuple[int, int, int]]
    """Entries, taken and mispredicted, by address."""
    branches: dict[tuple[int, int], int]
    """By address and target."""


def _adding(table: str, keys: tuple[str, ...], *values: str) -> str:
    keys = "process", "routine", *keys
    marks = ", ".join("?" * (len(keys) + len(values)))
    sums = ", ".join(f"{value} = {value} + excluded.{value}" for value in values)
    insert = f"INSERT INTO coverage_{table}_counts VALUES ({marks})"
    return f"{insert} ON CONFLICT ({', '.join(keys)}) DO UPDATE SET {sums}"


_ADD_LINES = _adding("line", ("listing", "line"), "count")
_ADD_BLOCKS = _adding("block", ("address",), "entries", "taken", "mispredicted")
_ADD_BRANCHES = _adding("branch", ("address", "target"), "count")


class CoverageWriter:
    def __init__(self, writer: Writer) -> None:
        self._db, self.warn = writer.db, writer.warn
        self._ids = itertools.count(1)

    def add_module(self, path: str, build: str | None, python_version: str | None) -> int:
        return self._add("modules", (storable(path), build, python_version))

    def add_listing(self, path: str, digest: str | None, text: str | None) -> int:
        return self._add("listings", (storable(path), digest, text and storable(text)))

    def add_load(self, process: int, module: int) -> None:
        self._db.execute("INSERT OR IGNORE INTO coverage_loads VALUES (?, ?)", (process, module))

    def add_routine(
        self,
        routine: Routine,
        lines: Iterable[tuple[int, int]],
        blocks: Iterable[int],
        branches: Iterable[tuple[int, int, int | None, int | None]],
    ) -> int:
        """The rows are those of their tables, without the routine."""
        number = self._add("routines", routine._replace(name=storable(routine.name)))
        insert = self._db.executemany
        insert(f"INSERT OR IGNORE INTO coverage_lines VALUES ({number}, ?, ?)", lines)
        insert(f"INSERT OR IGNORE INTO coverage_blocks VALUES ({number}, ?)", zip(blocks))
        insert(f"INSERT OR IGNORE INTO coverage_branches VALUES ({number}, ?, ?, ?, ?)", branches)
        return number

    def add_counts(self, process: int, routine: int, now: Counts, before: Counts) -> None:
        """Adds the difference, since a process may run the same code again after an exec."""
        for query, new, old in (
            (_ADD_LINES, now.lines, before.lines),
            (_ADD_BRANCHES, now.branches, before.branches),
        ):
            changes = ((key, count - old.get(key, 0)) for key, count in new.items())
            self._db.executemany(query, [(process, routine, *key, more) for key, more in changes if more])
        rows = []
        for address, (entries, taken, missed) in now.blocks.items():
            if (was := before.blocks.get(address, (0, 0, 0))) != (entries, taken, missed):
                rows.append((process, routine, address, entries - was[0], taken - was[1], missed - was[2]))
        self._db.executemany(_ADD_BLOCKS, rows)

    def _add(self, table: str, row: tuple[object, ...]) -> int:
        number = next(self._ids)
        self._db.execute(f"INSERT INTO coverage_{table} VALUES (?{', ?' * len(row)})", (number, *row))
        return number
