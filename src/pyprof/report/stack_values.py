"""Lays each metric's values out for the stack views: over the whole recording, and slice by slice."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from pyprof.analysis.metric import Series, metric_reader
from pyprof.analysis.profile import weights_of
from pyprof.analysis.selection import Selection
from pyprof.bundle.sample_tables import SampleTables
from pyprof.bundle.scope import Scope
from pyprof.bundle.tables import Stretch, Weight
from pyprof.descriptor import Metric, Unit
from pyprof.report.draft import Draft
from pyprof.report.edges import Edges, Event
from pyprof.report.grid import KEYS, Spread


@dataclass(frozen=True)
class Timing:
    costs: Mapping[int, int]
    """By lane and node, the most slices that it can be in."""
    rows: Callable[[Sequence[int]], Mapping[int, int]]
    """Given each node's place, the values by row of the grid."""
    most_rows: int
    events: Callable[[Edges], Iterable[Event]]
    """Their keys are stacks. Each has a value, unless the metric is of their lengths."""


@dataclass(frozen=True)
class StackValues:
    series: Series
    unit: str
    """samples, ns, bytes or count."""
    values: Mapping[int, int]
    """By lane and node of the call tree."""
    timing: Timing | None = None
    """None: it has no time axis."""


def stack_values(draft: Draft) -> Iterator[StackValues]:
    """Time first, then counts, then bytes: the page opens on the first."""
    units = [Unit.SAMPLES, Unit.COUNT, Unit.BYTES]
    for metric in sorted(draft.bundle.metrics.values(), key=lambda metric: units.index(metric.unit)):
        for series in metric_reader(draft.bundle, metric.name).series():
            lane_of = draft.lanes.of_process if series.by_process else draft.lanes.of_thread
            if series.from_samples:
                yield StackValues(series, metric.unit, *_of_samples(draft))
            elif series.stretches:
                yield StackValues(series, "ns", *_of_stretches(draft, series.stretches, lane_of))
            else:
                values, timing = _of_weights(draft, series.weights, lane_of) if series.weights else ({}, None)
                if series.timed_weights:
                    _, timing = _of_weights(draft, series.timed_weights, lane_of)
                yield StackValues(
                    series, metric.unit, _totals(draft, metric) if series.by_process else values, timing
                )


def _of_samples(draft: Draft) -> tuple[Mapping[int, int], Timing]:
    bundle, grid, lane_of = draft.bundle, draft.grid, draft.lanes.of_thread
    nodes = draft.calls.folded
    values: dict[int, int] = defaultdict(int)
    for thread in bundle.threads:
        lane, process = lane_of[thread.id] * KEYS, bundle.process_by_id[thread.process]
        for stack, samples in bundle.samples_in(process, Scope(frozenset({thread.id}))).items():
            values[lane + nodes[stack][0]] += samples

    def rows(places: Sequence[int]) -> Mapping[int, int]:
        return bundle.tables(SampleTables).counts_by_slice(
            grid.starts_ns,
            lambda number, thread: number * grid.stride + lane_of[thread] * KEYS,
            lambda stack: places[nodes[stack][0]],
        )

    def events(edges: Edges) -> Iterator[Event]:
        ranges = {thread: edges.by_lane[lane] for thread, lane in lane_of.items() if lane in edges.by_lane}
        for time_ns, thread, stack in bundle.tables(SampleTables).near(ranges):
            yield time_ns, time_ns, lane_of[thread], stack, 1

    return values, Timing(values, rows, draft.limits.sample_rows, events)


def _of_stretches(
    draft: Draft, read: Callable[[], Iterable[Stretch]], lane_of: Mapping[int, int]
) -> tuple[Mapping[int, int], Timing]:
    grid, nodes = draft.grid, draft.calls.folded
    values: dict[int, int] = defaultdict(int)
    costs: dict[int, int] = defaultdict(int)
    for start_ns, end_ns, owner, stack in read():
        if end_ns > start_ns:
            key = lane_of[owner] * KEYS + nodes[stack][0]
            values[key] += end_ns - start_ns
            costs[key] += grid.slice_at(end_ns) - grid.slice_at(start_ns) + 1

    def rows(places: Sequence[int]) -> Mapping[int, int]:
        spread = Spread(grid)
        for start_ns, end_ns, owner, stack in read():
            spread.add(start_ns, end_ns, lane_of[owner], places[nodes[stack][0]])
        return spread.time_ns()

    def events(_: Edges) -> Iterator[Event]:
        return ((start, end, lane_of[owner], stack) for start, end, owner, stack in read() if end > start)

    return values, Timing(costs, rows, draft.limits.rows, events)


def _of_weights(
    draft: Draft, read: Callable[[], Iterable[Weight]], lane_of: Mapping[int, int]
) -> tuple[Mapping[int, int], Timing]:
    grid, nodes = draft.grid, draft.calls.folded
    values: dict[int, int] = defaultdict(int)
    costs: dict[int, int] = defaultdict(int)
    for _, owner, stack, count in read():
        key = lane_of[owner] * KEYS + nodes[stack][0]
        values[key] += count
        costs[key] += 1

    def rows(places: Sequence[int]) -> Mapping[int, int]:
        found: dict[int, int] = defaultdict(int)
        for time_ns, owner, stack, count in read():
            found[grid.row(time_ns, lane_of[owner], places[nodes[stack][0]])] += count
        return found

    def events(_: Edges) -> Iterator[Event]:
        return ((time_ns, time_ns, lane_of[owner], stack, count) for time_ns, owner, stack, count in read())

    return values, Timing(costs, rows, draft.limits.rows, events)


def _totals(draft: Draft, metric: Metric) -> Mapping[int, int]:
    nodes, weights = draft.calls.folded, weights_of(draft.bundle, Selection(metric.name))
    values: dict[int, int] = defaultdict(int)
    for process, stacks in zip(draft.bundle.processes, weights, strict=True):
        for stack, value in stacks.items():
            values[draft.lanes.of_process[process.id] * KEYS + nodes[stack][0]] += value
    return values
