"""Plain text in a terminal's cells, where a CJK character or an emoji takes two."""

import textwrap
from collections.abc import Iterable, Mapping, Sequence

from rich.cells import cell_len, set_cell_size

from pyprof import long_names
from pyprof.text import printable

WIDTH = 100
INDENT = "  "
_GAP = "  "
_ELLIPSIS = "…"
_LEVELS = "▁▂▃▄▅▆▇█"
_EIGHTHS = " ▏▎▍▌▋▊▉"


def clipped(text: str, width: int = WIDTH) -> str:
    """Printable text that has lost its end, if it was too wide. A C++ or Rust name loses other parts."""
    text = printable(text)
    if cell_len(text) <= width:
        return text
    if long_names.is_scoped(text):
        return long_names.shortened([text], width)[text]
    return set_cell_size(text, width - 1).rstrip() + _ELLIPSIS


def clipped_apart(texts: Iterable[str], width: int) -> dict[str, str]:
    """Each as `clipped` gives it, except that C++ and Rust names keep what tells them from the others."""
    shown = {text: printable(text) for text in texts}
    names = long_names.shortened(filter(long_names.is_scoped, shown.values()), width)
    return {text: names.get(plain) or clipped(plain, width) for text, plain in shown.items()}


def clipped_start(text: str, width: int) -> str:
    """Printable text that has lost its start, if it was too wide: for paths."""
    text = printable(text)
    if cell_len(text) <= width:
        return text
    kept = text[-width:]
    while cell_len(kept) >= width:
        kept = kept[1:]
    return _ELLIPSIS + kept


def wrapped(sentence: str, lead: str = INDENT) -> list[str]:
    """Paths and flags stay in one piece, so that they can be copied."""
    return textwrap.wrap(
        sentence,
        WIDTH,
        initial_indent=lead,
        subsequent_indent=" " * len(lead),
        break_long_words=False,
        break_on_hyphens=False,
    )


def table(
    alignments: str, rows: Sequence[Sequence[str]], limits: Mapping[int, int] | None = None
) -> list[str]:
    """Lines up columns, each to the left (<) or right (>). The widest give way until a row fits.

    `limits` has the greatest widths of some columns, by index.
    """
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [min(max(map(cell_len, column)), WIDTH) for column in zip(*cells, strict=True)]
    for index, limit in (limits or {}).items() if widths else ():
        widths[index] = min(widths[index], limit)
    while len(INDENT) + sum(widths) + len(_GAP) * (len(widths) - 1) > WIDTH:
        widths[widths.index(max(widths))] -= 1
    fitted = list(map(clipped_apart, zip(*cells, strict=True), widths))
    cells = [[column[cell] for cell, column in zip(row, fitted, strict=True)] for row in cells]
    return [INDENT + _GAP.join(map(_aligned, row, widths, alignments)) for row in cells]


def bar(fraction: float, width: int) -> str:
    whole, eighths = divmod(round(fraction * width * 8), 8)
    return ("█" * whole + _EIGHTHS[eighths]).rstrip().ljust(width)


def sparkline(values: Sequence[float], top: float) -> str:
    """A character per value, from zero up to `top`."""
    steps = len(_LEVELS) - 1
    return "".join(_LEVELS[min(max(round(value / top * steps), 0), steps)] for value in values)


def _aligned(cell: str, width: int, alignment: str) -> str:
    padding = " " * (width - cell_len(cell))
    return padding + cell if alignment == ">" else cell + padding
