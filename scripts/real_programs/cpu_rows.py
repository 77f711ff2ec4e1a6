"""Holds the rows of a recording against the CPU time that the kernel counted."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

from pyprof.bundle.reader import Bundle

TOLERANCE = 0.02
LEAST_INTERVALS = 10
"""Rows are whole intervals, and the briefest processes are sampled as one group."""


@dataclass(frozen=True)
class CpuRows:
    name: str
    rows_ns: int
    kernel_ns: int

    def is_off(self, interval_ns: int) -> bool:
        allowed_ns = max(TOLERANCE * self.kernel_ns, LEAST_INTERVALS * interval_ns)
        return abs(self.rows_ns - self.kernel_ns) > allowed_ns

    def __str__(self) -> str:
        return f"{self.name}: {self.rows_ns / 1e9:.3f} s on rows, {self.kernel_ns / 1e9:.3f} s by the kernel"


def cpu_rows(path: Path) -> tuple[float, list[CpuRows]]:
    """All rows as a share of all CPU time; and what is off, of the whole and of each busy process."""
    with contextlib.closing(Bundle(path)) as bundle:
        interval_ns = bundle.recording.interval_ns
        each = [
            CpuRows(
                f"{process.name} (pid {process.pid})",
                sum(bundle.sample_counts[process.id].values()) * interval_ns,
                process.cpu_ns or 0,
            )
            for process in bundle.processes
        ]
        # Brief processes' ticks stand for some of the unseen time, so that adds up only with theirs.
        real = [row for row, process in zip(each, bundle.processes, strict=True) if not process.is_stand_in]
    whole = CpuRows("all processes", sum(row.rows_ns for row in each), sum(row.kernel_ns for row in each))
    busy = [row for row in real if row.kernel_ns > LEAST_INTERVALS * interval_ns]
    return whole.rows_ns / max(whole.kernel_ns, 1), [row for row in (whole, *busy) if row.is_off(interval_ns)]
