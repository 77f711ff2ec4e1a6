"""The base class of what reads a metric's values from a bundle."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, cast

from pyprof.bundle.model import Process
from pyprof.bundle.reader import Bundle
from pyprof.bundle.scope import Scope
from pyprof.bundle.tables import Stretch, Weight
from pyprof.descriptor import Metric, Unit, metrics_of
from pyprof.errors import PyprofError, UsageError
from pyprof.text import printable


class Series(NamedTuple):
    """A metric as the report offers it, and where its times are. With no times, it has no time axis."""

    name: str
    title: str
    by_process: bool = False
    """Its rows name a process, not a thread."""
    from_samples: bool = False
    """It counts the rows of the table samples."""
    stretches: Callable[[], Iterable[Stretch]] | None = None
    """It adds up their lengths."""
    weights: Callable[[], Iterable[Weight]] | None = None
    timed_weights: Callable[[], Iterable[Weight]] | None = None
    """The same with sharper times, where there are such."""


class MetricReader:
    least_change = 0
    """By how much a figure that is exact still differs between equal runs."""

    def __init__(self, bundle: Bundle, metric: Metric) -> None:
        self._bundle, self.metric = bundle, metric

    def weigh(self, process: Process, scope: Scope) -> Mapping[int, int]:
        """The value of each stack, within the scope."""
        raise NotImplementedError

    def series(self) -> Iterable[Series]:
        return [Series(self.metric.name, self.metric.title, by_process=True)]

    def grain(self, process: Process, stack: int) -> float:
        """What one sample stands for, from which compare knows the noise. 0 if the value is exact."""
        return self._bundle.recording.interval_ns if self.metric.unit is Unit.SAMPLES else 0

    def missed(self, processes: Sequence[Process]) -> bool:
        """Whether its instrument ran but measured nothing, which is not the same as measuring 0."""
        return False


def metric_reader(bundle: Bundle, name: str) -> MetricReader:
    """Refuses a metric that the bundle does not have, and says how to record it."""
    if metric := bundle.metrics.get(name):
        return cast(MetricReader, metric.reader.load()(bundle, metric))
    for descriptor in bundle.catalog:
        if name in metrics_of([descriptor]):
            advice = [each.instead_of_samples for each in bundle.descriptors if name == "cpu"]
            problem = f"{printable(str(bundle.path))} has no data for the {name} metric."
            raise PyprofError(
                " ".join([problem, f"Record again with -{descriptor.name}.", *filter(None, advice)])
            )
    known = ", ".join(metrics_of(bundle.catalog))
    raise UsageError(f"there is no metric '{printable(name)}'. Choose from: {known}.")
