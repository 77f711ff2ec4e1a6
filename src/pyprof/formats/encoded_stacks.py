"""Spells out whole stacks for the formats that repeat every frame, with no step per frame."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from pyprof.analysis.tree import ROOT, Tree


def encoded_stacks(
    tree: Tree, ends: Collection[int], codes: Sequence[bytes]
) -> Iterator[tuple[int, bytearray]]:
    """Each end with the codes of its labels, outermost first. The bytes are valid until the next one."""
    children = defaultdict(list)
    for node in reversed(tree.with_ancestors(ends)):
        children[tree.parents[node]].append(node)
    stack = bytearray()
    waiting = [(node, 0) for node in children[ROOT]]
    while waiting:
        node, callers_length = waiting.pop()
        stack[callers_length:] = codes[tree.labels[node]]
        if node in ends:
            yield node, stack
        if node in children:
            waiting += [(child, len(stack)) for child in children[node]]
