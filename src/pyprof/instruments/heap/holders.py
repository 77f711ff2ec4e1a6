"""What keeps the objects of a growing line."""

from collections import Counter
from typing import NamedTuple

from pyprof.analysis.blame import blame_of
from pyprof.bundle.reader import Bundle
from pyprof.instruments.heap.growth import Growth
from pyprof.instruments.heap.tables import HeapTables

_MOST_HOLDERS = 3
_LEAST_SHARE = 0.2
"""Of the largest holder's bytes. The others are mostly variables that had an object for a moment."""
_LEAST_EARLY_SHARE = 0.1
"""Of the growth, if its stacks stopped growing. A line's first call may import modules, or fill a cache."""


class Holder(NamedTuple):
    path: str
    type: str | None

    def __str__(self) -> str:
        return f"{self.path} ({self.type})" if self.type else self.path


def holders_of(bundle: Bundle, process: int, growth: Growth) -> list[Holder]:
    """Largest first. There are none without -leaks, or if the line's blocks are no Python objects."""
    blame, found = blame_of(bundle), Counter[Holder]()
    late: set[Holder] = set()
    for row in bundle.tables(HeapTables).holders.get(process, ()):
        if blame.frame(row.stack) == growth.frame:
            found[holder := Holder(row.path, row.type)] += row.size_bytes
            if row.stack in growth.late_stacks:
                late.add(holder)
    largest = [
        (holder, size_bytes)
        for holder, size_bytes in found.most_common()
        if holder in late or size_bytes >= _LEAST_EARLY_SHARE * growth.grown_bytes
    ][:_MOST_HOLDERS]
    return [holder for holder, size_bytes in largest if size_bytes >= _LEAST_SHARE * largest[0][1]]
