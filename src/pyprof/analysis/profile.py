"""One metric of some processes, laid over the call tree."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from pyprof import progress
from pyprof.analysis.call_tree import CallTree, Code
from pyprof.analysis.metric import metric_reader
from pyprof.analysis.selection import Selection, selected_processes, selected_threads
from pyprof.bundle.model import Process, Thread
from pyprof.bundle.reader import Bundle, per_bundle
from pyprof.bundle.scope import Scope
from pyprof.descriptor import Unit


class Profile(NamedTuple):
    calls: CallTree
    own: Mapping[int, int]
    """By node of the call tree, the value of the stacks that end there."""
    by_code: Mapping[Code, int]
    native: Mapping[int, int]
    """The part of `own` that is native code's, and not the interpreter's beneath it."""

    @property
    def total(self) -> int:
        return sum(self.by_code.values())


def call_tree_of(bundle: Bundle, interpreter_frames: bool = False) -> CallTree:
    """A bundle's stacks are folded once, however many profiles are made of them."""
    return _call_tree(bundle, interpreter_frames)


@per_bundle
def _call_tree(bundle: Bundle, interpreter_frames: bool) -> CallTree:
    return CallTree(bundle.stacks, interpreter_frames)


def profile_of(bundle: Bundle, selection: Selection) -> Profile:
    if selection == Selection(processes=selection.processes):
        return _cpu_profile(bundle, frozenset(each.id for each in selected_processes(bundle, selection)))
    return laid_over(call_tree_of(bundle, selection.interpreter_frames), weights_of(bundle, selection))


@per_bundle
def _cpu_profile(bundle: Bundle, processes: frozenset[int]) -> Profile:
    """Many rules and sections ask for this one."""
    return laid_over(call_tree_of(bundle), weights_of(bundle, Selection(processes=processes)))


def profiles_by_thread(bundle: Bundle, selection: Selection) -> Iterator[tuple[Process, Thread, Profile]]:
    """Leaves out the threads that have no value."""
    weigh = metric_reader(bundle, selection.metric).weigh
    for thread in progress.each("adding up threads", selected_threads(bundle, selection)):
        process = bundle.process_by_id[thread.process]
        scope = selection.scope._replace(threads=frozenset({thread.id}))
        if stacks := _within(weigh(process, scope), scope):
            yield process, thread, laid_over(call_tree_of(bundle, selection.interpreter_frames), [stacks])


def unit_of(bundle: Bundle, selection: Selection) -> Unit:
    return metric_reader(bundle, selection.metric).metric.unit


def weights_of(bundle: Bundle, selection: Selection) -> list[Mapping[int, int]]:
    """For each selected process, the value of each stored stack."""
    weigh, scope = metric_reader(bundle, selection.metric).weigh, selection.scope
    return [_within(weigh(process, scope), scope) for process in selected_processes(bundle, selection)]


def _within(values: Mapping[int, int], scope: Scope) -> Mapping[int, int]:
    if scope.stacks is None:
        return values
    return {stack: value for stack, value in values.items() if stack in scope.stacks}


def laid_over(calls: CallTree, weights: list[Mapping[int, int]]) -> Profile:
    own: dict[int, int] = {}
    native: dict[int, int] = {}
    by_code, in_native = dict.fromkeys(Code, 0), Code.NATIVE
    numbers, nodes, codes = calls.numbers, calls.nodes, calls.codes
    for stacks in progress.each("adding up", weights):
        for stack, value in stacks.items():
            node, code = nodes[number := numbers[stack]], codes[number]
            own[node] = own.get(node, 0) + value
            by_code[code] += value
            if code is in_native:
                native[node] = native.get(node, 0) + value
    return Profile(calls, own, {code: value for code, value in by_code.items() if value}, native)
