"""A comparison in words and rows, for a terminal or the log of a CI job. The page shows the same."""

from collections.abc import Iterator, Sequence

from pyprof import layout
from pyprof.analysis import code_names
from pyprof.analysis.comparison import Comparison, Table, Total
from pyprof.analysis.difference import Difference
from pyprof.analysis.noise import Change
from pyprof.bundle.model import Function
from pyprof.descriptor import Unit
from pyprof.text import printable
from pyprof.units import counted, duration, size

MOST_ROWS, _MOST_CALLERS = 15, 8
_CHANGE_COLUMNS = ("Before", "After", "Change", "")


def amount(value: int, unit: Unit) -> str:
    return duration(value) if unit is Unit.SAMPLES else size(value) if unit is Unit.BYTES else f"{value:,}"


def growth(change: Change, unit: Unit) -> str:
    return ("+" if change.growth > 0 else "-" if change.growth else "") + amount(abs(change.growth), unit)


def percent(change: Change) -> str:
    if not change.growth:
        return ""
    if not change.before or not change.after:
        return "new" if change.after else "gone"
    ratio = 100 * change.growth / change.before
    return f"{ratio:+,.{0 if abs(ratio) >= 999.95 else 1}f}%"


def totals(comparison: Comparison) -> Table:
    rows = [
        (total.change, (total.title, *_cells(total.change, total.unit), _remark(total)))
        for total in comparison.totals
    ]
    return Table("Totals", "<>>>><", ("", *_CHANGE_COLUMNS, ""), rows)


def by_function(difference: Difference) -> Iterator[Table]:
    changes, name = difference.changes, difference.title
    changed = sorted((each for each in changes if each.own.is_real), key=lambda each: -abs(each.own.growth))
    quiet = sum(not each.own.is_real and each.own.growth != 0 for each in changes)
    notes = [] if changed else ["No function changed by more than noise."]
    if len(changed) > MOST_ROWS:
        notes.append(f"Not listed: {counted(len(changed) - MOST_ROWS, 'smaller change')}.")
    if changed and quiet:
        notes.append(f"Within noise: the differences in {counted(quiet, 'other function')}.")
    rows = [(each.own, each.function) for each in changed[:MOST_ROWS]]
    yield function_table(f"{name}: own", rows, difference.unit, " ".join(notes))

    # Those whose total says more than their row in the table of own values.
    callers = [
        each for each in changes if each.total.is_real and (each.callees.is_real or not each.own.is_real)
    ]
    callers.sort(
        key=lambda each: (code_names.is_library(each.function), -abs(each.total.growth), -each.depth)
    )
    if callers:
        rest = len(callers) - _MOST_CALLERS
        note = f"Not listed: {counted(rest, 'other caller')}." if rest > 0 else ""
        rows = [(each.total, each.function) for each in callers[:_MOST_CALLERS]]
        yield function_table(f"{name}: with callees", rows, difference.unit, note)


def function_table(heading: str, changes: list[tuple[Change, Function]], unit: Unit, note: str) -> Table:
    rows = [
        (change, (*_cells(change, unit), function.name, code_names.place(function)))
        for change, function in sorted(changes, key=lambda pair: -pair[0].growth)
    ]
    return Table(heading, ">>>><<", (*_CHANGE_COLUMNS, "Function", "Where"), rows, note)


def _cells(change: Change, unit: Unit) -> tuple[str, ...]:
    return amount(change.before, unit), amount(change.after, unit), growth(change, unit), percent(change)


def _remark(total: Total) -> str:
    if not total.judged:
        return "depends on the machine's load"
    if not total.change.growth:
        return "the same"
    if not total.change.is_real:
        return f"within noise (±{amount(round(total.change.noise), total.unit)})"
    more, less = {Unit.SAMPLES: ("slower", "faster"), Unit.BYTES: ("bigger", "smaller")}.get(
        total.unit, ("more", "fewer")
    )
    return more if total.change.growth > 0 else less


def paragraphs(comparison: Comparison, names: Sequence[str], verdict: Sequence[str]) -> Iterator[str]:
    yield f"Before: {names[0]}\nAfter:  {names[1]}"
    yield _as_text(totals(comparison))
    for difference in comparison.differences.values():
        yield from map(_as_text, by_function(difference))
    yield from map(_as_text, comparison.tables)
    if verdict:
        yield "\n".join(map(printable, verdict))


def _as_text(table: Table) -> str:
    lines = layout.table(table.alignments, [table.header, *(cells for _, cells in table.rows)])
    shown = [line.rstrip() for line in lines] if table.rows else []
    return "\n".join([table.title, *shown, *layout.wrapped(table.footnote)])
