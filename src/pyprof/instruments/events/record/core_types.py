"""On a CPU with several types of core, such as Intel's P- and E-cores, each type has counters of its own.

An event opened without a type counts on the first type alone. perf_event_open(2) takes the type's number
in the upper half of `config`, and perf opens the event once for each.
"""

from pathlib import Path
from typing import NamedTuple

from pyprof.instruments.events.record import names
from pyprof.instruments.events.record.names import Event
from pyprof.native.sampler_api import EventSpec, try_event

_TYPE_SHIFT = 32
_MOST_TYPES = 3


class Part(NamedTuple):
    """What is opened for an event on one type of core. The parts' counts and running times add up."""

    name: str
    spec: EventSpec
    is_first: bool
    is_partial: bool
    """Some type of core does not count the event, so the time in which it did not run says nothing."""

    def enabled_ns(self, enabled_ns: int, running_ns: int) -> int:
        """What it adds to its event's enabled time. All parts are enabled at once, so that counts once."""
        return running_ns if self.is_partial else enabled_ns if self.is_first else 0


def core_types(devices: Path) -> list[int]:
    """Their numbers. Only the unit of a type of core has a file that lists its CPUs."""
    found = sorted(int((path.parent / "type").read_text()) for path in devices.glob("*/cpus"))
    return found if len(found) > 1 else []


def parts_of(events: list[Event], sampled: bool, devices: Path = names.DEVICES) -> list[Part]:
    types, parts = core_types(devices), []
    for event in events:
        spec, specs = event.spec, []
        if types and spec.type in (names.HARDWARE, names.CACHE):
            typed = (spec._replace(config=(spec.config[0] | each << _TYPE_SHIFT, 0, 0)) for each in types)
            specs = [each for each in typed if not try_event(each, sampled)][:_MOST_TYPES]
        is_of_cores = spec.type in (names.HARDWARE, names.CACHE, names.RAW, *types)
        is_partial = is_of_cores and (len(specs) or 1) < len(types)
        parts += [Part(event.name, each, not at, is_partial) for at, each in enumerate(specs or [spec])]
    return parts
