"""Up to a second of sampling: the py-spy processes that do it, and the kernel's readings meanwhile."""

from pyprof.instruments.time.record.pyspy import refusal, weighing
from pyprof.instruments.time.record.pyspy.batch import Batch
from pyprof.instruments.time.record.pyspy.cpu_accounting import CpuAccounting
from pyprof.instruments.time.record.pyspy.method import Method
from pyprof.instruments.time.record.pyspy.run import Recording, Run
from pyprof.instruments.time.record.pyspy.target import Reading

_FAILED_STOPS_WHEN_STUCK = 3
_USUAL_START_NS = 200_000_000
"""Of the target's CPU time, which includes the start of its interpreter."""


class Segment:
    def __init__(
        self, pid: int, method: Method, scale: weighing.Scale, reading: Reading, nonblocking: bool
    ) -> None:
        self.method = method
        self._pid = pid
        self._scale = scale
        self._readings = [reading]
        self.final_cpu_ns: int | None = None
        options = ["--gil"] * (method is Method.GIL) + ["--nonblocking"] * nonblocking
        self.run = Run(pid, scale.rate_hz, options)
        self._all_threads: Run | None = None
        self._runs = [self.run]

    def include_waiting(self) -> None:
        """py-spy's output does not say which samples were idle, so a second py-spy records all of them."""
        self._all_threads = Run(self._pid, self._scale.rate_hz, ["--idle", "--nonblocking"])
        self._runs.append(self._all_threads)

    @property
    def accounting(self) -> CpuAccounting:
        return CpuAccounting(self._readings, self.final_cpu_ns)

    @property
    def ended(self) -> bool:
        return all(run.ended for run in self._runs)

    @property
    def stuck(self) -> bool:
        """A stop that meets a job-control stop or an exit can leave py-spy holding the thread for good."""
        sampling_log = self.run.log.partition("Sampling process")[2]
        failed_stops = sampling_log.count("Failed to suspend process")
        return failed_stops >= _FAILED_STOPS_WHEN_STUCK or self.run.hangs_at_start

    def note(self, reading: Reading) -> None:
        self._readings.append(reading)

    def poll(self) -> None:
        for run in self._runs:
            run.poll()

    def interrupt(self) -> None:
        for run in self._runs:
            run.interrupt()

    def weigh(self, recording: Recording) -> Batch:
        accounting = self.accounting
        batch = weighing.running(recording, self.method, accounting, self._scale)
        # py-spy counts no error while it starts, which a stack that is too deep can hold up for seconds.
        is_late = accounting.cpu_between_ns(accounting.first.time_ns, recording.start_ns) > _USUAL_START_NS
        if is_late or refusal.too_deep(self.run.log):
            missing = weighing.due(accounting, self._scale) - len(batch.samples)
            batch = Batch(batch.samples, max(batch.dropped, missing))
        if self._all_threads is None or self._all_threads.recording is None:
            return batch
        waiting = weighing.waiting(self._all_threads.recording, batch.samples, accounting, self._scale)
        return Batch(batch.samples + waiting, batch.dropped)
