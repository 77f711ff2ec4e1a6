"""A prefix tree of small integers, kept in flat arrays so that depth costs no recursion."""

from collections.abc import Iterable, Sequence

from pyprof import progress
from pyprof.bundle.columns import integers

ROOT = 0


class Tree:
    """A node's number is higher than its parent's, and no two siblings have the same label."""

    def __init__(self) -> None:
        self.parents = integers(1, ROOT)
        self.labels = integers(1, -1)
        self._children: dict[int, int] = {}

    def __len__(self) -> int:
        return len(self.parents)

    def child(self, parent: int, label: int) -> int:
        """Finds the node, or adds it."""
        new = len(self.parents)
        node = self._children.setdefault(label << 32 | parent, new)
        if node == new:
            self.parents.append(parent)
            self.labels.append(label)
        return node

    def close(self) -> None:
        """Frees what `child` needs, which is most of a tree's memory."""
        del self._children

    def add_relabelled(self, other: "Tree", ends: Iterable[int], labels: Sequence[int]) -> dict[int, int]:
        """Adds the paths to some nodes of another tree, with new labels. Gives each old node's new one."""
        nodes = {ROOT: ROOT}
        for node in progress.each("merging stacks", other.with_ancestors(ends)):
            nodes[node] = self.child(nodes[other.parents[node]], labels[other.labels[node]])
        return nodes

    def path(self, node: int) -> list[int]:
        """The labels down to a node, outermost first."""
        labels = []
        while node != ROOT:
            labels.append(self.labels[node])
            node = self.parents[node]
        return labels[::-1]

    def totals(self, own: Iterable[tuple[int, int]]) -> list[int]:
        """By node, its own values and those of all below it. `own` has pairs of node and value."""
        totals = [0] * len(self)
        for node, value in own:
            totals[node] += value
        for node in range(len(self) - 1, ROOT, -1):
            totals[self.parents[node]] += totals[node]
        return totals

    def with_ancestors(self, nodes: Iterable[int]) -> list[int]:
        """These nodes and all above them except the root, parents first."""
        parents, found, is_found = self.parents, [], bytearray(len(self))
        is_found[ROOT] = True
        for node in nodes:
            while not is_found[node]:
                is_found[node] = True
                found.append(node)
                node = parents[node]
        found.sort()
        return found
