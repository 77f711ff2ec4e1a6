"""Counts the samples table, which may have tens of millions of rows.

GROUP BY sorts every row, and fetching rows makes a tuple of each. Both are several times slower than
having SQLite join a range of rows into one string, on a thread of its own, while Python counts the last.
"""

import sqlite3
from collections import Counter
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor

from pyprof import progress
from pyprof.bundle.scope import ALWAYS, Period
from pyprof.bundle.snapshot import DamageError

_ROWS_PER_BATCH = 1_000_000
_PIECE_BYTES = 8192
_LAST_ROWID = 2**63 - 1


def count_samples(
    db: sqlite3.Connection, process_of_thread: Mapping[int, int], after_rowid: int, period: Period = ALWAYS
) -> dict[int, dict[int, int]]:
    """By process and then by stack, the number of samples."""
    thread_ids = max(process_of_thread, default=0) + 1
    counts: dict[int, dict[int, int]] = {process: {} for process in process_of_thread.values()}
    when = "1" if period == ALWAYS else f"time_ns >= {period.start_ns:d} AND time_ns < {period.end_ns:d}"
    [(uncounted,)] = db.execute(f"SELECT count(*) FROM samples WHERE rowid > ? AND {when}", (after_rowid,))
    batches = _batches(db, thread_ids, after_rowid, when)
    total = uncounted
    with progress.step("counting samples", total, lambda: total - uncounted), ThreadPoolExecutor(1) as worker:
        coming = worker.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = worker.submit(next, batches, None)
            for pair, samples in _tally(batch).items():
                if not pair.isdigit():
                    continue
                stack, thread = divmod(int(pair), thread_ids)
                if thread in process_of_thread:
                    stacks = counts[process_of_thread[thread]]
                    stacks[stack] = stacks.get(stack, 0) + samples
                    uncounted -= samples
    if uncounted:
        raise DamageError("a sample has no valid thread or stack")
    return counts


def _tally(batch: bytes) -> Counter[bytes]:
    """Small pieces stay in the processor's cache, and let the other thread have the GIL between them."""
    pairs: Counter[bytes] = Counter()
    start = 0
    while (end := batch.find(b",", start + _PIECE_BYTES)) >= 0:
        pairs.update(batch[start:end].split(b","))
        start = end + 1
    pairs.update(batch[start:].split(b","))
    return pairs


def _batches(db: sqlite3.Connection, thread_ids: int, last: int, when: str) -> Iterator[bytes]:
    """Each sample's stack and thread as one number. Text and NULL fail the comparisons, and are left out."""
    query = (
        "SELECT CAST(group_concat(stack * :ids + thread) AS BLOB) FROM samples "
        f"WHERE rowid BETWEEN :first AND :last AND {when} AND thread BETWEEN 0 AND :ids - 1 AND stack < 1e18"
    )
    while True:
        [(first,)] = db.execute("SELECT min(rowid) FROM samples WHERE rowid > ?", (last,))
        if not isinstance(first, int) or first <= last:
            return
        last = min(first + _ROWS_PER_BATCH, _LAST_ROWID)
        [(batch,)] = db.execute(query, {"ids": thread_ids, "first": first, "last": last})
        if batch:
            yield batch
