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
    share: float | None
    """None for a step that cannot be measured, such as one query."""


_steps: dict[object, tuple[str, int, Callable[[], int]]] = {}
_lock = threading.RLock()


@contextlib.contextmanager
def step(title: str, total: int = 0, done: Callable[[], int] = int) -> Iterator[None]:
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
    """Of the latest step under way that has several parts, or else of the latest."""
    with _lock:
        steps = list(_steps.values())
        for title, total, done in reversed(steps):
            if total > 1:
                return Reached(title, min(max(done() / total, 0), 1))
    return Reached(steps[-1][0], None) if steps else None
