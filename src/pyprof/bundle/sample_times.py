"""Reads samples one by one, for a timeline."""

import sqlite3
from collections import defaultdict
from collections.abc import Collection

from pyprof import progress
from pyprof.bundle.scope import ALWAYS, Period
from pyprof.bundle.snapshot import DamageError

TimedSamples = dict[int, list[tuple[int, int]]]
"""By thread, each sample's time and stack, in order of time."""


def count_timed_samples(db: sqlite3.Connection, threads: Collection[int] | None, period: Period) -> int:
    [(count,)] = db.execute(f"SELECT count(*) FROM samples WHERE {_within(threads, period)}")
    return int(count)


def timed_samples(
    db: sqlite3.Connection, threads: Collection[int], period: Period, interval_ns: int, stride: int
) -> TimedSamples:
    """The samples of one interval in every `stride`: a busy thread has one in each, so they stay even."""
    within = _within(threads, period)
    query = f"SELECT rowid, thread, time_ns, stack FROM samples WHERE time_ns / ? % ? = 0 AND {within}"
    samples = defaultdict(list)
    [(last,)], reached = db.execute("SELECT coalesce(max(rowid), 0) FROM samples"), 0
    with progress.step("reading samples", last, lambda: reached):
        for rowid, thread, time_ns, stack in db.execute(query, (interval_ns, stride)):
            if not isinstance(time_ns, int):
                raise DamageError("a sample has no valid time")
            reached = rowid
            samples[thread].append((time_ns, stack))
    for rows in samples.values():
        rows.sort(key=lambda row: row[0])
    return dict(samples)


def _within(threads: Collection[int] | None, period: Period) -> str:
    """Leaves out the tests that every row passes, which would cost seconds in a large table."""
    tests = [] if period == ALWAYS else [f"time_ns >= {period.start_ns:d} AND time_ns < {period.end_ns:d}"]
    if threads is not None:
        tests.append(f"thread IN ({','.join(map(str, threads))})")
    return " AND ".join(tests) or "1"
