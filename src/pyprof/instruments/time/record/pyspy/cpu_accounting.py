"""The kernel's account of one segment: which threads used the CPU, how much, and when."""

import bisect
from collections.abc import Sequence

from pyprof.instruments.time.record.pyspy.speedscope import Track
from pyprof.instruments.time.record.pyspy.target import Reading, ThreadReading

_PTHREAD_BYTES = 2048
"""The robust list is this near to the start of its pthread structure; two structures are a stack apart."""
_WAKE_UP_NS = 30_000
"""Each of py-spy's stops wakes every sleeping thread, which then runs for less than this."""
_UNBORN = ThreadReading(0, 0, 0, False, 0, 0)


class CpuAccounting:
    """Readings from before the segment's start to after its end, or to the last that found the process."""

    def __init__(self, readings: Sequence[Reading], final_cpu_ns: int | None = None) -> None:
        self.readings = readings
        self._final_cpu_ns = final_cpu_ns
        self.first, self.last = readings[0], readings[-1]
        # From every reading: the kernel clears both while a thread exits, which the last one may have caught.
        seen = [each for reading in readings for each in reading.threads.items()]
        self._by_inner_tid = {thread.inner_tid: tid for tid, thread in seen}
        self._robust_lists = {tid: thread.robust_list for tid, thread in seen if thread.robust_list}

    @property
    def cpu_ns(self) -> int:
        return self.last.cpu_ns - self.first.cpu_ns

    def unseen_ns(self, end_ns: int) -> int:
        """The most CPU time that a thread can have used from the last reading until then."""
        passed_ns = max(0, end_ns - self.last.time_ns)
        if self._final_cpu_ns is None:
            return passed_ns
        return min(passed_ns, max(0, self._final_cpu_ns - self.last.cpu_ns))

    def tid(self, track: Track) -> int:
        """The thread's id in pyprof's PID namespace, or 0."""
        if track.inner_tid is not None:
            return self._by_inner_tid.get(track.inner_tid, 0 if self.last.nested else track.inner_tid)
        start = track.pthread or 0
        near = [tid for tid, address in self._robust_lists.items() if 0 < address - start < _PTHREAD_BYTES]
        return near[0] if len(near) == 1 else 0

    def thread_cpu_ns(self, tid: int) -> int:
        """For a thread of the last reading. Negative after an exec from another thread, hence the floor."""
        return max(0, self.last.threads[tid].cpu_ns - self.first.threads.get(tid, _UNBORN).cpu_ns)

    def worked(self, tid: int) -> bool:
        """Whether a thread of the last reading did more than be woken by py-spy."""
        turns = self.last.threads[tid].turns - self.first.threads.get(tid, _UNBORN).turns
        return self.thread_cpu_ns(tid) >= turns * _WAKE_UP_NS

    def awake_ns(self, tid: int) -> int:
        queued_ns = self.last.threads[tid].queued_ns - self.first.threads.get(tid, _UNBORN).queued_ns
        return self.thread_cpu_ns(tid) + queued_ns

    def seen_asleep(self, tid: int) -> bool:
        return any(reading.threads.get(tid, _UNBORN).asleep for reading in self.readings)

    def life_ns(self, tid: int, start_ns: int, end_ns: int) -> tuple[int, int]:
        """The part of a span in which the thread may have existed."""
        present = [reading.time_ns for reading in self.readings if tid in reading.threads]
        absent = [reading.time_ns for reading in self.readings if tid not in reading.threads]
        if not present:
            return start_ns, end_ns
        born_ns = min(end_ns, max([start_ns, *(at for at in absent if at < present[0])]))
        return born_ns, max(born_ns, min([end_ns, *(at for at in absent if at > present[-1])]))

    def cpu_between_ns(self, start_ns: int, end_ns: int) -> float:
        times, used = self._curve(None, end_ns)
        return _interpolate(end_ns, times, used) - _interpolate(start_ns, times, used)

    def times_ns(self, tid: int, shares: Sequence[float], start_ns: int, end_ns: int) -> list[int]:
        """When the thread had used each share of the CPU time that it used in the span."""
        times, used = self._curve(tid if tid in self.last.threads else None, end_ns)
        low, high = _interpolate(start_ns, times, used), _interpolate(end_ns, times, used)
        if high <= low:
            return [start_ns + int(share * (end_ns - start_ns)) for share in shares]
        return [int(_interpolate(low + share * (high - low), used, times)) for share in shares]

    def _curve(self, tid: int | None, end_ns: int) -> tuple[list[int], list[int]]:
        """CPU time against the clock. Past the last reading nothing is known, so it counts as busy."""
        times = [reading.time_ns for reading in self.readings]
        used = [
            reading.cpu_ns if tid is None else reading.threads.get(tid, _UNBORN).cpu_ns
            for reading in self.readings
        ]
        unseen_ns = max(0, end_ns - times[-1])
        return [*times, times[-1] + unseen_ns], [*used, used[-1] + unseen_ns]


def _interpolate(x: float, xs: Sequence[int], ys: Sequence[int]) -> float:
    after = bisect.bisect_right(xs, x)
    if after in (0, len(xs)):
        return ys[0] if after == 0 else ys[-1]
    before = after - 1
    return ys[before] + (ys[after] - ys[before]) * (x - xs[before]) / (xs[after] - xs[before])
