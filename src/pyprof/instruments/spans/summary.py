"""The section of -spans. A process that marked nothing gets none."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cached_property

from pyprof import layout
from pyprof.analysis import code_names
from pyprof.analysis.profile import call_tree_of
from pyprof.analysis.selection import Selection, selected_processes
from pyprof.bundle.model import Function, Process
from pyprof.bundle.scope import EVERYTHING
from pyprof.formats.summary.section import Section
from pyprof.instruments.spans.slowest import Slowest, percentile, slowest_of
from pyprof.instruments.spans.tables import PointGroup, SpanGroup, SpanTables
from pyprof.instruments.time import TIME_PROFILER
from pyprof.instruments.time.rows import Reason
from pyprof.text import printable
from pyprof.units import counted, duration, share

_NAMES = 15
_HEADLINE_NAMES = 3
_POINTS = 6
_LOOKED_INTO = 5
_FUNCTIONS = _CAUSES = 3
_MOST_SAMPLES = 1_000_000


class Spans(Section):
    def lines(self, process: Process) -> list[str]:
        return self._about({process.id}, None) + self._hottest_inside(process, self._named({process.id}))

    def combined(self, selection: Selection) -> list[str]:
        """The figures are of whole spans, so they are left out where a filter would cut those."""
        if selection.scope._replace(span=None) != EVERYTHING:
            return []
        return self._about(
            {each.id for each in selected_processes(self._bundle, selection)}, selection.scope.span
        )

    def _about(self, processes: set[int], name: str | None) -> list[str]:
        tables = self._bundle.tables(SpanTables)
        named = [each for each in self._named(processes) if name in (None, each.name)]
        points = [each for process in processes for each in tables.points.get(process, ()) if name is None]
        missing = sum(gap.events for process in processes for gap in tables.gaps.get(process, ()))
        if not (named or points or missing):
            return []
        lines = [f"Spans: {sum(each.count for each in named):,} with {counted(len(named), 'name')}"]
        if missing:
            lines += layout.wrapped(
                f"{counted(missing, 'more event')} went missing: these figures are too low."
            )
        lines += _table(named) if named else []
        lines += ["", *_points(points)] if points else []
        return lines + _causes(slowest_of(self._bundle, processes, name))

    def _named(self, processes: set[int]) -> list[SpanGroup]:
        """The longest in total first. Those of several processes are added up, without their times."""
        by_name = defaultdict(list)
        for process, groups in self._bundle.tables(SpanTables).named.items():
            for key, group in groups.items() if process in processes else ():
                by_name[key].append(group)
        named = map(SpanGroup.added_up, by_name.values())
        return sorted(named, key=lambda each: (-each.total_ns, each.name, each.kind))

    def headline(self) -> list[str]:
        total_ns, counts = Counter[str](), Counter[str]()
        for named in self._bundle.tables(SpanTables).named.values():
            for each in named.values():
                total_ns[each.name] += each.total_ns
                counts[each.name] += each.count
        rows = [
            (duration(time_ns), f"{counts[name]:,} x", name)
            for name, time_ns in total_ns.most_common(_HEADLINE_NAMES)
        ]
        return ["Longest spans, in total:", *layout.table(">><", rows)] if rows else []

    def _hottest_inside(self, process: Process, named: Sequence[SpanGroup]) -> list[str]:
        if not self._bundle.ran(TIME_PROFILER):
            return []
        rows = []
        owned = self._bundle.tables(SpanTables).named_owners
        told = [each for each in named if each.kind == "span" or (process.id, each.name) in owned]
        for each in told[:_LOOKED_INTO]:
            own = self._own_samples(process, each)
            name, samples = each.name, f"{own.total():,}"
            for function, count in own.most_common(_FUNCTIONS):
                rows.append(
                    (name, samples, share(count, own.total()), function.name, code_names.place(function))
                )
                name = samples = ""
        if not rows:
            return []
        thinned = f", from one sample in {self._stride:,}" if self._stride > 1 else ""
        table = layout.table("<>><<", [("Span", "Samples", "Own", "Function", "Where"), *rows])
        return ["", f"Hottest functions inside spans{thinned}", *table]

    def _own_samples(self, process: Process, named: SpanGroup) -> Counter[Function]:
        tables, calls = self._bundle.tables(SpanTables), call_tree_of(self._bundle)
        own: Counter[Function] = Counter()
        for thread in self._bundle.threads:
            if thread.process == process.id:
                inside = tables.samples_inside(thread, tables.around(thread, named.name), stride=self._stride)
                for stack, samples in inside.items():
                    if node := calls.folded[stack][0]:
                        own[calls.frames[calls.tree.labels[node]].function] += samples
        return own

    @cached_property
    def _stride(self) -> int:
        samples = sum(sum(stacks.values()) for stacks in self._bundle.sample_counts.values())
        return max(math.ceil(samples / _MOST_SAMPLES), 1)


def _table(named: Sequence[SpanGroup]) -> list[str]:
    rows = [("Count", "Total", "Own", "Median", "99%", "Longest", "Name", "")]
    for each in named[:_NAMES]:
        lengths_ns = sorted(each.whole_ns)
        median, high, longest = (
            duration(percentile(lengths_ns, rank)) if lengths_ns else "-" for rank in (50, 99, 100)
        )
        own = "-" if each.own_unknown == each.count else "≥ " * bool(each.own_unknown) + duration(each.own_ns)
        earlier = each.count - each.open - len(lengths_ns)
        notes = ["async"] * (each.kind == "async")
        notes += [
            f"{count:,} {what}" for count, what in ((each.open, "open"), (earlier, "began earlier")) if count
        ]
        figures = f"{each.count:,}", duration(each.total_ns), own, median, high, longest
        rows.append((*figures, layout.clipped(each.name, 40), ", ".join(notes)))
    return layout.table(">>>>>><<", rows) + _more(len(named) - _NAMES)


def _causes(found: Sequence[Slowest]) -> list[str]:
    lines = []
    for each in (each for each in found if each.causes):
        rows = []
        for cause in each.causes[:_CAUSES]:
            name, place = code_names.named(cause.cost.frame)
            # Any line may be the one that is running when the CPU is taken away.
            where = "" if cause.cost.reason == Reason.RUNNABLE else f" in {name} ({place})"
            times = duration(cause.time_ns), f"typically {duration(cause.typical_ns)}"
            rows.append(("", f"{cause.spans:,} of {each.looked_at:,}", *times, f"{cause.cost.doing}{where}"))
        lines += [layout.clipped(f"{layout.INDENT}{printable(each.name)}"), *layout.table("<>><<", rows)]
    return ["", "What the slowest of each name spend time on", *lines] if lines else []


def _points(points: Sequence[PointGroup]) -> list[str]:
    rows = [("Count", "Least", "Most", "Instant or counter")]
    rows += [
        (f"{each.count:,}", _number(each.least), _number(each.most), each.name) for each in points[:_POINTS]
    ]
    return layout.table(">>><", rows) + _more(len(points) - _POINTS)


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:,.12g}"


def _more(names: int) -> list[str]:
    return [f"{layout.INDENT}and {counted(names, 'more name')}"] if names > 0 else []
