"""How far a long reading has come. The work names its steps, and the thread that draws a bar asks.

A step is only looked at, and reports nothing itself, so it costs its loop next to nothing.
"""

import contextlib
import operator
import threading
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple, TypeVar

_Item = TypeVar("_Item")


class Reached(NamedTuple):
    title: str
    share: float


_steps: dict[object, tuple[str, int, Callable[[], int]]] = {}
_lock = threading.RLock()


@contextlib.contextmanager
def step(title: str, total: int, done: Callable[[], int]) -> Iterator[None]:
    """`done` is called only while the block runs."""
    key = object()
    with _lock:
        _steps[key] = title, total, done
    try:
        yield
    finally:
        with _lock:
            del _steps[key]


def each(title: str, items: Collection[_Item]) -> Iterator[_Item]:
    """A step that goes through a built-in container."""
    remaining, total = iter(items), len(items)
    with step(title, total, lambda: total - operator.length_hint(remaining) - 1):
        yield from remaining


def reached() -> Reached | None:
    """Of the latest step that is under way, and has more than one part."""
    with _lock:
        for title, total, done in reversed(list(_steps.values())):
            if total > 1:
                return Reached(title, min(max(done() / total, 0), 1))
    return None
