"""The parts of the span API that are not worth writing in C. The extension calls them by name."""

import contextlib
import functools
import inspect
import json
import math
import numbers
import sys
from collections.abc import AsyncGenerator, Callable, Generator, Mapping
from types import FrameType
from typing import Any

from pyprof import _spans
from pyprof.text import storable

__all__ = ["decorated", "decorated_by_name", "encoded", "generator_nests", "owner_variable", "storable"]

_LONGEST_VALUE = 200
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
_CONTEXT_MANAGER_ENTRY = contextlib._GeneratorContextManager.__enter__.__code__


def encoded(args: Mapping[object, object]) -> str:
    if type(args) is not dict and not isinstance(args, Mapping):
        raise TypeError(f"a span's args must be a mapping, not {type(args)}")
    return _encode({_text(key): _plain(value) for key, value in list(args.items())})


def _plain(value: object) -> object:
    if not isinstance(value, str | int | float) and isinstance(value, numbers.Real):  # NumPy's, say.
        with contextlib.suppress(ArithmeticError, TypeError, ValueError):
            value = int(value) if isinstance(value, numbers.Integral) else float(value)
    if value is None or (isinstance(value, int) and value.bit_length() <= 64):
        return value
    return value if isinstance(value, float) and math.isfinite(value) else _text(value)


def _text(value: object) -> str:
    if type(value) is str:  # Outside the `try`, which would also catch what a signal handler raises.
        text = value
    else:
        try:
            text = str(value)
        except Exception:  # A span must not break the program that it describes.
            text = object.__repr__(value)
    if len(text) > _LONGEST_VALUE:
        text = text[: _LONGEST_VALUE - 1] + "…"
    return text if text.isascii() else storable(text)


def generator_nests(frame: FrameType) -> bool:
    """Whether a generator is only a `with` block in disguise, on a thread where no tasks take turns."""
    if frame.f_back is None or frame.f_back.f_code is not _CONTEXT_MANAGER_ENTRY:
        return False
    return getattr(sys.modules.get("asyncio"), "_get_running_loop", lambda: None)() is None


def owner_variable(_: None) -> object:
    from pyprof.spans.owners import VARIABLE

    return VARIABLE


def decorated_by_name(function: Callable[..., Any]) -> Any:
    return decorated(_spans.scope(getattr(function, "__qualname__", type(function).__qualname__)), function)


def decorated(scope: "_spans.Scope", function: Any) -> Any:
    """The wrapper is the same kind of function, so that frameworks which look still know what it is."""
    if isinstance(function, staticmethod | classmethod):
        return type(function)(decorated(scope, function.__func__))
    if isinstance(function, type) or not callable(function):
        raise TypeError(f"a scope decorates a function, not {function!r}")

    def plain(*args: Any, **keywords: Any) -> Any:
        with scope:
            return function(*args, **keywords)

    async def coroutine(*args: Any, **keywords: Any) -> Any:
        with scope:
            return await function(*args, **keywords)

    def generator(*args: Any, **keywords: Any) -> Generator[Any, Any, Any]:
        with scope:
            return (yield from function(*args, **keywords))

    async def async_generator(*args: Any, **keywords: Any) -> AsyncGenerator[Any, Any]:
        with scope:
            inner = function(*args, **keywords)
            step = _first_step(inner)
            while True:
                try:
                    item = await step
                except StopAsyncIteration:
                    return
                try:
                    step = inner.asend((yield item))
                except GeneratorExit:
                    await inner.aclose()
                    raise
                except BaseException as error:
                    step = inner.athrow(error)

    wrapper: Callable[..., Any] = plain
    if inspect.iscoroutinefunction(function):
        wrapper = coroutine
    elif inspect.isgeneratorfunction(function):
        wrapper = generator
    elif inspect.isasyncgenfunction(function):
        wrapper = async_generator
    return functools.wraps(function)(wrapper)


def _first_step(inner: AsyncGenerator[Any, Any]) -> Any:
    """Hides the generator from the event loop, which would close it at the same time as its wrapper does."""
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(None, lambda generator: None)
    try:
        return inner.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)
