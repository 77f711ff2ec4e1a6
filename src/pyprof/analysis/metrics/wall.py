"""Wall time of every thread, running or waiting, in samples."""

from collections import Counter
from collections.abc import Mapping

from pyprof.analysis.units import Unit
from pyprof.analysis.waiting import in_samples
from pyprof.bundle.model import Process
from pyprof.bundle.reader import Bundle
from pyprof.bundle.scope import Scope

UNIT = Unit.SAMPLES


def weigh(bundle: Bundle, process: Process, scope: Scope) -> Mapping[int, int]:
    """Each thread is rounded by itself, so that threads add up to their process."""
    samples = Counter(bundle.samples_in(process, scope))
    for waited_ns in bundle.waited_ns_in(process, scope):
        samples.update(in_samples(waited_ns, bundle.recording.interval_ns))
    return samples
