"""A Linux profiler for Python and native programs. Importing this package loads nothing heavy.

These functions mark a program's own phases as spans: see docs/spans.md. `open` reads a bundle: see
docs/reading.md.
"""

from pyprof import _spans
from pyprof._spans import (
    async_start,
    async_stop,
    clear,
    counter,
    disable,
    instant,
    scope,
    set_memory_limit,
    start,
    stop,
)

TYPE_CHECKING = False  # Importing typing takes longer than all the rest.
if TYPE_CHECKING:
    from collections.abc import Iterable
    from contextlib import AbstractContextManager
    from os import PathLike
    from pathlib import Path

    from pyprof.reading import Recording
    from pyprof.spans import Snapshot

__version__ = "0.1.0"

# Without open, which `from pyprof import *` would put in the place of the built-in.
__all__ = [
    "async_start",
    "async_stop",
    "clear",
    "counter",
    "disable",
    "enable",
    "instant",
    "record",
    "scope",
    "set_memory_limit",
    "snapshot",
    "start",
    "stop",
]


def enable(categories: "Iterable[str] | None" = None) -> None:
    """Records the spans of these categories or, as at first, of all."""
    names = [categories] if isinstance(categories, str) else categories
    _spans.enable(None if names is None else ",".join(names))


def snapshot() -> "Snapshot":
    """This process's spans so far, open ones included. Other threads go on recording."""
    from pyprof.spans.records import take_snapshot

    return take_snapshot()


def record(
    name: str, /, *instruments: str, directory: "str | PathLike[str]" = "."
) -> "AbstractContextManager[Path]":
    """Records this process for a `with` block, as ``pyprof -a`` would, and gives the bundle's path.

    An instrument is a name from ``pyprof -l``. With none, those of a bare launch run.
    """
    from pyprof.spans.block import recording

    return recording(name, instruments, directory)


def open(path: "str | PathLike[str]", /) -> "Recording":
    """Reads a bundle, the NAME.dtps directory that a recording wrote. Close it, or use `with`."""
    from pyprof.reading import Recording

    return Recording(path)
