"""The table of instruments. Importing it loads none of them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Entry:
    name: str
    description: str
    in_bare_launch: bool
    """Whether ``pyprof EXECUTABLE`` with no instrument runs it."""
    timed: bool = True
    """One of iprofiler's seven: naming it makes -T default to ten seconds."""


INSTRUMENTS = (
    Entry("activitymonitor", "CPU, memory, threads, descriptors and I/O of each process over time", True),
    Entry("timeprofiler", "Sampled Python and native stacks: where the time goes", True),
)
