"""A profile by function: own and total values, and the hottest call paths."""

import heapq
from collections import Counter
from typing import NamedTuple

from pyprof.analysis.call_tree import CallTree
from pyprof.analysis.profile import Profile, call_tree_of
from pyprof.analysis.tree import ROOT, Tree
from pyprof.bundle.model import Function
from pyprof.bundle.reader import Bundle, per_bundle


class FunctionCost(NamedTuple):
    function: Function
    own: int
    total: int
    """Of the stacks that hold the function, however many times."""
    largest_callee: int
    """The part of `total` that went to one callee: nearly all, for a function that only passes a call on."""


class CallPath(NamedTuple):
    functions: tuple[Function, ...]
    """Outermost first. A function that calls itself appears once."""
    value: int


class FunctionTree:
    """A call tree without lines, and without direct recursion. It serves every profile of that tree."""

    def __init__(self, calls: CallTree) -> None:
        numbers: dict[Function, int] = {}
        number_at = [numbers.setdefault(frame.function, len(numbers)) for frame in calls.frames]
        self._functions = list(numbers)
        self._tree = tree = Tree()
        self._nodes = nodes = [ROOT]
        """By node of the call tree."""
        for caller, label in zip(calls.tree.parents[1:], calls.tree.labels[1:], strict=True):
            parent, function = nodes[caller], number_at[label]
            nodes.append(parent if tree.labels[parent] == function else tree.child(parent, function))
        self._outermost = outermost_nodes(tree)

    def costs(self, profile: Profile) -> list[FunctionCost]:
        """Every function that is in a stack of the profile, by falling own value."""
        parents, labels, outermost = self._tree.parents, self._tree.labels, self._outermost
        ends = self._ends(profile)
        own: Counter[int] = Counter()
        for node, value in ends.items():
            own[labels[node]] += value
        below, widest_child = ends, dict[int, int]()
        total, largest_callee = dict[int, int](), dict[int, int]()
        for node in reversed(self._tree.with_ancestors(ends)):
            value, parent = below[node], parents[node]
            below[parent] = below.get(parent, 0) + value
            if value > widest_child.get(parent, 0):
                widest_child[parent] = value
            if outermost[node]:
                function = labels[node]
                total[function] = total.get(function, 0) + value
                largest_callee[function] = largest_callee.get(function, 0) + widest_child.get(node, 0)
        costs = [FunctionCost(self._functions[n], own[n], total[n], largest_callee[n]) for n in total]
        return sorted(costs, key=lambda cost: (-cost.own, -cost.total, cost.function.name))

    def hottest_paths(self, profile: Profile, most: int) -> list[CallPath]:
        ends = heapq.nlargest(most, self._ends(profile).items(), key=lambda end: (end[1], -end[0]))
        return [
            CallPath(tuple(self._functions[number] for number in self._tree.path(node)), value)
            for node, value in ends
        ]

    def _ends(self, profile: Profile) -> dict[int, int]:
        ends: dict[int, int] = {}
        for call, value in profile.own.items():
            node = self._nodes[call]
            ends[node] = ends.get(node, 0) + value
        return ends


def outermost_nodes(tree: Tree) -> list[bool]:
    """By node, whether no node above it has its label.

    In depth-first order a subtree is a range, so one number per label says how far it is already covered.
    """
    parents, count = tree.parents, len(tree)
    sizes = [1] * count
    for node in range(count - 1, ROOT, -1):
        sizes[parents[node]] += sizes[node]
    in_order, next_free = [ROOT] * count, [1] * count
    for node in range(1, count):
        position = next_free[parents[node]]
        next_free[parents[node]] += sizes[node]
        in_order[position], next_free[node] = node, position + 1
    outermost, covered_until = [False] * count, dict[int, int]()
    for position, node in enumerate(in_order):
        if position >= covered_until.get(tree.labels[node], 0):
            outermost[node] = True
            covered_until[tree.labels[node]] = position + sizes[node]
    return outermost


@per_bundle
def function_tree(bundle: Bundle) -> FunctionTree:
    return FunctionTree(call_tree_of(bundle))
