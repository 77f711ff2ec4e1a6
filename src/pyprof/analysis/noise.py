"""Tells a change from noise: that of sampling, and that which several runs of one program show."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

DEVIATIONS = 3
"""Chance alone goes further about once in 370 times or, with five runs a side, once in 60."""


class Amount(NamedTuple):
    """A figure of one run. Times are nanoseconds, so that recordings with different intervals compare."""

    value: int
    variance: int = 0
    """What sampling gives it, as a Poisson count: that errs towards calling a change noise. 0 if exact."""


class Change(NamedTuple):
    """Of the mean of each side's runs."""

    before: int
    after: int
    noise: float
    """The largest difference that says nothing."""

    @classmethod
    def of(cls, before: Sequence[Amount], after: Sequence[Amount], least: float = 0) -> "Change":
        sampling = math.sqrt(sum(run.variance / len(side) ** 2 for side in (before, after) for run in side))
        old, new = ([run.value for run in side] for side in (before, after))
        return cls(_mean(old), _mean(new), max(DEVIATIONS * max(sampling, standard_error(old, new)), least))

    @property
    def growth(self) -> int:
        return self.after - self.before

    @property
    def is_real(self) -> bool:
        return abs(self.growth) > self.noise

    def is_past(self, percent: float) -> bool:
        return 100 * self.growth > percent * self.before

    def exceeds(self, percent: float) -> bool:
        return self.is_real and self.is_past(percent)


def standard_error(before: Sequence[float], after: Sequence[float]) -> float:
    """Of the difference between the two means, by the runs' pooled variance. One run a side shows none."""
    if not (degrees := len(before) + len(after) - 2):
        return 0
    squares = 0.0
    for side in (before, after):
        mean = statistics.fmean(side)
        squares += sum((value - mean) ** 2 for value in side)
    return math.sqrt(squares / degrees * (1 / len(before) + 1 / len(after)))


def _mean(values: Sequence[int]) -> int:
    return (sum(values) + len(values) // 2) // len(values)
