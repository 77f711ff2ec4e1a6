"""Charges a stack to one frame: the innermost that is the program's own."""

from collections.abc import Callable

from pyprof.analysis.call_tree import CallTree
from pyprof.analysis.code_names import is_compiled_python, is_library_or_wrapper
from pyprof.analysis.ownership import ownership_of
from pyprof.analysis.profile import call_tree_of
from pyprof.analysis.tree import ROOT
from pyprof.bundle.columns import ABSENT, integers
from pyprof.bundle.model import Frame, Function, Kind
from pyprof.bundle.reader import Bundle, per_bundle


class Blame:
    """Picks the frame of a stack that a person would go and look at."""

    def __init__(self, calls: CallTree, is_library: Callable[[Function], bool]) -> None:
        self._calls, self._is_library = calls, is_library
        self._ranks = integers(len(calls.functions), ABSENT)
        self._blamed = {ROOT: ROOT}

    def frame(self, stack: int) -> Frame:
        """The innermost of the program's own Python; else of its own native code; else of any Python."""
        tree, blamed = self._calls.tree, self._blamed
        leaf = node = self._calls.folded[stack][0]
        unseen = []
        while node not in blamed:
            unseen.append(node)
            node = tree.parents[node]
        for node in reversed(unseen):
            above = blamed[tree.parents[node]]
            wins = above == ROOT or self._rank(node) >= self._rank(above)
            blamed[node] = node if wins else above
        return self._calls.frame(blamed[leaf])

    def _rank(self, node: int) -> int:
        number = self._calls.function_of[self._calls.tree.labels[node]]
        if self._ranks[number] == ABSENT:
            function = self._calls.functions[number]
            is_python = function.kind is Kind.PYTHON or is_compiled_python(function)
            is_code = function.kind is not Kind.MARKER
            self._ranks[number] = 1 + is_python + 2 * (not self._is_library(function)) if is_code else 0
        return self._ranks[number]


@per_bundle
def blame_of(bundle: Bundle, is_library: Callable[[Function], bool] = is_library_or_wrapper) -> Blame:
    owners = ownership_of(bundle)

    def is_passed_over(function: Function) -> bool:
        return not owners.is_own(function) or (is_library(function) and not owners.is_named(function))

    return Blame(call_tree_of(bundle), is_passed_over)
