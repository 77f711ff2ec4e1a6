"""Totals of the time that threads waited, that tasks were suspended, and that garbage collection took."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from pyprof.analysis.call_tree import COLLECTING
from pyprof.analysis.profile import weights_of
from pyprof.analysis.selection import Selection, stacks_through
from pyprof.bundle.contents import NO_STACK
from pyprof.bundle.model import Function, Kind, Process
from pyprof.bundle.reader import Bundle, per_bundle
from pyprof.bundle.scope import ALWAYS, EVERYTHING, Scope
from pyprof.instruments.time.rows import Reason
from pyprof.instruments.time.tables import Waited, WaitTables

_SERIAL_NUMBER = re.compile(r"\d+(?=\Z| \(.*\)\Z)")


def family(name: str) -> str:
    """Names that differ only in a number at their end, as default names do, are one family."""
    return _SERIAL_NUMBER.sub("*", name)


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


@per_bundle
def _collecting_stacks(bundle: Bundle) -> frozenset[int]:
    return stacks_through(bundle, {COLLECTING})


class Collecting:
    """CPU time in CPython's garbage collector."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle
        self._stacks = _collecting_stacks(bundle)

    def time_ns(self, process: Process, scope: Scope = EVERYTHING) -> int | None:
        """None for a process in which it was not looked for."""
        if process.sampler != "native" or process.python_version is None:
            return None
        if not self._stacks:
            return 0
        [counts] = weights_of(self._bundle, Selection(processes=frozenset({process.id}), scope=scope))
        return self._bundle.recording.interval_ns * sum(
            counts[stack] for stack in self._stacks & counts.keys()
        )


class Suspended(NamedTuple):
    """All the time that the tasks of one name spent at one stack."""

    name: str
    coroutine: Function | None
    """The outermost; None if the chain was not read."""
    stack: int
    time_ns: int

    @property
    def family(self) -> str:
        return family(self.name)


def suspensions(bundle: Bundle, process: Process) -> Iterator[Suspended]:
    nodes, locations = bundle.stacks.nodes, bundle.stacks.locations
    for stack, time_ns in bundle.tables(WaitTables).task_waits(ALWAYS).get(process.id, {}).items():
        if stack == NO_STACK:
            continue
        second = first = stack
        while (parent := nodes[first][0]) != NO_STACK:
            second, first = first, parent
        name, coroutine = (locations[nodes[node][1]][0].function for node in (first, second))
        yield Suspended(name.name, coroutine if coroutine.kind is Kind.PYTHON else None, stack, time_ns)


def by_family(bundle: Bundle, process: Process) -> Counter[str]:
    time_ns: Counter[str] = Counter()
    for suspended in suspensions(bundle, process):
        time_ns[suspended.family] += suspended.time_ns
    return time_ns


def unread_ns(bundle: Bundle, process: Process) -> int:
    return sum(each.time_ns for each in suspensions(bundle, process) if each.coroutine is None)
