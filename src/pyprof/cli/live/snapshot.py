"""What the live view shows at one moment: hot functions from the bundle, threads and memory from the kernel.

It reads only the last rows of the file, so that its cost does not grow with the recording.
"""

import contextlib
import heapq
import json
import time
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from pyprof.analysis.blame import Blame
from pyprof.analysis.call_tree import CallTree
from pyprof.analysis.code_names import is_library
from pyprof.analysis.functions import FunctionCost, FunctionTree
from pyprof.analysis.profile import Profile
from pyprof.bundle.model import Frame, Process
from pyprof.bundle.recorder_file import RecorderFile
from pyprof.bundle.snapshot import open_snapshot
from pyprof.instruments.time.rows import Reason

PERIOD_NS = 3 * 10**9
_MOST_THREADS = 30
_REMEMBERED_SNAPSHOTS = 10
_STATES: dict[str, str] = {psutil.STATUS_DISK_SLEEP: "disk", psutil.STATUS_TRACING_STOP: "stopped"}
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
class ThreadNow:
    tid: int
    name: str
    state: str
    cores: float
    rss_bytes: int
    """Of its process."""
    frame: Frame | None


@dataclass(frozen=True)
class Snapshot:
    elapsed_ns: int
    samples: int
    dropped_samples: int
    functions: Sequence[FunctionCost]
    """These three are of the last PERIOD_NS."""
    processes: int
    threads: int
    busiest: Sequence[ThreadNow]
    cores: float
    rss_bytes: Sequence[int]
    """The sum over the processes, at the last few snapshots and at this one."""


class Watcher:
    """CPU use is that since the last snapshot, so the first has none."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._cpu_s: dict[tuple[int, int | None], float] = {}
        self._looked_s: float | None = None
        self._rss_bytes: deque[int] = deque(maxlen=_REMEMBERED_SNAPSHOTS)

    def snapshot(self) -> Snapshot:
        with open_snapshot(self._file, is_own=True) as db:
            file = RecorderFile(db)
            recording, processes, recorded = file.recording(), file.processes(), file.threads()
            recent = f"WHERE time_ns > {recording.end_ns - PERIOD_NS:d}"
            query = f"SELECT thread, stack, count(*) FROM {_tail('samples')} {recent} GROUP BY 1, 2"
            sampled = sorted(db.execute(query), key=lambda row: -row[2])
            [(dropped,)] = db.execute(f"SELECT total(samples) FROM {_tail('dropped')} {recent}")
            query = (
                f"SELECT thread, reason, stack, max(end_ns) FROM {_tail('waits')} WHERE end_ns > ? GROUP BY 1"
            )
            rows = db.execute(query, (recording.end_ns - _WAIT_LAG_NS,))
            waits = {thread: (Reason(reason), stack) for thread, reason, stack, _ in rows}
            db.execute(_NARROWED_STACKS, (json.dumps([row[1] for row in (*sampled, *waits.values())]),))
            for table in _NARROWED:
                db.execute(f"CREATE TEMP TABLE {table}")
            calls = CallTree(file.stacks())
        own: Counter[int] = Counter()
        for _, stack, samples in sampled:
            own[calls.folded[stack][0]] += samples
        costs = FunctionTree(calls).costs(Profile(calls, own, {}, {}))
        rss_bytes, cores = self._poll([process for process in processes if process.end_ns is None])
        self._rss_bytes.append(sum(rss_bytes.values()))
        threads = {(pid, tid): used for (pid, tid), used in cores.items() if tid is not None}
        hottest = {thread: stack for thread, stack, _ in reversed(sampled)}
        stacks = {each.tid: (hottest.get(each.id), waits.get(each.id)) for each in recorded}
        return Snapshot(
            recording.duration_ns,
            own.total(),
            int(dropped),
            [cost for cost in costs if cost.own],
            len(rss_bytes),
            len(threads),
            _busiest(stacks, Blame(calls, is_library), threads, rss_bytes),
            sum(cores[pid, None] for pid in rss_bytes),
            tuple(self._rss_bytes),
        )

    def _poll(self, processes: list[Process]) -> tuple[dict[int, int], dict[tuple[int, int | None], float]]:
        """RSS by pid, and the cores in use by pid and tid. A tid of None is the whole process."""
        rss_bytes, cpu_s = {}, dict[tuple[int, int | None], float]()
        for pid in (process.pid for process in processes):
            with contextlib.suppress(psutil.Error, OSError):
                process = psutil.Process(pid)
                threads, memory, times = process.threads(), process.memory_info(), process.cpu_times()
                rss_bytes[pid], cpu_s[pid, None] = memory.rss, times.user + times.system
                cpu_s.update(((pid, each.id), each.user_time + each.system_time) for each in threads)
        now_s = time.monotonic()
        span_s = float("inf") if self._looked_s is None else now_s - self._looked_s
        cores = {key: max(used_s - self._cpu_s.get(key, 0), 0) / span_s for key, used_s in cpu_s.items()}
        self._cpu_s, self._looked_s = cpu_s, now_s
        return rss_bytes, cores


def _busiest(
    stacks: dict[int, tuple[int | None, tuple[Reason, int] | None]],
    blame: Blame,
    cores: dict[tuple[int, int], float],
    rss_bytes: dict[int, int],
) -> list[ThreadNow]:
    """`stacks` has, by tid, the hottest stack, and the reason and stack of the latest wait."""
    found = []
    for pid, tid in heapq.nlargest(_MOST_THREADS, cores, key=cores.__getitem__):
        with contextlib.suppress(psutil.Error, OSError):
            task, (hottest, wait) = psutil.Process(tid), stacks.get(tid, (None, None))
            state = _STATES.get(status := task.status(), status)
            stack = hottest if cores[pid, tid] else None
            reason, waiting_at = wait or (Reason.RUNNABLE, None)
            if state in ("sleeping", "disk") and reason is not Reason.RUNNABLE:
                state, stack = f"waits: {reason}", waiting_at
            frame = None if stack is None else blame.frame(stack)
            found.append(ThreadNow(tid, task.name(), state, cores[pid, tid], rss_bytes[pid], frame))
    return found


def _tail(table: str) -> str:
    return f"(SELECT * FROM {table} ORDER BY rowid DESC LIMIT {_MOST_ROWS})"
