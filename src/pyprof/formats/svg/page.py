"""Draws the flame graph. It is whole without its script, which adds zoom, search and details."""

import html
import textwrap
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from pyprof.analysis.plumbing import is_interpreter
from pyprof.analysis.profile import Profiles
from pyprof.analysis.selection import Selection, selected_processes
from pyprof.analysis.units import Unit
from pyprof.bundle.model import Function, Kind
from pyprof.bundle.reader import Bundle
from pyprof.bundle.scope import ALWAYS
from pyprof.formats.caveats import caveats
from pyprof.formats.shown import ShownTree, frame_name, place_text
from pyprof.formats.summary.code_names import is_library
from pyprof.formats.svg.boxes import Box, lay_out
from pyprof.formats.units import counted, duration, share, size
from pyprof.text import printable

_ROW_PX, _NOTE_PX, _HEADER_PX, _FOOTER_PX = 20, 18, 96, 64
_NOTE_COLUMNS = 140
_NARROWEST_NAMED = 0.025
"""Of the whole width. Once the script runs, it decides by pixels."""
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
    profiles = Profiles(bundle)
    profile = profiles.of(selection)
    shown = ShownTree(profile.calls, selection.lines)
    names = [frame_name(frame) for frame in shown.frames]
    boxes, left_out = lay_out(shown.tree, shown.own(profile), names)
    amount = _amounts(profiles.unit(selection), bundle.recording.interval_ns)
    notes = []
    if left_out:
        notes.append(
            f"The narrowest {counted(left_out, 'box', 'boxes')} are not drawn, and count in their "
            "callers' width. To see more, narrow the export with --from, --to, --process or --thread."
        )
    warnings = [line for note in caveats(bundle) + notes for line in textwrap.wrap(note, _NOTE_COLUMNS)]
    top_px = _HEADER_PX + _NOTE_PX * len(warnings)
    height_px = top_px + _ROW_PX * (max(box.depth for box in boxes) + 1) + _FOOTER_PX
    title = _text(f"{bundle.path.absolute().name}: {selection.metric}")
    facts = [amount(profile.total), *_filters(bundle, selection)]
    kinds = {_kind(shown.frames[box.label].function) for box in boxes[1:]}
    parts = [
        '<?xml version="1.0" encoding="UTF-8"?>',
        f'<svg xmlns="http://www.w3.org/2000/svg" width="100%" height="{height_px}">',
        f"<title>{title}</title><style>{_asset('flame.css')}</style>",
        '<rect id="paper" width="100%" height="100%"/>',
        '<svg id="page" x="1.5%" width="97%">',
        f'<text id="heading" y="34">{title}</text>',
        f'<text id="facts" y="56">{_text("  ·  ".join(facts))}</text>',
        *_legend(kinds),
        *(
            f'<text class="warning" y="{_HEADER_PX + 8 + _NOTE_PX * row}">{_text(line)}</text>'
            for row, line in enumerate(warnings)
        ),
        f'<svg id="boxes" y="{top_px}" data-left-out="{left_out}">',
        *(_box(box, boxes[0].value, shown, names, amount) for box in boxes),
        "</svg></svg>",
        f"<script><![CDATA[\n{_asset('flame.js')}]]></script></svg>\n",
    ]
    out.write("\n".join(parts).encode())
    return notes


def _box(box: Box, total: int, shown: ShownTree, names: list[str], amount: Callable[[int], str]) -> str:
    name, place, kind = "all", "", "marker"
    if box.depth:
        frame = shown.frames[box.label]
        name, place, kind = names[box.label], place_text(frame), _kind(frame.function)
    left, width = (box.start / total, box.value / total) if total else (0, 1)
    figures = f"{amount(box.value)}, {share(box.value, total)}"
    if box.own:
        figures += f"; own {amount(box.own)}, {share(box.own, total)}"
    shade = zlib.crc32(name.encode()) % _SHADES
    return (
        f'<svg class="box {kind} shade{shade}" x="{left:.4%}" y="{box.depth * _ROW_PX}" width="{width:.4%}" '
        f'height="{_ROW_PX}" data-start="{box.start}" data-value="{box.value}">'
        f"<title>{_text(name)}\n{figures}\n{_text(place)}</title>"
        '<rect width="100%" height="100%" rx="3"/>'
        f'<text x="5" y="14">{_text(name) if width >= _NARROWEST_NAMED else ""}</text></svg>'
    )


def _kind(function: Function) -> str:
    if function.kind is Kind.PYTHON and is_library(function):
        return "library"
    return "builtin" if is_interpreter(function) else function.kind.value


def _legend(kinds: set[str]) -> Iterator[str]:
    left_px = 0
    for kind, label in _LEGEND.items():
        if kind in kinds:
            yield (
                f'<g class="key {kind}"><rect x="{left_px}" y="70" width="12" height="12" rx="3"/>'
                f'<text x="{left_px + 17}" y="80">{label}</text></g>'
            )
            left_px += 36 + 7 * len(label)


def _amounts(unit: Unit, interval_ns: int) -> Callable[[int], str]:
    if unit is Unit.SAMPLES:
        return lambda value: f"{counted(value, 'sample')} ({duration(value * interval_ns)})"
    return size if unit is Unit.BYTES else "{:,}".format


def _filters(bundle: Bundle, selection: Selection) -> Iterator[str]:
    processes, scope, recording = selected_processes(bundle, selection), selection.scope, bundle.recording
    if len(processes) == 1:
        yield f"{processes[0].name}, pid {processes[0].pid}"
    else:
        yield counted(len(processes), "process", "processes")
    if scope.threads is not None:
        yield f"only {counted(len(scope.threads), 'thread')}"
    if scope.span is not None:
        yield f"only inside the span {scope.span}"
    if scope.period != ALWAYS:
        start_ns, end_ns = (
            min(max(at_ns - recording.start_ns, 0), recording.duration_ns) for at_ns in scope.period
        )
        yield f"only from {duration(start_ns)} to {duration(end_ns)}"
    yield f"recorded for {duration(recording.duration_ns)} on {recording.host}"


def _text(text: str) -> str:
    """XML has no way to write the last two code points of the basic plane."""
    return html.escape(printable(text).replace("\ufffe", r"\ufffe").replace("\uffff", r"\uffff"), quote=False)


def _asset(name: str) -> str:
    return Path(__file__).with_name(name).read_text("utf-8")
