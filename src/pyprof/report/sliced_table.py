"""A table of amounts by slice, lane and key, which the page sums over any selection."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence

from pyprof.report.grid import KEYS, Grid
from pyprof.report.packing import Json, column

LONGEST = "longest"
"""The one amount that is not summed: the highest counts."""


class Numbering(dict[Hashable, int]):
    """Gives each new thing the next number."""

    def __missing__(self, thing: Hashable) -> int:
        number = self[thing] = len(self)
        return number


class SlicedTable:
    def __init__(self, grid: Grid, *amounts: str) -> None:
        self._grid = grid
        self.keys = Numbering()
        self.amounts: dict[str, dict[int, int]] = {name: defaultdict(int) for name in amounts}
        """By name, and then by row of the grid. The first ranks the keys."""
        self.merged_keys: set[int] = set()

    def add(self, time_ns: int, lane: int, key: Hashable, *values: int) -> None:
        row = self._grid.row(time_ns, lane, self.keys[key])
        for (name, amounts), value in zip(self.amounts.items(), values, strict=True):
            amounts[row] = max(amounts[row], value) if name == LONGEST else amounts[row] + value

    def merge_smallest(self, most_rows: int) -> int:
        """Merges the smallest keys into the key None, if there are too many rows. Gives how many."""
        rows = set[int]().union(*self.amounts.values())
        if len(rows) <= most_rows:
            return 0
        rows_of, sizes = Counter(row % KEYS for row in rows), Counter[int]()
        for row, value in next(iter(self.amounts.values())).items():
            sizes[row % KEYS] += value
        room, merged = most_rows - len({row // KEYS for row in rows}), self.merged_keys
        for key in sorted(rows_of, key=lambda key: -sizes[key]):
            if (room := room - rows_of[key]) < 0:
                merged.add(key)
        rest = self.keys[None]
        for name, amounts in self.amounts.items():
            for row in [row for row in amounts if row % KEYS in merged]:
                value, into = amounts.pop(row), row - row % KEYS + rest
                before = amounts.get(into, 0)
                amounts[into] = max(before, value) if name == LONGEST else before + value
        return len(merged)

    def packed(self) -> Json:
        return {"keys": list(self.keys), **packed_rows(self._grid, self.amounts)}


def packed_rows(
    grid: Grid,
    amounts: Mapping[str, Mapping[int, int]],
    keys: Mapping[int, int] | Sequence[int] | None = None,
) -> Json:
    """`first` has each slice's first row, and then the end. `keys` gives the keys other numbers."""
    [first, *others] = amounts.values()
    rows = sorted(set(first).union(*others) if others else first)
    numbers = (row % KEYS for row in rows)
    return {
        "first": column(bisect_left(rows, number * grid.stride) for number in range(grid.slices + 1)),
        "lane": column((row // KEYS) % grid.lanes for row in rows),
        "key": column(numbers if keys is None else map(keys.__getitem__, numbers)),
        "amounts": {name: column([values.get(row, 0) for row in rows]) for name, values in amounts.items()},
    }
