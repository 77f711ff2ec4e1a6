"""Reads the table span_allocations, and finds what the spans of a name allocated."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from pyprof.bundle.model import Thread
from pyprof.bundle.reader import Bundle, per_bundle
from pyprof.bundle.scope import Scope
from pyprof.bundle.snapshot import DamageError
from pyprof.bundle.tables import within
from pyprof.errors import PyprofError
from pyprof.instruments.heap.tables import MEASURES, Site
from pyprof.instruments.spans.tables import SpanTables

_OTHER_AMOUNTS = (0,) * (2 * len(MEASURES) - 1)


class Allocation(NamedTuple):
    time_ns: int
    thread: Thread
    stack: int
    serial: int
    step_bytes: int
    size_bytes: int


class SpanAllocationTables(SpanTables):
    @property
    def has_allocations(self) -> bool:
        with self._reading():
            return self._file.has("span_allocations")

    def in_order(self) -> Iterator[Allocation]:
        columns = "time_ns, thread, stack, serial, step_bytes, bytes"
        for time_ns, thread_id, *rest in self._rows("span_allocations", columns, "ORDER BY time_ns"):
            yield Allocation(time_ns, self._threads[thread_id], *rest)

    @per_bundle
    def sites(self, scope: Scope) -> Mapping[int, Sequence[Site]]:
        """By process. They have only the bytes allocated."""
        assert scope.span is not None
        totals: dict[int, Counter[tuple[int, int]]] = defaultdict(Counter)
        columns = "time_ns, thread, stack, serial, step_bytes, bytes"
        with self._reading():
            rows = self._rows("span_allocations", columns, f"WHERE {within('time_ns', scope.period)}")
            for time_ns, thread_id, stack, serial, step_bytes, size_bytes in rows:
                if min(step_bytes, size_bytes) < 0:
                    raise DamageError("the table span_allocations has a negative amount")
                thread = self._threads[thread_id]
                if scope.has_thread(thread_id) and self.owns_moment(scope.span, thread, serial, time_ns):
                    totals[thread.process][stack, step_bytes] += size_bytes
        return {
            process: [
                Site(stack, "", step, (total, *_OTHER_AMOUNTS)) for (stack, step), total in some.items()
            ]
            for process, some in totals.items()
        }


def sites_in_span(bundle: Bundle, scope: Scope) -> Mapping[int, Sequence[Site]]:
    tables = bundle.tables(SpanAllocationTables)
    if not tables.has_allocations:
        raise PyprofError(
            "this bundle is too old to have allocations by span. Leave out --span, or record again."
        )
    return tables.sites(scope)
