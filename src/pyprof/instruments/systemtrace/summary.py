"""The section of -systemtrace: calls by total time, the slowest ones, scheduling and faults."""

from pyprof import layout
from pyprof.analysis import code_names
from pyprof.bundle.model import Process
from pyprof.formats.summary.section import Section
from pyprof.instruments.systemtrace.rows import Tallied
from pyprof.instruments.systemtrace.tables import STATES, Call, Total, TraceTables, TraceTotals, by_ptrace
from pyprof.units import counted, duration, share

_BY_TIME, _BY_COUNT, _SLOWEST = 7, 3, 5
_QUEUED = (Tallied.RUNNABLE, Tallied.PREEMPTED)


class SystemTrace(Section):
    def lines(self, process: Process) -> list[str]:
        traced = TraceTotals.of(self._bundle, process)
        means = "ptrace" if by_ptrace(self._bundle) else "tracepoints, which add 1 or 2 us to each"
        lines = layout.wrapped(f"SYSTEM TRACE  {self._calls(traced)}; by {means}", "")
        lines += _call_table(traced.calls)
        if slowest := self._slowest(process):
            lines += ["", f"{layout.INDENT}Slowest calls, and where they were made", *slowest]
        faults = f"{traced.count(Tallied.MINOR_FAULT):,} minor, {traced.count(Tallied.MAJOR_FAULT):,} major"
        rows = [("Run queue", _run_queue(traced)), ("Faults", faults)]
        if not by_ptrace(self._bundle):
            states = ", ".join(f"{state} {duration(traced.time_ns(state))}" for state in STATES)
            rows.insert(0, ("Threads", states))
        return [*lines, "", *layout.table("<<", rows)]

    def headline(self) -> list[str]:
        traced = TraceTotals.of(self._bundle)
        most = "".join(f", most time in {call.call} ({duration(call.total_ns)})" for call in traced.calls[:1])
        return layout.wrapped(f"System trace: {self._calls(traced)}{most}", "")

    def _calls(self, traced: TraceTotals) -> str:
        bound = "at least " if TraceTotals.of(self._bundle).count(Tallied.LOST) else ""
        errors = sum(call.errors for call in traced.calls)
        return f"{bound}{counted(traced.count(Tallied.CALL), 'call')}, {counted(errors, 'error')}"

    def _slowest(self, process: Process) -> list[str]:
        """Of calls that differ only in their length, the longest stands for all."""
        rows: dict[tuple[str, ...], Call] = {}
        for call in self._bundle.tables(TraceTables).slowest_calls.get(process.id, ()):
            where = code_names.named(self._user_frame(call.stack)) if call.stack else ("-", "")
            rows.setdefault((call.name, *where, call.file or ""), call)
        table = [
            (duration(call.duration_ns), *row[:-1], _outcome_and_file(call))
            for row, call in list(rows.items())[:_SLOWEST]
        ]
        return layout.table("><<<<", table) if table else []


def _outcome_and_file(call: Call) -> str:
    """They share a column, so that one row's error takes no room from another's address."""
    return "  ".join(filter(None, ("unfinished" if call.result is None else call.error, call.file)))


def _call_table(calls: list[Total]) -> list[str]:
    """Those that took longest, and then the commonest: waits would otherwise hide a storm of quick calls."""
    total_ns = sum(call.total_ns for call in calls)
    common = sorted(calls[_BY_TIME:], key=lambda call: -call.count)[:_BY_COUNT]
    shown = [call for at, call in enumerate(calls) if at < _BY_TIME or call in common]
    rows = [("", "Time", "Calls", "Errors", "Each", "Longest", "Call")]
    rows += [
        (
            share(call.total_ns, total_ns),
            duration(call.total_ns),
            f"{call.count:,}",
            f"{call.errors:,}" if call.errors else "",
            duration(call.total_ns / max(call.count, 1)),
            duration(call.longest_ns),
            call.call or "",
        )
        for call in shown
    ]
    more = [f"{layout.INDENT}and {len(calls) - len(shown)} more: pyprof export --format json lists all"]
    return layout.table(">>>>>><", rows) + more * (len(calls) > len(shown)) if calls else []


def _run_queue(traced: TraceTotals) -> str:
    text = f"{duration(traced.run_queue_ns)} spent waiting for a CPU"
    if times := traced.count(*_QUEUED):
        text += f", {counted(times, 'time')}, at most {duration(traced.longest_ns(*_QUEUED))} at once"
    return text
