"""Sorts samples into imports, the interpreter's start-up, its shutdown, and the rest."""

import os
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from pyprof.analysis import code_names
from pyprof.analysis.call_tree import SHUTTING_DOWN, STARTING_UP
from pyprof.analysis.ownership import ownership_of
from pyprof.analysis.profile import call_tree_of, profile_of
from pyprof.analysis.selection import Selection
from pyprof.analysis.tree import ROOT
from pyprof.bundle.model import Frame, Function, Kind
from pyprof.bundle.reader import Bundle, per_bundle

_DEEPEST = 32


class Stage(Enum):
    RUNNING = auto()
    STARTING = auto()
    IMPORTING = auto()
    ENDING = auto()


class _Position(NamedTuple):
    stage: Stage = Stage.RUNNING
    line: Frame | None = None
    """The program's innermost line; where it has none, the line that began the import."""
    is_own: bool = False
    modules: tuple[str, ...] = ()
    awaits_module: bool = False


@dataclass
class Imported:
    """A module with all that it imports. At the top of the tree, a line that imports."""

    samples: int = 0
    modules: dict[str, "Imported"] = field(default_factory=dict)

    def costliest(self) -> list[tuple[str, "Imported"]]:
        return sorted(self.modules.items(), key=lambda item: -item[1].samples)


class Stages(NamedTuple):
    samples: Counter[Stage]
    lines: list[tuple[Frame | None, Imported]]
    """The costliest first."""


class _Positions:
    """By node of the call tree. Each is found once, in one step from its parent."""

    def __init__(self, bundle: Bundle) -> None:
        self._calls, self._is_own = call_tree_of(bundle), ownership_of(bundle).is_own
        self._known = {ROOT: _Position()}
        self._steps: dict[Hashable, _Position] = {}
        begins = [
            function.kind is Kind.MARKER or function.name == "_find_and_load"
            for function in self._calls.functions
        ]
        function_of = self._calls.function_of
        self.may_be_staged = staged = [False]
        """By node. The others are plainly running, which saves working out where."""
        for parent, label in zip(self._calls.tree.parents[1:], self._calls.tree.labels[1:], strict=True):
            staged.append(staged[parent] or begins[function_of[label]])

    def of(self, node: int) -> _Position:
        tree, unseen = self._calls.tree, []
        while node not in self._known:
            unseen.append(node)
            node = tree.parents[node]
        position = self._known[node]
        for node in reversed(unseen):
            key = id(position), tree.labels[node]  # Every position is kept, and is slow to hash.
            if key not in self._steps:
                self._steps[key] = self._step(position, self._calls.frame(node))
            position = self._known[node] = self._steps[key]
        return position

    def _step(self, position: _Position, frame: Frame) -> _Position:
        function = frame.function
        if frame == STARTING_UP or position.stage is Stage.STARTING:
            return position if position.stage is Stage.STARTING else _Position(Stage.STARTING)
        if frame == SHUTTING_DOWN:
            return _Position(Stage.ENDING)
        if function.kind is Kind.PYTHON and self._is_own(function):
            # What the program's own modules do as they load is theirs, like any other work.
            return _Position(Stage.RUNNING, frame, is_own=True)
        if function.name == "_find_and_load" and "importlib" in (function.file or ""):
            return position._replace(stage=Stage.IMPORTING, awaits_module=True)
        if position.awaits_module and (module := _module_run_by(function)):
            return position._replace(modules=(*position.modules, module)[:_DEEPEST], awaits_module=False)
        if position.stage is Stage.RUNNING and not position.is_own and function.kind is Kind.PYTHON:
            return position if "importlib" in (function.file or "") else _Position(line=frame)
        return position


def _module_run_by(function: Function) -> str | None:
    """The module whose body this is, or in whose extension it is."""
    if function.kind is Kind.PYTHON and function.name == "<module>":
        path = function.file or ""
    elif function.image and (".cpython-" in function.image.path or ".abi3." in function.image.path):
        path = function.image.path
    else:
        return None
    if (inside := code_names.in_library(path)) is None:
        return None
    folder, file = os.path.split(inside)
    return os.path.join(folder, file.partition(".")[0]).removesuffix("/__init__").replace("/", ".")


@per_bundle
def _positions_of(bundle: Bundle) -> _Positions:
    return _Positions(bundle)


@per_bundle
def stages_of(bundle: Bundle, selection: Selection) -> Stages:
    positions, totals = _positions_of(bundle), Counter[Stage]()
    lines: dict[Frame | None, Imported] = {}
    profile = profile_of(bundle, selection)
    staged = {node: samples for node, samples in profile.own.items() if positions.may_be_staged[node]}
    totals[Stage.RUNNING] = profile.total - sum(staged.values())
    for node, samples in staged.items():
        position = positions.of(node)
        totals[position.stage] += samples
        if position.stage is Stage.IMPORTING:
            imported = lines.setdefault(position.line, Imported())
            imported.samples += samples
            for module in position.modules:
                imported = imported.modules.setdefault(module, Imported())
                imported.samples += samples
    return Stages(totals, sorted(lines.items(), key=lambda item: -item[1].samples))


def is_seen_in_use(bundle: Bundle, package: str) -> bool:
    """Whether any stack of the recording has a package's code, other than while it is imported or freed."""
    calls, positions = call_tree_of(bundle), _positions_of(bundle)
    labels = {
        label
        for label, (function, _) in enumerate(calls.frames)
        if function.kind is not Kind.MARKER and code_names.package(function) == package
    }
    nodes = (node for node, label in enumerate(calls.tree.labels) if node != ROOT and label in labels)
    return any(positions.of(node).stage is Stage.RUNNING for node in nodes)
