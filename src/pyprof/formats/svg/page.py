"""One recording as a flame graph, coloured by the kind of code."""

import textwrap
import zlib
from collections.abc import Callable, Iterator
from typing import BinaryIO

from pyprof.analysis.code_names import kind_of_code
from pyprof.analysis.profile import profile_of, unit_of
from pyprof.analysis.selection import Selection, selected_processes
from pyprof.bundle.model import Function, count_of
from pyprof.bundle.reader import Bundle
from pyprof.bundle.scope import ALWAYS
from pyprof.descriptor import Unit
from pyprof.formats.caveats import caveats
from pyprof.formats.shown import ShownTree, frame_name, place_text
from pyprof.formats.svg.drawing import Box, Graph, Look, lay_out
from pyprof.units import counted, duration, share, size

_NOTE_COLUMNS = 140
_SHADES = 4
_LEGEND = {
    "python": "Python",
    "library": "Python library",
    "builtin": "Interpreter",
    "native": "Native",
    "kernel": "Kernel",
    "marker": "Not code",
}


def write(bundle: Bundle, selection: Selection, out: BinaryIO) -> list[str]:
    graph, notes = graph_of(bundle, selection)
    out.write(f'<?xml version="1.0" encoding="UTF-8"?>\n{graph.svg()}'.encode())
    return notes


def graph_of(
    bundle: Bundle, selection: Selection, hides: Callable[[Function], bool] | None = None
) -> tuple[Graph, list[str]]:
    """And notes on what it leaves out."""
    profile = profile_of(bundle, selection)
    shown = ShownTree(profile.calls, selection.lines, hides)
    names = [frame_name(frame) for frame in shown.frames]
    boxes, left_out = lay_out(shown.tree, shown.own(profile), names)
    amount = _amounts(unit_of(bundle, selection), bundle.recording.interval_ns)
    notes = []
    if left_out:
        notes.append(
            f"The narrowest {counted(left_out, 'box', 'boxes')} are not drawn, and count in their "
            "callers' width. To see more, narrow the export with --from, --to, --process or --thread."
        )
    warnings = [line for note in caveats(bundle) + notes for line in textwrap.wrap(note, _NOTE_COLUMNS)]
    kinds = {kind_of_code(shown.frames[box.label].function) for box in boxes[1:]}
    graph = Graph(
        f"{bundle.path.absolute().name}: {selection.metric}",
        [amount(profile.total), *_filters(bundle, selection)],
        {kind: label for kind, label in _LEGEND.items() if kind in kinds},
        warnings,
        [(box, _look(box, boxes[0].value, shown, names, amount)) for box in boxes],
        left_out,
    )
    return graph, notes


def _look(box: Box, total: int, shown: ShownTree, names: list[str], amount: Callable[[int], str]) -> Look:
    name, place, kind = "all", "", "marker"
    if box.depth:
        frame = shown.frames[box.label]
        name, place, kind = names[box.label], place_text(frame), kind_of_code(frame.function)
    figures = f"{amount(box.value)}, {share(box.value, total)}"
    if box.own:
        figures += f"; own {amount(box.own)}, {share(box.own, total)}"
    return Look(f"{kind} shade{zlib.crc32(name.encode()) % _SHADES}", name, figures, place)


def _amounts(unit: Unit, interval_ns: int) -> Callable[[int], str]:
    if unit is Unit.SAMPLES:
        return lambda value: f"{counted(value, 'sample')} ({duration(value * interval_ns)})"
    return size if unit is Unit.BYTES else "{:,}".format


def _filters(bundle: Bundle, selection: Selection) -> Iterator[str]:
    processes, scope, recording = selected_processes(bundle, selection), selection.scope, bundle.recording
    if len(processes) == 1:
        yield f"{processes[0].name}, pid {processes[0].pid}"
    else:
        yield counted(count_of(processes), "process", "processes")
    if scope.threads is not None:
        yield f"only {counted(len(scope.threads), 'thread')}"
    if scope.span is not None:
        yield f"only inside the span {scope.span}"
    if scope.stacks is not None:
        yield "only the stacks through some code"
    if scope.period != ALWAYS:
        start_ns, end_ns = (
            min(max(at_ns - recording.start_ns, 0), recording.duration_ns) for at_ns in scope.period
        )
        yield f"only from {duration(start_ns)} to {duration(end_ns)}"
    yield f"recorded for {duration(recording.duration_ns)} on {recording.host}"
