"""Samples one process for as long as it lives, by one py-spy after another."""

import math
import time

from pyprof.instruments.time.record.pyspy import refusal, weighing
from pyprof.instruments.time.record.pyspy.batch import Batch, Sample
from pyprof.instruments.time.record.pyspy.method import Chooser
from pyprof.instruments.time.record.pyspy.segment import Segment
from pyprof.instruments.time.record.pyspy.target import Reading, Target

__all__ = ["Batch", "Sample", "SpySampler"]

_LOWEST_RATE_HZ = 50
"""py-spy answers SIGINT only after two more ticks."""
_HIGHEST_RATE_HZ = 2000
"""Faster than this, its stops leave the target little time to run."""
_FIRST_PAUSE_NS = 250_000_000
_LONGEST_PAUSE_NS = 30_000_000_000
_FINISH_NS = 2_000_000_000


class SpySampler:
    """Use it from one thread that lasts: each py-spy dies with the thread that started it."""

    def __init__(
        self,
        pid: int,
        interval_ns: int,
        clock_origin_ns: int,
        *,
        idle: bool = False,
        nonblocking: bool = False,
    ) -> None:
        rate_hz = min(max(math.ceil(1e9 / interval_ns), _LOWEST_RATE_HZ), _HIGHEST_RATE_HZ)
        self.nonblocking = nonblocking
        """Turns true for a process that catches real-time signals: py-spy's stops can swallow those."""
        self._pid = pid
        self._idle = idle
        self._scale = weighing.Scale(interval_ns, rate_hz, clock_origin_ns)
        self._target = Target(pid)
        self._chooser = Chooser()
        self._program = b""
        self._current: Segment | None = None
        self._ending: list[Segment] = []
        self._over = False
        self._has_sampled = False
        self._refusal: str | None = None
        self._pause_ns = 0
        self._resume_ns = 0
        self._advance()

    @property
    def done(self) -> bool:
        """Nothing more will come."""
        return self._over and not self._ending

    @property
    def failure(self) -> str | None:
        """Why py-spy could not sample the process at all. None until done, as an exec may yet help."""
        return self._refusal if self.done and not self._has_sampled else None

    def drain(self) -> Batch:
        batch = self._collect()
        self._advance()
        return batch

    def stop(self) -> None:
        if self._current and (reading := self._target.read()):
            self._current.note(reading)
        self._end()

    def finish(self) -> Batch:
        self.stop()
        deadline_ns = time.monotonic_ns() + _FINISH_NS
        batches = [self._collect()]
        while self._ending and time.monotonic_ns() < deadline_ns:
            time.sleep(0.002)
            batches.append(self._collect())
        return _joined(batches)

    def _advance(self) -> None:
        reading = None if self._over else self._target.read()
        if reading is None:
            if self._current:
                self._current.final_cpu_ns = self._target.final_cpu_ns()
            self._end()
            return
        must_not_stop = reading.catches_realtime_signals and not self.nonblocking
        start_over = must_not_stop or reading.program != self._program
        if segment := self._current:
            segment.note(reading)
            segment.poll()
            if refusal.cannot_see_gil(segment.run.log):
                self._chooser.forgo_gil()
                self._end_segment()
            elif segment.run.ended and segment.run.recording is None:
                self._judge_refusal(segment, reading)
                self._end_segment()
            elif start_over or reading.stopped or self._is_due(segment):
                self._chooser.choose(segment.accounting)
                self._end_segment()
        if start_over:
            self.nonblocking |= must_not_stop
            self._program, self._chooser = reading.program, Chooser()
            self._pause_ns = self._resume_ns = 0
        if not (self._over or self._current or reading.stopped) and reading.time_ns >= self._resume_ns:
            self._start_segment(reading)

    def _is_due(self, segment: Segment) -> bool:
        if segment.run.ended or segment.stuck or self._chooser.outdated(segment.accounting):
            return True
        since_ns = segment.run.sampling_since_ns
        return since_ns is not None and time.monotonic_ns() - since_ns >= self._chooser.segment_ns

    def _start_segment(self, reading: Reading) -> None:
        try:
            self._current = Segment(self._pid, self._chooser.method, self._scale, reading, self.nonblocking)
            if self._idle:
                self._current.include_waiting()
        except OSError as error:
            missing = isinstance(error, FileNotFoundError)
            remedy = "reinstall pyprof" if missing else "raise the limits on processes and open files"
            self._refusal = f"py-spy cannot be started ({error}): {remedy}."
            self._pause()
            if missing:
                self._end()

    def _judge_refusal(self, segment: Segment, reading: Reading) -> None:
        """py-spy gave up by itself, on a process that is still there."""
        if reading.program != self._program or reading.stopped:
            return
        if why := refusal.explain(segment.run.log, self._pid, reading.tracer):
            self._refusal = why.message
            self._over = why.final and not self._has_sampled and not self._ending
            self._pause()

    def _pause(self) -> None:
        """The first retry is at once, for an interpreter that was only slow to start."""
        self._resume_ns = time.monotonic_ns() + self._pause_ns
        self._pause_ns = min(max(2 * self._pause_ns, _FIRST_PAUSE_NS), _LONGEST_PAUSE_NS)

    def _end(self) -> None:
        self._over = True
        self._end_segment()

    def _end_segment(self) -> None:
        if self._current:
            self._current.interrupt()
            self._ending.append(self._current)
            self._current = None

    def _collect(self) -> Batch:
        for segment in self._ending:
            segment.poll()
        ended = [segment for segment in self._ending if segment.ended]
        self._ending = [segment for segment in self._ending if not segment.ended]
        return _joined([self._harvest(segment) for segment in ended])

    def _harvest(self, segment: Segment) -> Batch:
        recording = segment.run.recording
        if recording is None:
            if self._refusal is None and (why := refusal.unreadable(segment.run.log, self._pid)):
                self._refusal = why.message
            was_python = refusal.found_python(segment.run.log)
            return Batch([], weighing.due(segment.accounting, self._scale) if was_python else 0)
        self._has_sampled = True
        self._pause_ns = 0
        self._chooser.learn(segment.method, recording, segment.accounting, self._scale.rate_hz)
        return segment.weigh(recording)


def _joined(batches: list[Batch]) -> Batch:
    samples = sorted((sample for batch in batches for sample in batch.samples), key=lambda s: s.time_ns)
    return Batch(samples, sum(batch.dropped for batch in batches))
