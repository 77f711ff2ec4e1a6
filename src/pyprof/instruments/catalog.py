"""The one list of instruments. Importing it loads their descriptors, and none of their code."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from pyprof.descriptor import Descriptor, Part, metrics_of

if TYPE_CHECKING:
    from pyprof.bundle.reader import Bundle
    from pyprof.recording.instrument import Instrument

_LISTED = (
    "activity:ACTIVITY_MONITOR",
    "heap:ALLOCATIONS",
    "calls:CALLS",
    "events:COUNTERS",
    "coverage:COVERAGE",
    "events:EVENT_PROFILER",
    "hangs:HANGS",
    "heap:LEAKS",
    "mpi:MPI",
    "systemtrace:SYSTEM_TRACE",
    "spans:SPANS",
    "stalls:STALLS",
    "startup:START_UP",
    "time:TIME_PROFILER",
    "time:THREAD_STATES",
)
DESCRIPTORS: tuple[Descriptor, ...] = tuple(Part(f"{__package__}.{each}").load() for each in _LISTED)
INSTRUMENTS = tuple(descriptor for descriptor in DESCRIPTORS if descriptor.recorder)
"""What ``pyprof -l`` lists: without the options."""
METRICS = metrics_of(DESCRIPTORS)


def load(names: Iterable[str]) -> "list[type[Instrument]]":
    recorders = {each.name: each.recorder for each in DESCRIPTORS if each.recorder}
    return [recorders[name].load() for name in names]


def open_bundle(path: str | os.PathLike[str], only_file: Path | None = None) -> "Bundle":
    """A bundle that knows every instrument, as summaries, exports, metrics and the report need."""
    from pyprof.bundle.reader import Bundle

    return Bundle(path, only_file, DESCRIPTORS)


def unavailable(name: str) -> str | None:
    """Why an instrument cannot run here: what a recording with it would be refused with."""
    from pyprof.errors import PyprofError
    from pyprof.recording import triggers
    from pyprof.recording.plan import Launch, Plan

    try:
        plan, _ = triggers.fitted(Plan(Launch(("true",)), (name,), interval_is_optional=True))
        triggers.choose(plan, load([name])[0].needs(plan))
    except PyprofError as error:
        return str(error).replace("\n", " ")
    return None
