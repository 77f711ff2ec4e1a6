"""The metric events: the occurrences of one of the sampled events."""

import functools
from collections.abc import Iterable, Mapping

from pyprof.analysis.metric import MetricReader, Series
from pyprof.bundle.model import Process
from pyprof.bundle.scope import Scope
from pyprof.errors import PyprofError
from pyprof.instruments.events.tables import EventTables
from pyprof.text import printable


class SampledEvents(MetricReader):
    def weigh(self, process: Process, scope: Scope) -> Mapping[int, int]:
        tables = self._bundle.tables(EventTables)
        for event in tables.sampled:
            if not scope.event or event.lower() == scope.event.lower():
                return tables.events_by_stack(process, scope, event)
        raise PyprofError(
            f"that event was not sampled. Give --event one of: {printable(', '.join(tables.sampled))}."
        )

    def series(self) -> Iterable[Series]:
        tables = self._bundle.tables(EventTables)
        for number, event in enumerate(tables.sampled):
            yield Series(
                f"events{number or ''}", event, weights=functools.partial(tables.event_weights, event)
            )

    def grain(self, process: Process, stack: int) -> float:
        return self._bundle.tables(EventTables).events_per_sample
