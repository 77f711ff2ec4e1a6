"""Which events open on this machine, for this user."""

import contextlib
import errno
import os
from collections.abc import Iterator
from dataclasses import replace

from pyprof.bundle.model import Notice
from pyprof.errors import PyprofError, UsageError
from pyprof.instruments.events.record import core_types, names
from pyprof.instruments.events.record.names import Event
from pyprof.native.sampler_api import try_event
from pyprof.recording import access
from pyprof.recording.plan import Plan

MAX_EVENTS = 16
_COUNTED = (
    "cycles",
    "instructions",
    "cache-references",
    "cache-misses",
    "branches",
    "branch-misses",
    "task-clock",
    "page-faults",
    "context-switches",
    "cpu-migrations",
)
_SAMPLED = ("cache-misses", "page-faults")
_ONLY_IN_KERNEL = ("context-switches", "cpu-migrations")
_CLOCKS = ("cpu-clock", "task-clock")


def usable(event: Event, sampled: bool = False) -> Event:
    """The event as it can be opened: for user code alone, if that is all that the kernel allows."""
    refusal = access.perf_events(kernel_time=True)
    if event.name.partition(":")[0] in _ONLY_IN_KERNEL and (refusal or event.spec.exclude_kernel):
        remedy = str(refusal) if refusal else "Leave :u out."
        raise PyprofError(f"{event.name} happens only in the kernel, so it would read as zero. {remedy}")
    if refusal and event.spec.exclude_user:
        raise PyprofError(f"cannot count {event.name} in the kernel: {refusal}")
    if refusal:
        event = replace(event, spec=event.spec._replace(exclude_kernel=True))
    error = try_event(event.spec, sampled)
    if not error:
        return event
    if sampled and not try_event(event.spec, False):
        raise PyprofError(f"{event.name} can be counted here, but not sampled. Use -counters for it.")
    if error in (errno.EACCES, errno.EPERM) and refusal:
        raise PyprofError(f"cannot open the event {event.name}: {refusal}")
    raise PyprofError(
        f"this machine cannot count {event.name} for a process ({os.strerror(error)}); most virtual machines "
        "have no hardware counters. pyprof -listpmcs lists what it can."
    )


def usable_events(events: tuple[Event, ...], sampled: bool = False) -> Iterator[Event]:
    for event in events:
        with contextlib.suppress(PyprofError):
            yield usable(event, sampled)


def hardware_refusal() -> access.Refusal | None:
    commonest = names.parse("cycles"), names.parse("instructions")
    if refusal := access.perf_events():
        if _may_have_counters():
            return refusal
    elif any(usable_events(commonest)):
        return None
    return access.Refusal(
        "the kernel sees none", "In a virtual machine, have its host pass the CPU's counters on"
    )


def _may_have_counters() -> bool:
    """The unit of a CPU's counters is called cpu, or has a file that lists its CPUs."""
    return not names.DEVICES.exists() or (names.DEVICES / "cpu").exists() or any(names.DEVICES.glob("*/cpus"))


def require_perf(flag: str) -> None:
    if refusal := access.perf_events():
        raise PyprofError(f"{flag} needs perf events: {refusal}")


def chosen(plan: Plan, sampled: bool) -> list[Event]:
    """What -pmc names or else, of the usual ones, all that can be counted or the first to be sampled."""
    asked = {event.name: event for text in plan.events for event in map(names.parse, names.split(text))}
    if plan.events and not 0 < len(asked) <= MAX_EVENTS:
        raise UsageError(f"-pmc takes from 1 to {MAX_EVENTS} events. pyprof -listpmcs lists them.")
    require_perf("-eventprofiler" if sampled else "-counters")
    if asked:
        return [usable(event, sampled) for event in asked.values()]
    usual = list(usable_events(tuple(map(names.parse, _SAMPLED if sampled else _COUNTED)), sampled))
    return usual[:1] if sampled else usual


def opened(plan: Plan, sampled: bool) -> list[core_types.Part]:
    return core_types.parts_of(chosen(plan, sampled), sampled)


def notices_of(parts: list[core_types.Part]) -> Iterator[Notice]:
    refusal = access.perf_events(kernel_time=True)
    if refusal and any(part.name not in _CLOCKS and not part.name.endswith(":u") for part in parts):
        yield Notice("user-events-only", f"Events in the kernel are not counted, since {refusal}")
    if partial := dict.fromkeys(part.name for part in parts if part.is_partial):
        yield Notice(
            "events-on-some-cores",
            f"This CPU has several types of core, and only some count {', '.join(partial)}. Those counts "
            "are not scaled up. To count everything, keep the program to one type with taskset.",
        )
