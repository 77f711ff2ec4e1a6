"""Reads the table samples, which may have tens of millions of rows.

To count them, GROUP BY sorts every row, and fetching rows makes a tuple of each. Both are several times
slower than having SQLite join a range of rows into one string, on a thread of its own, while Python counts
the last.
"""

import functools
import itertools
import json
import operator
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping
from contextlib import closing
from typing import Any

from pyprof import progress
from pyprof.bundle.scope import ALWAYS, Period, TimeRanges
from pyprof.bundle.snapshot import DamageError
from pyprof.bundle.tables import Tables

_ROWS_PER_BATCH = 250_000
_PIECE_BYTES, _PIECE_ROWS = 8192, 4096
"""Small pieces stay in the processor's cache, and let the other thread have the GIL between them."""
_INVALID = "a sample has no valid thread or stack"
_MOST_MARKS = 400_000
_LAST_ROWID = 2**63 - 1


class SampleTables(Tables):
    def counts(self, owners: Mapping[int, int], period: Period = ALWAYS) -> dict[int, dict[int, int]]:
        """By the owner of their thread and then by stack, the number of samples."""
        counts: dict[int, dict[int, int]] = {owner: {} for owner in owners.values()}
        counted_rowid, tally = -1, Counter[bytes]()
        if period == ALWAYS:
            [(counted_rowid,)] = self._rows("sample_counts", "coalesce(max(last_rowid), -1)")
        scan = self._scan([f"stack * {self._thread_ids} + thread"], period, counted_rowid)
        with self._reading(), closing(scan):
            for [keys] in scan:
                start = 0
                while (end := keys.find(b",", start + _PIECE_BYTES)) >= 0:
                    tally.update(keys[start:end].split(b","))
                    start = end + 1
                tally.update(keys[start:].split(b","))
            rows: Iterable[tuple[int, int, int]] = ()
            if period == ALWAYS:
                rows = self._file.select("sample_counts", "thread, stack, samples", "WHERE samples > 0")
            pairs = map(self._with_thread, json.loads(b"[%b]" % b",".join(tally)))
            found = zip(pairs, tally.values(), strict=True)
            scanned = ((thread, stack, samples) for (stack, thread), samples in found)
            for thread, stack, samples in itertools.chain(scanned, rows):
                if thread not in owners:
                    raise DamageError(f"thread {thread} is missing")
                stacks = counts[owners[thread]]
                stacks[stack] = stacks.get(stack, 0) + samples
            self._require_stacks(itertools.chain.from_iterable(counts.values()))
        return counts

    def counts_by_slice(
        self, slices: range, row_of: Callable[[int, int], int], key_of: Callable[[int], int]
    ) -> dict[int, int]:
        """Counts samples under `row_of(slice, thread) + key_of(stack)`, with no step of Python for each.

        `slices` holds the start of each slice of time. A sample outside them all counts for the nearest.
        """
        number = f"min(max((time_ns - {slices.start:d}) / {slices.step:d}, 0), {len(slices) - 1})"
        known_row = functools.cache(lambda pair: row_of(*self._with_thread(pair)))
        known_key = functools.cache(lambda stack: key_of(self._checked_stack(stack)))
        counts: dict[int, int] = {}
        scan = self._scan(
            [f"{number} * {self._thread_ids} + thread", "stack"], ALWAYS, -1, "typeof(time_ns) = 'integer'"
        )
        with self._reading(), closing(scan):
            for batch in scan:
                pairs, stacks = (json.loads(b"[%b]" % text) for text in batch)
                rows = map(operator.add, map(known_row, pairs), map(known_key, stacks))
                tally: Counter[int] = Counter()  # One for each batch, so that it stays in the cache.
                for _ in range(0, len(pairs), _PIECE_ROWS):
                    tally.update(itertools.islice(rows, _PIECE_ROWS))
                tally.update({row: counts[row] for row in tally.keys() & counts.keys()})
                counts.update(tally)
        return counts

    def _scan(
        self, columns: list[str], period: Period, after_rowid: int, test: str = "1"
    ) -> Generator[list[bytes], None, None]:
        """In batches, each column's values with commas between them.

        The values are checked on the way, which saves a second pass over the largest table.
        """
        when = _within(None, period)
        # Text and NULL fail these comparisons, and are left out.
        valid = f"{when} AND {test} AND thread BETWEEN 0 AND {self._thread_ids - 1} AND stack < 1e18"
        lists = ", ".join(f"CAST(group_concat({column}) AS BLOB)" for column in columns)

        def fetch(last: int) -> tuple[int, Any] | None:
            [(first,)] = self._select(f"SELECT min(rowid) FROM samples WHERE rowid > {last:d}")
            if not isinstance(first, int) or first <= last:
                return None
            last = min(first + _ROWS_PER_BATCH, _LAST_ROWID)
            rows = f"samples WHERE rowid BETWEEN {first} AND {last} AND {valid}"
            return last, self._select(f"SELECT count(*), {lists} FROM {rows}").fetchone()

        [(total,)] = self._select(f"SELECT count(*) FROM samples WHERE rowid > {after_rowid} AND {when}")
        counted = 0
        batches = _fetched(fetch, after_rowid, ahead=total > _ROWS_PER_BATCH)
        with closing(batches), progress.step("counting samples", total, lambda: counted):
            for count, *batch in batches:
                if count:
                    yield batch
                counted += count
        if counted != total:
            raise DamageError(_INVALID)

    @functools.cached_property
    def _thread_ids(self) -> int:
        return max(self._threads, default=0) + 1

    def _with_thread(self, pair: float) -> tuple[int, int]:
        """Takes apart `number * _thread_ids + thread`."""
        if not isinstance(pair, int) or pair % self._thread_ids not in self._threads:
            raise DamageError(_INVALID)
        return divmod(pair, self._thread_ids)

    def _checked_stack(self, stack: float) -> int:
        if not isinstance(stack, int) or (stack and self._stacks and stack not in self._stacks().nodes):
            raise DamageError(f"stack {stack} is missing")
        return stack

    def count(self, threads: Collection[int], period: Period) -> int:
        chosen = _within(None if len(threads) == len(self._threads) else threads, period)
        with self._reading():
            return int(self._select(f"SELECT count(*) FROM samples WHERE {chosen}").fetchone()[0])

    def timed(
        self, threads: Collection[int], period: Period, stride: int = 1
    ) -> dict[int, list[tuple[int, int]]]:
        """By thread, each sample's time and stack, in order of time.

        Only those of one interval in every `stride`: a busy thread has one in each, so they stay even.
        """
        samples = defaultdict(list)
        with self._reading():
            interval_ns = self._file.recording().interval_ns
            chosen = f"time_ns / {interval_ns:d} % {stride:d} = 0 AND {_within(threads, period)}"
            [(last,)], reached = self._select("SELECT coalesce(max(rowid), 0) FROM samples"), 0
            rows = self._select(f"SELECT rowid, thread, time_ns, stack FROM samples WHERE {chosen}")
            with progress.step("reading samples", last, lambda: reached):
                for rowid, thread, time_ns, stack in rows:
                    if not isinstance(time_ns, int):
                        raise DamageError("a sample has no valid time")
                    reached = rowid
                    samples[thread].append((time_ns, stack))
            self._require_stacks(stack for some in samples.values() for _, stack in some)
        return {thread: sorted(some, key=lambda row: row[0]) for thread, some in samples.items()}

    def near(self, ranges: Mapping[int, TimeRanges]) -> Iterator[tuple[int, int, int]]:
        """Time, thread and stack of the samples in each thread's ranges, and of some around them."""
        if not (ranges := {thread: each for thread, each in ranges.items() if each.starts_ns}):
            return
        start_ns = min(each.starts_ns[0] for each in ranges.values())
        length_ns = max(each.ends_ns[-1] for each in ranges.values()) - start_ns
        cells = max(_MOST_MARKS // self._thread_ids, 1)
        cell_ns = length_ns // cells + 1
        # A byte for each thread and cell of time lets SQLite leave out most rows, with no index.
        marks = bytearray(cells * self._thread_ids)
        for thread, each in ranges.items():
            for first_ns, last_ns in zip(each.starts_ns, each.ends_ns, strict=True):
                first, last = (thread * cells + (ns - start_ns) // cell_ns for ns in (first_ns, last_ns))
                marks[first : last + 1] = b"\1" * (last + 1 - first)
        mark = f"substr(x'{marks.hex()}', thread * {cells} + (time_ns - {start_ns}) / {cell_ns} + 1, 1)"
        when = _within(None, Period(start_ns, start_ns + length_ns))
        with self._reading():
            yield from self._select(
                f"SELECT time_ns, thread, stack FROM samples WHERE {when} AND {mark} = x'01'"
            )

    def drops(self) -> Iterator[tuple[int, int | None, int]]:
        """Time, process and samples."""
        return self._rows("dropped", "time_ns, process, samples", "WHERE samples > 0")

    def _select(self, query: str) -> sqlite3.Cursor:
        return self._file.select_unchecked("samples", query)


def _within(threads: Collection[int] | None, period: Period) -> str:
    """Leaves out the tests that every row passes, which would cost seconds in a large table."""
    tests = [] if period == ALWAYS else [f"time_ns >= {period.start_ns:d} AND time_ns < {period.end_ns:d}"]
    if threads is not None:
        tests.append(f"thread IN ({','.join(map(str, threads))})")
    return " AND ".join(tests) or "1"


def _fetched(
    fetch: Callable[[int], tuple[int, Any] | None], last: int, ahead: bool
) -> Generator[Any, None, None]:
    """Each batch after a rowid. With `ahead`, a thread fetches the next while this one is in use."""
    if not ahead:
        while fetched := fetch(last):
            last, batch = fetched
            yield batch
        return
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(1) as worker:
        coming = worker.submit(fetch, last)
        while fetched := coming.result():
            last, batch = fetched
            coming = worker.submit(fetch, last)
            yield batch
