"""The sections of -allocations and -leaks: what is allocated, held and lost, and by which lines."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from pyprof import layout
from pyprof.analysis import code_names
from pyprof.analysis.plumbing import Part, part_of
from pyprof.analysis.profile import call_tree_of
from pyprof.analysis.selection import Selection, selected_processes
from pyprof.bundle.model import Frame, Process
from pyprof.formats.summary.hot_tables import worth_a_row
from pyprof.formats.summary.section import Section
from pyprof.instruments.heap import ALLOCATIONS, LEAKS, growth, rss_summary
from pyprof.instruments.heap.analysis import Amount, by_line, cells_of, sites_of, without_lost
from pyprof.instruments.heap.holders import holders_of
from pyprof.instruments.heap.spans import SpanAllocationTables, sites_in_span
from pyprof.instruments.heap.tables import SHORT_LIVED_NS, Heap, HeapTables, Level, Measure, Site
from pyprof.units import counted, duration, share, size

_ROWS: dict[Measure, tuple[str, int]] = {
    "allocated": ("Allocated", 6),
    "peak": ("At the peak", 4),
    "held": ("At the end", 4),
}
_SPARKLINE_STEPS = 40
_SHORTEST_SPARKLINE = 4
_SAME_AS_PEAK = 0.98
_IN_SPAN = 10
_NOT_RECORDED = "ALLOCATIONS  not recorded: pyprof's library was not loaded in this process"
_LOST, _GROWING, _HELD = 5, 5, 4
_PATH_INDENT = 4 * layout.INDENT
_NAME_WIDTH = 24
_NAME_COLUMN = {-2: _NAME_WIDTH}


class Allocations(Section):
    def lines(self, process: Process) -> list[str]:
        heap, sites = self._bundle.tables(HeapTables).heaps.get(process.id), sites_of(self._bundle, [process])
        if not heap:
            return [_NOT_RECORDED]
        lines = [f"ALLOCATIONS  {self._method(heap)}"]
        if not sites:
            return lines + layout.wrapped(_nothing(heap)) + rss_summary.lines(self._bundle, process)
        lines += layout.table("<<", self._facts(heap, sites))
        if heap.beginning == "fork":
            lines += layout.wrapped("What it had from its parent at the fork is counted only there.")
        if self._bundle.is_windowed:
            lines += layout.wrapped("These figures cover the whole run, not only the window.")
        if ALLOCATIONS.name not in self._bundle.manifest.instruments:  # -leaks alone has tables enough.
            return lines + rss_summary.lines(self._bundle, process)
        ends_at_peak = (
            Amount.of(sites, "held").size_bytes >= _SAME_AS_PEAK * Amount.of(sites, "peak").size_bytes
        )
        for measure in _ROWS:
            if measure != "held" or not (ends_at_peak or self._bundle.ran(LEAKS)):
                lines += self._table(sites, measure)
        return lines + rss_summary.lines(self._bundle, process)

    def combined(self, selection: Selection) -> list[str]:
        bundle, scope = self._bundle, selection.scope
        if scope.span is None:
            return super().combined(selection)
        if not bundle.tables(SpanAllocationTables).has_allocations:
            return ["ALLOCATIONS  not kept by span in the release that recorded this"]
        processes, found = selected_processes(bundle, selection), sites_in_span(bundle, scope)
        if not any(process.id in bundle.tables(HeapTables).heaps for process in processes):
            return [_NOT_RECORDED]
        sites = [site for each in processes for site in found.get(each.id, ()) if scope.has_stack(site.stack)]
        if not sites:
            return ["ALLOCATIONS  none was sampled inside the span"]
        total = Amount.of(sites, "allocated")
        rows = [
            (
                *_figures(line.amount)[:2],
                share(line.amount.size_bytes, total.size_bytes),
                *cells_of(line.frame, bundle.sources),
            )
            for line in by_line(bundle, sites, "allocated")[:_IN_SPAN]
            if worth_a_row(line.amount.size_bytes, total.size_bytes)
        ]
        table = layout.table("><><<<", [("Allocated", "", "Share", "", "", ""), *rows], _NAME_COLUMN)
        return [f"ALLOCATIONS  {_in_bytes(total)} inside the span", *table]

    def headline(self) -> list[str]:
        bundle = self._bundle
        if not (sites := sites_of(bundle, bundle.processes)):
            return ["Allocations: none were seen"]
        allocated = Amount.of(sites, "allocated")
        most = "".join(
            f", {share(line.amount.size_bytes, allocated.size_bytes)} in {_where(line.frame)}"
            for line in by_line(self._bundle, sites, "allocated")[:1]
        )
        peaks = [Amount.of(some, "peak") for some in bundle.tables(HeapTables).sites.values()]
        peak = (
            f"{'largest ' * (len(peaks) > 1)}peak {_in_bytes(max(peaks, key=lambda each: each.size_bytes))}"
        )
        return layout.wrapped(
            f"Allocations: {_in_bytes(allocated)}{most}; {peak}{rss_summary.clause(bundle)}", ""
        )

    @cached_property
    def _levels(self) -> Mapping[int, Sequence[Level]]:
        return self._bundle.tables(HeapTables).levels(10 * _SPARKLINE_STEPS)

    def _method(self, heap: Heap) -> str:
        if not heap.step_bytes:
            return "every one recorded"
        sampled = f"a sample every {size(heap.step_bytes)}"
        if self._bundle.ran(LEAKS):
            sampled = f"every native block; of Python's objects, {sampled}"
        return f"{sampled}; ± is a 95% confidence interval"

    def _facts(self, heap: Heap, sites: Sequence[Site]) -> list[tuple[str, str]]:
        allocated, brief = Amount.of(sites, "allocated"), Amount.of(sites, "short_lived")
        rate = size(allocated.size_bytes * 10**9 // max(heap.end_ns - heap.start_ns, 1))
        peak_ns = (heap.peak_at_ns or 0) - self._bundle.recording.start_ns
        when = f", after {duration(peak_ns)}" if peak_ns > 0 else ""
        facts = [
            ("Allocated", f"{_in_words(allocated)}, {rate}/s"),
            ("Short-lived", f"{_in_words(brief)}, freed within {duration(SHORT_LIVED_NS)}"),
            ("At the peak", f"{_in_words(Amount.of(sites, 'peak'))}{when}"),
            ("At the end", _in_words(Amount.of(sites, "held"))),
        ]
        if trend := _trend(self._levels.get(heap.process, ()), heap.end_ns):
            facts.append(("Over time", trend))
        return facts

    def _table(self, sites: Sequence[Site], measure: Measure) -> list[str]:
        (title, most), total = _ROWS[measure], Amount.of(sites, measure).size_bytes
        rows, is_flow = [], measure == "allocated"
        for line in by_line(self._bundle, sites, measure)[:most]:
            amount = line.amount
            if amount.size_bytes and worth_a_row(amount.size_bytes, total):
                brief = Amount.of(line.sites, "short_lived").size_bytes
                part = f"{brief / amount.size_bytes:.0%}" if is_flow else share(amount.size_bytes, total)
                rows.append((*_figures(amount), part, *cells_of(line.frame, self._bundle.sources)))
        heading = title.rjust(len("At the peak")), "", "Blocks", "Short" if is_flow else "Share", "", "", ""
        return ["", *layout.table("><>><<<", [heading, *rows], _NAME_COLUMN)] if rows else []


def _nothing(heap: Heap) -> str:
    few = (
        " It allocated too little to be sampled (-everyallocation records all), or" if heap.step_bytes else ""
    )
    return (
        f"No allocation was seen.{few or ' It made none, or'} it takes its memory straight from the kernel, "
        "as Go does."
    )


def _trend(levels: Sequence[Level], end_ns: int) -> str:
    """The most that was held in each of some equal steps of time, without Python's tearing down."""
    levels = levels[: sum(level.time_ns < end_ns for level in levels) + 1]
    if len(levels) < _SHORTEST_SPARKLINE or not (top := max(level.highest_bytes for level in levels)):
        return ""
    first_ns, span_ns = levels[0].time_ns, levels[-1].time_ns - levels[0].time_ns + 1
    steps = min(max(span_ns // 100_000_000, _SHORTEST_SPARKLINE), _SPARKLINE_STEPS)
    highest: list[int] = []
    held = 0
    for level in levels:
        step = (level.time_ns - first_ns) * steps // span_ns
        highest += [held] * (step + 1 - len(highest))
        highest[step], held = max(highest[step], level.highest_bytes), level.held_bytes
    return layout.sparkline(highest, top)


class Leaks(Section):
    def lines(self, process: Process) -> list[str]:
        bundle = self._bundle
        if not (heap := bundle.tables(HeapTables).heaps.get(process.id)):
            return ["LEAKS  not recorded: pyprof's library was not loaded in this process"]
        sites, growing = sites_of(bundle, [process]), growth.growing(bundle, process)
        kept = without_lost(sites)
        lost = _lost(sites) if heap.scan else "not known"
        growers = counted(len(growing), "line") if growing else "nothing"
        if growth.watched_ns(bundle, process) < growth.SHORTEST_NS:
            growers = f"not known: it ran for less than {duration(growth.SHORTEST_NS)}"
        held = f"{_in_words(Amount.of(kept, 'held'))}, {'still reachable' if heap.scan else 'lost or not'}"
        lines = [
            f"LEAKS  {_scan(heap)}",
            *layout.table("<<", [("Lost", lost), ("Growing", growers), ("Held", held)]),
        ]
        return lines + self._lost_table(sites) + self._growth_table(process, growing) + self._held_table(kept)

    def headline(self) -> list[str]:
        bundle, heaps = self._bundle, self._bundle.tables(HeapTables).heaps.values()
        sites, scanned = sites_of(bundle, bundle.processes), sum(heap.scan is not None for heap in heaps)
        facts = ["no scan for lost blocks"]
        if scanned:
            lost = Amount.of(sites, "lost")
            facts = [f"{_in_words(lost)} lost" if lost.blocks else "nothing lost"]
            if scanned < len(heaps):
                facts[0] += f" in the {scanned:,} of {len(heaps):,} processes that were scanned"
            for line in by_line(self._bundle, sites, "lost")[:1]:
                facts[0] += f", most from {_where(line.frame)}"
        if growing := growth.growths(bundle):
            _, fastest = growing[0]
            facts.append(f"{_where(fastest.frame)} grows by {_rate(fastest)}")
        elif any(growth.watched_ns(bundle, process) >= growth.SHORTEST_NS for process in bundle.processes):
            facts.append("nothing keeps growing")
        return layout.wrapped(f"Leaks: {'; '.join(facts)}", "")

    def _with_paths(self, table: list[str], stacks: Sequence[int]) -> list[str]:
        rows = zip(table[1:], stacks, strict=True)
        lines = [line for row, stack in rows for line in self._row_with_path(row, stack)]
        return ["", table[0], *lines] if lines else []

    def _row_with_path(self, row: str, stack: int) -> list[str]:
        """Under the row, how its line was reached and what it called."""
        calls = call_tree_of(self._bundle)
        functions = [calls.frames[label].function for label in calls.tree.path(calls.folded[stack][0])]
        functions = [each for each in functions if part_of(each) is not Part.START_UP] or functions
        return [row, _PATH_INDENT + code_names.call_path(functions, layout.WIDTH - len(_PATH_INDENT))]

    def _lost_table(self, sites: Sequence[Site]) -> list[str]:
        lost = by_line(self._bundle, sites, "lost")
        rows = [("Lost", "Blocks", "Indirect", "", "", "")]
        for line in lost[:_LOST]:
            indirect = Amount.of(line.sites, "indirect").size_bytes
            figures = size(line.amount.size_bytes), f"{line.amount.blocks:,}"
            rows.append(
                (*figures, size(indirect) if indirect else "-", *cells_of(line.frame, self._bundle.sources))
            )
        lines = self._with_paths(
            layout.table(">>><<<", rows, _NAME_COLUMN), [line.sites[0].stack for line in lost[:_LOST]]
        )
        more = f"and {len(lost) - _LOST:,} more: pyprof export --format folded --metric lost lists all"
        return lines + [layout.INDENT + more] * (len(lost) > _LOST)

    def _growth_table(self, process: Process, growing: Sequence[growth.Growth]) -> list[str]:
        rows = [("Growing", "So far", "", "", "")]
        rows += [
            (_rate(each), size(each.grown_bytes), *cells_of(each.frame, self._bundle.sources))
            for each in growing[:_GROWING]
        ]
        table, lines = layout.table(">><<<", rows, _NAME_COLUMN), []
        for row, each in zip(table[1:], growing, strict=False):
            lines += self._row_with_path(row, each.stack)
            if holders := holders_of(self._bundle, process.id, each):
                lines.append(layout.clipped(f"{_PATH_INDENT}kept by {', '.join(map(str, holders))}"))
        return ["", table[0], *lines] if lines else []

    def _held_table(self, sites: Sequence[Site]) -> list[str]:
        total = Amount.of(sites, "held").size_bytes
        rows = [
            (*_figures(line.amount), *cells_of(line.frame, self._bundle.sources))
            for line in by_line(self._bundle, sites, "held")[:_HELD]
            if worth_a_row(line.amount.size_bytes, total)
        ]
        return (
            ["", *layout.table("><><<<", [("Held", "", "Blocks", "", "", ""), *rows], _NAME_COLUMN)]
            if rows
            else []
        )


def _scan(heap: Heap) -> str:
    if not heap.scan:
        return "no scan for lost blocks"
    if heap.scan == "exit":
        return f"scanned at exit, in {duration(heap.scan_pause_ns or 0)}"
    return f"scanned as it ran, in a pause of {duration(heap.scan_pause_ns or 0)}"


def _lost(sites: Sequence[Site]) -> str:
    lost, indirect = Amount.of(sites, "lost"), Amount.of(sites, "indirect")
    through = f"; only other lost blocks point to {size(indirect.size_bytes)} of that"
    return _in_words(lost) + through * bool(indirect.blocks) if lost.blocks else "nothing"


def _rate(each: growth.Growth) -> str:
    return f"{size(round(each.bytes_per_second))}/s"


def _error(amount: Amount) -> str:
    if not amount.error_bytes:
        return ""
    percent = 100 * amount.error_bytes / amount.size_bytes
    return f"±{max(percent, 0.1):.{1 if percent < 0.95 else 0}f}%"


def _in_bytes(amount: Amount) -> str:
    return f"{size(amount.size_bytes)} {_error(amount)}".rstrip()


def _blocks(amount: Amount) -> int:
    """An estimate keeps three digits."""
    return int(float(f"{amount.blocks:.3g}")) if amount.error_bytes else amount.blocks


def _in_words(amount: Amount) -> str:
    return f"{_in_bytes(amount)} in {'about ' * bool(amount.error_bytes)}{counted(_blocks(amount), 'block')}"


def _figures(amount: Amount) -> tuple[str, str, str]:
    return size(amount.size_bytes), _error(amount), f"{_blocks(amount):,}"


def _where(frame: Frame) -> str:
    name, place = code_names.named(frame)
    return f"{layout.clipped(name, 2 * _NAME_WIDTH)}{f' ({place})' * bool(place)}"
