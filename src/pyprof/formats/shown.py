"""Stacks as the export formats show them: their tree, and their frames' names and places."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence

from pyprof import progress
from pyprof.analysis.call_tree import CallTree
from pyprof.analysis.profile import Profile
from pyprof.analysis.tree import ROOT, Tree
from pyprof.bundle.model import Frame, Function, Kind, Process, Thread
from pyprof.text import printable


class ShownTree:
    def __init__(self, calls: CallTree, lines: bool, hides: Callable[[Function], bool] | None = None) -> None:
        """What a function that it `hides` calls is shown as outermost."""
        self._folded = calls.folded
        numbers: dict[Frame, int] = {}
        labels = [
            numbers.setdefault(frame if lines else Frame(frame.function), len(numbers))
            for frame in calls.frames
        ]
        self.frames = list(numbers)
        """What the tree's labels stand for."""
        self.tree = Tree()
        self.nodes = nodes = [ROOT]
        """By node of the call tree."""
        with progress.step("merging stacks", len(calls.tree), nodes.__len__):
            for parent, label in zip(calls.tree.parents[1:], calls.tree.labels[1:], strict=True):
                if hides and parent != ROOT and hides(calls.frame(parent).function):
                    parent = ROOT
                nodes.append(self.tree.child(nodes[parent], labels[label]))

    def node_of(self, stack: int) -> int:
        return self.nodes[self._folded[stack][0]]

    def own(self, profile: Profile) -> Counter[int]:
        own: Counter[int] = Counter()
        for node, value in profile.own.items():
            own[self.nodes[node]] += value
        return own


def function_name(function: Function) -> str:
    return printable(function.name or "[unnamed]") + "_[k]" * (function.kind is Kind.KERNEL)


def frame_name(frame: Frame) -> str:
    function, line = frame
    if function.file is None or line is None:
        return function_name(function)
    return f"{function_name(function)} ({printable(os.path.basename(function.file))}:{line})"


def frame_place(frame: Frame) -> tuple[str, int | None]:
    """The source file and line or, without them, the ELF file. The path is empty if neither is known."""
    function, line = frame
    if function.file is not None:
        return printable(function.file), line or function.first_line
    return printable(function.image.path) if function.image else "", None


def place_text(frame: Frame) -> str:
    path, line = frame_place(frame)
    return f"{path}:{line}" if line else path


def thread_title(process: Process, thread: Thread) -> str:
    return printable(f"{process.name} (pid {process.pid}), thread {thread.name} (tid {thread.tid})")


def encoded_stacks(
    tree: Tree, ends: Collection[int], codes: Sequence[bytes], sort: bool = False
) -> Iterator[tuple[int, bytearray]]:
    """Each end with the codes of its labels, outermost first. The bytes are valid until the next one.

    Stacks share their callers' bytes, so there is no step per frame. With `sort`, siblings go by label.
    """
    children, nodes = defaultdict(list), tree.with_ancestors(ends)
    for node in reversed(sorted(nodes, key=tree.labels.__getitem__) if sort else nodes):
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
