"""Chooses how py-spy tells a running thread from a waiting one. Each of its two ways has a blind side.

By the GIL, it never takes sleep for work, but misses native code that has released the GIL. By the
kernel's thread state it sees that code, but its own stops wake sleeping threads, and the next tick
then finds them runnable.
"""

from enum import Enum

from pyprof.instruments.time.record.pyspy.cpu_accounting import CpuAccounting
from pyprof.instruments.time.record.pyspy.run import Recording

_SEGMENT_NS = 550_000_000
"""A kill may lose a second. The rest is for two of the recorder's ticks and a slow start of py-spy."""
_TRIAL_NS = 200_000_000
_MOST_SEGMENTS_BETWEEN_TRIALS = 8
_COVERED_SHARE = 0.8
"""Of the CPU time, by ticks that found the GIL held. Below 1 by three standard errors of a trial."""
_AWAKE_SHARE = 0.6
"""Of the clock. py-spy's own stops take up to a third."""
_LASTING_SHARE = 0.95
_READINGS_TO_JUDGE = 6
_TICKS_TO_JUDGE = 10
_BUSY_SHARE = 0.1
"""Of the clock. A process that uses less may be doing no more than waking up for py-spy."""


class Method(Enum):
    GIL = "gil"
    STATE = "state"


class Chooser:
    """Prefers thread state while no working thread sleeps, or while most work is outside the GIL."""

    def __init__(self) -> None:
        self.method = Method.GIL
        self.segment_ns = _TRIAL_NS
        self._gil_readable = True
        self._state_readable = True
        self._for_native_code = False
        self._state_segments_left = 0
        self._state_segments_next = 1

    def forgo_gil(self) -> None:
        self._gil_readable = False
        self.method, self.segment_ns = Method.STATE, _SEGMENT_NS

    def learn(self, method: Method, recording: Recording, accounting: CpuAccounting, rate_hz: int) -> None:
        """From the stacks of a segment that has ended."""
        if recording.tracks:
            # Without a thread id that /proc knows, py-spy takes every thread to be running.
            self._state_readable = any(track.inner_tid is not None for track in recording.tracks)
        if method is not Method.GIL:
            return
        cpu_ns = accounting.cpu_between_ns(recording.start_ns, min(recording.end_ns, accounting.last.time_ns))
        due = cpu_ns * rate_hz / 1e9
        taken = recording.errors + sum(len(track.stacks) for track in recording.tracks)
        busy = cpu_ns > _BUSY_SHARE * (recording.end_ns - recording.start_ns)
        if busy and due >= _TICKS_TO_JUDGE and taken < _COVERED_SHARE * due:
            self._state_segments_left = self._state_segments_next
            self._state_segments_next = min(2 * self._state_segments_next, _MOST_SEGMENTS_BETWEEN_TRIALS)
        else:
            self._state_segments_next = 1

    def choose(self, accounting: CpuAccounting) -> None:
        """Sets the next segment's method and length, from the account of the one that is ending."""
        self._for_native_code = self._state_segments_left > 0
        self._state_segments_left = max(0, self._state_segments_left - 1)
        watched = self.method is Method.STATE or len(accounting.readings) >= _READINGS_TO_JUDGE
        wanted = self._for_native_code or (watched and _sleepless(accounting))
        if not self._gil_readable or (wanted and self._state_usable(accounting)):
            self.method, self.segment_ns = Method.STATE, _SEGMENT_NS
        else:
            trial = self.method is Method.STATE and self._state_segments_next > 1
            self.method, self.segment_ns = Method.GIL, _TRIAL_NS if trial else _SEGMENT_NS

    def outdated(self, accounting: CpuAccounting) -> bool:
        """Whether what was learnt since the current segment began calls for the other method."""
        if self.method is Method.GIL:
            return self._state_segments_left > 0 and self._state_usable(accounting)
        slept = not self._for_native_code and any(map(accounting.seen_asleep, _workers(accounting)))
        return self._gil_readable and (slept or not self._state_usable(accounting))

    def _state_usable(self, accounting: CpuAccounting) -> bool:
        return self._state_readable and not accounting.last.nested


def _workers(accounting: CpuAccounting) -> set[int]:
    return set(filter(accounting.worked, accounting.last.threads))


def _sleepless(accounting: CpuAccounting) -> bool:
    """Whether the CPU time went to lasting threads that were hardly ever asleep."""
    least_awake_ns = _AWAKE_SHARE * (accounting.last.time_ns - accounting.first.time_ns)
    lasting_ns = sum(map(accounting.thread_cpu_ns, accounting.last.threads))
    workers = _workers(accounting)
    restless = [
        tid
        for tid in workers
        if accounting.awake_ns(tid) >= least_awake_ns and not accounting.seen_asleep(tid)
    ]
    return len(restless) == len(workers) > 0 and lasting_ns >= _LASTING_SHARE * accounting.cpu_ns
