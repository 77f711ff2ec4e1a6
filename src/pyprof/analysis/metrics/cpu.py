"""CPU time, in samples."""

from collections.abc import Mapping

from pyprof.bundle.model import Process
from pyprof.bundle.reader import Bundle


def weigh(bundle: Bundle, process: Process) -> Mapping[int, int]:
    return bundle.sample_counts[process.id]
