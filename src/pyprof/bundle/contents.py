"""What reading a bundle gives, beyond the values that were written into it."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from pyprof.bundle.model import Drop, Image

NO_STACK = 0
"""The parent of an outermost frame, and the stack of a sample that has no frames."""


class Recording(NamedTuple):
    host: str
    machine: str
    start_ns: int
    end_ns: int
    interval_ns: int
    complete: bool

    @property
    def duration_ns(self) -> int:
        return max(self.end_ns - self.start_ns, 0)


class Clock(NamedTuple):
    """What one file's time 0 was, on CLOCK_MONOTONIC and CLOCK_REALTIME."""

    name: str
    """Equal for files that share their monotonic clock."""
    origin_ns: int
    wall_origin_ns: int


class Recorder(NamedTuple):
    """One of a bundle's files."""

    path: Path
    recording: Recording
    """On the bundle's clock."""
    shift_ns: int
    """What puts one of the file's times on the bundle's clock."""
    ids: Mapping[int, int]
    """By the file's own id of a process, its ID in the bundle."""


class Job(NamedTuple):
    """An MPI job. A process whose ID is below `size` is that rank."""

    size: int
    ranks: tuple[int, ...]
    """Those that were recorded, in order."""


class Dropped(NamedTuple):
    """All the samples that one process lost for one reason."""

    process: int | None
    reason: Drop
    samples: int


class MachineCode(NamedTuple):
    """All of one native function."""

    image: Image
    address: int
    code: bytes
    compiland: str | None


class Bytecode(NamedTuple):
    """All of one Python code object."""

    version: tuple[int, int]
    code: bytes
    exception_table: bytes
