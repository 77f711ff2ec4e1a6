"""Has the speed of the program's CPUs measured, for pyprof compare. native/sampler/speed.h says how."""

import os

from pyprof.recording.instrument import RecordingContext
from pyprof.recording.plan import Launch, Need


def start(context: RecordingContext) -> None:
    """Only whole runs are compared. The probe takes the program's CPU for a moment, so others go without."""
    plan = context.plan
    is_whole = (isinstance(plan.target, Launch) or plan.is_block) and plan.window_ns is None
    would_be_counted = context.needs & (Need.PERF_EVENTS | Need.NO_SIGNALS)
    if is_whole and not (plan.nonblocking or plan.rank_info or would_be_counted):
        context.sampler.measure_speed()


def finish(context: RecordingContext) -> None:
    if probe_ns := context.sampler.probe_ns():
        context.writer.add("speeds", [(f"snprintf of {os.confstr('CS_GNU_LIBC_VERSION')}", probe_ns)])
