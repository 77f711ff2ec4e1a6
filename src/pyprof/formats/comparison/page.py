"""A comparison as one offline HTML file: the tables, and a differential flame graph for each metric."""

import html
from collections.abc import Iterator, Sequence
from pathlib import Path

from pyprof.analysis.comparison import Comparison, Table
from pyprof.analysis.difference import Difference
from pyprof.analysis.noise import Change
from pyprof.analysis.tree import ROOT
from pyprof.bundle.model import Frame
from pyprof.formats.comparison import tables
from pyprof.formats.shown import function_name, place_text
from pyprof.formats.svg import drawing
from pyprof.formats.svg.drawing import Box, lay_out
from pyprof.text import printable
from pyprof.units import counted

_MOST_BOXES = 4_000
_LEGEND = {"grown": "More (+)", "shrunk": "Less (-)", "marker": "Within noise"}
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'"


def page(comparison: Comparison, names: Sequence[str], verdict: Sequence[str], notes: Sequence[str]) -> str:
    parts = [
        '<!DOCTYPE html><html lang="en"><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>pyprof compare</title><style>{Path(__file__).with_name('page.css').read_text()}</style>",
        f"<h1>What changed</h1><p>Before: {_text(names[0])}<p>After: {_text(names[1])}",
        *(f'<p class="verdict{" failed" * each.startswith("FAILED")}">{_text(each)}' for each in verdict),
        *(f'<p class="warning">{_text(note)}' for note in notes),
        *_table(tables.totals(comparison)),
    ]
    for difference in comparison.differences.values():
        whole = next(total.change for total in comparison.totals if total.name == difference.metric)
        parts += [
            _graph(difference, whole, 1),
            "<details><summary>The same with the widths as they were before, which shows what is gone",
            f"</summary>{_graph(difference, whole, 0)}</details>",
            '<div class="pair">',
            *(f"<div>{''.join(_table(table))}</div>" for table in tables.by_function(difference)),
            "</div>",
        ]
    for table in comparison.tables:
        parts += _table(table)
    return "\n".join([*parts, "</html>\n"])


def _table(table: Table) -> Iterator[str]:
    def row(tag: str, cells: Sequence[str]) -> str:
        return "".join(
            f'<{tag} class="{"number" if alignment == ">" else "name"}">{_text(cell)}'
            for cell, alignment in zip(cells, table.alignments, strict=True)
        )

    yield f"<h2>{_text(table.title)}</h2>"
    if table.rows:
        yield f"<table><tr>{row('th', table.header)}"
        for change, cells in table.rows:
            trend = "" if not change.is_real else "up" if change.growth > 0 else "down"
            yield f'<tr class="{trend}">{row("td", cells)}'
        yield "</table>"
    yield f"<p>{_text(table.footnote)}"


def _graph(difference: Difference, whole: Change, side: int) -> str:
    """In a frame of its own, since the flame graph's script takes a whole document."""
    names = [function_name(function) for function in difference.functions]
    boxes, left_out = lay_out(difference.tree, difference.own_values(side), names, _MOST_BOXES)
    title = f"{difference.title}: {'after' if side else 'before'}"
    graph = drawing.Graph(
        title,
        ["Colour is the change in a call with its callees, deeper for a larger one"],
        _LEGEND,
        [f"The narrowest {counted(left_out, 'box', 'boxes')} are not drawn."] * bool(left_out),
        [(box, _look(difference, whole, box, names)) for box in boxes],
        left_out,
    )
    document = html.escape(f'<!DOCTYPE html><body style="margin: 0; display: grid">{graph.svg()}')
    return f'<iframe title="{_text(title)}" height="{graph.height_px}" srcdoc="{document}"></iframe>'


def _look(difference: Difference, whole: Change, box: Box, names: Sequence[str]) -> drawing.Look:
    unit, node = difference.unit, box.node
    name, place, change = "all", "", whole
    if node != ROOT:
        change = difference.change_at(node)
        name, place = names[box.label], place_text(Frame(difference.functions[box.label]))
    figures = f"{tables.amount(change.before, unit)} before, {tables.amount(change.after, unit)} after"
    if not change.is_real:
        return drawing.Look("marker", name, f"{figures}: within noise", place)
    growth = tables.growth(change, unit)
    return drawing.Look(_colour(change), f"{name} {growth}", f"{figures}: {tables.percent(change)}", place)


def _colour(change: Change) -> str:
    strength = abs(change.growth) / max(change.before, change.after)
    paleness = " pale" if strength < 0.25 else ""
    return ("grown" if change.growth > 0 else "shrunk") + paleness


def _text(text: str) -> str:
    return html.escape(printable(text))
