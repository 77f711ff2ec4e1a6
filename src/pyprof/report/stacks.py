"""The data of the stack views: the call tree, and every metric laid over it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from pyprof.analysis.metric import Series
from pyprof.analysis.tree import ROOT
from pyprof.bundle.model import Frame, Function, Kind
from pyprof.report.draft import Draft
from pyprof.report.edges import Edges, Event, EventSource
from pyprof.report.grid import KEYS
from pyprof.report.packing import Json, column
from pyprof.report.pruning import merged_value, placed, places_within
from pyprof.report.sliced_table import packed_rows
from pyprof.report.stack_values import StackValues, Timing, stack_values
from pyprof.units import share

MERGED = Frame(Function(Kind.MARKER, "[merged]"))


class _Timed(NamedTuple):
    timing: Timing
    places: Sequence[int]
    """By node of the call tree."""
    values: Mapping[int, int]


def packed_stacks(draft: Draft) -> Json | None:
    found = [(metric, *_pruned(draft, metric)) for metric in stack_values(draft) if metric.values]
    if not found:
        return None
    tables = (rows for _, whole, timed in found for rows in (whole, timed.values if timed else ()))
    numbers, tree = _tree(draft, {row % KEYS for rows in tables for row in rows})
    return {
        "tree": tree,
        "metrics": [
            {
                "name": metric.series.name,
                "title": metric.series.title,
                "unit": metric.unit,
                "isByProcess": metric.series.by_process,
                "whole": packed_rows(draft.grid, {"value": whole}, numbers),
                "timed": timed and _packed_timed(draft, metric.series, timed, numbers),
            }
            for metric, whole, timed in found
        ],
    }


def _packed_timed(draft: Draft, series: Series, timed: _Timed, numbers: Mapping[int, int]) -> Json:
    packed, nodes = packed_rows(draft.grid, {"value": timed.values}, numbers), draft.calls.folded

    def node_of(stack: int) -> int:
        return numbers.get(timed.places[nodes[stack][0]], ROOT)

    def events(edges: Edges) -> Iterator[Event]:
        return (
            (*each[:3], node_of(each[3]), *each[4:]) for each in edges.touching(timed.timing.events(edges))
        )

    draft.node_of[series.name] = node_of
    if not series.by_process:
        by_length = EventSource(packed, events, length="value")
        draft.event_sources.append(by_length if series.stretches else EventSource(packed, events, ["value"]))
    return packed


def _pruned(draft: Draft, metric: StackValues) -> tuple[Mapping[int, int], _Timed | None]:
    """The values of the whole recording, which keep more detail, and those of each slice."""
    tree, most = draft.calls.tree, draft.limits.stack_rows
    places = places_within(tree, metric.values, most, most, lambda places: len(placed(metric.values, places)))
    whole = placed(metric.values, places)
    timed = None if metric.timing is None else _timed(draft, metric, metric.timing)
    total = sum(metric.values.values())
    shares = [
        f"{share(value, total)} of it {where}"
        for value, where in (
            (merged_value(whole), "in the whole recording"),
            (merged_value(timed.values if timed else {}), "once a range is selected"),
        )
        if value
    ]
    if shares:
        draft.notes.append(
            f"{metric.series.title}: the rarest stacks are cut short, and end in [merged]. "
            f"That is {', and '.join(shares)}."
        )
    return whole, timed


def _timed(draft: Draft, metric: StackValues, timing: Timing) -> _Timed:
    most_slices = [draft.grid.slices_of(lane) for lane in range(len(draft.lanes.all))]

    def rows_of(places: Sequence[int]) -> int:
        return sum(min(cost, most_slices[row // KEYS]) for row, cost in placed(timing.costs, places).items())

    tree = draft.calls.tree
    places = places_within(tree, metric.values, draft.limits.stack_rows, timing.most_rows, rows_of)
    return _Timed(timing, places, timing.rows(places))


def _tree(draft: Draft, used: set[int]) -> tuple[dict[int, int], Json]:
    """Each place's number, and the tree of them: how far back each one's parent is, and its frame."""
    calls = draft.calls
    callers = calls.tree.with_ancestors(place >> 1 for place in used)
    places = sorted({2 * ROOT, *used, *(2 * node for node in callers)})
    numbers = {place: number for number, place in enumerate(places)}
    frame_of_label: dict[int, int] = {}
    back, frames = [0], [0]
    for number, place in enumerate(places[1:], 1):
        node, is_merged = divmod(place, 2)
        back.append(number - numbers[2 * (node if is_merged else calls.tree.parents[node])])
        label = -1 if is_merged else calls.tree.labels[node]
        if label not in frame_of_label:
            frame_of_label[label] = draft.code.frame(MERGED if is_merged else calls.frames[label])
        frames.append(frame_of_label[label])
    return numbers, {"back": column(back), "frame": column(frames)}
