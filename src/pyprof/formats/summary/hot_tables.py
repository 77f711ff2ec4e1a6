"""The time profiler's tables: hot functions, their callers, hot lines and hot call paths."""

from collections.abc import Callable, Mapping, Sequence

from pyprof import layout
from pyprof.analysis import code_names
from pyprof.analysis.functions import CallPath, FunctionCost, function_tree
from pyprof.analysis.lines import HotLine
from pyprof.analysis.profile import Profile
from pyprof.bundle.model import Function, Kind
from pyprof.bundle.reader import Bundle
from pyprof.units import duration, share

_BAR_WIDTH = 10
_SHARE_WIDTH = len("99.9%")
_MOST_ROWS = 200
_NOTABLE = 0.05
_PASSES_ON = 0.97


def worth_a_row(value: int, total: int) -> bool:
    return value * _MOST_ROWS >= total


def notable_costs(bundle: Bundle, profile: Profile) -> list[FunctionCost]:
    """Those that a table may show: the hottest, the markers, and any whose total is worth a row."""
    return function_tree(bundle).costs(profile, profile.total / _MOST_ROWS)


def functions(costs: Sequence[FunctionCost], total: int, interval_ns: int | None) -> list[str]:
    """Without an interval, the values are counts of events."""
    rows = [("Own", "", "Time" if interval_ns else "Events", "Total", "Function", "Where")]
    rows += [
        (
            share(cost.own, total).rjust(_SHARE_WIDTH) if cost.own else "-".rjust(_SHARE_WIDTH),
            layout.bar(cost.own / total, _BAR_WIDTH),
            "-" if not cost.own else duration(cost.own * interval_ns) if interval_ns else f"{cost.own:,}",
            share(cost.total, total),
            cost.function.name,
            code_names.place(cost.function),
        )
        for cost in costs
    ]
    return layout.table("><>><<", rows)


def callers(
    costs: Sequence[FunctionCost], total: int, most: int, is_own: Callable[[Function], bool]
) -> list[FunctionCost]:
    """The functions whose total time tells most, by falling total.

    The highest totals belong to the chain that starts every stack. So the program's own functions come
    first, and of those the ones where time divides, rather than the ones that pass it all to one callee.
    """

    def interest(cost: FunctionCost) -> tuple[bool, bool, bool, bool, int]:
        return (
            cost.total >= _NOTABLE * total,
            is_own(cost.function),
            cost.function.kind is Kind.PYTHON,
            cost.largest_callee < _PASSES_ON * cost.total or cost.total < _PASSES_ON * total,
            cost.total,
        )

    candidates = [
        cost
        for cost in costs
        if cost.total > cost.own and worth_a_row(cost.total, total) and cost.function.kind is not Kind.MARKER
    ]
    chosen = sorted(candidates, key=interest, reverse=True)[:most]
    return sorted(chosen, key=lambda cost: (-cost.total, -cost.largest_callee))


def lines(hot: Sequence[HotLine], total: int, sources: Mapping[tuple[str, int], str]) -> list[str]:
    rows = [
        (
            share(line.value, total).rjust(_SHARE_WIDTH),
            code_names.line_place(line.file, line.line),
            line.function.name,
            source(line, sources),
        )
        for line in hot
    ]
    return layout.table("><<<", rows, {2: 24})


def source(line: HotLine, sources: Mapping[tuple[str, int], str]) -> str:
    return sources.get((line.file, line.line), "").strip().replace("\t", " ")


def paths(hot: Sequence[CallPath], total: int) -> list[str]:
    width = layout.WIDTH - 2 * len(layout.INDENT) - _SHARE_WIDTH
    others = {function for path in hot for function in path.functions}
    rows = [
        (share(path.value, total).rjust(_SHARE_WIDTH), code_names.call_path(path.functions, width, others))
        for path in hot
    ]
    return layout.table("><", rows)
