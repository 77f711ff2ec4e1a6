"""The base class of the readers of each instrument's tables. `Bundle.tables` makes them."""

import contextlib
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, TypeVar

from pyprof.bundle.columns import ABSENT
from pyprof.bundle.contents import NO_STACK
from pyprof.bundle.model import Thread
from pyprof.bundle.recorder_file import RecorderFile
from pyprof.bundle.scope import Period, Scope
from pyprof.bundle.snapshot import DamageError
from pyprof.bundle.stacks import Stacks
from pyprof.errors import UsageError

Stretch = tuple[int, int, int, int]
"""A start, an end, a thread or a process, and a stack."""
Weight = tuple[int, int, int, int]
"""A time, a thread or a process, a stack, and an amount."""
_Row = TypeVar("_Row")
_CHECKED_AT_ONCE = 4096


class Tables:
    """Inside `self._reading()`, whatever is wrong with the file becomes the bundle's one kind of error."""

    def __init__(
        self,
        file: RecorderFile,
        reading: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext,
        stacks: Callable[[], Stacks] | None = None,
    ) -> None:
        """Without `stacks`, the ids of stacks are not checked."""
        self._file, self._reading, self._stacks = file, reading, stacks
        self._count_rows: dict[tuple[str, Period], dict[tuple[int, str], list[tuple[int, int, int]]]] = {}

    @cached_property
    def _threads(self) -> Mapping[int, Thread]:
        with self._reading():
            return {thread.id: thread for thread in self._file.threads()}

    def _process_of(self, thread: int) -> int:
        if thread not in self._threads:
            raise DamageError(f"thread {thread} is missing")
        return self._threads[thread].process

    def _require_stacks(self, stacks: Iterable[int]) -> None:
        remaining = iter(stacks)
        while self._stacks and (batch := list(itertools.islice(remaining, _CHECKED_AT_ONCE))):
            if set(batch) != {NO_STACK} and ABSENT in (numbers := self._stacks().numbers.get_each(batch)):
                raise DamageError(f"stack {batch[numbers.index(ABSENT)]} is missing")

    def _rows(self, table: str, columns: str, clauses: str = "") -> Iterator[Any]:
        """Streams rows. Every process, thread and stack that the columns name is first checked to exist."""
        with self._reading():
            for column in re.findall(r"\b(?:process|thread|\w*stack)\b", columns):
                if column == "process":
                    self._file.check_processes(table)
                    continue
                ids = self._file.select(table, f"DISTINCT {column}", f"WHERE {column} IS NOT NULL")
                if column == "thread":
                    for (thread,) in ids:
                        self._process_of(thread)
                else:
                    self._require_stacks(itertools.chain.from_iterable(ids))
            yield from self._file.select(table, columns, clauses)

    def _by_process(
        self, table: str, columns: str, make: Callable[..., _Row], clauses: str = ""
    ) -> dict[int, list[_Row]]:
        """What `make` makes of each row's columns. A process that has no rows has no entry."""
        found = defaultdict(list)
        with self._reading():
            for row in self._rows(table, f"process, {columns}", clauses):
                found[row[0]].append(make(*row[1:]))
        return dict(found)

    def _counts_by_stack(
        self, table: str, column: str, value: str, process: int, scope: Scope
    ) -> Counter[int]:
        """Sums the column `count` over those of a process's rows in which a column has a value."""
        if scope.span is not None:
            raise UsageError("--span does not limit this metric. Use --from and --to.")
        if (table, scope.period) not in self._count_rows:
            sums = defaultdict(list)
            clauses = f"WHERE count > 0 AND stack IS NOT NULL AND {within('time_ns', scope.period)}"
            with self._reading():
                for key, thread, stack, count in self._rows(
                    table, f"{column}, thread, stack, sum(count)", f"{clauses} GROUP BY 1, 2, 3"
                ):
                    sums[self._process_of(thread), key].append((thread, stack, count))
            self._count_rows[table, scope.period] = sums
        counts: Counter[int] = Counter()
        for thread, stack, count in self._count_rows[table, scope.period][process, value]:
            if scope.has_thread(thread):
                counts[stack] += count
        return counts


def within(column: str, period: Period) -> str:
    """The SQL test that a time is in a period."""
    return f"{column} >= {max(period.start_ns, -1):d} AND {column} < {period.end_ns:d}"


def bounded_sum(amount: str) -> str:
    """SQL that adds up what a target wrote. It is exact to 2**53, and stops where sum() would overflow."""
    return f"CAST(total({amount}) AS INTEGER)"
