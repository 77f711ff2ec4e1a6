"""The table of metrics. Importing it loads none of them.

A metric is a module here with ``weigh(bundle, process) -> Mapping[int, int]``: the value of each stack.
"""

INSTRUMENT_OF_METRIC = {
    "cpu": "timeprofiler",
    "wall": "allthreadstates",
}
