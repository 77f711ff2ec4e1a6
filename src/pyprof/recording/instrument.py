"""What a recording gives its instruments, and asks of them."""

from collections.abc import Callable
from dataclasses import dataclass

from pyprof.bundle.writer import Writer
from pyprof.native.reports import Drained, Report
from pyprof.native.sampler_api import Sampler
from pyprof.recording.plan import Plan
from pyprof.recording.tree import Member, ProcessTree
from pyprof.recording.triggers import Trigger


@dataclass(frozen=True)
class Bench:
    plan: Plan
    writer: Writer
    tree: ProcessTree
    sampler: Sampler
    trigger: Trigger


class Instrument:
    """It is made before a launched program runs. All calls come from the main thread."""

    def take(self, report: Report, member: Member | None) -> None:
        """One of the sampler's reports, in order, with the process that it is about."""

    def drain(self, drained: Drained) -> None:
        """Called about ten times a second, after the reports. It must not block."""

    @property
    def lag_ns(self) -> int:
        """How long after something happens it is sure to have been written."""
        return 0

    def stop(self) -> None:
        """The measurement is over. One more `drain` follows."""

    def finish(self) -> None:
        """Writes all that is left. It may take its time."""

    def close(self) -> None:
        """Called last, whatever happened."""


InstrumentMaker = Callable[[Bench], Instrument]
