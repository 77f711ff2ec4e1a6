"""One metric of all the runs that are compared, laid over one tree of calls."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from pyprof.analysis.blame import Blame
from pyprof.analysis.code_names import is_library_or_wrapper
from pyprof.analysis.functions import outermost_nodes
from pyprof.analysis.matching import match
from pyprof.analysis.metric import metric_reader
from pyprof.analysis.noise import DEVIATIONS, Amount, Change
from pyprof.analysis.profile import call_tree_of
from pyprof.analysis.selection import Selection, selected_processes
from pyprof.analysis.shares import Shift, largest_shift
from pyprof.analysis.tree import ROOT, Tree
from pyprof.bundle.model import Function, is_unknown_time
from pyprof.bundle.reader import Bundle
from pyprof.bundle.scope import EVERYTHING
from pyprof.descriptor import Unit


class Run:
    """A recording, and the part of it to compare."""

    def __init__(self, bundle: Bundle, selection: Selection) -> None:
        self.bundle, self.selection = bundle, selection
        self.processes = selected_processes(bundle, selection)
        self.calls = call_tree_of(bundle, selection.interpreter_frames)

    def usual_metrics(self) -> list[str]:
        """CPU time and, if all of the recording is wanted, the memory metrics that it has."""
        is_whole = self.selection.scope == EVERYTHING
        return [
            name
            for name, metric in self.bundle.metrics.items()
            if (name == "cpu" or (is_whole and metric.unit is Unit.BYTES)) and not self.missed(name)
        ]

    def missed(self, metric: str) -> bool:
        return metric_reader(self.bundle, metric).missed(self.processes)


Side = Sequence[Run]


@dataclass(frozen=True)
class FunctionChange:
    function: Function
    own: Change
    total: Change
    callees: Change
    charged: Change
    """With the library code beneath it, but without the program's own."""
    depth: int
    """The fewest callers that it ever has."""


class _Tally:
    """Amounts by node of the tree, or by function."""

    def __init__(self) -> None:
        self.values, self.variances = Counter[int](), Counter[int]()

    def add(self, key: int, value: int, variance: int) -> None:
        self.values[key] += value
        self.variances[key] += variance

    def __getitem__(self, key: int) -> Amount:
        return Amount(self.values[key], self.variances[key])


class _Weighed:
    """One run. Its stacks are added to the tree, and `numbers` gives their functions' labels there."""

    def __init__(self, run: Run, metric: str, tree: Tree, numbers: Mapping[Function, int]) -> None:
        calls, reader = run.calls, metric_reader(run.bundle, metric)
        scale = run.bundle.recording.interval_ns if reader.metric.unit is Unit.SAMPLES else 1
        self.least, self.largest_grain = reader.least_change, 0.0
        stacks = _Tally()
        for process in run.processes:
            for stack, value in reader.weigh(process, run.selection.scope).items():
                grain = reader.grain(process, stack)
                self.largest_grain = max(self.largest_grain, grain)
                stacks.add(stack, value * scale, round(abs(value) * scale * grain))
        labels = [numbers[frame.function] for frame in calls.frames]
        nodes = tree.add_relabelled(calls.tree, (calls.folded[stack][0] for stack in stacks.values), labels)
        blame = Blame(calls, is_library_or_wrapper)
        self.own, self.charged = _Tally(), _Tally()
        for stack in stacks.values:
            self.own.add(nodes[calls.folded[stack][0]], *stacks[stack])
            self.charged.add(numbers[blame.frame(stack).function], *stacks[stack])

    def add_up(self, tree: Tree, outermost: Sequence[int]) -> None:
        """Once the tree has the stacks of every run."""
        self.below, self.function_own, self.function_total = _Tally(), _Tally(), _Tally()
        for node in self.own.values:
            self.below.add(node, *self.own[node])
            self.function_own.add(tree.labels[node], *self.own[node])
        for node in reversed(tree.with_ancestors(self.own.values)):
            self.below.add(tree.parents[node], *self.below[node])
            if outermost[node]:
                self.function_total.add(tree.labels[node], *self.below[node])

    def callees(self, function: int) -> Amount:
        total, own = self.function_total[function], self.function_own[function]
        return Amount(total.value - own.value, total.variance - own.variance)


class Difference:
    def __init__(self, before: Side, after: Side, metric: str) -> None:
        self.metric, self.title, self.unit, _ = metric_reader(before[0].bundle, metric).metric
        matched = match(_functions(before), _functions(after), is_library_or_wrapper)
        self.functions: Sequence[Function] = matched.functions
        """What the tree's labels stand for."""
        self.tree = Tree()
        self._sides = (
            [_Weighed(run, metric, self.tree, matched.before) for run in before],
            [_Weighed(run, metric, self.tree, matched.after) for run in after],
        )
        runs, outermost = [*self._sides[0], *self._sides[1]], outermost_nodes(self.tree)
        for run in runs:
            run.add_up(self.tree, outermost)
        self.largest_grain = max(run.largest_grain for run in runs)
        self._least = max(run.least for run in runs)
        if self.unit is Unit.SAMPLES:
            self._least = round(DEVIATIONS * self.largest_grain)
        self._unknown = {label for label, each in enumerate(self.functions) if is_unknown_time(each)}
        old, new = (
            [Amount(sum(run.function_own.values[label] for label in self._unknown)) for run in side]
            for side in self._sides
        )
        self._unknown_growth = Change.of(old, new).growth
        self.changes = [self._function_change(*each) for each in self._least_depths().items()]

    def amounts_at(self, node: int) -> tuple[list[Amount], list[Amount]]:
        """Of each run, with the callees."""
        return [run.below[node] for run in self._sides[0]], [run.below[node] for run in self._sides[1]]

    def change_at(self, node: int) -> Change:
        change = Change.of(*self.amounts_at(node), self._least)
        return change if node == ROOT else self._beyond_unknown(change, self.tree.labels[node])

    def _beyond_unknown(self, change: Change, function: int) -> Change:
        """Time that has no stack on one side may have one on the other, and that is no change."""
        if function in self._unknown:
            return change._replace(noise=math.inf)
        may_be_moved = change.growth * self._unknown_growth < 0
        return change._replace(noise=change.noise + abs(self._unknown_growth)) if may_be_moved else change

    def own_values(self, side: int) -> Mapping[int, int]:
        """By node and without the callees, the sum of a side's runs."""
        return sum((run.own.values for run in self._sides[side]), Counter[int]())

    @property
    def shift(self) -> Shift | None:
        if self.metric != "cpu":
            return None
        shift = largest_shift(*self.charged_by_run)
        is_clear = shift and shift.growth * self.change_at(ROOT).before > -self._unknown_growth
        return shift if is_clear else None

    @cached_property
    def charged_by_run(self) -> Sequence[Sequence[Mapping[int, Amount]]]:
        """For each side and run, what is charged to each function."""
        holders = self._holders()
        return [[self._charged_to(holders, run) for run in side] for side in self._sides]

    def _holders(self) -> Mapping[int, int]:
        """For each lambda and comprehension, the function that it is written in. They grow together."""
        labels = {(each.name, each.file): label for label, each in enumerate(self.functions)}
        return {
            label: labels.get((each.name.partition(".<locals>.<")[0], each.file), label)
            for label, each in enumerate(self.functions)
            if ".<locals>.<" in each.name
        }

    def _charged_to(self, holders: Mapping[int, int], run: _Weighed) -> Mapping[int, Amount]:
        tally = _Tally()
        for function in run.charged.values.keys() - self._unknown:
            tally.add(holders.get(function, function), *run.charged[function])
        return {function: tally[function] for function in tally.values}

    def _least_depths(self) -> dict[int, int]:
        depths, least = [0], dict[int, int]()
        for parent, label in zip(self.tree.parents[1:], self.tree.labels[1:], strict=True):
            depths.append(depths[parent] + 1)
            least[label] = min(depths[-1], least.get(label, depths[-1]))
        return least

    def _function_change(self, function: int, depth: int) -> FunctionChange:
        def change(amount: Callable[[_Weighed], Amount]) -> Change:
            old, new = (list(map(amount, side)) for side in self._sides)
            return self._beyond_unknown(Change.of(old, new, self._least), function)

        charged, total = (
            change(lambda run: run.charged[function]),
            change(lambda run: run.function_total[function]),
        )
        if self.unit is Unit.BYTES:  # Or nearly all would be operator new's own.
            own = charged
            callees = Change(total.before - own.before, total.after - own.after, total.noise)
        else:
            own, callees = (
                change(lambda run: run.function_own[function]),
                change(lambda run: run.callees(function)),
            )
        return FunctionChange(self.functions[function], own, total, callees, charged, depth)


def _functions(side: Side) -> Iterable[Function]:
    return dict.fromkeys(frame.function for run in side for frame in run.calls.frames)
