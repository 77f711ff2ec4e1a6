"""A bundle's stacks as they are shown: equal ones merged, and the interpreter's plumbing folded away."""

from enum import IntEnum, auto

from pyprof import progress
from pyprof.analysis.plumbing import Part, part_of
from pyprof.analysis.tree import ROOT, Tree
from pyprof.bundle.contents import NO_STACK, Stacks
from pyprof.bundle.model import Frame, Function, Kind, Marker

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


FoldedStack = tuple[int, int, Code]
"""Where a stored stack ends up: its node, its settled node, and the code that was running.

The settled node is the part that stays if a Python frame comes next; the rest was only leading there.
"""


class CallTree:
    """Each stored stack is folded once, in one step from its parent, whatever its depth."""

    def __init__(self, stacks: Stacks, interpreter_frames: bool = False) -> None:
        self.tree = Tree()
        self.frames: list[Frame] = []
        """What the tree's labels stand for."""
        self._labels: dict[Frame, int] = {}
        self._parts: list[Part] = []
        self._part_of_function: dict[Function, Part] = {}
        self._interpreter_frames = interpreter_frames
        self._interpreter = self.tree.child(ROOT, self._label(INTERPRETER))
        no_frames = self.tree.child(ROOT, self._label(NO_FRAMES))
        self.folded = self._fold(stacks)
        """By the id of a stored stack."""
        self.folded[NO_STACK] = no_frames, ROOT, Code.UNKNOWN

    def frame(self, node: int) -> Frame:
        return self.frames[self.tree.labels[node]]

    def _label(self, frame: Frame) -> int:
        label = self._labels.setdefault(frame, len(self.frames))
        if label == len(self.frames):
            if (part := self._part_of_function.get(frame.function)) is None:
                part = Part.OTHER if self._interpreter_frames else part_of(frame.function)
                self._part_of_function[frame.function] = part
            self.frames.append(frame)
            self._parts.append(part)
        return label

    def _fold(self, stacks: Stacks) -> dict[int, FoldedStack]:
        """The two commonest steps are taken in place, since this loop runs for every stored stack."""
        labels_at = {
            location: tuple(map(self._label, frames)) for location, frames in stacks.locations.items()
        }
        folded_stacks = {NO_STACK: (ROOT, ROOT, Code.UNKNOWN)}
        parts, child = self._parts, self.tree.child
        python, plumbing, in_python = Part.PYTHON, Part.PLUMBING, Code.PYTHON
        for stack, (parent, location) in progress.each("folding stacks", stacks.nodes.items()):
            folded = folded_stacks[parent]
            for label in labels_at[location]:
                if parts[label] is python:
                    node = child(folded[1], label)
                    folded = node, node, in_python
                elif parts[label] is not plumbing or folded[2] is not in_python:
                    folded = self._step(folded, label)
            folded_stacks[stack] = folded
        return folded_stacks

    def _step(self, folded: FoldedStack, label: int) -> FoldedStack:
        node, settled, code = folded
        part = self._parts[label]
        if part is not Part.OTHER and part is not Part.START_UP:
            return self._step_in_interpreter(folded, label, part)
        node = self.tree.child(ROOT if node == self._interpreter else node, label)
        if self.frames[label].function == COLLECTING:
            return node, node, Code.BUILT_IN
        if code is Code.PYPROF or self.frames[label].function == OWN_WORK:
            return node, node, Code.PYPROF
        starting = part is Part.START_UP and settled == ROOT and code is not Code.BUILT_IN
        return node, ROOT if starting else node, _CODE_OF_KIND[self.frames[label].function.kind]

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
