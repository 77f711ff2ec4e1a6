"""Takes the machine's speed out of the CPU time of several runs a side.

Each recording has timed a fixed piece of work, the probe, on the program's CPUs. Programs differ in how much
they feel what slows that, so the runs themselves give the slope of log(CPU time) on log(probe's time).
This is an analysis of covariance, with a prior on the slope for sides whose runs hardly differ in speed.
"""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pyprof.analysis.noise import Amount, Change

FEWEST_RUNS = 3
_USUAL_SLOPE, _SLOPES_VARY = 1.0, 0.5
"""It is 0 for a program that only waits for memory, and about 1.5 for an interpreter."""
_STEEPEST = 3.0
_NORMAL = statistics.NormalDist().inv_cdf(0.975)


class Timed(NamedTuple):
    cpu_ns: int
    probe_ns: int


class EqualSpeed(NamedTuple):
    change: Change
    """At the mean speed of all the runs."""
    factors: tuple[Sequence[float], Sequence[float]]
    """For each run, what brings its times to that speed."""


def at_equal_speed(before: Sequence[Timed], after: Sequence[Timed], least_ns: float) -> EqualSpeed | None:
    sides = before, after
    if min(map(len, sides)) < FEWEST_RUNS or min(min(run) for side in sides for run in side) <= 0:
        return None
    probes = [[math.log(run.probe_ns) for run in side] for side in sides]
    times = [[math.log(run.cpu_ns) for run in side] for side in sides]
    slope, slope_variance, variance = _fit(_centred(probes), _centred(times))
    middle = statistics.fmean([*probes[0], *probes[1]])
    factors = [[math.exp(slope * (middle - probe)) for probe in side] for side in probes]
    old, new = (
        statistics.geometric_mean(run.cpu_ns * factor for run, factor in zip(*each, strict=True))
        for each in zip(sides, factors, strict=True)
    )
    apart = statistics.fmean(probes[1]) - statistics.fmean(probes[0])
    error = math.sqrt(variance * (1 / len(before) + 1 / len(after)) + slope_variance * apart**2)
    noise = max(old * _student(len(before) + len(after) - 3) * error, least_ns)
    return EqualSpeed(Change(round(old), round(new), noise), (factors[0], factors[1]))


def _student(degrees: int) -> float:
    """The errors that chance exceeds once in 40 times, in one direction: Fisher's series for Student's t."""
    z = _NORMAL
    terms = (
        z,
        (z**3 + z) / 4,
        (5 * z**5 + 16 * z**3 + 3 * z) / 96,
        (3 * z**7 + 19 * z**5 + 17 * z**3 - 15 * z) / 384,
    )
    return float(sum(term / degrees**power for power, term in enumerate(terms)))


def _centred(sides: Sequence[Sequence[float]]) -> list[float]:
    """Each on its own side's mean, so that a change of the program does not pass for one of speed."""
    means = map(statistics.fmean, sides)
    return [value - mean for side, mean in zip(sides, means, strict=True) for value in side]


def _fit(probes: Sequence[float], times: Sequence[float]) -> tuple[float, float, float]:
    """The slope, its variance, and that of a run about the line."""
    pairs = list(zip(probes, times, strict=True))
    spread, together = sum(x * x for x, _ in pairs), sum(x * y for x, y in pairs)

    def variance_about(slope: float) -> float:
        return max(sum((y - slope * x) ** 2 for x, y in pairs) / (len(pairs) - 3), 1e-12)

    prior_weight = variance_about(together / spread if spread else 0) / _SLOPES_VARY**2
    slope = min(max((together + prior_weight * _USUAL_SLOPE) / (spread + prior_weight), 0), _STEEPEST)
    return slope, _SLOPES_VARY**2 * prior_weight / (spread + prior_weight), variance_about(slope)


def largest_growth(
    sides: Sequence[Sequence[Mapping[int, Amount]]], speed: EqualSpeed
) -> tuple[int, int] | None:
    """A function and its growth. The speed changes within a run too, which can double one function's time
    there, so this goes by the median of the differences between a run of each side."""

    def growth(function: int) -> int:
        old, new = (
            [
                run[function].value * factor if function in run else 0
                for run, factor in zip(*each, strict=True)
            ]
            for each in zip(sides, speed.factors, strict=True)
        )
        return round(statistics.median(now - was for was in old for now in new))

    grown = [(function, growth(function)) for function in sorted({*(key for run in sides[1] for key in run)})]
    return max((each for each in grown if each[1] > 0), key=lambda each: each[1], default=None)
