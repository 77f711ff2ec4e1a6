"""The time for which asyncio's tasks were suspended, in samples."""

from collections.abc import Mapping

from pyprof.analysis.units import Unit
from pyprof.analysis.waiting import in_samples
from pyprof.bundle.model import Process
from pyprof.bundle.reader import Bundle
from pyprof.bundle.scope import Scope
from pyprof.errors import UsageError

UNIT = Unit.SAMPLES


def weigh(bundle: Bundle, process: Process, scope: Scope) -> Mapping[int, int]:
    if scope.span is not None:
        raise UsageError("a suspended task is on no thread, so in no span. Use --from and --to, not --span.")
    if not bundle.holds_first_thread(process, scope):
        return {}
    return in_samples(bundle.task_waits(process, scope.period), bundle.recording.interval_ns)
