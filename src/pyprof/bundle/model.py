"""The values that are written to a bundle and read from it. docs/internals/bundle.md gives their meaning."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

FORMAT_NAME = "pyprof"
FORMAT_VERSION = 1
SUFFIX = ".dtps"
MANIFEST = "manifest.json"
RECORDER_SUFFIX = ".sqlite"
MOST_RANKS = 1 << 24
LINES_BEFORE, LINES_AFTER = 6, 3
"""How many of a hot line's neighbours the table sources may hold."""


class Kind(StrEnum):
    PYTHON = "python"
    NATIVE = "native"
    KERNEL = "kernel"
    MARKER = "marker"
    """Not code: a note from the sampler, in the place of frames that it could not give."""


class Marker(StrEnum):
    TRUNCATED = "[truncated]"
    """Outermost in a stack that was deeper than the limit."""
    MISSING = "[missing native frames]"
    """Unwinding stopped here. The Python frames on both sides are all there."""
    USER = "[user code]"
    """The whole stack of a sample outside the kernel, when only kernel frames were asked for."""
    UNREAD = "[stack not read]"
    """The whole stack of a wait that was over before it could be read."""
    COLLECTING = "[garbage collection]"
    """Innermost while CPython's collector runs. Only -allthreadstates looks for it."""
    OWN_WORK = "[pyprof]"
    """The whole stack while pyprof's library inside the target works for another instrument."""

    # Each of these is the whole stack of CPU time that has none. docs/time.md has their causes.
    DROPPED_OVERFLOW = "[dropped: buffer full]"
    DROPPED_THROTTLED = "[dropped: throttled]"
    DROPPED_LATE = "[dropped: read too late]"
    DROPPED_UNREADABLE = "[dropped: unreadable]"
    UNSAMPLED_KERNEL = "[not sampled: kernel]"
    UNSAMPLED_SHORT_THREADS = "[not sampled: short threads]"
    UNSAMPLED_SHORT_PROCESS = "[not sampled: short process]"
    UNSAMPLED_START_OR_EXIT = "[not sampled: start or exit]"
    UNSAMPLED_BETWEEN = "[not sampled: between samples]"
    UNSAMPLED_REFUSED = "[not sampled: refused]"
    UNSAMPLED_PY_SPY = "[not sampled: missed by py-spy]"
    UNSAMPLED_NOT_PYTHON = "[not sampled: not Python]"


class Role(StrEnum):
    PLAIN = "plain"
    INTERPRETER = "interpreter"
    """The file is CPython: a python executable or a libpython."""
    EMBEDDER = "embedder"
    """The file has CPython linked into it, beside code of its own."""


class Drop(StrEnum):
    """Why samples were dropped."""

    OVERFLOW = "overflow"
    """A buffer was full."""
    THROTTLED = "throttled"
    """The kernel held the sampling rate down."""
    LATE = "late"
    """The thread ran on before its Python frames were read."""
    UNREADABLE = "unreadable"
    """The interpreter was between two states, or its memory could not be read."""


class Manifest(NamedTuple):
    pyprof_version: str
    created: str
    """Local time with its offset, in ISO 8601."""
    mode: str
    """launch, attach or all."""
    instruments: tuple[str, ...]
    format_version: int = FORMAT_VERSION
    options: tuple[str, ...] = ()
    """Flags that change what the instruments record, without the dash."""
    job: str | None = None
    """Set where each rank of an MPI job has a recorder: how they know their bundle."""


class Speed(NamedTuple):
    """How long a fixed piece of work took on the program's CPUs."""

    probe: str
    """Only the times of one probe compare."""
    probe_ns: int


class Setup(NamedTuple):
    """What one recorder was asked for."""

    instruments: tuple[str, ...]
    options: tuple[str, ...]


class Rank(NamedTuple):
    process: int
    job: str
    rank: int
    size: int | None
    confirmed: bool


class Notice(NamedTuple):
    """A row of the warnings table."""

    code: str
    message: str
    process: int | None = None


STAND_IN_PID = 0
"""Of the row that has what ended processes used beyond their own rows. It is no process itself."""


class Process(NamedTuple):
    id: int
    pid: int
    parent: int | None
    name: str
    command: tuple[str, ...]
    start_ns: int
    end_ns: int | None = None
    exit_status: int | None = None
    sampler: str | None = None
    python_version: str | None = None
    cpu_ns: int | None = None
    peak_rss_bytes: int | None = None
    title: str | None = None
    """What the process wrote over its command line, as ps shows it. It is then the name too."""
    exit_signal: int | None = None
    """The signal that is known to have killed it. It could also exit with 128 plus a number by itself."""
    bpf_samples: int = 0
    """How many of its samples were taken in the kernel, with nothing woken."""

    @property
    def is_stand_in(self) -> bool:
        return self.pid == STAND_IN_PID


def count_of(processes: Iterable[Process]) -> int:
    return sum(not process.is_stand_in for process in processes)


class Thread(NamedTuple):
    id: int
    process: int
    tid: int
    name: str


@dataclass(frozen=True)
class Image:
    id: int
    path: str
    build_id: str | None
    role: Role

    def __hash__(self) -> int:
        """It is hashed with every native function."""
        return self.id


class Function(NamedTuple):
    """A tuple, because analysis hashes millions of these."""

    kind: Kind
    name: str
    file: str | None = None
    first_line: int | None = None
    image: Image | None = None


def is_unknown_time(function: Function) -> bool:
    """Whether it is the marker of CPU time that has no stack, and so may belong to any function."""
    return function.kind is Kind.MARKER and function.name.startswith(("[dropped: ", "[not sampled: "))


class Frame(NamedTuple):
    function: Function
    line: int | None = None
