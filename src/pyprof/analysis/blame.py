"""Charges a stack to one frame: the innermost that is the program's own."""

from collections.abc import Callable

from pyprof.analysis.call_tree import CallTree
from pyprof.analysis.code_names import is_compiled_python, is_library_or_wrapper
from pyprof.analysis.ownership import ownership_of
from pyprof.analysis.profile import call_tree_of
from pyprof.analysis.tree import ROOT
from pyprof.bundle.model import Frame, Function, Kind
from pyprof.bundle.reader import Bundle, per_bundle


class Blame:
    """Picks the frame of a stack that a person would go and look at."""

    def __init__(self, calls: CallTree, is_library: Callable[[Function], bool]) -> None:
        self._calls = calls
        self._ranks = [
            0
            if function.kind is Kind.MARKER
            else 1
            + (function.kind is Kind.PYTHON or is_compiled_python(function))
            + 2 * (not is_library(function))
            for function, _ in calls.frames
        ]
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
            wins = above == ROOT or self._ranks[tree.labels[node]] >= self._ranks[tree.labels[above]]
            blamed[node] = node if wins else above
        return self._calls.frame(blamed[leaf])


@per_bundle
def blame_of(bundle: Bundle, is_library: Callable[[Function], bool] = is_library_or_wrapper) -> Blame:
    owners = ownership_of(bundle)

    def is_passed_over(function: Function) -> bool:
        return not owners.is_own(function) or (is_library(function) and not owners.is_named(function))

    return Blame(call_tree_of(bundle), is_passed_over)
