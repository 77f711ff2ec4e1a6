"""What got slower or bigger between two sides, in absolute terms, and whether it is more than noise."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from pyprof.analysis import speed, usage
from pyprof.analysis.difference import Difference, Run, Side
from pyprof.analysis.noise import DEVIATIONS, Amount, Change
from pyprof.analysis.tree import ROOT
from pyprof.bundle.model import Function
from pyprof.bundle.scope import EVERYTHING
from pyprof.descriptor import Unit

_LEAST_RSS_BYTES = 1 << 20


class Culprit(NamedTuple):
    """The function to go and look at."""

    function: Function
    growth: int


@dataclass(frozen=True)
class Total:
    name: str
    """A metric's, or one such as elapsed or rss."""
    title: str
    unit: Unit
    change: Change
    judged: bool = True
    culprit: Culprit | None = None
    inferred: Change | None = None
    """The change at an equal speed of the machine, where one function has grown against the others."""

    def fails(self, percent: float) -> bool:
        is_hidden = not self.change.is_real and self.inferred is not None and self.inferred.exceeds(percent)
        return self.judged and (is_hidden or self.change.exceeds(percent))


@dataclass(frozen=True)
class Table:
    title: str
    alignments: str
    header: Sequence[str]
    rows: Sequence[tuple[Change, Sequence[str]]]
    footnote: str = ""


@dataclass(frozen=True)
class Comparison:
    runs: tuple[int, int]
    totals: Sequence[Total]
    differences: Mapping[str, Difference]
    """By metric."""
    tables: Sequence[Table] = ()
    """What instruments add."""

    def failures(self, percent: float) -> list[Total]:
        return [total for total in self.totals if total.fails(percent)]


def compare(before: Side, after: Side, metric: str | None) -> Comparison:
    """With no metric: CPU time and memory, as far as all the runs have them."""
    runs = [*before, *after]
    counts = {name for each in runs[0].bundle.catalog for name in each.counts}
    usual = [name for name in runs[0].usual_metrics() if all(name in run.usual_metrics() for run in runs)]
    names = usual if metric is None else [] if metric in counts else [metric]
    differences = {name: Difference(before, after, name) for name in names}
    is_whole = all(run.selection.scope == EVERYTHING for run in runs)
    totals = {name: _total(each, is_whole, before, after) for name, each in differences.items()}
    tables: list[Table] = []
    if is_whole:
        added = list(_from_instruments(before, after, metric)) if metric is None or metric in counts else []
        tables = [each for each in added if isinstance(each, Table)]
        for total in _whole_run(before, after, [each for each in added if isinstance(each, Total)]):
            if metric in (None, total.name) and total.name not in totals:
                totals[total.name] = total
    in_order = sorted(totals.values(), key=lambda total: total.name != "cpu")
    if is_whole and "cpu" in differences:
        in_order[:1] = _with_equal_speed(totals["cpu"], differences["cpu"], before, after)
    return Comparison((len(before), len(after)), in_order, differences, tables)


def _total(difference: Difference, is_whole: bool, before: Side, after: Side) -> Total:
    change = difference.change_at(ROOT)
    if is_whole and difference.metric == "cpu":
        change = _cpu_change(before, after) or change
    elif is_whole and difference.unit is Unit.COUNT:  # Samples place the events, but their sum is a count.
        old, new = ([Amount(each.value) for each in side] for side in difference.amounts_at(ROOT))
        change = Change.of(old, new, DEVIATIONS * difference.largest_grain)
    culprit = inferred = None
    if shift := difference.shift:
        growth = round(change.before * shift.growth)
        culprit = Culprit(difference.functions[shift.function], growth)
        inferred = Change(change.before, change.before + growth, 0)
    grown = [each for each in difference.changes if each.charged.is_real and each.charged.growth > 0]
    largest = max(grown, key=lambda each: each.charged.growth, default=None)
    if largest and (culprit is None or (change.is_real and largest.function == culprit.function)):
        culprit = Culprit(largest.function, largest.charged.growth)
    return Total(difference.metric, difference.title, difference.unit, change, True, culprit, inferred)


def _with_equal_speed(total: Total, difference: Difference, before: Side, after: Side) -> list[Total]:
    """Where every run has measured the machine's speed, the CPU time is judged without its changes."""
    runs = [*before, *after]
    speeds = [each for run in runs if not run.bundle.job and (each := run.bundle.speed)]
    if len(speeds) < len(runs) or len({each.probe for each in speeds}) > 1:
        return [total]
    timed = [
        speed.Timed((_cpu_time(run) or Amount(0)).value, each.probe_ns)
        for run, each in zip(runs, speeds, strict=True)
    ]
    if not (equal := speed.at_equal_speed(timed[: len(before)], timed[len(before) :], _least_cpu_ns(runs))):
        return [total]
    culprit = total.culprit
    if equal.change.is_real and (grown := speed.largest_growth(difference.charged_by_run, equal)):
        culprit = Culprit(difference.functions[grown[0]], grown[1])
    # A change of speed within a run also shifts the shares, so the total must bear the inference out.
    inferred = total.inferred if total.inferred and 2 * equal.change.growth > total.inferred.growth else None
    adjusted = Total("cpu", "CPU time at equal speed", total.unit, equal.change, True, culprit, inferred)
    return [replace(total, judged=False), adjusted]


def _from_instruments(before: Side, after: Side, metric: str | None) -> Iterator[Total | Table]:
    parts = [run.bundle.parts("compare") for run in (*before, *after)]
    for descriptor in before[0].bundle.descriptors:
        if metric in (None, *descriptor.counts) and all(descriptor.name in each for each in parts):
            yield from parts[0][descriptor.name](before, after, metric)


def _whole_run(before: Side, after: Side, added: list[Total]) -> Iterator[Total]:
    sides = before, after
    if cpu := _cpu_change(before, after):
        yield Total("cpu", "CPU time", Unit.SAMPLES, cpu)
    old, new = ([Amount(_peak_rss_bytes(run)) for run in side] for side in sides)
    if all(peak.value for peak in (*old, *new)):
        yield Total("rss", "Highest peak RSS", Unit.BYTES, Change.of(old, new, _LEAST_RSS_BYTES))
    yield from added
    old, new = ([Amount(run.bundle.recording.duration_ns) for run in side] for side in sides)
    yield Total("elapsed", "Elapsed", Unit.SAMPLES, Change.of(old, new, math.inf), judged=False)


def _cpu_change(before: Side, after: Side) -> Change | None:
    old, new = (list(filter(None, map(_cpu_time, side))) for side in (before, after))
    if (len(old), len(new)) != (len(before), len(after)):
        return None
    return Change.of(old, new, _least_cpu_ns([*before, *after]))


def _least_cpu_ns(runs: Side) -> int:
    return DEVIATIONS * max(run.bundle.recording.interval_ns for run in runs)


def _cpu_time(run: Run) -> Amount | None:
    """What the kernel counted, and for the processes where that is not known, what the samples say."""
    bundle, interval_ns = run.bundle, run.bundle.recording.interval_ns
    unknown = frozenset(process.id for process in run.processes if process.cpu_ns is None)
    counted_ns = sum(process.cpu_ns or 0 for process in run.processes)
    if "cpu" not in bundle.metrics:
        return Amount(counted_ns) if len(unknown) < len(run.processes) else None
    samples = sum(usage.intervals(bundle, process) for process in run.processes if process.id in unknown)
    return Amount(counted_ns + samples * interval_ns, samples * interval_ns**2)


def _peak_rss_bytes(run: Run) -> int:
    return max((process.peak_rss_bytes or 0 for process in run.processes), default=0)
