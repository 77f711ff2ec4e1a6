"""What is recorded: a launched program, a running process, or all processes."""

import os
from typing import ClassVar, NamedTuple

import psutil

from pyprof.bundle.model import Notice
from pyprof.native.sampler_api import Sampler
from pyprof.text import printable


def cpu_clock(pid: int) -> int:
    """What clock_getcpuclockid(3) computes."""
    return ~pid << 3 | 2


def is_zombie(process: psutil.Process) -> bool:
    """The kernel also calls a process a zombie whose first thread has ended while others run on."""
    return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1


class Ending(NamedTuple):
    """What only a process's parent can know of its end."""

    exit_status: int
    cpu_ns: int | None
    peak_rss_bytes: int | None = None
    voluntary_switches: int | None = None
    involuntary_switches: int | None = None


class Target:
    """All processes. Launched and attached targets differ from this where they override it."""

    mode: ClassVar[str] = "all"
    name = "all processes"
    basename = "all"
    pid: int | None = None
    command: tuple[str, ...] = ()
    ending: Ending | None = None
    """Set by `close`, for a launched program that has ended."""

    def __init__(self) -> None:
        self._pidfd: int | None = None

    @property
    def title(self) -> str:
        return printable(self.name) + (f" (pid {self.pid})" if self.pid else "")

    @property
    def wakers(self) -> list[int]:
        """Descriptors that become readable when the target ends."""
        return [] if self._pidfd is None else [self._pidfd]

    def hand_to(self, sampler: Sampler) -> None:
        sampler.attach(self.pid)

    def adopt_orphans(self) -> None:
        """From now on a launched program's orphans become pyprof's children, and not init's."""

    def release(self) -> None:
        """Lets a launched program run."""

    def has_ended(self) -> bool:
        return False

    def uses_terminal(self) -> bool:
        return False

    def take_signal(self, number: int) -> bool:
        """pyprof got one of `signals.ENDING`. Returns whether the recording ends now."""
        return True

    def close(self) -> None:
        """The measurement is over. A launched program that still runs is ended."""
        if self._pidfd is not None:
            os.close(self._pidfd)
            self._pidfd = None

    def notice_of_ending(self) -> Notice | None:
        """After `close`: that pyprof may have had a part in the program's end."""
        return None

    def _watch_for_end(self, pid: int) -> None:
        try:
            self._pidfd = os.pidfd_open(pid)
        except (OSError, AttributeError):  # Before Linux 5.3 the end is noticed at the next tick.
            self._pidfd = None
