"""The context variable that holds the innermost asynchronous span. native/walk/span_owner.h says what for."""

import contextvars
import gc

from pyprof import _spans

VARIABLE = contextvars.ContextVar[object]("pyprof.span", default=None)


def _describe(context: contextvars.Context) -> None:
    VARIABLE.set(None)
    tries = [each for each in gc.get_referents(context) if type(each).__name__ == "hamt"]
    roots = [each for each in gc.get_referents(*tries) if type(each).__name__ == "hamt_bitmap_node"]
    if len(tries) == len(roots) == 1:
        _spans.describe_contexts(VARIABLE, context, (tries[0], roots[0]))


_context = contextvars.Context()
_context.run(_describe, _context)
