"""Long tables that hold no Python object for a row."""

import contextlib
import functools
from array import array
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar, overload

_Item = TypeVar("_Item")
ABSENT = -1
_KEPT_ITEMS = 16_384
_MOST_GAPS = 16
"""For each id that is in use. Beyond it, a dict takes less room than an array."""


def integers(count: int = 0, value: int = 0) -> "array[int]":
    """A column of row numbers."""
    return array("i", [value]) * count


class Computed(Sequence[_Item]):
    """Items that are made when they are asked for. Only the latest are kept."""

    def __init__(self, count: int, make: Callable[[int], _Item]) -> None:
        self._numbers, self.item = range(count), functools.lru_cache(_KEPT_ITEMS)(make)

    def __len__(self) -> int:
        return len(self._numbers)

    def __iter__(self) -> Iterator[_Item]:
        return map(self.item, self._numbers)

    @overload
    def __getitem__(self, index: int) -> _Item: ...
    @overload
    def __getitem__(self, index: slice) -> list[_Item]: ...
    def __getitem__(self, index: Any) -> _Item | list[_Item]:
        chosen = self._numbers[index]
        return self.item(chosen) if isinstance(chosen, int) else list(map(self.item, chosen))


class RowNumbers:
    """The number of the row that has each id. Ids may have gaps of any size."""

    def __init__(self, count: int, lowest: int, highest: int) -> None:
        self._lowest, self._highest = min(lowest, 0), highest
        self._is_dense = lowest >= 0 and highest <= _MOST_GAPS * count
        self.of: array[int] | dict[int, int] = integers(highest + 1, ABSENT) if self._is_dense else {}
        """For loops that know that an id is there."""

    def get(self, key: object) -> int:
        if (
            isinstance(key, int)
            and self._lowest <= key <= self._highest
            and (self._is_dense or key in self.of)
        ):
            return self.of[key]
        return ABSENT

    def get_each(self, keys: Sequence[int]) -> list[int]:
        """With no step of Python for each, if all are in range."""
        with contextlib.suppress(LookupError, TypeError):
            if min(keys, default=0) >= self._lowest:
                return list(map(self.of.__getitem__, keys))
        return list(map(self.get, keys))
