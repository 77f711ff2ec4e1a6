"""The last moments of a file that is being recorded, at a cost that does not grow with the recording."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pyprof.bundle.contents import Stacks
from pyprof.bundle.model import Process, Reason, Thread
from pyprof.bundle.recorder_file import RecorderFile
from pyprof.bundle.snapshot import open_snapshot

_MOST_ROWS = 10_000
_WAIT_LAG_NS = 1_500_000_000
"""A wait that goes on is not written again at every commit."""

# A temporary table hides the one whose name it has, so RecorderFile reads only these rows.
_NARROWED = (
    "locations AS SELECT * FROM main.locations WHERE id IN (SELECT location FROM temp.stacks)",
    "functions AS SELECT * FROM main.functions WHERE id IN (SELECT function FROM temp.locations)",
)
_NARROWED_STACKS = """
    CREATE TEMP TABLE stacks AS WITH RECURSIVE used(id) AS (
        SELECT value FROM json_each(?) UNION SELECT parent FROM main.stacks JOIN used USING (id))
    SELECT * FROM main.stacks WHERE id IN used"""


@dataclass(frozen=True)
class Recent:
    elapsed_ns: int
    processes: Sequence[Process]
    threads: Sequence[Thread]
    samples: Sequence[tuple[int, int, int]]
    """Rows of thread, stack and count, the highest count first."""
    dropped_samples: int
    waits: Mapping[int, tuple[Reason, int]]
    """By thread, the reason and stack of its latest wait."""
    stacks: Stacks


def read_recent(path: Path, period_ns: int) -> Recent:
    with open_snapshot(path) as db:
        file = RecorderFile(db)
        recording = file.recording()
        since_ns = recording.end_ns - period_ns
        query = f"SELECT thread, stack, count(*) FROM {_tail('samples')} WHERE time_ns > ? GROUP BY 1, 2"
        samples = sorted(db.execute(query, (since_ns,)), key=lambda row: -row[2])
        query = f"SELECT total(samples) FROM {_tail('dropped')} WHERE time_ns > ?"
        [(dropped,)] = db.execute(query, (since_ns,))
        query = f"SELECT thread, reason, stack, max(end_ns) FROM {_tail('waits')} WHERE end_ns > ? GROUP BY 1"
        rows = db.execute(query, (recording.end_ns - _WAIT_LAG_NS,))
        waits = {thread: (Reason(reason), stack) for thread, reason, stack, _ in rows}
        db.execute(_NARROWED_STACKS, (json.dumps([row[1] for row in (*samples, *waits.values())]),))
        for table in _NARROWED:
            db.execute(f"CREATE TEMP TABLE {table}")
        return Recent(
            recording.duration_ns,
            file.processes(),
            file.threads(),
            samples,
            int(dropped),
            waits,
            file.stacks(),
        )


def _tail(table: str) -> str:
    return f"(SELECT * FROM {table} ORDER BY rowid DESC LIMIT {_MOST_ROWS})"
