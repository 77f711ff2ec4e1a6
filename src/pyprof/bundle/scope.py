"""The part of a process's life that a reader asks for, and sets of times."""

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator
from typing import NamedTuple


class Period(NamedTuple):
    """On the bundle's clock. It holds its start, and not its end."""

    start_ns: int = -(2**63)
    end_ns: int = 2**63 - 1


ALWAYS = Period()


class Scope(NamedTuple):
    threads: frozenset[int] | None = None
    """Ids of the threads table. None: all."""
    period: Period = ALWAYS
    event: str | None = None
    """Which of several sampled events. None: the first."""
    span: str | None = None
    """Only the time inside the spans of this name."""
    stacks: frozenset[int] | None = None
    """Ids of the stacks table. None: all."""

    def has_stack(self, stack: int) -> bool:
        return self.stacks is None or stack in self.stacks

    def has_thread(self, thread: int) -> bool:
        return self.threads is None or thread in self.threads


EVERYTHING = Scope()


class TimeRanges:
    """Times that do not overlap, in order: those inside a span, or in which one rank kept others waiting."""

    def __init__(self, pairs: Iterable[tuple[int, int]]) -> None:
        self.starts_ns, self.ends_ns = starts, ends = array("q"), array("q")
        for start_ns, end_ns in sorted(pairs):
            if ends and start_ns <= ends[-1]:
                ends[-1] = max(ends[-1], end_ns)
            else:
                starts.append(start_ns)
                ends.append(end_ns)

    def holds(self, start_ns: int, end_ns: int) -> bool:
        index = bisect_right(self.starts_ns, start_ns) - 1
        return index >= 0 and end_ns <= self.ends_ns[index]

    def parts_of(self, start_ns: int, end_ns: int) -> Iterator[tuple[int, int]]:
        for index in range(bisect_right(self.ends_ns, start_ns), bisect_left(self.starts_ns, end_ns)):
            yield max(self.starts_ns[index], start_ns), min(self.ends_ns[index], end_ns)
