"""The table of metrics. Importing it loads none of them.

A metric is a module here with a ``UNIT`` and ``weigh(bundle, process, scope) -> Mapping[int, int]``: the
value of each stack, within the scope's threads and period.
"""

INSTRUMENT_OF_METRIC = {
    "cpu": "timeprofiler",
    "wall": "allthreadstates",
    "tasks": "allthreadstates",
    "allocated": "allocations",
    "peak": "allocations",
    "held": "allocations",
    "lost": "leaks",
    "syscalls": "systemtrace",
    "events": "eventprofiler",
}
