"""The base classes of instruments and of the services that they share, and what a recording gives both."""

import functools
import operator
from collections.abc import Callable, Mapping
from typing import ClassVar, NamedTuple

from pyprof.bundle.writer import Writer
from pyprof.c_types import SamplerEvent
from pyprof.native.sampler_api import Sampler
from pyprof.native.sampler_events import Drained
from pyprof.recording.plan import Need, Plan
from pyprof.recording.tree import ProcessTree, TrackedProcess
from pyprof.recording.triggers import Trigger


class RecordingContext(NamedTuple):
    plan: Plan
    writer: Writer
    tree: ProcessTree
    sampler: Sampler
    trigger: Trigger
    needs_by_name: Mapping[str, Need]
    agent_settings: str = ""
    while_waiting: Callable[[], None] = lambda: None
    """To be called by whatever has to wait at the end."""

    @property
    def needs(self) -> Need:
        return functools.reduce(operator.or_, self.needs_by_name.values(), Need.NOTHING)

    def instruments_with(self, need: Need) -> list[str]:
        return [name for name, needs in self.needs_by_name.items() if need in needs]


class Component:
    """An instrument or a service. It is made before a launched program runs, and called on the main thread.

    After an exception in any call it gets only `close`, and so does all that uses it.
    """

    uses: ClassVar[tuple[type["Service"], ...]] = ()
    """The services that its constructor is handed, after the context. They are called before it."""

    def __init__(self, context: RecordingContext, *services: "Component") -> None:
        pass

    def take(self, event: SamplerEvent, tracked: TrackedProcess | None) -> None:
        """One of the sampler's events, in order, with the process that it is about."""

    def drain(self, drained: Drained) -> None:
        """Called about ten times a second, after the events. It must not block."""

    @property
    def lag_ns(self) -> int:
        """How long after something happens it is sure to have been written."""
        return 0

    def stop(self) -> None:
        """The measurement is over. One more `drain` follows."""

    def finish(self) -> None:
        """Writes all that is left. It may take its time. Those made last go first."""

    def close(self) -> None:
        """Called last, whatever happened."""


class Instrument(Component):
    """Records what a flag such as -timeprofiler asks for."""

    @staticmethod
    def needs(plan: Plan) -> Need:
        """Raises PyprofError if it cannot work here. Nothing has been started yet."""
        return Need.NOTHING

    @staticmethod
    def agent_settings(plan: Plan) -> dict[str, str]:
        """What it tells the agent. If any instrument tells it anything, the target loads it."""
        return {}

    @staticmethod
    def prepare(plan: Plan, trigger: Trigger, sampler: Sampler) -> None:
        """Sets the sampler up, before any process is followed."""

    @property
    def can_pause(self) -> bool:
        """Whether its next `drain` may come after half a second."""
        return False


class Service(Component):
    """Work that several instruments share. A recording has at most one of each."""

    def start(self) -> None:
        """Every instrument has been made, and the measurement begins next."""

    def settle(self) -> None:
        """Called after every instrument has had its `drain`."""

    def release_target(self) -> None:
        """Called after every instrument has had its `stop`."""

    def retire(self) -> None:
        """Every instrument that used it has failed. It may stop what burdens the target; the calls go on."""
