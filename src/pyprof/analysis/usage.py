"""What each process used, as far as the bundle knows. None is "not known"."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from pyprof.bundle.model import Activity, Drop, Process
from pyprof.bundle.reader import Bundle

_LIBRARIES_BYTES = 8 << 20
"""Shared libraries alone can put RSS this far above PSS."""


def samples(bundle: Bundle, process: Process) -> int:
    return sum(bundle.sample_counts[process.id].values())


def dropped(bundle: Bundle, process: Process) -> Counter[Drop]:
    return Counter({drop.reason: drop.samples for drop in bundle.dropped if drop.process == process.id})


def lifetime_ns(bundle: Bundle, process: Process) -> int:
    """How long the process ran during the recording."""
    end_ns = bundle.recording.end_ns if process.end_ns is None else process.end_ns
    return max(end_ns - max(process.start_ns, bundle.recording.start_ns), 0)


def cpu_ns(bundle: Bundle, process: Process) -> int:
    """As the kernel counted it or, where that is not known, as the samples put it."""
    if process.cpu_ns is not None:
        return process.cpu_ns
    return samples(bundle, process) * bundle.recording.interval_ns


def busiest_first(bundle: Bundle) -> list[Process]:
    return sorted(bundle.processes, key=lambda process: cpu_ns(bundle, process), reverse=True)


def highest(polls: Sequence[Activity], column: str) -> int | None:
    """A level's peak, or a counter's last reading."""
    readings: list[int | None] = [getattr(poll, column) for poll in polls]
    return max((reading for reading in readings if reading is not None), default=None)


def missed_the_peak(polled_bytes: int | None, peak_bytes: int | None) -> bool:
    if polled_bytes is None or peak_bytes is None:
        return False
    return peak_bytes > 1.25 * polled_bytes + _LIBRARIES_BYTES


def cores_used(polls: Sequence[Activity]) -> list[float]:
    """The CPU time per unit of wall time, between each poll and the next."""
    readings = [
        (poll.time_ns, poll.user_ns + poll.system_ns)
        for poll in polls
        if poll.user_ns is not None and poll.system_ns is not None
    ]
    return [
        (cpu_ns - earlier_cpu_ns) / (time_ns - earlier_ns)
        for (earlier_ns, earlier_cpu_ns), (time_ns, cpu_ns) in pairwise(readings)
        if time_ns > earlier_ns
    ]
