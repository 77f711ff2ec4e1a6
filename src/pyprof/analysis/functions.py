"""A profile by function: own and total values, and the hottest call paths."""

import heapq
from collections.abc import Iterable
from typing import NamedTuple

from pyprof.analysis.call_tree import CallTree
from pyprof.analysis.profile import Profile, call_tree_of
from pyprof.analysis.tree import ROOT, Tree
from pyprof.bundle.columns import integers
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
        self._functions, number_at = calls.functions, calls.function_of
        self._tree = tree = Tree()
        self._nodes = nodes = integers(1, ROOT)
        """By node of the call tree."""
        for caller, label in zip(calls.tree.parents[1:], calls.tree.labels[1:], strict=True):
            parent, function = nodes[caller], number_at[label]
            nodes.append(parent if tree.labels[parent] == function else tree.child(parent, function))
        tree.close()
        self._outermost = outermost_nodes(tree)
        self._markers = calls.markers()

    def costs(self, profile: Profile, least: float = 0) -> list[FunctionCost]:
        """Every function that is in a stack of the profile, by falling own value.

        One whose total is under `least` is left out, unless it is a marker or would be the first.
        """
        parents, labels, outermost = self._tree.parents, self._tree.labels, self._outermost
        below, widest_child = [0] * len(parents), [0] * len(parents)
        own, total, largest_callee = ([0] * len(self._functions) for _ in range(3))
        for call, value in profile.own.items():
            below[node := self._nodes[call]] += value
            own[labels[node]] += value
        found, is_found = integers(), bytearray(len(own))
        for node in reversed(self._tree.with_ancestors(map(self._nodes.__getitem__, profile.own))):
            value, parent = below[node], parents[node]
            below[parent] += value
            if value > widest_child[parent]:
                widest_child[parent] = value
            if outermost[node]:
                if not is_found[function := labels[node]]:
                    is_found[function] = True
                    found.append(function)
                total[function] += value
                largest_callee[function] += widest_child[node]
        kept: Iterable[int] = found
        if least and found:
            most = max((own[n], total[n]) for n in found)
            first = min(
                (n for n in found if (own[n], total[n]) == most), key=lambda n: self._functions[n].name
            )
            kept = (n for n in found if total[n] >= least or n == first or n in self._markers)
        costs = [FunctionCost(self._functions[n], own[n], total[n], largest_callee[n]) for n in kept]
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


def outermost_nodes(tree: Tree) -> bytearray:
    """By node, whether no node above it has its label.

    In depth-first order a subtree is a range, so one number per label says how far it is already covered.
    """
    parents, count = tree.parents, len(tree)
    sizes = integers(count, 1)
    for node in range(count - 1, ROOT, -1):
        sizes[parents[node]] += sizes[node]
    in_order, next_free = integers(count, ROOT), integers(count, 1)
    for node in range(1, count):
        position = next_free[parents[node]]
        next_free[parents[node]] += sizes[node]
        in_order[position], next_free[node] = node, position + 1
    outermost, covered_until = bytearray(count), integers(max(tree.labels) + 2)
    for position, node in enumerate(in_order):
        if position >= covered_until[tree.labels[node]]:
            outermost[node] = True
            covered_until[tree.labels[node]] = position + sizes[node]
    return outermost


@per_bundle
def function_tree(bundle: Bundle) -> FunctionTree:
    return FunctionTree(call_tree_of(bundle))
