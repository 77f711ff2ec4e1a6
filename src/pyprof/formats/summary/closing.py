"""Fits the lines that end a recording on a small screen: the least important give way first."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from pyprof import layout
from pyprof.analysis.findings import Finding
from pyprof.formats.summary import findings as findings_text

MOST_LINES = 13
"""Two more say what was written, and what to try next."""
_LEAST_WEIGHT = 0.05


class _Room(NamedTuple):
    findings: int = 3
    rows: int = 6
    """Of the leading table."""
    first_in_full: bool = True
    lines_each: int = MOST_LINES
    """For each instrument's headline."""
    warnings: int = 5


def _ever_less() -> Iterator[_Room]:
    yield (room := _Room())
    yield (room := room._replace(rows=5, lines_each=4))
    yield (room := room._replace(findings=2))
    yield (room := room._replace(first_in_full=False))
    yield room._replace(findings=1, first_in_full=True)
    yield (room := room._replace(findings=1))
    for rows, lines_each in (4, 4), (3, 4), (3, 2), (0, 2), (0, 1):
        yield (room := room._replace(rows=rows, lines_each=lines_each))
    for warnings in 4, 3, 2, 1:
        yield room._replace(warnings=warnings)


def fitted(
    opening: list[str],
    found: Sequence[Finding],
    table: Callable[[int], list[str]],
    headlines: Sequence[list[str]],
    warnings: Sequence[str],
) -> list[str]:
    """`table` gives at most so many rows. The opening, a finding and a line per instrument stay."""
    found = [*found[:1], *(each for each in found[1:] if each.weight >= _LEAST_WEIGHT)]
    for room in _ever_less():
        lines = list(opening)
        for number, finding in enumerate(found[: room.findings], 1):
            is_full = number == 1 and room.first_in_full
            lines += (findings_text.in_full if is_full else findings_text.in_brief)(number, finding)
        lines += table(room.rows) if room.rows else []
        lines += [line for headline in headlines for line in _first(headline, room.lines_each)]
        lines += warning_lines(warnings[: room.warnings])
        if unshown := warnings[room.warnings :]:
            lines.append(f"{len(unshown):,} more: pyprof summary lists every warning.")
        if len(lines) <= MOST_LINES:
            break
    return lines


def _first(lines: list[str], most: int) -> list[str]:
    return (
        lines if len(lines) <= most else [*lines[: most - 1], layout.clipped(f"{lines[most - 1].rstrip()} …")]
    )


def warning_lines(sentences: Sequence[str]) -> list[str]:
    return [line for sentence in sentences for line in layout.wrapped(sentence, "Warning: ")]
