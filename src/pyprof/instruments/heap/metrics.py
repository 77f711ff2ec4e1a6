"""The metrics allocated, peak, held and lost, each of which is the measure of that name."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import cast

from pyprof.analysis.metric import MetricReader, Series
from pyprof.bundle.model import Process
from pyprof.bundle.reader import Bundle
from pyprof.bundle.scope import ALWAYS, Period, Scope
from pyprof.bundle.tables import Weight
from pyprof.descriptor import Metric
from pyprof.errors import UsageError
from pyprof.instruments.heap.spans import sites_in_span
from pyprof.instruments.heap.tables import HeapTables, Measure


class HeapBytes(MetricReader):
    def __init__(self, bundle: Bundle, metric: Metric) -> None:
        super().__init__(bundle, metric)
        self.least_change = 0 if metric.name == "lost" else 4096

    def weigh(self, process: Process, scope: Scope) -> Mapping[int, int]:
        """A heap is the process's, so it counts under the first thread, unless a span is asked for."""
        bundle, measure = self._bundle, cast(Measure, self.metric.name)
        tables = bundle.tables(HeapTables)
        if scope.span is not None:
            return self._weigh_in_span(process, scope)
        period = scope.period
        if period != ALWAYS and measure not in ("allocated", "held"):
            raise UsageError(f"the {measure} metric is of one moment. Leave out --from and --to.")
        if not bundle.holds_first_thread(process, scope):
            return {}
        if measure == "allocated" and period != ALWAYS:
            return +tables.changed("allocated_bytes", period)[process.id]
        if period.start_ns > bundle.recording.start_ns:
            return +tables.changed("held_bytes", period)[process.id]
        found: Counter[int] = Counter()
        for site in tables.sites.get(process.id, ()):
            found[site.stack] += site.amount(measure)[0]
        if period != ALWAYS:
            found.subtract(tables.changed("held_bytes", Period(period.end_ns))[process.id])
        return +found

    def _weigh_in_span(self, process: Process, scope: Scope) -> Mapping[int, int]:
        if self.metric.name != "allocated":
            raise UsageError(
                f"the {self.metric.name} metric is of one moment. "
                "Leave out --span, or use --metric allocated."
            )
        found: Counter[int] = Counter()
        for site in sites_in_span(self._bundle, scope).get(process.id, ()):
            found[site.stack] += site.amount("allocated")[0]
        return +found

    def series(self) -> Iterable[Series]:
        name, title = self.metric.name, f"Bytes {self.metric.title.lower()}"
        return [
            Series(name, title, by_process=True, weights=self._allocations if name == "allocated" else None)
        ]

    def grain(self, process: Process, stack: int) -> float:
        return self._steps_bytes.get((process.id, stack), 0)

    @cached_property
    def _steps_bytes(self) -> Mapping[tuple[int, int], int]:
        """By process and stack, for the sites that were sampled."""
        measure, steps_bytes = cast(Measure, self.metric.name), dict[tuple[int, int], int]()
        for process, sites in self._bundle.tables(HeapTables).sites.items():
            for site in sites:
                if site.step_bytes and (measure != "lost" or site.amount(measure)[0]):
                    key = process, site.stack
                    steps_bytes[key] = max(site.step_bytes, steps_bytes.get(key, 0))
        return steps_bytes

    def missed(self, processes: Sequence[Process]) -> bool:
        heaps = filter(None, (self._bundle.tables(HeapTables).heaps.get(process.id) for process in processes))
        return not any(self.metric.name != "lost" or heap.scan for heap in heaps)

    def _allocations(self) -> Iterator[Weight]:
        for process, changes in self._bundle.tables(HeapTables).changes.items():
            for change in changes:
                if change.allocated_bytes > 0:
                    yield change.time_ns, process, change.stack, change.allocated_bytes
