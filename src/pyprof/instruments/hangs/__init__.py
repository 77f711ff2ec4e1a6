"""Deadlocks, and waits for what has ended.

-timeprofiler records them, and -mpi adds the ranks' last calls.
"""

from pyprof.descriptor import Descriptor, Part

HANGS = Descriptor(
    "hangs",
    tables=("blocked_threads",),
    silent_without=("blocked_threads", "mpi_processes"),
    findings=Part(f"{__name__}.findings:RULES", 5),
)
