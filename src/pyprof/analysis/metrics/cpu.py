"""CPU time, in samples."""

from collections.abc import Mapping

from pyprof.analysis.units import Unit
from pyprof.bundle.model import Process
from pyprof.bundle.reader import Bundle
from pyprof.bundle.scope import Scope

UNIT = Unit.SAMPLES


def weigh(bundle: Bundle, process: Process, scope: Scope) -> Mapping[int, int]:
    return bundle.samples_in(process, scope)
