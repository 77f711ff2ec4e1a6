"""The sections of -counters, with each event's count and rate, and of -eventprofiler, with its causes."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property

from pyprof import layout
from pyprof.analysis import code_names, usage
from pyprof.analysis.lines import line_index
from pyprof.analysis.profile import Profile, profile_of
from pyprof.analysis.selection import Selection
from pyprof.bundle.model import Process
from pyprof.bundle.scope import ALWAYS, Scope
from pyprof.formats.summary import hot_tables
from pyprof.formats.summary.hot_tables import worth_a_row
from pyprof.formats.summary.section import Section
from pyprof.instruments.events.tables import CLOCKS, Count, EventTables, counted_events
from pyprof.instruments.time import TIME_PROFILER
from pyprof.units import duration, share

_STEPS = 18
_SHORTEST_STEP_NS = 200_000_000
_HEADLINE_EVENTS = 4
_MISSES_OF = {"cache-misses": "cache-references", "branch-misses": "branches"}
_FUNCTIONS, _LINES = 5, 4


class Counters(Section):
    def lines(self, process: Process) -> list[str]:
        counts = counted_events(self._bundle, [process])
        seconds = usage.lifetime_ns(self._bundle, process) / 1e9
        rows = []
        for event, count in counts.items():
            is_rate = count.value and seconds and not event.startswith(CLOCKS)
            rate = f"{(count.value or 0) / seconds:,.0f}/s" if is_rate else ""
            notes = ", ".join(_notes(event, counts))
            rows.append((_amount(event, count), event, rate, notes, self._trend(process, event)))
        lines = ["COUNTERS", *layout.table("><><<", rows)]
        if "context-switches" in counts and process.python_version and self._bundle.ran(TIME_PROFILER):
            lines.append(f"{layout.INDENT}Each sample of a Python thread adds a context switch.")
        return lines + self._included_work()

    def headline(self) -> list[str]:
        counts = list(counted_events(self._bundle, self._bundle.processes).items())[:_HEADLINE_EVENTS]
        return layout.wrapped(f"Counters: {', '.join(f'{_amount(*each)} {each[0]}' for each in counts)}", "")

    @cached_property
    def _steps(self) -> Mapping[tuple[int, str], Mapping[int, int]]:
        step_ns = max(self._bundle.recording.duration_ns // _STEPS, _SHORTEST_STEP_NS)
        steps: dict[tuple[int, str], dict[int, int]] = defaultdict(dict)
        rows = self._bundle.tables(EventTables).counts_over_time(ALWAYS, step_ns)
        for process, event, time_ns, count in rows:
            steps[process, event][time_ns // step_ns] = count.value or 0
        return steps

    def _trend(self, process: Process, event: str) -> str:
        steps = self._steps.get((process.id, event), {})
        if len(steps) < 2 or max(steps.values()) <= 0:
            return ""
        span = range(min(steps), min(max(steps), min(steps) + _STEPS + 1) + 1)
        return layout.sparkline([steps.get(step, 0) for step in span], max(steps.values()))


def _amount(event: str, count: Count) -> str:
    if count.value is None:
        return "not counted"
    return "~" * count.is_scaled + (duration(count.value) if event.startswith(CLOCKS) else f"{count.value:,}")


def _notes(event: str, counts: Mapping[str, Count]) -> Iterator[str]:
    name, colon, level = event.partition(":")
    count = counts[event]
    other = "cycles" if name == "instructions" else _MISSES_OF.get(name, name.replace("-misses", "s"))
    whole = counts.get(other + colon + level) if other != name else None
    if whole and whole.value and count.value is not None:
        if name == "instructions":
            yield f"{count.value / whole.value:.2f} instructions per cycle"
        else:
            yield f"{share(min(count.value, whole.value), whole.value)} of {other}"
    if count.is_scaled:
        yield f"scaled up from {share(count.running_ns, count.enabled_ns)} of the time"


class EventProfiler(Section):
    def lines(self, process: Process) -> list[str]:
        lines = []
        for event, profile in self._of(frozenset({process.id})):
            lines += ["", layout.clipped(f"EVENT PROFILER  {_sampled_amount(event, profile)}")]
            total, costs = profile.total, hot_tables.notable_costs(self._bundle, profile)
            if costs := [cost for cost in costs if worth_a_row(cost.own, total)]:
                lines += hot_tables.functions(costs[:_FUNCTIONS], total, None)
            hot = line_index(self._bundle).hottest(profile, _LINES)
            if hot := [line for line in hot if worth_a_row(line.value, total)]:
                lines += ["", *hot_tables.lines(hot, total, self._bundle.sources)]
        return lines[1:]

    def headline(self) -> list[str]:
        lines = []
        for event, profile in self._of(None):
            most = "".join(
                f", {share(line.value, profile.total)} at {code_names.line_place(line.file, line.line)}"
                for line in line_index(self._bundle).hottest(profile, 1)
            )
            lines.append(layout.clipped(f"Event profiler: {_sampled_amount(event, profile)}{most}"))
        return lines

    def _of(self, processes: frozenset[int] | None) -> Iterator[tuple[str, Profile]]:
        for event in self._bundle.tables(EventTables).sampled:
            yield event, profile_of(self._bundle, Selection("events", processes, scope=Scope(event=event)))


def _sampled_amount(event: str, profile: Profile) -> str:
    return f"about {profile.total:,} {event}" if profile.total else f"no samples of {event}"
