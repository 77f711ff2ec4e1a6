"""Holds a recording against what a planted hot function measured of itself."""

import re
from dataclasses import dataclass

import pyprof
from pyprof.bundle.model import Marker
from real_programs.running import CheckError, Run

HOT = re.compile(r".*planted_hot")
BROKEN = (Marker.MISSING, Marker.TRUNCATED, Marker.UNREAD, "[dropped: ")
MOST_ERROR, LEAST_WHOLE = 0.05, 0.99


@dataclass(frozen=True)
class Answer:
    true_seconds: float
    seconds: float
    whole_share: float
    """Of all the samples that were taken, in every process."""

    @property
    def is_right(self) -> bool:
        return abs(self.seconds / self.true_seconds - 1) <= MOST_ERROR and self.whole_share > LEAST_WHOLE

    def __str__(self) -> str:
        return (
            f"hot function {self.seconds:.2f} s of {self.true_seconds:.2f} s "
            f"({self.seconds / self.true_seconds - 1:+.1%}), {self.whole_share:.2%} of stacks whole"
            + ("" if self.is_right else ": WRONG")
        )


def answer_of(run: Run) -> Answer:
    if not (run.folder / "hot-seconds").exists():
        raise CheckError(f"{run.way}: the hot function never ran. {run.log('run.err')[-300:]}")
    hot = taken = broken = 0
    with pyprof.open(run.bundle) as recording:
        for frames, samples in recording.profile("cpu").stacks():
            names = [frame.function for frame in frames]
            hot += samples * any(map(HOT.match, names))
            taken += samples * (not names[0].startswith("[not sampled: "))
            broken += samples * any(name.startswith(BROKEN) for name in names)
        seconds = hot * recording.interval_ns / 1e9
    return Answer(sum(map(float, run.log("hot-seconds").split())), seconds, 1 - broken / max(taken, 1))
