"""Reads the tables of -allocations and -leaks."""

import functools
import sys
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple, get_args

from pyprof.bundle.reader import per_bundle
from pyprof.bundle.scope import ALWAYS, Period
from pyprof.bundle.snapshot import DamageError
from pyprof.bundle.tables import Tables, bounded_sum, within

SHORT_LIVED_NS = 100_000_000
_SHARED_SITES = 50_000
"""Each start of an interpreter has the same thousands of sites, which then need only one copy."""

Measure = Literal["allocated", "short_lived", "peak", "held", "lost", "indirect"]
MEASURES: tuple[Measure, ...] = get_args(Measure)
_INDEX_OF = {measure: 2 * at for at, measure in enumerate(MEASURES)}


class Heap(NamedTuple):
    process: int
    start_ns: int
    end_ns: int
    beginning: str
    """launch, attach or fork. After the last two, the blocks that were there already are not counted."""
    step_bytes: int
    """0 if every allocation was recorded."""
    peak_at_ns: int | None
    scan: str | None
    """exit or running. None if there was no scan, so that what is lost is not known."""
    scan_pause_ns: int | None


class Site(NamedTuple):
    stack: int
    allocator: str
    step_bytes: int
    """0 if its figures are exact."""
    amounts: Sequence[int]
    """Bytes and then blocks, for each of MEASURES."""

    def amount(self, measure: Measure) -> tuple[int, int]:
        at = _INDEX_OF[measure]
        return self.amounts[at], self.amounts[at + 1]


class Level(NamedTuple):
    time_ns: int
    held_bytes: int
    highest_bytes: int
    allocated_bytes: int


class Change(NamedTuple):
    time_ns: int
    stack: int
    step_bytes: int
    allocated_bytes: int
    held_bytes: int


class Kept(NamedTuple):
    stack: int
    path: str
    type: str | None
    size_bytes: int


class HeapTables(Tables):
    """Only a bundle that ran one of the two instruments is sure to have these tables."""

    @cached_property
    def heaps(self) -> Mapping[int, Heap]:
        """By process. One that ran without the agent has no entry."""
        return {row[0]: Heap._make(row) for row in self._rows("heaps", ", ".join(Heap._fields))}

    @cached_property
    def sites(self) -> Mapping[int, Sequence[Site]]:
        """By process. A stack may have several."""
        amounts = ", ".join(f"{measure}_bytes, {measure}_blocks" for measure in MEASURES)
        site_of = functools.lru_cache(_SHARED_SITES)(_site)
        return self._by_process("heap_sites", f"stack, allocator, step_bytes, {amounts}", site_of)

    @cached_property
    def holders(self) -> Mapping[int, Sequence[Kept]]:
        """By process."""
        with self._reading():
            if not self._file.has("heap_holders"):
                return {}
        return self._by_process("heap_holders", "stack, path, type, kept_bytes", Kept)

    def levels(self, most: int, period: Period = ALWAYS) -> Mapping[int, Sequence[Level]]:
        """By process and in order, with neighbours merged so that about `most` remain for each."""
        clauses = f"WHERE {within('time_ns', period)} ORDER BY time_ns"
        found = self._by_process(
            "heap_levels", ", ".join(f"max({name}, 0)" for name in Level._fields), Level, clauses
        )
        return {process: _merged(levels, most) for process, levels in found.items()}

    @cached_property
    def changes(self) -> Mapping[int, Sequence[Change]]:
        """By process, in order of time."""
        clauses = "WHERE step_bytes >= 0 ORDER BY time_ns"
        return self._by_process("heap_changes", ", ".join(Change._fields), Change, clauses)

    @per_bundle
    def changed(self, column: str, period: Period) -> Mapping[int, Counter[int]]:
        """By process and stack, the sum of a column of the changes in a period."""
        found: dict[int, Counter[int]] = defaultdict(Counter)
        clauses = f"WHERE {within('time_ns', period)} GROUP BY 1, 2"
        columns = f"process, stack, {bounded_sum(column)}"
        for process, stack, total in self._rows("heap_changes", columns, clauses):
            found[process][stack] = total
        return found


def _site(*row: Any) -> Site:
    if min(row[2:]) < 0:
        raise DamageError("the table heap_sites has a negative amount")
    return Site(row[0], sys.intern(row[1]), row[2], row[3:])


def _merged(levels: list[Level], most: int) -> list[Level]:
    if len(levels) <= most:
        return levels
    first_ns, span_ns = levels[0].time_ns, levels[-1].time_ns - levels[0].time_ns + 1
    merged: dict[int, Level] = {}
    for level in levels:
        part = (level.time_ns - first_ns) * most // span_ns
        merged[part] = level._replace(
            highest_bytes=max(level.highest_bytes, merged.get(part, level).highest_bytes)
        )
    return list(merged.values())
