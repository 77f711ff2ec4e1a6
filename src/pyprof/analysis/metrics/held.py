"""Bytes not freed by the end."""

from collections.abc import Mapping

from pyprof.analysis import heap
from pyprof.analysis.units import Unit
from pyprof.bundle.model import Process
from pyprof.bundle.reader import Bundle
from pyprof.bundle.scope import Scope

UNIT = Unit.BYTES


def weigh(bundle: Bundle, process: Process, scope: Scope) -> Mapping[int, int]:
    return heap.weights(bundle, process, scope, "held")
