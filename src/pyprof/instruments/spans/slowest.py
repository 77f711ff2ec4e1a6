"""Slow against typical: what the slowest spans of a name spend time on that the others do not."""

import heapq
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from pyprof.bundle.model import Frame, Function
from pyprof.bundle.reader import Bundle, per_bundle
from pyprof.instruments.spans.costs import CPU, QUEUEING, Cost, Costs, Occurrence, costs_of
from pyprof.instruments.spans.tables import SpanTables
from pyprof.instruments.time import TIME_PROFILER
from pyprof.instruments.time.rows import Reason

FEWEST_SPANS = 20
MOST_NAMES = 10
_MOST_TYPICAL, _MOST_SEARCHED = 500, 5_000
_LEAST_SAMPLES = 5
_LEAST_SHARE = 0.25
"""Of what a span took above the median: a smaller cost does not explain it."""
_HOLDING_SHARE = 0.8
_FAR_MORE = 3

_Key = tuple[str, Function | None]
"""A reason, and a function if one can be its cause."""
_Spent = Mapping[tuple[str, int], int]
_Counted = TypeVar("_Counted")


@dataclass(frozen=True)
class Cause:
    cost: Cost
    spans: int
    """How many of the slowest it explains best."""
    time_ns: int
    """What the median one of those spent on it,"""
    typical_ns: int
    """and what a typical span does."""
    worst: Occurrence


@dataclass(frozen=True)
class Slowest:
    name: str
    count: int
    median_ns: int
    p99_ns: int
    longest_ns: int
    looked_at: int
    causes: Sequence[Cause]
    """A span's own work comes first, since others often queue behind it."""


def percentile(in_order: Sequence[int], percent: float) -> int:
    """By nearest rank."""
    return in_order[math.ceil(len(in_order) * percent / 100) - 1]


def slowest_of(
    bundle: Bundle, processes: Container[int] | None = None, name: str | None = None
) -> list[Slowest]:
    """For one name, or for those whose longest span is furthest above their median."""
    named = bundle.tables(SpanTables).named
    return _slowest_of(bundle, tuple(each for each in named if processes is None or each in processes), name)


@per_bundle
def _slowest_of(bundle: Bundle, chosen: tuple[int, ...], only: str | None) -> list[Slowest]:
    named = bundle.tables(SpanTables).named
    stages = _stages(bundle) if only is None else set()
    lengths_ns: dict[str, list[int]] = defaultdict(list)
    for group in (group for process in chosen for group in named[process].values()):
        if group.name == only or (only is None and group.name not in stages):
            lengths_ns[group.name] += group.whole_ns
    spreads_ns = {}
    for name, lengths in lengths_ns.items():
        lengths.sort()
        if len(lengths) >= FEWEST_SPANS and lengths[-1] >= 1.25 * (median_ns := percentile(lengths, 50)):
            spreads_ns[name] = lengths[-1] - median_ns
    found = []
    for name in heapq.nlargest(MOST_NAMES, spreads_ns, key=spreads_ns.__getitem__):
        figures = [percentile(lengths_ns[name], percent) for percent in (50, 99, 100)]
        is_visible = bundle.ran(TIME_PROFILER) and spreads_ns[name] >= _least_ns(bundle)
        looked_at, causes = (
            _explained(bundle, costs_of(bundle).whole(name, chosen)) if is_visible else (0, [])
        )
        found.append(
            Slowest(name, len(lengths_ns[name]), figures[0], figures[1], figures[2], looked_at, causes)
        )
    return found


def _stages(bundle: Bundle) -> set[str]:
    """A framework's spans that are part of several routes. Their slowest are the slowest route's."""
    requests = defaultdict(set)
    for owner in (each for each in bundle.tables(SpanTables).owners if each.category == "otel"):
        if request := next((each for each in owner.lineage() if each.category == "request"), None):
            requests[owner.name].add(request.name)
    return {name for name, around in requests.items() if len(around) > 1}


def _least_ns(bundle: Bundle) -> int:
    return _LEAST_SAMPLES * bundle.recording.interval_ns


def _explained(bundle: Bundle, spans: list[Occurrence]) -> tuple[int, list[Cause]]:
    """The slowest are the longest 1%, and of the longer half, the 1% that did the most work of their own."""
    if len(spans) < FEWEST_SPANS:
        return 0, []
    spans.sort(key=lambda span: span.length_ns)
    costs, count = costs_of(bundle), len(spans)
    median_ns, few = spans[count // 2].length_ns, min(math.ceil(count / 100), _MOST_SEARCHED)
    middle = spans[count // 4 : 3 * count // 4 : math.ceil(count / 2 / _MOST_TYPICAL)]
    typical = _added(_by_function(costs, costs.by_stack(span)) for span in middle)
    typical_ns = Counter({key: time_ns // len(middle) for key, time_ns in typical.items()})
    least_ns = _least_ns(bundle)
    longer = [span for span in spans[-_MOST_SEARCHED:] if span.length_ns >= median_ns + least_ns]
    spent = {span: costs.by_stack(span) for span in longer}
    busiest = heapq.nlargest(few, longer, key=lambda span: _own_ns(spent[span]))
    slowest = dict.fromkeys([*longer[-few:], *busiest])
    explained: dict[_Key, dict[Occurrence, int]] = defaultdict(dict)
    for span in slowest:
        times_ns = _by_function(costs, spent[span])
        queued_ns = sum(time_ns for (reason, _), time_ns in spent[span].items() if reason == Reason.RUNNABLE)
        enough_ns = max(least_ns, _LEAST_SHARE * (span.length_ns - queued_ns - median_ns))
        if key := _main_cost(times_ns, typical_ns, enough_ns):
            # Among many threads, a function that computes waits many times as long for the GIL.
            work = CPU, key[1]
            if key[0] == Reason.GIL and times_ns[work] > _FAR_MORE * max(typical_ns[work], least_ns):
                key = work
            explained[key][span] = min(
                times_ns[key], span.length_ns
            )  # Its tasks may have waited side by side.
    causes = []
    for key, by_span in explained.items():
        cost = _hottest_line(costs, key, _added(spent[span] for span in by_span))
        time_ns, worst = statistics.median_low(by_span.values()), max(by_span, key=by_span.__getitem__)
        causes.append(Cause(cost, len(by_span), time_ns, typical_ns[key], worst))
    causes.sort(
        key=lambda each: (each.cost.reason in QUEUEING, -each.spans * (each.time_ns - each.typical_ns))
    )
    return len(slowest), causes


def _main_cost(times_ns: Counter[_Key], typical_ns: Counter[_Key], enough_ns: float) -> _Key | None:
    """Of the functions that hold the extra time, the one that typical spans use least."""
    extra_ns = {key: time_ns - typical_ns[key] for key, time_ns in times_ns.items()}
    large = [key for key, time_ns in extra_ns.items() if time_ns >= enough_ns]
    large = [key for key in large if key[0] not in QUEUEING] or large
    most_ns = max((extra_ns[key] for key in large), default=0)
    holding = (key for key in large if extra_ns[key] >= _HOLDING_SHARE * most_ns)
    return min(holding, key=typical_ns.__getitem__, default=None)


def _key(reason: str, frame: Frame) -> _Key:
    return reason, None if reason == Reason.RUNNABLE else frame.function


def _by_function(costs: Costs, spent: _Spent) -> Counter[_Key]:
    """With the callees. Callers come before their callees."""
    times_ns: Counter[_Key] = Counter()
    for (reason, stack), time_ns in spent.items():
        for key in dict.fromkeys(_key(reason, frame) for frame in costs.frames(stack)):
            times_ns[key] += time_ns
    return times_ns


def _hottest_line(costs: Costs, key: _Key, spent: _Spent) -> Cost:
    lines: Counter[Cost] = Counter()
    for (reason, stack), time_ns in spent.items():
        for frame in costs.frames(stack):
            if _key(reason, frame) == key:
                lines[Cost(reason, frame)] += time_ns
    return lines.most_common(1)[0][0]


def _own_ns(spent: _Spent) -> int:
    return sum(time_ns for (reason, _), time_ns in spent.items() if reason not in QUEUEING)


def _added(counters: Iterable[Counter[_Counted]]) -> Counter[_Counted]:
    total: Counter[_Counted] = Counter()
    for each in counters:
        total.update(each)
    return total
