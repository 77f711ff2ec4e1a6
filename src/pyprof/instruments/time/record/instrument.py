"""Writes the native sampler's samples and waits, and has py-spy take the processes that it leaves."""

from collections import Counter

from pyprof.c_types import SamplerEvent
from pyprof.instruments.hangs.record.watch import HangWatch
from pyprof.instruments.time.record import speed
from pyprof.instruments.time.record.pyspy_pool import PySpyPool
from pyprof.instruments.time.record.shortfall import Shortfall
from pyprof.instruments.time.record.tasks import TASK_EVENTS, Tasks
from pyprof.instruments.time.rows import Reason, Wait
from pyprof.native import layout
from pyprof.native.layout import PythonKind
from pyprof.native.sampler_events import MARKERS, Drained
from pyprof.recording.instrument import Instrument, RecordingContext
from pyprof.recording.plan import Need, Plan
from pyprof.recording.stacks import Stacks
from pyprof.recording.tree import TrackedProcess

_WAIT = layout.WAIT_ROW.struct("id start_ns end_ns thread stack reason gil_holder holder_stack")
_REASONS = {number: Reason[name] for number, name in layout.WAIT_REASON_NAMES.items()}
_WAITS_LAG_NS = 450_000_000
_PY_SPY_LAG_NS = 1_500_000_000


class TimeProfiler(Instrument):
    uses = (Stacks,)

    @staticmethod
    def needs(plan: Plan) -> Need:
        return (
            Need.STACKS if plan.sampler == "py-spy" else Need.STACKS | Need.NATIVE_STACKS | Need.CPU_SAMPLES
        )

    def __init__(self, context: RecordingContext, stacks: Stacks) -> None:
        self._context = context
        self._stacks = stacks
        self._shortfall = Shortfall(context, stacks)
        self._tasks = Tasks(context.writer)
        self._hangs = HangWatch(context, stacks)
        self._pyspy = PySpyPool(context, self._stacks.python_code, self._shortfall)
        self._is_forgetting = False
        speed.start(context)

    @property
    def lag_ns(self) -> int:
        if self._pyspy.any_running:
            return _PY_SPY_LAG_NS
        return _WAITS_LAG_NS if self._context.plan.all_thread_states else 0

    def take(self, event: SamplerEvent, tracked: TrackedProcess | None) -> None:
        if isinstance(event, TASK_EVENTS):
            self._tasks.take(event, tracked)
        elif isinstance(event, layout.TurnEvent):
            self._take_turn(event)
        elif isinstance(event, layout.ForgotEvent):
            self._is_forgetting = True
        elif tracked and isinstance(event, layout.UnsampledEvent):
            self._shortfall.note_unsampled(tracked, MARKERS[event.marker], event.intervals)
        elif tracked and isinstance(event, layout.TroubleEvent) and event.trouble == layout.Trouble.NO_TIMER:
            self._shortfall.note_no_timer(tracked)
        elif tracked and isinstance(event, (layout.ProcessEvent, layout.ExecEvent, layout.PythonEvent)):
            self._take_program(tracked)
        elif tracked and isinstance(event, layout.UsageEvent):
            self._shortfall.note_end(tracked)

    def drain(self, drained: Drained) -> None:
        writer, thread_ids = self._context.writer, self._stacks.thread_ids
        samples = list(drained.samples())
        writer.add_samples([(time_ns, thread_ids[number], stack) for time_ns, number, stack in samples])
        for number, count in Counter(number for _, number, _ in samples).items():
            self._shortfall.count(self._stacks.processes[number], count)
        writer.add("waits", waits := [self._wait(*row) for row in _WAIT.iter_unpack(drained.packed_waits)])
        self._hangs.drain(waits)
        self._tasks.drain()
        self._pyspy.drain()
        self._shortfall.drain()
        if self._is_forgetting:
            self._pyspy.forget_threads()
            self._is_forgetting = False

    def stop(self) -> None:
        self._pyspy.stop()
        self._hangs.stop()

    def finish(self) -> None:
        self._pyspy.finish()
        self._shortfall.finish()
        speed.finish(self._context)

    def close(self) -> None:
        self._pyspy.stop()

    def _wait(self, *row: int) -> Wait:
        number, start_ns, end_ns, thread, stack, reason, holder, holder_stack = row
        thread_ids = self._stacks.thread_ids
        held = thread_ids.get(holder), holder_stack or None  # The holder may have exited since.
        return Wait(2 * number, start_ns, end_ns, thread_ids[thread], stack, _REASONS[reason], *held)

    def _take_turn(self, event: layout.TurnEvent) -> None:
        start_ns, thread = event.time_ns, self._stacks.thread_ids[event.thread]
        row = start_ns, start_ns + event.length_ns, thread, start_ns + event.seen_after_ns, event.runnable_ns
        self._context.writer.add("turns", [row])

    def _take_program(self, tracked: TrackedProcess) -> None:
        if self._context.plan.sampler != "py-spy":
            is_spied = tracked.python == PythonKind.FOREIGN and self._context.plan.sampler == "auto"
            tracked.update(sampler="py-spy" if is_spied else "native")
        self._pyspy.note_change(tracked)
