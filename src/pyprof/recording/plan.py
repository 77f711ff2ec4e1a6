"""What to record: the command line, checked and frozen."""

from dataclasses import dataclass
from enum import Flag, auto
from pathlib import Path
from typing import Literal, NamedTuple

from pyprof.text import in_words

SamplerChoice = Literal["auto", "native", "py-spy"]
TriggerChoice = Literal["auto", "bpf", "perf", "timer", "ptrace"]

DEFAULT_INTERVAL_NS = 1_000_000
POLL_INTERVAL_NS = 100_000_000
GRACE_NS = 2_000_000_000
"""How long a launched program has between SIGTERM and SIGKILL."""


def as_flags(instruments: list[str]) -> str:
    return in_words(f"-{name}" for name in instruments)


class Need(Flag):
    """What an instrument needs of the sampler, the kernel and the target."""

    NOTHING = 0
    STACKS = auto()
    """Threads' stacks are read from outside the process, by the native sampler or by py-spy."""
    NATIVE_STACKS = auto()
    """The native sampler reads them."""
    CPU_SAMPLES = auto()
    """It does so at every interval of CPU time."""
    PERF_EVENTS = auto()
    """ptrace cannot take their place."""
    AGENT = auto()
    """The instrument records nothing without the agent."""
    AGENT_EVERYWHERE = auto()
    """The user is warned of each process that runs without the agent."""
    LEAK_SCAN = auto()
    """The agent scans memory at exit, with system calls that a seccomp filter may forbid."""
    NO_SIGNALS = auto()
    """It would record the timer trigger's signals as the program's."""


class Launch(NamedTuple):
    command: tuple[str, ...]


class Attach(NamedTuple):
    name_or_pid: str


@dataclass(frozen=True)
class AllProcesses:
    pass


class RankInfo(NamedTuple):
    """A process's place in an MPI job."""

    job: str
    """Equal for all the ranks of a job, on every host, and for no other job."""
    rank: int
    size: int | None


class Plan(NamedTuple):
    target: Launch | Attach | AllProcesses
    instruments: tuple[str, ...]
    """Names without the dash, as ``pyprof -l`` prints them."""
    duration_ns: int | None = None
    """None: until the target ends, or Ctrl-C."""
    interval_ns: int = DEFAULT_INTERVAL_NS
    directory: Path = Path()
    basename: str | None = None
    """None: named after the target."""
    timestamp: bool = False
    sampler: SamplerChoice = "auto"
    trigger: TriggerChoice = "auto"
    stacks: Literal["user", "kernel", "both"] = "user"
    nonblocking: bool = False
    live: bool = False
    all_thread_states: bool = False
    window_ns: int | None = None
    events: tuple[str, ...] = ()
    """What was given to each -pmc."""
    event_period: int | None = None
    """None: it adapts."""
    mpi_options: tuple[str, ...] = ()
    """Names that ``pyprof --list`` prints."""
    sample_bytes: int = 64 * 1024
    """An allocation is sampled once in so many bytes. 0: every one is recorded."""
    cover_include: tuple[str, ...] = ()
    cover_omit: tuple[str, ...] = ()
    stacks_are_optional: bool = False
    """No instrument and no way of sampling was named, so the others run even where nothing can sample."""
    waits_are_optional: bool = False
    """-allthreadstates is on only as a default, so the recording goes ahead where it cannot work."""
    is_block: bool = False
    """The recording is of a `with pyprof.record` block, so it is a whole piece of work though it attaches."""
    interval_is_optional: bool = False
    """No -I was given, so a trigger may sample less often."""
    rank_info: RankInfo | None = None
    """Set when a launcher started pyprof as a rank, so that each rank has a recorder."""

    @property
    def options(self) -> tuple[str, ...]:
        """The flags that a reader of the bundle needs to know of."""
        flags = {
            "allthreadstates": self.all_thread_states,
            "kernelstacks": self.stacks == "kernel",
            "userandkernelstacks": self.stacks == "both",
            "nonblocking": self.nonblocking,
            "block": self.is_block,
            "window": self.window_ns is not None,
        }
        return tuple(flag for flag, given in flags.items() if given)

    @property
    def sampling_interval_ns(self) -> int:
        """A little over the round figure, so that work with that very period drifts past the sampler.

        A thread's clock stands still while a collector has its CPU, which can cancel a drift the other way.
        """
        return self.interval_ns * 10113 // 10000

    @property
    def kernel_stacks(self) -> bool:
        return self.stacks != "user"

    @property
    def poll_interval_ns(self) -> int:
        return max(self.interval_ns, POLL_INTERVAL_NS)
