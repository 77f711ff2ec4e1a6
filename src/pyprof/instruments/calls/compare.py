"""What -calls adds to pyprof compare: how each function's calls and own time changed."""

from collections.abc import Callable, Iterator, Mapping

from pyprof.analysis.code_names import is_library_or_wrapper
from pyprof.analysis.comparison import Culprit, Table, Total
from pyprof.analysis.difference import Side
from pyprof.analysis.matching import match
from pyprof.analysis.noise import Amount, Change
from pyprof.bundle.model import Frame, Function
from pyprof.descriptor import Unit
from pyprof.formats.comparison.tables import MOST_ROWS, function_table
from pyprof.instruments.calls.tables import CallTotals, by_function, sites_of
from pyprof.units import counted

_Runs = list[dict[int, CallTotals]]
"""For each run of a side, the totals by the function's number."""
_NOTHING = CallTotals()


def tables(before: Side, after: Side, metric: str | None) -> Iterator[Table | Total]:
    """A count is exact. Wall time has no known noise, so a change in it is listed only if it is large."""
    found = [[by_function(sites_of(run.bundle, run.processes)) for run in side] for side in (before, after)]
    if not all(run for side in found for run in side):
        return
    was, now = (dict.fromkeys(frame.function for run in side for frame in run) for side in found)
    matched = match(was, now, is_library_or_wrapper)
    functions = matched.functions
    sides = (
        [_numbered(run, matched.before) for run in found[0]],
        [_numbered(run, matched.after) for run in found[1]],
    )
    calls, counts = _changes(sides, lambda totals: totals.calls)
    if metric:
        grown = [Culprit(functions[n], each.growth) for n, each in counts.items() if each.exceeds(0)]
        culprit = max(
            grown, key=lambda each: (not is_library_or_wrapper(each.function), each.growth), default=None
        )
        yield Total("calls", "Counted calls", Unit.COUNT, calls, culprit=culprit)
    note = f"In all, {calls.before:,} calls before and {calls.after:,} after."
    yield _table("Counted calls", functions, counts, Unit.COUNT, note)
    if not metric:
        whole, times = _changes(sides, lambda totals: totals.own_ns)
        least_ns = max(whole.before, whole.after) / 100
        times = {number: each._replace(noise=max(each.noise, least_ns)) for number, each in times.items()}
        note = "Changes under 1% of all the time are left out. Wall time depends on the machine's load."
        yield _table("Counted calls: own wall time", functions, times, Unit.SAMPLES, note)


def _numbered(run: Mapping[Frame, CallTotals], numbers: Mapping[Function, int]) -> dict[int, CallTotals]:
    numbered: dict[int, CallTotals] = {}
    for frame, totals in run.items():
        number = numbers[frame.function]
        numbered[number] = numbered.get(number, _NOTHING).plus(totals)
    return numbered


def _changes(
    sides: tuple[_Runs, _Runs], figure: Callable[[CallTotals], int]
) -> tuple[Change, dict[int, Change]]:
    """In all, and by function."""
    changes = {}
    for number in dict.fromkeys(number for side in sides for run in side for number in run):
        old, new = ([Amount(figure(run.get(number, _NOTHING))) for run in side] for side in sides)
        changes[number] = Change.of(old, new)
    old, new = ([Amount(sum(map(figure, run.values()))) for run in side] for side in sides)
    return Change.of(old, new), changes


def _table(title: str, functions: list[Function], changes: dict[int, Change], unit: Unit, note: str) -> Table:
    changed = [(change, functions[number]) for number, change in changes.items() if change.is_real]
    changed.sort(key=lambda pair: -abs(pair[0].growth))
    if len(changed) > MOST_ROWS:
        note += f" Not listed: {counted(len(changed) - MOST_ROWS, 'smaller change')}."
    return function_table(title, changed[:MOST_ROWS], unit, note)
