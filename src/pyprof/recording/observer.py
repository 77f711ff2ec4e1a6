"""What a recording tells the command line as it goes, and when it is over."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple, Protocol


class Started(NamedTuple):
    name: str
    """The target's process name; "all processes" when there is none."""
    pid: int | None
    bundle: Path
    moved_aside: Path | None
    """Where an earlier bundle of the same name is now."""
    target_uses_terminal: bool
    """Whether the target has pyprof's stderr terminal open, so that a progress bar would be in its way."""
    is_first: bool = True
    """Of the ranks of a job, only one is."""
    file: Path | None = None
    """This recorder's own file in the bundle."""


class Outcome(NamedTuple):
    bundle: Path
    exit_status: int
    """What pyprof exits with."""


class Observer(Protocol):
    def started(self, started: Started) -> None:
        """Called once, before a launched program runs."""

    def progress(self, elapsed_ns: int) -> None:
        """Called about ten times a second."""

    def say(self, message: str) -> None:
        """Something that the user should know now."""

    def suspended(self) -> AbstractContextManager[None]:
        """pyprof stops inside this block, as after Ctrl-Z, and the shell has the terminal."""

    def stopped(self) -> None:
        """The measurement is over; the bundle is being finished."""

    def prepare_ending(self) -> None:
        """The recorder is about to wait for its workers, so work for the closing lines costs nothing now."""
