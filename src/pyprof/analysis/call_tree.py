"""A bundle's stacks as they are shown: equal ones merged, and the interpreter's plumbing folded away."""

from array import array
from enum import IntEnum, auto

from pyprof import progress
from pyprof.analysis.plumbing import Part, part_of
from pyprof.analysis.tree import ROOT, Tree
from pyprof.bundle.columns import Computed, integers
from pyprof.bundle.model import Frame, Function, Kind, Marker
from pyprof.bundle.stacks import ById, Stacks

STARTING_UP = Frame(Function(Kind.MARKER, "[interpreter start-up]"))
SHUTTING_DOWN = Frame(Function(Kind.MARKER, "[interpreter shutdown]"))
INTERPRETER = Frame(Function(Kind.MARKER, "[interpreter]"))
"""Stands for any other stack of nothing but plumbing, as while the script is compiled or a thread ends."""
NO_FRAMES = Frame(Function(Kind.MARKER, "[no frames]"))
COLLECTING = Function(Kind.MARKER, Marker.COLLECTING.value)

OWN_WORK = Function(Kind.MARKER, Marker.OWN_WORK.value)


class Code(IntEnum):
    """What kind of code was running."""

    PYTHON = auto()
    BUILT_IN = auto()
    NATIVE = auto()
    KERNEL = auto()
    UNKNOWN = auto()
    PYPROF = auto()


_CODE_OF_KIND = {
    Kind.PYTHON: Code.PYTHON,
    Kind.NATIVE: Code.NATIVE,
    Kind.KERNEL: Code.KERNEL,
    Kind.MARKER: Code.UNKNOWN,
}
_CODE_OF_MARKER = {COLLECTING: Code.BUILT_IN, OWN_WORK: Code.PYPROF}


FoldedStack = tuple[int, int, Code]
"""Where a stored stack ends up: its node, its settled node, and the code that was running.

The settled node is the part that stays if a Python frame comes next; the rest was only leading there.
"""


class CallTree:
    """Each stored stack is folded once, in one step from its parent, whatever its depth."""

    def __init__(self, stacks: Stacks, interpreter_frames: bool = False) -> None:
        self.tree, self._stored = Tree(), stacks.table
        self.function_of = integers()
        """By label, the number of its function."""
        self._markers: dict[Frame, int] = {}
        self._parts: list[Part] = []
        self._codes: list[Code] = []
        self._interpreter = self.tree.child(ROOT, self._label(INTERPRETER))
        no_frames = self.tree.child(ROOT, self._label(NO_FRAMES))
        self._first_stored = first = len(self.function_of)
        self._label_stored(interpreter_frames)
        self.nodes, self.codes = nodes, codes = self._fold(stacks)
        """By the number of a stored stack, which `numbers` gives for its id."""
        self.nodes[0], self.numbers = no_frames, stacks.numbers.of
        self.tree.close()
        self.folded = ById(stacks.ids, stacks.numbers, lambda number: (nodes[number], codes[number]))
        """The same two, by its id."""
        at_label = {label: marker for marker, label in self._markers.items()}
        stored_frame, stored_function = stacks.table.frames.item, stacks.table.functions.item
        self.frames = Computed(len(self.function_of), lambda at: at_label.get(at) or stored_frame(at - first))
        """What the tree's labels stand for."""
        added = {self.function_of[label]: marker.function for label, marker in at_label.items()}
        self.functions = Computed(
            len(stacks.table.kinds) + len(added), lambda at: added.get(at) or stored_function(at)
        )

    def frame(self, node: int) -> Frame:
        return self.frames.item(self.tree.labels[node])

    def markers(self) -> set[int]:
        """The numbers of the functions that are not code."""
        stored = self._stored.kinds
        return {n for n in range(len(self.functions)) if n >= len(stored) or stored[n] is Kind.MARKER}

    def _label(self, marker: Frame) -> int:
        if marker not in self._markers:
            self.function_of.append(len(self._stored.functions) + len(self._markers))
            self._markers[marker] = len(self._parts)
            self._parts.append(Part.OTHER)
            self._codes.append(Code.UNKNOWN)
        return self._markers[marker]

    def _label_stored(self, interpreter_frames: bool) -> None:
        table = self._stored
        parts = [Part.OTHER if interpreter_frames else Part.PYTHON] * len(table.functions)
        codes = [Code.PYTHON] * len(table.functions)
        for number, function in table.beside_python():
            parts[number] = Part.OTHER if interpreter_frames else part_of(function)
            codes[number] = _CODE_OF_MARKER.get(function) or _CODE_OF_KIND[function.kind]
        self.function_of += table.function_of
        self._parts += map(parts.__getitem__, table.function_of)
        self._codes += map(codes.__getitem__, table.function_of)

    def _fold(self, stacks: Stacks) -> "tuple[array[int], list[Code]]":
        """The two commonest steps are taken in place, since this loop runs for every stored stack."""
        count, labels, starts = len(stacks.ids), stacks.places.frames, stacks.places.starts
        nodes, settled_nodes, codes = integers(count, ROOT), integers(count, ROOT), [Code.UNKNOWN] * count
        parts, child, first, number = self._parts, self.tree.child, self._first_stored, 0
        python, plumbing, in_python = Part.PYTHON, Part.PLUMBING, Code.PYTHON
        with progress.step("folding stacks", count, lambda: number):
            for number, parent, place in zip(
                range(1, count), stacks.parents[1:], stacks.place_of[1:], strict=True
            ):
                node, settled, code = nodes[parent], settled_nodes[parent], codes[parent]
                at, end = starts[place], starts[place + 1]
                while at < end:
                    if (part := parts[label := labels[at] + first]) is python:
                        node = settled = child(settled, label)
                        code = in_python
                    elif part is not plumbing or code is not in_python:
                        node, settled, code = self._step((node, settled, code), label)
                    at += 1
                nodes[number], settled_nodes[number], codes[number] = node, settled, code
        return nodes, codes

    def _step(self, folded: FoldedStack, label: int) -> FoldedStack:
        node, settled, code = folded
        part = self._parts[label]
        if part is not Part.OTHER and part is not Part.START_UP:
            return self._step_in_interpreter(folded, label, part)
        node = self.tree.child(ROOT if node == self._interpreter else node, label)
        if (running := self._codes[label]) is Code.BUILT_IN:
            return node, node, running
        if code is Code.PYPROF or running is Code.PYPROF:
            return node, node, Code.PYPROF
        starting = part is Part.START_UP and settled == ROOT and code is not Code.BUILT_IN
        return node, ROOT if starting else node, running

    def _step_in_interpreter(self, folded: FoldedStack, label: int, part: Part) -> FoldedStack:
        """Of a run of the interpreter's frames, only the first built-in and the collector are kept."""
        node, settled, code = folded
        if part in (Part.INITIALISING, Part.FINALISING):
            label = self._label(STARTING_UP if part is Part.INITIALISING else SHUTTING_DOWN)
            if settled == ROOT or self.tree.labels[settled] != label:
                settled = self.tree.child(settled, label)
            return settled, settled, Code.PYTHON
        if part is Part.MAIN and settled == ROOT:
            return self.tree.child(ROOT, self._label(SHUTTING_DOWN)), ROOT, Code.PYTHON
        if part in (Part.MAIN, Part.RUNNING_FILE):
            part = Part.PLUMBING
        if code is Code.BUILT_IN:
            if part is not Part.COLLECTOR or self._parts[self.tree.labels[node]] is Part.COLLECTOR:
                return folded
        elif part is Part.PLUMBING:
            return settled or self._interpreter, settled, Code.PYTHON
        else:
            node = settled
        node = self.tree.child(node, label)
        return node, settled if part is Part.BUILT_IN else node, Code.BUILT_IN
