"""What the py-spy sampler hands to its caller."""

from typing import NamedTuple

from pyprof.bundle.model import Frame


class Sample(NamedTuple):
    time_ns: int
    """Since the clock's origin. py-spy keeps the order of a thread's samples, but not their times."""
    tid: int
    """In pyprof's PID namespace, or 0 when unknown."""
    thread_name: str
    frames: tuple[Frame, ...]
    """Outermost first."""
    running: bool


class Batch(NamedTuple):
    samples: list[Sample]
    dropped: int
    """Samples that py-spy failed to read."""
