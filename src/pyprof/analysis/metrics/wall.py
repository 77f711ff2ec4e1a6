"""Wall time of every thread, running or waiting, in samples."""

from collections import Counter
from collections.abc import Mapping

from pyprof.analysis.waiting import in_samples
from pyprof.bundle.model import Process
from pyprof.bundle.reader import Bundle


def weigh(bundle: Bundle, process: Process) -> Mapping[int, int]:
    waited_ns: Counter[int] = Counter()
    for waited in bundle.waits[process.id]:
        waited_ns[waited.stack] += waited.time_ns
    return in_samples(waited_ns, bundle.recording.interval_ns) + Counter(bundle.sample_counts[process.id])
