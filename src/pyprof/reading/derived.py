"""Tables and functions that SQL cannot give by itself: they need the interpreter's frames folded away."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from pyprof.analysis.blame import blame_of
from pyprof.analysis.profile import call_tree_of, unit_of, weights_of
from pyprof.analysis.selection import Selection
from pyprof.analysis.tree import ROOT
from pyprof.bundle.reader import Bundle
from pyprof.descriptor import Unit
from pyprof.formats.shown import frame_name
from pyprof.instruments.catalog import METRICS
from pyprof.reading.profile import FunctionValue, LineValue, Profile
from pyprof.reading.views import FRAME_COLUMNS

_Rows = Iterable[Sequence[object]]
_COLUMNS_OF_RANKING = {
    "functions": (*FunctionValue._fields, "own_seconds", "total_seconds"),
    "lines": (*LineValue._fields, "seconds"),
    "stacks": ("process", "stack", "value", "seconds"),
}
TABLES: Mapping[str, Sequence[str]] = {
    "stack_frames": ("stack INTEGER PRIMARY KEY", *FRAME_COLUMNS),
    **{
        f"{metric}_{ranking}": columns
        for metric in METRICS
        for ranking, columns in _COLUMNS_OF_RANKING.items()
    },
}
"""By name, the definitions of its columns."""
FUNCTIONS = {"stack_text": 1, "stack_has": 2}
"""By name, how many arguments it takes."""


def _storable(value: object) -> object:
    """A target that wrote over its counts can make a sum too large for SQLite."""
    return max(-(2**63), min(value, 2**63 - 1)) if isinstance(value, int) else value


def rows(bundle: Bundle, table: str) -> _Rows:
    if table == "stack_frames":
        return list(_stack_frames(bundle))
    metric, _, ranking = table.rpartition("_")
    selection, interval_ns = Selection(metric), bundle.recording.interval_ns
    is_time = unit_of(bundle, selection) is Unit.SAMPLES

    def seconds(value: int) -> float | None:
        return value * interval_ns / 1e9 if is_time else None

    if ranking == "stacks":
        weights = zip(bundle.processes, weights_of(bundle, selection), strict=True)
        return [
            (process.id, stack, _storable(value), seconds(value))
            for process, stacks in weights
            for stack, value in stacks.items()
        ]
    profile = Profile(bundle, selection)
    if ranking == "lines":
        return [(*map(_storable, row), seconds(row.value)) for row in profile.lines()]
    return [(*map(_storable, row), seconds(row.own), seconds(row.total)) for row in profile.functions()]


def function(bundle: Bundle, name: str) -> Callable[..., str | bool | None]:
    """It gives NULL for what is not a stack's id."""
    calls = call_tree_of(bundle)
    names = list(map(frame_name, calls.frames))

    def stack_text(stack: int) -> str | None:
        place = calls.folded.get(stack)
        return place and ";".join(names[label] for label in calls.tree.path(place[0]))

    def stack_has(stack: int, function: str) -> bool | None:
        if stack not in calls.folded:
            return None
        node = calls.folded[stack][0]
        while node != ROOT and calls.frame(node).function.name != function:
            node = calls.tree.parents[node]
        return node != ROOT

    return functools.lru_cache(2**16)(stack_has) if name == "stack_has" else stack_text


def _stack_frames(bundle: Bundle) -> Iterator[Sequence[object]]:
    calls = call_tree_of(bundle)
    blame = blame_of(bundle)
    for stack, (node, _) in calls.folded.items():
        (top, top_line), (user, user_line) = calls.frame(node), blame.frame(stack)
        yield stack, top.name, top.file, top_line, user.name, user.file, user_line
