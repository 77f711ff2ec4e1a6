"""Turns py-spy's ticks, which follow the wall clock, into samples that each stand for one interval.

py-spy also counts a thread while it holds it stopped, and while the thread waits for a CPU. So ticks
are thinned, evenly, to the CPU time that the kernel accounted. None is ever added or used twice.
"""

import random
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from pyprof.instruments.time.record.pyspy.batch import Batch, Sample
from pyprof.instruments.time.record.pyspy.cpu_accounting import CpuAccounting
from pyprof.instruments.time.record.pyspy.method import Method
from pyprof.instruments.time.record.pyspy.run import Recording
from pyprof.instruments.time.record.pyspy.speedscope import Track


@dataclass(frozen=True)
class Scale:
    interval_ns: int
    rate_hz: int
    clock_origin_ns: int

    @property
    def samples_per_tick(self) -> float:
        return min(1.0, 1e9 / self.rate_hz / self.interval_ns)

    def share_to_keep(self, ticks: float, cpu_ns: float) -> float:
        return self.samples_per_tick * min(1.0, max(0, cpu_ns) * self.rate_hz / 1e9 / ticks) if ticks else 0


def running(recording: Recording, method: Method, accounting: CpuAccounting, scale: Scale) -> Batch:
    unseen_ns = accounting.unseen_ns(recording.end_ns)
    tracks = [track for track in recording.tracks if method is Method.GIL or track.inner_tid is not None]
    # A failed tick loses every thread, so it takes its part of the CPU time from each.
    ticks = sum(len(track.stacks) for track in tracks)
    readable = ticks / (ticks + recording.errors) if ticks else 0
    dropped = recording.errors * scale.share_to_keep(ticks + recording.errors, accounting.cpu_ns + unseen_ns)

    samples = []
    for group, cpu_ns in _budgets(tracks, method, accounting, unseen_ns):
        share = scale.share_to_keep(sum(len(track.stacks) for track in group), cpu_ns * readable)
        for track in group:
            tid, count = accounting.tid(track), len(track.stacks)
            kept = _thin([share] * count)
            positions = [(index + 0.5) / count for index in kept]
            times_ns = accounting.times_ns(tid, positions, recording.start_ns, recording.end_ns)
            samples += [
                Sample(time_ns - scale.clock_origin_ns, tid, track.name, track.stacks[index], running=True)
                for index, time_ns in zip(kept, times_ns, strict=True)
            ]
    return Batch(samples, _round(dropped))


def waiting(recording: Recording, ran: list[Sample], accounting: CpuAccounting, scale: Scale) -> list[Sample]:
    """From a recording of all threads, what is left when the running samples are taken out.

    That recording did not stop the target. A stack counts only if two ticks in a row read the same,
    as they do for a waiting thread, and a torn read hardly ever does.
    """
    ran_at = Counter((sample.tid, sample.frames[-1]) for sample in ran)
    ran_in = Counter(sample.tid for sample in ran)
    samples = []
    for track in recording.tracks:
        tid, stacks = accounting.tid(track), track.stacks
        seen_at = Counter(stack[-1] for stack in stacks)
        weights = [
            max(0.0, scale.samples_per_tick - ran_at[tid, stack[-1]] / seen_at[stack[-1]])
            if stacks[max(0, index - 1) : index + 2].count(stack) > 1
            else 0.0
            for index, stack in enumerate(stacks)
        ]
        left = max(0.0, len(stacks) * scale.samples_per_tick - ran_in[tid])
        share = min(1.0, left / sum(weights)) if any(weights) else 0.0
        start_ns, end_ns = accounting.life_ns(tid, recording.start_ns, recording.end_ns)
        for index in _thin([weight * share for weight in weights]):
            time_ns = start_ns + int((index + 0.5) / len(stacks) * (end_ns - start_ns))
            samples.append(Sample(time_ns - scale.clock_origin_ns, tid, track.name, stacks[index], False))
    return samples


def due(accounting: CpuAccounting, scale: Scale) -> int:
    """How many running samples the segment's CPU time is worth."""
    return _round(accounting.cpu_ns / scale.interval_ns)


def _budgets(
    tracks: list[Track], method: Method, accounting: CpuAccounting, unseen_ns: int
) -> Iterator[tuple[list[Track], int]]:
    """Groups of tracks, each with the most CPU time that it can have used."""
    if method is Method.GIL:
        yield tracks, accounting.cpu_ns + unseen_ns
        return
    ended = []
    for track in tracks:
        if (tid := accounting.tid(track)) not in accounting.last.threads:
            ended.append(track)
        elif accounting.worked(tid):
            yield [track], accounting.thread_cpu_ns(tid) + unseen_ns
    yield ended, accounting.cpu_ns - sum(map(accounting.thread_cpu_ns, accounting.last.threads)) + unseen_ns


def _thin(chances: list[float]) -> list[int]:
    """Evenly spaced indexes, each kept with its chance. The random start leaves the count unbiased."""
    kept, credit = [], random.random()
    for index, chance in enumerate(chances):
        credit += chance
        if credit >= 1:
            credit -= 1
            kept.append(index)
    return kept


def _round(count: float) -> int:
    return int(count + random.random())
