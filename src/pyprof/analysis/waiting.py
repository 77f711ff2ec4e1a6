"""The time in which threads did not run: for what, where, and behind whom."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping

from pyprof.analysis.call_tree import COLLECTING, CallTree
from pyprof.analysis.tree import ROOT
from pyprof.bundle.contents import Waited
from pyprof.bundle.model import Frame, Function, Kind, Process, Reason
from pyprof.bundle.reader import Bundle


def by_reason(waits: Iterable[Waited]) -> Counter[Reason]:
    time_ns: Counter[Reason] = Counter()
    for waited in waits:
        time_ns[waited.reason] += waited.time_ns
    return time_ns


def in_samples(time_ns: Mapping[int, int], interval_ns: int) -> Counter[int]:
    """Each remainder is carried on, so that the total is right however short the times are."""
    samples: Counter[int] = Counter()
    carried_ns = interval_ns // 2
    for key in sorted(time_ns):
        samples[key], carried_ns = divmod(time_ns[key] + carried_ns, interval_ns)
    return +samples


class Blame:
    """Picks the frame of a stack that a person would go and look at."""

    def __init__(self, calls: CallTree, is_library: Callable[[Function], bool]) -> None:
        self._calls = calls
        self._ranks = [
            0
            if function.kind is Kind.MARKER
            else 1 + (function.kind is Kind.PYTHON) + 2 * (not is_library(function))
            for function, _ in calls.frames
        ]
        self._blamed = {ROOT: ROOT}

    def frame(self, stack: int) -> Frame:
        """The innermost of the program's own Python; else of its own native code; else of any Python."""
        tree, blamed = self._calls.tree, self._blamed
        leaf = node = self._calls.places[stack][0]
        unseen = []
        while node not in blamed:
            unseen.append(node)
            node = tree.parents[node]
        for node in reversed(unseen):
            above = blamed[tree.parents[node]]
            wins = above == ROOT or self._ranks[tree.labels[node]] >= self._ranks[tree.labels[above]]
            blamed[node] = node if wins else above
        return self._calls.frame(blamed[leaf])


class Collecting:
    """CPU time in CPython's garbage collector."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle
        marks = {
            place for place, frames in bundle.stacks.locations.items() if frames[0].function == COLLECTING
        }
        self._stacks: set[int] = set()
        for stack, (parent, location) in bundle.stacks.nodes.items():
            if location in marks or parent in self._stacks:
                self._stacks.add(stack)

    def time_ns(self, process: Process) -> int | None:
        """None for a process in which it was not looked for."""
        if process.sampler != "native" or process.python_version is None:
            return None
        counts = self._bundle.sample_counts[process.id]
        return self._bundle.recording.interval_ns * sum(
            counts[stack] for stack in self._stacks & counts.keys()
        )
