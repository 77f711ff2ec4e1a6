"""The metric syscalls. The call is the innermost frame, and only slow calls have the stack that made them."""

from collections import Counter
from collections.abc import Iterable, Mapping

from pyprof.analysis.metric import MetricReader, Series
from pyprof.bundle.model import Process
from pyprof.bundle.scope import Scope
from pyprof.instruments.spans.tables import SpanTables
from pyprof.instruments.systemtrace.tables import TraceTables


class SystemCalls(MetricReader):
    def weigh(self, process: Process, scope: Scope) -> Mapping[int, int]:
        bundle, tables = self._bundle, self._bundle.tables(TraceTables)
        if scope.span is None:
            return tables.calls_by_stack(process, scope)
        calls: Counter[int] = Counter()
        for thread in bundle.threads_in(process, scope):
            inside = bundle.tables(SpanTables).around(bundle.thread_by_id[thread], scope.span)
            calls.update(tables.calls_inside(thread, inside, scope.period))
        return calls

    def series(self) -> Iterable[Series]:
        tables, name, title = self._bundle.tables(TraceTables), self.metric.name, self.metric.title
        return [Series(name, title, weights=tables.call_weights, timed_weights=tables.timed_call_weights)]
