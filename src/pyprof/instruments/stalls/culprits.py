"""Picks the function that a stall is charged to: the innermost one that most of its time is in or beneath."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from pyprof.analysis.blame import blame_of
from pyprof.analysis.ownership import ownership_of
from pyprof.analysis.profile import call_tree_of
from pyprof.analysis.tree import ROOT
from pyprof.bundle.model import Frame, Function, Kind
from pyprof.bundle.reader import Bundle

IMPORTER = "_find_and_load"
_MOST_OF_IT = 2 / 3


class Call(NamedTuple):
    frame: Frame
    callee: Function | None


def culprit(bundle: Bundle, stacks: Iterable[tuple[int, int]], entry: Function | None) -> Counter[Call]:
    """Takes stacks with their time, and gives the time of each line and callee of one function.

    It is the program's own, if the callback was mostly in the program's code.
    """
    paths = [(_path(bundle, stack, entry), time_ns) for stack, time_ns in stacks]
    is_own, total_ns = ownership_of(bundle).is_own, sum(time_ns for _, time_ns in paths)
    own = [([call for call in path if is_own(call.frame.function)], time_ns) for path, time_ns in paths]
    if 2 * sum(time_ns for path, time_ns in own if path) >= total_ns:
        paths = own
    else:
        paths = [(_above_imports(path), time_ns) for path, time_ns in paths]

    calls: Counter[Call] = Counter()
    for depth in range(max(len(path) for path, _ in paths)):
        by_function = defaultdict(list)
        for path, time_ns in paths:
            if depth < len(path):
                by_function[path[depth].frame.function].append((path, time_ns))
        paths = max(by_function.values(), key=_total_ns, default=[])
        if depth and _total_ns(paths) < _MOST_OF_IT * total_ns:
            break
        calls = Counter()
        for path, time_ns in paths:
            calls[path[depth]] += time_ns
    return calls


def _total_ns(paths: list[tuple[list[Call], int]]) -> int:
    return sum(time_ns for _, time_ns in paths)


def _path(bundle: Bundle, stack: int, entry: Function | None) -> list[Call]:
    """The Python frames from the callback's entry inwards, each with the named function that it calls."""
    calls, path = call_tree_of(bundle), []
    node, callee = calls.folded[stack][0], None
    while node != ROOT:
        frame = calls.frame(node)
        if frame.function.kind is Kind.PYTHON:
            path.append(Call(frame, callee))
        if frame.function.kind in (Kind.PYTHON, Kind.NATIVE) and "+0x" not in frame.function.name:
            callee = frame.function
        node = calls.tree.parents[node]
    path.reverse()
    start = next((index for index, call in enumerate(path) if call.frame.function == entry), 0)
    return path[start:] or [Call(blame_of(bundle).frame(stack), None)]


def _above_imports(path: list[Call]) -> list[Call]:
    """A library that imports late is charged, and not the module that happened to be slowest."""
    functions = [call.frame.function for call in path]
    importer = next((function for function in functions if function.name == IMPORTER), None)
    end = next((index for index, function in enumerate(functions) if "importlib" in (function.file or "")), 0)
    return [*path[: end - 1], Call(path[end - 1].frame, importer)] if importer and end else path
