"""Each thread's flame charts in the Chrome export: of its samples, and of its waits with their reasons."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from pyprof import progress
from pyprof.analysis.tree import ROOT, Tree
from pyprof.bundle.model import Frame, Function, Kind, Thread
from pyprof.bundle.sample_tables import SampleTables
from pyprof.formats.chrome import Timeline
from pyprof.formats.shown import frame_name, place_text
from pyprof.instruments.spans.tables import SpanTables
from pyprof.instruments.time.rows import Reason
from pyprof.instruments.time.tables import WaitTables

MOST_SAMPLES = 1_000_000
MOST_SLICES = 400_000
MOST_WAIT_SLICES = 200_000

Slice = list[int]
"""A node of the tree, its start and its end."""


def add_samples(timeline: Timeline) -> None:
    bundle, shown, threads, scope = timeline.bundle, timeline.shown, timeline.threads, timeline.scope
    tables, recording = bundle.tables(SampleTables), bundle.recording
    count = tables.count(threads, scope.period)
    stride = max(math.ceil(count / MOST_SAMPLES), 1)
    samples = tables.timed(threads, scope.period, stride)
    if scope.span is not None:
        for thread, rows in samples.items():
            inside = bundle.tables(SpanTables).around(threads[thread], scope.span)
            rows[:] = [row for row in rows if inside.holds(row[0], row[0] + 1)]
    if scope.stacks is not None:
        samples = {
            thread: [row for row in rows if scope.has_stack(row[1])] for thread, rows in samples.items()
        }
    earliest_ns = max(recording.start_ns, scope.period.start_ns)
    while True:
        width_ns = recording.interval_ns * stride
        charts: dict[int, list[Slice]] = {}
        room, drawn = MOST_SLICES, 0
        for thread, rows in progress.each("laying out", samples.items()):
            starts = _starts([time_ns for time_ns, _ in rows], width_ns, earliest_ns)
            spans = ((at, at + width_ns, shown.node_of(row[1])) for at, row in zip(starts, rows, strict=True))
            charts[thread], fitted = _flame_chart(shown.tree, spans, room)
            drawn += fitted
            if (room := room - len(charts[thread])) < 0:
                break
        if room >= 0 or width_ns > recording.duration_ns:
            break
        stride *= max(math.ceil(1.2 * sum(map(len, samples.values())) / drawn), 2)
        samples = {
            thread: [row for row in rows if row[0] // recording.interval_ns % stride == 0]
            for thread, rows in samples.items()
        }
    _draw(timeline, "running", {threads[thread]: slices for thread, slices in charts.items()})
    if stride > 1 or room < 0:
        cut = f", and is cut off after {MOST_SLICES:,} slices" if room < 0 else ""
        timeline.notes.append(
            f"{count:,} samples make too large a timeline. It shows one in {stride:,}, drawn that much "
            f"wider, so its times are estimates{cut}. For every sample, narrow it with --from, --to, "
            "--process or --thread."
        )


def _starts(times_ns: Sequence[int], width_ns: int, earliest_ns: int) -> Iterator[int]:
    """A sample stands for the time before it. Each keeps its full width, so neighbours move to make room.

    A gap of less than half a sample is the timer's jitter, and is closed.
    """
    starts: list[int] = []
    for time_ns in reversed(times_ns):
        touches_next = starts and starts[-1] - time_ns < width_ns // 2
        starts.append((starts[-1] if touches_next else time_ns) - width_ns)
    for start_ns in reversed(starts):
        yield (earliest_ns := max(start_ns, earliest_ns))
        earliest_ns += width_ns


def add_waits(timeline: Timeline) -> None:
    bundle, shown, threads = timeline.bundle, timeline.shown, timeline.threads
    labels = {reason: len(shown.frames) + index for index, reason in enumerate(Reason)}
    shown.frames += [Frame(Function(Kind.MARKER, f"[waiting: {reason}]")) for reason in Reason]
    spans, room = defaultdict[Thread, list[tuple[int, int, int]]](list), MOST_WAIT_SLICES
    depths: dict[int, int] = {}
    longest = bundle.tables(WaitTables).longest(threads, timeline.scope.period, MOST_WAIT_SLICES + 1)
    for kept, wait in enumerate(longest):
        if not timeline.scope.has_stack(wait.stack):
            continue
        node = shown.tree.child(shown.node_of(wait.stack), labels[wait.reason])
        if node not in depths:
            depths[node] = len(shown.tree.path(node))
        if (room := room - depths[node]) < 0:
            timeline.note_longest(kept, "waits")
            break
        thread, parts = threads[wait.thread], [(wait.start_ns, wait.end_ns)]
        if timeline.scope.span is not None:
            parts = list(bundle.tables(SpanTables).around(thread, timeline.scope.span).parts_of(*parts[0]))
        spans[thread] += [(*part, node) for part in parts]
    charts = {
        thread: _flame_chart(shown.tree, sorted(rows), MOST_WAIT_SLICES)[0] for thread, rows in spans.items()
    }
    _draw(timeline, "waiting", charts)


def _flame_chart(tree: Tree, spans: Iterable[tuple[int, int, int]], room: int) -> tuple[list[Slice], int]:
    """The slices, outermost first, and how many spans they stand for. It stops once it is past `room`.

    A slice lasts for as long as its frame stays on the stack. A span is a start, an end and a node. They
    come in order of time.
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


def _draw(timeline: Timeline, lane: str, charts: Mapping[Thread, list[Slice]]) -> None:
    frames, labels = timeline.shown.frames, timeline.shown.tree.labels
    captions = [timeline.caption(frame_name(frame), at=place_text(frame)) for frame in frames]
    for thread, slices in progress.each("drawing", charts.items()):
        if slices:
            timeline.slices(thread, lane, ((captions[labels[node]], at, end) for node, at, end in slices))
