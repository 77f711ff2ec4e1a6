"""-eventprofiler: a stack every so many occurrences of an event."""

from pyprof.instruments.events.record import choice
from pyprof.native.layout import ROW, Rows
from pyprof.native.sampler_api import Sampler
from pyprof.native.sampler_events import Drained
from pyprof.recording.instrument import Instrument, RecordingContext
from pyprof.recording.plan import Need, Plan
from pyprof.recording.stacks import Stacks
from pyprof.recording.triggers import Trigger

_SAMPLE = ROW.struct("time_ns thread event.stack event.index event.count")


class EventProfiler(Instrument):
    uses = (Stacks,)

    @staticmethod
    def needs(plan: Plan) -> Need:
        choice.chosen(plan, sampled=True)
        return Need.PERF_EVENTS | Need.STACKS | Need.NATIVE_STACKS

    @staticmethod
    def prepare(plan: Plan, trigger: Trigger, sampler: Sampler) -> None:
        for index, part in enumerate(choice.opened(plan, sampled=True)):
            sampler.sample_event(part.spec, index, plan.event_period)

    def __init__(self, context: RecordingContext, stacks: Stacks) -> None:
        self._writer = context.writer
        self._stacks = stacks
        parts = choice.opened(context.plan, sampled=True)
        self._names = [part.name for part in parts]
        context.writer.add("events", [("eventprofiler", part.name) for part in parts if part.is_first])
        for notice in choice.notices_of(parts):
            context.writer.warn(notice)

    def drain(self, drained: Drained) -> None:
        thread_ids = self._stacks.thread_ids
        rows = [
            (time_ns, thread_ids[thread], stack, self._names[event], count)
            for time_ns, thread, stack, event, count in _SAMPLE.iter_unpack(drained.packed_rows[Rows.EVENTS])
        ]
        self._writer.add("event_samples", rows)
