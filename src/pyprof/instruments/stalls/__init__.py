"""Stalls of an event loop: callbacks and greenlets that hold it up. -allthreadstates records them."""

from pyprof.descriptor import Descriptor, Part

STALLS = Descriptor(
    "stalls",
    tables=("turns", "running_tasks"),
    summary=Part(f"{__name__}.summary:EventLoop", 15),
    findings=Part(f"{__name__}.findings:RULES", 25),
    json=Part(f"{__name__}.json:add", 25),
    page=Part(f"{__name__}.page:add", 65),
)
