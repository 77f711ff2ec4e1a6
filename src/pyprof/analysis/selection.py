"""Which part of a bundle to look at, and how."""

from typing import NamedTuple

from pyprof.bundle.model import Function, Process, Thread
from pyprof.bundle.reader import Bundle, per_bundle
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


@per_bundle
def functions_of(bundle: Bundle) -> frozenset[Function]:
    return frozenset(frame.function for frames in bundle.stacks.locations.values() for frame in frames)


def stacks_through(bundle: Bundle, functions: set[Function]) -> frozenset[int]:
    """The stacks that hold any of some functions."""
    stacks = bundle.stacks
    locations = {
        location
        for location, frames in stacks.locations.items()
        if any(frame.function in functions for frame in frames)
    }
    found: set[int] = set()
    for stack, (parent, location) in stacks.nodes.items():
        if location in locations or parent in found:
            found.add(stack)
    return frozenset(found)
