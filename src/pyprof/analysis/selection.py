"""Which part of a bundle to look at, and how."""

import bisect
import itertools
from collections.abc import Sequence
from typing import NamedTuple

from pyprof.bundle.model import Function, Kind, Process, Thread
from pyprof.bundle.reader import Bundle
from pyprof.bundle.scope import EVERYTHING, Scope
from pyprof.errors import PyprofError
from pyprof.text import printable


class Selection(NamedTuple):
    metric: str = "cpu"
    processes: frozenset[int] | None = None
    """Process IDs. None: all."""
    interpreter_frames: bool = False
    """Whether to show the interpreter's plumbing, which is otherwise folded away."""
    scope: Scope = EVERYTHING
    lines: bool = False
    """Whether the formats that draw a frame per function draw one per line instead."""


WHOLE = Selection()


def selected_processes(bundle: Bundle, selection: Selection) -> list[Process]:
    if selection.processes is None:
        return list(bundle.processes)
    if len(selection.processes) == 1 and (only := bundle.process_by_id.get(min(selection.processes))):
        return [only]
    if unknown := selection.processes - bundle.process_by_id.keys():
        raise PyprofError(
            f"{printable(str(bundle.path))} has no process {min(unknown)}. "
            "Its processes are listed by: pyprof export BUNDLE --format json"
        )
    return [process for process in bundle.processes if process.id in selection.processes]


def selected_threads(bundle: Bundle, selection: Selection) -> list[Thread]:
    processes = {process.id for process in selected_processes(bundle, selection)}
    return [
        thread
        for thread in bundle.threads
        if thread.process in processes and selection.scope.has_thread(thread.id)
    ]


def functions_of(bundle: Bundle) -> Sequence[Function]:
    return bundle.stacks.table.functions


def stacks_through(bundle: Bundle, functions: set[Function]) -> frozenset[int]:
    """The stacks that hold any of some functions."""
    stacks, table, places = bundle.stacks, bundle.stacks.table, bundle.stacks.places
    has_python = any(function.kind is Kind.PYTHON for function in functions)
    candidates = enumerate(table.functions) if has_python else table.beside_python()
    if not (wanted := {number for number, function in candidates if function in functions}):
        return frozenset()
    is_there = bytearray(len(places.ids))
    for at, frame in enumerate(places.frames):
        if table.function_of[frame] in wanted:
            is_there[bisect.bisect(places.starts, at) - 1] = True
    holds = bytearray(1)
    for parent, place in zip(stacks.parents[1:], stacks.place_of[1:], strict=True):
        holds.append(holds[parent] or is_there[place])
    return frozenset(itertools.compress(stacks.ids, holds))
