"""-counters: how often each event happened in each process, over time."""

from pyprof.c_types import SamplerEvent
from pyprof.instruments.events.record import choice
from pyprof.native import layout
from pyprof.native.sampler_api import Sampler
from pyprof.recording.instrument import Instrument, RecordingContext
from pyprof.recording.plan import Need, Plan
from pyprof.recording.tree import TrackedProcess
from pyprof.recording.triggers import Trigger


class Counters(Instrument):
    @staticmethod
    def needs(plan: Plan) -> Need:
        choice.chosen(plan, sampled=False)
        return Need.PERF_EVENTS

    @staticmethod
    def prepare(plan: Plan, trigger: Trigger, sampler: Sampler) -> None:
        for part in choice.opened(plan, sampled=False):
            sampler.count(part.spec, plan.poll_interval_ns)

    def __init__(self, context: RecordingContext) -> None:
        self._writer = context.writer
        self._parts = choice.opened(context.plan, sampled=False)
        context.writer.add("events", [("counters", part.name) for part in self._parts if part.is_first])
        for notice in choice.notices_of(self._parts):
            context.writer.warn(notice)

    def take(self, reading: SamplerEvent, tracked: TrackedProcess | None) -> None:
        if tracked and isinstance(reading, layout.CountEvent):
            part = self._parts[reading.counter]
            amounts = (
                reading.amount,
                part.enabled_ns(reading.enabled_ns, reading.running_ns),
                reading.running_ns,
            )
            self._writer.add("counters", [(reading.time_ns, tracked.row.id, part.name, *amounts)])
