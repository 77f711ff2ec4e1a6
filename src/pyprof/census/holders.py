"""Chooses the objects to name. Every dominator keeps something alive, but the user knows only some."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from pyprof.census.layout import HolderNode
from pyprof.census.paths import NO_VARIABLE, Path, Paths

_EXPLAINED_SHARE = 0.8
"""If an object's attributes have this much of its bytes, they are named in its place."""


class Choice(NamedTuple):
    node: int
    path: Path
    size_bytes: int
    inside: "list[Choice]"
    """The names that lie within it, as those of a container's items do."""


def choose(paths: Paths, weights: Mapping[int, int], parents: Mapping[int, int]) -> list[Choice]:
    """From a shallow tree of nodes, each with its weight, in which that of its children is included."""
    children = defaultdict(list)
    for node, parent in parents.items():
        children[parent].append(node)

    def within(node: int) -> list[Choice]:
        return [choice for child in children[node] for choice in at(child)]

    def at(node: int) -> list[Choice]:
        path, inside = paths.of(node), within(node)
        if not path.is_name:
            return inside
        if node in NO_VARIABLE:
            return [*inside, Choice(node, path, weights[node] - total_bytes(inside), [])]
        attributes = (each for each in inside if each.path.items == path.items)
        if total_bytes(attributes) >= _EXPLAINED_SHARE * weights[node]:
            return inside
        return [Choice(node, path, weights[node], inside)]

    return within(HolderNode.ROOT)


def total_bytes(choices: Iterable[Choice]) -> int:
    return sum(choice.size_bytes for choice in choices)
