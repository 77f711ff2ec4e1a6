"""What the stack views can show: each metric's values, over the whole recording and slice by slice."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from pyprof.analysis.metrics import INSTRUMENT_OF_METRIC
from pyprof.analysis.selection import Selection
from pyprof.analysis.units import Unit
from pyprof.bundle.scope import Scope
from pyprof.bundle.timed_tables import Stretch, Weight
from pyprof.report.draft import Draft
from pyprof.report.grid import KEY_BITS, Spread

_TITLES = {
    "allocated": "Bytes allocated",
    "peak": "Bytes held at the peak",
    "held": "Bytes held at the end",
    "lost": "Bytes lost",
}


@dataclass(frozen=True)
class Timing:
    costs: Mapping[int, int]
    """By lane and node, the most slices that it can be in."""
    rows: Callable[[Sequence[int]], Mapping[int, int]]
    """Given each node's place, the values by row of the grid."""
    most_rows: int


@dataclass(frozen=True)
class Metric:
    name: str
    title: str
    unit: str
    """samples, ns, bytes or count."""
    values: Mapping[int, int]
    """By lane and node of the call tree."""
    timing: Timing | None = None
    """None: it has no time axis."""


def metrics(draft: Draft) -> Iterator[Metric]:
    """The page makes `wall` by adding `cpu` and `waiting`."""
    bundle, timed, lane_of = draft.bundle, draft.bundle.timed, draft.lanes.of_thread
    if bundle.ran("timeprofiler"):
        yield _cpu(draft)
    if bundle.ran("allthreadstates"):
        yield _of_stretches(
            draft, "waiting", "Waiting time", lambda: (row[:4] for row in timed.waits()), lane_of
        )
        end_ns, of_process = bundle.recording.end_ns, draft.lanes.of_process
        yield _of_stretches(
            draft, "tasks", "Suspended asyncio tasks", lambda: timed.task_waits(end_ns), of_process
        )
    if bundle.ran("systemtrace"):
        yield _of_weights(draft, "syscalls", "System calls", timed.call_weights)
    if bundle.ran("eventprofiler"):
        for number, event in enumerate(bundle.trace.events.get("eventprofiler", ())):
            yield _of_event(draft, f"events{number or ''}", event)
    for name, instrument in INSTRUMENT_OF_METRIC.items():
        if name not in ("cpu", "wall", "tasks", "syscalls", "events") and bundle.ran(instrument):
            yield _without_time(draft, name)


def _cpu(draft: Draft) -> Metric:
    bundle, grid, lane_of = draft.bundle, draft.grid, draft.lanes.of_thread
    nodes = draft.profiles.call_tree().places
    processes = {process.id: process for process in bundle.processes}
    values: dict[int, int] = defaultdict(int)
    for thread in bundle.threads:
        lane = lane_of[thread.id] << KEY_BITS
        for stack, samples in bundle.samples_in(
            processes[thread.process], Scope(frozenset({thread.id}))
        ).items():
            values[lane + nodes[stack][0]] += samples

    def rows(places: Sequence[int]) -> Mapping[int, int]:
        return bundle.timed.count_samples(
            grid.starts_ns,
            lambda number, thread: number * grid.stride + (lane_of[thread] << KEY_BITS),
            lambda stack: places[nodes[stack][0]],
        )

    return Metric("cpu", "CPU time", "samples", values, Timing(values, rows, draft.limits.sample_rows))


def _of_stretches(
    draft: Draft, name: str, title: str, read: Callable[[], Iterable[Stretch]], lane_of: Mapping[int, int]
) -> Metric:
    grid, nodes = draft.grid, draft.profiles.call_tree().places
    values: dict[int, int] = defaultdict(int)
    costs: dict[int, int] = defaultdict(int)
    for start_ns, end_ns, owner, stack in read():
        if end_ns > start_ns:
            key = (lane_of[owner] << KEY_BITS) + nodes[stack][0]
            values[key] += end_ns - start_ns
            costs[key] += grid.slice_at(end_ns) - grid.slice_at(start_ns) + 1

    def rows(places: Sequence[int]) -> Mapping[int, int]:
        spread = Spread(grid)
        for start_ns, end_ns, owner, stack in read():
            spread.add(start_ns, end_ns, lane_of[owner], places[nodes[stack][0]])
        return spread.time_ns()

    return Metric(name, title, "ns", values, Timing(costs, rows, draft.limits.rows))


def _of_event(draft: Draft, name: str, event: str) -> Metric:
    return _of_weights(draft, name, event, lambda: draft.bundle.timed.event_weights(event))


def _of_weights(
    draft: Draft, name: str, title: str, read: Callable[[], Iterable[Weight]], unit: str = "count"
) -> Metric:
    grid, nodes, lane_of = draft.grid, draft.profiles.call_tree().places, draft.lanes.of_thread
    values: dict[int, int] = defaultdict(int)
    costs: dict[int, int] = defaultdict(int)
    for _, thread, stack, count in read():
        key = (lane_of[thread] << KEY_BITS) + nodes[stack][0]
        values[key] += count
        costs[key] += 1

    def rows(places: Sequence[int]) -> Mapping[int, int]:
        found: dict[int, int] = defaultdict(int)
        for time_ns, thread, stack, count in read():
            found[grid.row(time_ns, lane_of[thread], places[nodes[stack][0]])] += count
        return found

    return Metric(name, title, unit, values, Timing(costs, rows, draft.limits.rows))


def _without_time(draft: Draft, name: str) -> Metric:
    selection, nodes = Selection(name), draft.profiles.call_tree().places
    values: dict[int, int] = defaultdict(int)
    for process, stacks in zip(draft.bundle.processes, draft.profiles.weights(selection), strict=True):
        for stack, value in stacks.items():
            values[(draft.lanes.of_process[process.id] << KEY_BITS) + nodes[stack][0]] += value
    unit = Unit(draft.profiles.unit(selection)).value
    return Metric(name, _TITLES.get(name, name.capitalize()), unit, values)
