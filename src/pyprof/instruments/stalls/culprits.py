"""Picks the function that a stall is charged to: the innermost one that most of its time is in or beneath."""

import functools
import itertools
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from pyprof.analysis.blame import blame_of
from pyprof.analysis.ownership import ownership_of
from pyprof.analysis.profile import call_tree_of
from pyprof.analysis.tree import ROOT
from pyprof.bundle.model import Frame, Function, Kind
from pyprof.bundle.reader import Bundle
from pyprof.instruments.stalls.loops import IMPORTER, Positions

_MOST_OF_IT = 2 / 3


class Call(NamedTuple):
    frame: Frame
    callee: Function | None


class _Path(NamedTuple):
    """Outermost first, and as numbers, which are quick to compare."""

    functions: tuple[int, ...]
    calls: tuple[int, ...]


class Culprits:
    def __init__(self, bundle: Bundle, positions: Positions) -> None:
        self._bundle, self._positions = bundle, positions
        self._function_numbers: dict[Function, int] = {}
        self._call_numbers: dict[Call, int] = {}
        self._calls: list[Call] = []
        self._own_path = functools.cache(self._find_own_path)
        self._library_path = functools.cache(self._find_library_path)

    def of(self, stacks: Sequence[tuple[int, int]]) -> Counter[Call]:
        """Takes stacks with their time, and gives the time of each line and callee of one function.

        That is one of the program's own, if the callback was mostly in the program's code.
        """
        total_ns = sum(time_ns for _, time_ns in stacks)
        paths = [(path, time_ns) for stack, time_ns in stacks if (path := self._own_path(stack)).calls]
        if not paths or 2 * sum(time_ns for _, time_ns in paths) < total_ns:
            paths = [(self._library_path(stack), time_ns) for stack, time_ns in stacks]
        # Once they are sorted, any start that most of the time shares is a start of the middle path.
        paths.sort()
        sums_ns = list(itertools.accumulate(time_ns for _, time_ns in paths))
        middle = paths[bisect_left(sums_ns, sums_ns[-1] / 2)][0].functions

        def sharing(length: int) -> list[tuple[_Path, int]]:
            return [each for each in paths if each[0].functions[:length] == middle[:length]]

        def is_too_long(length: int) -> bool:
            return sum(time_ns for _, time_ns in sharing(length)) < _MOST_OF_IT * total_ns

        length = max(bisect_left(range(1, len(middle) + 1), True, key=is_too_long), 1)
        calls: Counter[int] = Counter()
        for path, time_ns in sharing(length):
            calls[path.calls[length - 1]] += time_ns
        return Counter({self._calls[number]: time_ns for number, time_ns in calls.items()})

    def outermost_own(self, stack: int) -> Function | None:
        calls = self._own_path(stack).calls
        return self._calls[calls[0]].frame.function if calls else None

    def _find_own_path(self, stack: int) -> _Path:
        is_own = ownership_of(self._bundle).is_own
        return self._numbered([call for call in self._python_calls(stack) if is_own(call.frame.function)])

    def _find_library_path(self, stack: int) -> _Path:
        """A library that imports late is charged, and not the module that happened to be slowest."""
        path = self._python_calls(stack) or [Call(blame_of(self._bundle).frame(stack), None)]
        functions = [call.frame.function for call in path]
        importer = next((function for function in functions if function.name == IMPORTER), None)
        end = next((index for index, each in enumerate(functions) if "importlib" in (each.file or "")), 0)
        if importer and end:
            path[end - 1 :] = [Call(path[end - 1].frame, importer)]
        # The caller of Thread.start says more than the Condition.wait beneath it.
        while len(path) > 1 and (path[-1].frame.function.file or "").endswith("/threading.py"):
            path.pop()
        return self._numbered(path)

    def _python_calls(self, stack: int) -> list[Call]:
        """The frames from the callback's entry inwards, each with the named function that it calls."""
        calls, entry, path = call_tree_of(self._bundle), self._positions.of(stack).entry, []
        node, callee = calls.folded[stack][0], None
        while node != ROOT:
            frame = calls.frame(node)
            if frame.function.kind is Kind.PYTHON:
                path.append(Call(frame, callee))
            if frame.function.kind in (Kind.PYTHON, Kind.NATIVE) and "+0x" not in frame.function.name:
                callee = frame.function
            node = calls.tree.parents[node]
        path.reverse()
        return path[next((index for index, call in enumerate(path) if call.frame.function == entry), 0) :]

    def _numbered(self, path: list[Call]) -> _Path:
        functions, calls = self._function_numbers, self._call_numbers
        for call in path:
            if calls.setdefault(call, len(calls)) == len(self._calls):
                self._calls.append(call)
        return _Path(
            tuple(functions.setdefault(call.frame.function, len(functions)) for call in path),
            tuple(calls[call] for call in path),
        )
