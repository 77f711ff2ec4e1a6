"""The metrics cpu, wall and tasks. All three count samples."""

from collections import Counter
from collections.abc import Iterable, Mapping

from pyprof.analysis.metric import MetricReader, Series
from pyprof.bundle.model import Process
from pyprof.bundle.scope import Scope
from pyprof.instruments.spans.tables import SpanTables
from pyprof.instruments.time.analysis import in_samples
from pyprof.instruments.time.tables import WaitTables


class Cpu(MetricReader):
    def weigh(self, process: Process, scope: Scope) -> Mapping[int, int]:
        if scope.span is None:
            return self._bundle.samples_in(process, scope)
        threads = self._bundle.threads_in(process, scope)
        return self._bundle.tables(SpanTables).samples_in(threads, scope.span, scope.period)

    def series(self) -> Iterable[Series]:
        return [Series(self.metric.name, self.metric.title, from_samples=True)]


class Wall(Cpu):
    """The time of every thread, running or waiting."""

    def weigh(self, process: Process, scope: Scope) -> Mapping[int, int]:
        """Each thread is rounded by itself, so that threads add up to their process."""
        bundle, samples = self._bundle, Counter(super().weigh(process, scope))
        for thread in bundle.threads_in(process, scope):
            if scope.span is None:
                waited_ns = bundle.tables(WaitTables).waited_ns(scope.period)[thread]
            else:
                inside = bundle.tables(SpanTables).around(bundle.thread_by_id[thread], scope.span)
                waited_ns = bundle.tables(WaitTables).waited_ns_inside(thread, inside, scope.period)
            samples.update(in_samples(waited_ns, bundle.recording.interval_ns))
        return samples

    def series(self) -> Iterable[Series]:
        """The page makes wall by adding this to cpu."""
        tables = self._bundle.tables(WaitTables)
        return [Series("waiting", "Waiting time", stretches=lambda: (row[:4] for row in tables.rows()))]


class Tasks(MetricReader):
    """The time for which asyncio's tasks were suspended."""

    def weigh(self, process: Process, scope: Scope) -> Mapping[int, int]:
        bundle = self._bundle
        if not bundle.holds_first_thread(process, scope):
            return {}
        if scope.span is None:
            waited_ns = bundle.tables(WaitTables).task_waits(scope.period).get(process.id, {})
        else:
            waited_ns = bundle.tables(SpanTables).suspended_ns(process.id, scope.span, scope.period)
        return in_samples(waited_ns, bundle.recording.interval_ns)

    def series(self) -> Iterable[Series]:
        rows = self._bundle.tables(WaitTables).task_rows
        return [Series(self.metric.name, "Suspended tasks", by_process=True, stretches=rows)]
