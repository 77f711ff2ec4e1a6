"""Writes the sampler's rows and tallies of calls, scheduling and faults."""

import os

from pyprof.bundle.model import Notice
from pyprof.c_types import SamplerEvent
from pyprof.errors import PyprofError
from pyprof.instruments.systemtrace.record.sockets import Sockets
from pyprof.instruments.systemtrace.record.tracefs import tracepoints
from pyprof.instruments.systemtrace.rows import Tallied
from pyprof.native import layout
from pyprof.native.layout import NOT_KNOWN, Rows
from pyprof.native.sampler_api import Sampler, Tracepoints
from pyprof.native.sampler_events import Drained
from pyprof.recording import access
from pyprof.recording.instrument import Instrument, RecordingContext
from pyprof.recording.plan import Need, Plan
from pyprof.recording.stacks import Stacks
from pyprof.recording.tree import TrackedProcess
from pyprof.recording.triggers import Trigger
from pyprof.symbols.system_calls import ERRORS, call_name
from pyprof.text import storable

_TALLIES_LAG_NS = 150_000_000
_TALLIES = {code: Tallied[name] for code, name in layout.TALLY_CODE_NAMES.items()}
_TALLY = layout.TALLY_ROW.struct("thread code stack count errors total_ns longest_ns")
_CALL = layout.ROW.struct("time_ns thread call.duration_ns call.number call.result call.stack call.file")
_STATE = layout.ROW.struct("time_ns thread state.duration_ns state.code state.cpu")
_FAULT = layout.ROW.struct("time_ns thread fault.is_major")


def _require_ptrace(plan: Plan, why: object) -> None:
    if plan.nonblocking:
        raise PyprofError(f"-systemtrace would stop the target, which --nonblocking forbids: {why}")
    if refusal := access.stopping_threads():
        raise PyprofError(f"-systemtrace cannot use tracepoints: {why}\nNor can it use ptrace: {refusal}")


class SystemTrace(Instrument):
    uses = (Stacks,)

    @staticmethod
    def needs(plan: Plan) -> Need:
        if not isinstance(found := tracepoints(), Tracepoints):
            _require_ptrace(plan, found)
        return Need.STACKS | Need.NATIVE_STACKS | Need.NO_SIGNALS

    @staticmethod
    def prepare(plan: Plan, trigger: Trigger, sampler: Sampler) -> None:
        if trigger.perf and isinstance(found := tracepoints(), Tracepoints):
            sampler.trace_by_perf(found)
        else:
            sampler.trace_by_ptrace()

    def __init__(self, context: RecordingContext, stacks: Stacks) -> None:
        self._writer = context.writer
        self._stacks = stacks
        self._sockets = Sockets()
        self._files: dict[int, str] = {}
        if context.sampler.traces_by_ptrace:
            why = tracepoints() if context.trigger.perf else context.trigger.why_not_perf
            message = (
                "System calls were traced by ptrace, which stops a thread twice for each. That adds tens of "
                "microseconds to every call, and of scheduling and faults it gives only totals."
            )
            context.writer.warn(
                Notice("trace-by-ptrace", f"{message} Tracepoints are closed: {why}" if why else message)
            )

    @property
    def lag_ns(self) -> int:
        return _TALLIES_LAG_NS

    def take(self, event: SamplerEvent, tracked: TrackedProcess | None) -> None:
        if isinstance(event, layout.FileEvent):
            self._files[event.file] = storable(
                self._sockets.describe(event.pid, os.fsdecode(event.first_text))
            )
        elif isinstance(event, layout.TallyEvent):
            thread, code, stack, *amounts = _TALLY.unpack(event.first_text)
            kind, call = (Tallied.CALL, call_name(code)) if code >= 0 else (_TALLIES[code], None)
            whose = tracked.row.id if tracked else None, self._stacks.thread_ids.get(thread)
            self._writer.add(
                "trace_totals", [(event.time_ns, *whose, kind.value, call, stack or None, *amounts)]
            )

    def drain(self, drained: Drained) -> None:
        threads, files, add = self._stacks.thread_ids, self._files, self._writer.add
        rows = drained.packed_rows
        calls = [
            (
                start_ns,
                None if length_ns == NOT_KNOWN else length_ns,
                threads[thread],
                call_name(number),
                None if result == NOT_KNOWN else result,
                ERRORS.get(-result),
                stack or None,
                files.get(file),
            )
            for start_ns, thread, length_ns, number, result, stack, file in _CALL.iter_unpack(
                rows[Rows.CALLS]
            )
        ]
        add("syscalls", calls)
        files.clear()
        states = [
            (start_ns, start_ns + length_ns, threads[thread], _TALLIES[state].value, None if cpu < 0 else cpu)
            for start_ns, thread, length_ns, state, cpu in _STATE.iter_unpack(rows[Rows.STATES])
        ]
        add("scheduling", states)
        faults = _FAULT.iter_unpack(rows[Rows.FAULTS])
        add("faults", [(time_ns, threads[thread], is_major) for time_ns, thread, is_major in faults])
