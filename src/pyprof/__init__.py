"""A Linux profiler for Python and native programs. Importing this package loads nothing heavy.

These functions mark a program's own phases as spans: see docs/spans.md. `open` reads a bundle: see
docs/reading.md.

PYTEST_DONT_REWRITE: pytest would otherwise warn when a program has imported this before it loads the plugin.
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
    from collections.abc import Callable, Iterable, Mapping
    from contextlib import AbstractContextManager
    from os import PathLike
    from pathlib import Path
    from typing import Any, TypeVar

    from pyprof.reading import Recording
    from pyprof.spans import Snapshot

    _App = TypeVar("_App")
    _Route = Callable[[Mapping[str, Any]], str | None]

__version__ = "0.1.0"

# Without open, which `from pyprof import *` would put in the place of the built-in.
__all__ = [
    "asgi",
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
    "wsgi",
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


def wsgi(app: "_App", /, *, route: "_Route | None" = None) -> "_App":
    """Gives each request of a WSGI application a span. `route` can name one from its environ."""
    from pyprof.spans.middleware import Wsgi

    return Wsgi(app, route)  # type: ignore[return-value]


def asgi(app: "_App", /, *, route: "_Route | None" = None) -> "_App":
    """Gives each request of an ASGI application a span. `route` can name one from its scope."""
    from pyprof.spans.middleware import Asgi

    return Asgi(app, route)  # type: ignore[return-value]


def load_ipython_extension(shell: object) -> None:
    """For ``%load_ext pyprof``, which adds the magic ``%%pyprof``."""
    from pyprof.plugins.magic import register

    register(shell)


def open(path: "str | PathLike[str]", /) -> "Recording":
    """Reads a bundle, the NAME.dtps directory that a recording wrote. Close it, or use `with`."""
    from pyprof.reading import Recording

    return Recording(path)


if not TYPE_CHECKING:  # Or a type checker would take any name for one of this module's.

    def __getattr__(name: str) -> object:
        """`pyprof.otel` needs OpenTelemetry, so it is imported only when it is asked for."""
        if name != "otel":
            raise AttributeError(f"module 'pyprof' has no attribute {name!r}")
        import importlib

        return importlib.import_module("pyprof.otel")
