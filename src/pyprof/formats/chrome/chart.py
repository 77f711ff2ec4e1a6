"""A flame chart: a slice for as long as a frame stays on a thread's stack."""

from collections.abc import Iterable, Mapping

from pyprof import progress
from pyprof.analysis.tree import ROOT, Tree
from pyprof.bundle.model import Thread
from pyprof.formats.chrome.timeline import Timeline
from pyprof.formats.shown import frame_name, place_text

Slice = list[int]
"""A node of the tree, its start and its end."""


def chart(tree: Tree, spans: Iterable[tuple[int, int, int]], room: int) -> tuple[list[Slice], int]:
    """The slices, outermost first, and how many spans they stand for. It stops once it is past `room`.

    A span is a start, an end and a node. They come in order of time.
    """
    parents = tree.parents
    slices: list[Slice] = []
    on_stack: dict[int, Slice] = {}
    innermost, reached_ns, fitted = ROOT, -(2**63), 0
    for start_ns, end_ns, node in spans:
        fitted += 1
        entered, shared = [], node
        while shared != ROOT and (start_ns > reached_ns or shared not in on_stack):
            entered.append(shared)
            shared = parents[shared]
        while innermost != shared:
            on_stack.pop(innermost)[2] = reached_ns
            innermost = parents[innermost]
        start_ns = max(start_ns, reached_ns)
        for innermost in reversed(entered):
            on_stack[innermost] = opened = [innermost, start_ns, 0]
            slices.append(opened)
        reached_ns = max(end_ns, reached_ns)
        if len(slices) > room:
            break
    for unfinished in on_stack.values():
        unfinished[2] = reached_ns
    return slices, fitted


def draw(timeline: Timeline, lane: str, charts: Mapping[Thread, list[Slice]]) -> None:
    frames, labels = timeline.shown.frames, timeline.shown.tree.labels
    captions = [timeline.caption(frame_name(frame), at=place_text(frame)) for frame in frames]
    for thread, slices in progress.each("drawing", charts.items()):
        if slices:
            timeline.slices(thread, lane, ((captions[labels[node]], at, end) for node, at, end in slices))
