"""The SQL that keeps a recorder's file to a stretch of time, so that it stays the same size for ever."""

import json
import sqlite3
from collections.abc import Iterable

from pyprof.bundle.model import ACTIVITY_COUNTERS, LINES_AFTER, LINES_BEFORE

_NONE_KEPT = 2**62
_LAST_POLL_NS = 200_000_000
"""The poll that closes a stretch of time comes just after it."""

_STRETCHES = ("waits", "task_waits", "scheduling", "mpi_calls")


def _used(column: str, *tables: str) -> str:
    return " UNION ".join(f"SELECT {column} FROM {table} WHERE {column} IS NOT NULL" for table in tables)


_WITH_STACKS = ("samples", "waits", "event_samples", "syscalls", "trace_totals", "mpi_calls", "mpi_current")
_STACKS = (
    f"{_used('stack', *_WITH_STACKS, 'task_waits', 'mpi_totals')} UNION {_used('holder_stack', 'waits')}"
)
_THREADS = f"{_used('thread', *_WITH_STACKS, 'scheduling', 'faults')} UNION {_used('holder_thread', 'waits')}"
_STACKS += "".join(f" UNION {_used(f'{end}_stack', 'call_sites')}" for end in ("caller", "site", "callee"))
_THREADS += f" UNION {_used('thread', 'call_sites')}"
_STACKS += f" UNION {_used('stack', 'heap_sites', 'heap_changes')}"
_PROCESSES = _used(
    "process",
    "threads",
    "activity",
    "dropped",
    "task_waits",
    "task_passes",
    "counters",
    "trace_totals",
    "spans",
    "span_gaps",
    "coverage_loads",
    "heaps",
    "heap_levels",
    "heap_changes",
    "ranks",
    "mpi_processes",
    "call_costs",
)

_CUT = (
    "UPDATE recording SET start_ns = max(start_ns, :start)",
    *(
        f"DELETE FROM {table} WHERE time_ns < :start OR time_ns > :end"
        for table in ("samples", "event_samples", "faults")
    ),
    *(
        f"DELETE FROM {table} WHERE time_ns < :start OR time_ns > :end + :poll"
        for table in ("activity", "counters", "trace_totals")
    ),
    "DELETE FROM syscalls WHERE start_ns + coalesce(duration_ns, 0) < :start OR start_ns > :end",
    "DELETE FROM dropped WHERE time_ns < :start",
    *(f"DELETE FROM {table} WHERE end_ns <= :start OR start_ns >= :end" for table in _STRETCHES),
    *(
        f"UPDATE {table} SET start_ns = max(start_ns, :start), end_ns = min(end_ns, :end) "
        "WHERE start_ns < :start OR end_ns > :end"
        for table in _STRETCHES
    ),
    *(
        f"DELETE FROM {table} WHERE time_ns < :start OR time_ns > :end + :poll"
        for table in ("heap_levels", "heap_changes")
    ),
    "DELETE FROM heaps WHERE process IN (SELECT id FROM processes WHERE end_ns < :start)",
    "DELETE FROM heap_sites WHERE process NOT IN (SELECT process FROM heaps)",
    "DELETE FROM task_passes WHERE time_ns < :start",
    "DELETE FROM spans WHERE end_ns < :start OR start_ns > :end",
    "UPDATE spans SET start_ns = :start, cut = 1, own_ns = NULL WHERE start_ns < :start",
    "UPDATE spans SET end_ns = :end, open = 1, own_ns = NULL WHERE end_ns > :end",
    "DELETE FROM span_gaps WHERE end_ns < :start OR start_ns > :end",
    "UPDATE span_gaps SET start_ns = max(start_ns, :start), end_ns = min(end_ns, :end)",
)

# Odd ids are the writer's own, and it has forgotten them all.
_SWEEP = (
    f"""WITH RECURSIVE used(id) AS (
           {_STACKS}
           UNION SELECT id FROM stacks WHERE id > :stack AND id % 2 = 0
           UNION SELECT parent FROM stacks JOIN used USING (id))
       DELETE FROM stacks WHERE id NOT IN used""",
    "DELETE FROM locations WHERE (id <= :location OR id % 2) AND id NOT IN (SELECT location FROM stacks)",
    "DELETE FROM bytecode_locations WHERE location NOT IN (SELECT id FROM locations)",
    "DELETE FROM bytecodes WHERE id NOT IN (SELECT bytecode FROM bytecode_locations)",
    "DELETE FROM functions WHERE id NOT IN (SELECT function FROM locations)",
    "DELETE FROM images WHERE id NOT IN (SELECT image FROM functions WHERE image IS NOT NULL)",
    "DELETE FROM machine_code WHERE image NOT IN (SELECT id FROM images)",
    f"""DELETE FROM sources WHERE (file, line) NOT IN (
           SELECT file, line + value FROM locations JOIN functions ON functions.id = function,
               json_each('{list(range(-LINES_BEFORE, LINES_AFTER + 1))}')
           WHERE file IS NOT NULL AND line IS NOT NULL)""",
    "DELETE FROM files WHERE id NOT IN (SELECT file FROM functions WHERE file IS NOT NULL)",
    f"DELETE FROM threads WHERE id NOT IN (SELECT value FROM json_each(:threads) UNION {_THREADS})",
    # A parent is kept, but not all its ancestors: a line of processes that each start the next has no end.
    f"""WITH kept(id, parent) AS (
           SELECT id, parent FROM processes
           WHERE id = 0 OR end_ns IS NULL OR end_ns >= (SELECT start_ns FROM recording) - :linger
               OR id IN ({_PROCESSES}))
       DELETE FROM processes WHERE id NOT IN (
           SELECT id FROM kept UNION SELECT parent FROM kept WHERE parent IS NOT NULL)""",
    "UPDATE processes SET parent = NULL WHERE parent NOT IN (SELECT id FROM processes)",
    "DELETE FROM warnings WHERE process NOT IN (SELECT id FROM processes)",
)
_LINGER_NS = 6 * 10**9
"""Rows about a process can still be written for a few seconds after its end."""


def cut(db: sqlite3.Connection, start_ns: int, end_ns: int) -> None:
    for statement in _CUT:
        db.execute(statement, {"start": start_ns, "end": end_ns, "poll": _LAST_POLL_NS})


def sweep(
    db: sqlite3.Connection,
    last_location: int,
    last_stack: int,
    live_threads: Iterable[int],
    linger_ns: int = _LINGER_NS,
) -> None:
    threads = json.dumps(list(live_threads))
    values = {"location": last_location, "stack": last_stack, "threads": threads, "linger": linger_ns}
    for statement in _SWEEP:
        db.execute(statement, values)


def conclude(db: sqlite3.Connection) -> None:
    """Leaves nothing of the time before the window: no names, and no totals that reach back there."""
    sweep(db, _NONE_KEPT, _NONE_KEPT, (), linger_ns=0)
    [(start_ns,)] = db.execute("SELECT start_ns FROM recording")
    older = "SELECT id FROM processes WHERE start_ns < ?"
    firsts = ", ".join(f"min({column})" for column in ACTIVITY_COUNTERS)
    rebased = ", ".join(f"{column} = {column} - ?" for column in ACTIVITY_COUNTERS)
    bases = db.execute(
        f"SELECT {firsts}, process FROM activity WHERE process IN ({older}) GROUP BY process", (start_ns,)
    )
    db.execute("CREATE INDEX by_process ON activity (process)")
    db.executemany(f"UPDATE activity SET {rebased} WHERE process = ?", bases.fetchall())
    db.execute(
        "UPDATE processes SET (cpu_ns, peak_rss_bytes) = "
        "(SELECT max(user_ns + system_ns), max(rss_bytes) FROM activity WHERE process = processes.id) "
        "WHERE start_ns < ?",
        (start_ns,),
    )
    db.execute("DROP INDEX by_process")
