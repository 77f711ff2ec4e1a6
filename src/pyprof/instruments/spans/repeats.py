"""Finds an N+1: a request or a job that makes the same query or call many times over."""

import re
import statistics
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pyprof.analysis.blame import blame_of
from pyprof.analysis.ownership import ownership_of
from pyprof.bundle.model import Frame
from pyprof.bundle.reader import Bundle, per_bundle
from pyprof.instruments.spans.costs import Occurrence, costs_of
from pyprof.instruments.spans.owners import Owner
from pyprof.instruments.spans.tables import SpanTables

FEWEST_REPEATS = 10
_UNITS = ("request", "job")
_MOST_LOOKED_AT = 3_000
_QUERY = re.compile(r"(SELECT|INSERT|UPDATE|DELETE|WITH|REPLACE|MERGE)\b", re.IGNORECASE)

_Runs = dict[Owner, list[Occurrence]]
"""The spans of one name, by the span that they are inside."""


@dataclass(frozen=True)
class Repeat:
    outer: str
    inner: str
    times: int
    """In the median one of the outer spans that repeat it."""
    outer_count: int
    outer_ns: int
    stretch_ns: int
    """From the first repeat to the last, summed like `outer_ns` over those spans."""
    runs: _Runs

    @property
    def is_query(self) -> bool:
        return bool(_QUERY.match(self.inner))


@per_bundle
def repeats_of(bundle: Bundle) -> list[Repeat]:
    """Those that take the most time first."""
    inside: dict[tuple[str, str], _Runs] = defaultdict(lambda: defaultdict(list))
    for outer, name, span in _inner_spans(bundle.tables(SpanTables)):
        inside[outer.name, name][outer].append(span)
    repeats = []
    for (outer_name, name), runs in inside.items():
        if runs := {outer: spans for outer, spans in runs.items() if len(spans) >= FEWEST_REPEATS}:
            times = statistics.median_low(map(len, runs.values()))
            outer_ns = sum(outer.end_ns - outer.start_ns for outer in runs)
            stretch_ns = sum(_stretch(outer, spans).length_ns for outer, spans in runs.items())
            repeats.append(Repeat(outer_name, name, times, len(runs), outer_ns, stretch_ns, runs))
    return sorted(repeats, key=lambda each: -each.stretch_ns)


def caller(bundle: Bundle, repeat: Repeat) -> Frame | None:
    """The program's own line that was seen most often during the repeats, or else between them."""
    spans = [span for some in repeat.runs.values() for span in some]
    for looked_at in (spans, [_stretch(outer, some) for outer, some in repeat.runs.items()]):
        times_ns: Counter[Frame] = Counter()
        for span in looked_at[:: len(looked_at) // _MOST_LOOKED_AT + 1]:
            for (_, stack), time_ns in costs_of(bundle).by_stack(span).items():
                if ownership_of(bundle).is_own((frame := blame_of(bundle).frame(stack)).function):
                    times_ns[frame] += time_ns
        if times_ns:
            return times_ns.most_common(1)[0][0]
    return None


def _stretch(outer: Owner, spans: Sequence[Occurrence]) -> Occurrence:
    start_ns, end_ns = min(span.start_ns for span in spans), max(span.end_ns for span in spans)
    return Occurrence(outer.process, outer.tid, start_ns, min(end_ns, outer.end_ns), outer)


def _inner_spans(tables: SpanTables) -> Iterator[tuple[Owner, str, Occurrence]]:
    """Each query or outgoing call, with its request or job or, failing that, its outermost span."""
    for owner in tables.owners:
        if owner.parent and (owner.category == "client" or _QUERY.match(owner.name)):
            around = list(owner.parent.lineage())
            outer = next((each for each in around if each.category in _UNITS), around[-1])
            if outer.is_whole:
                yield outer, owner.name, Occurrence.of(owner)
    by_thread = defaultdict(list)
    for owner in (each for each in tables.owners if each.has_thread and each.is_whole):
        by_thread[owner.process, owner.tid].append(owner)
    for (process, tid), requests in by_thread.items():
        requests.sort(key=lambda each: each.start_ns)
        starts_ns = [each.start_ns for each in requests]
        for group in tables.named.get(process, {}).values():
            for start_ns, end_ns in (
                group.pairs(tid) if group.kind == "span" and _QUERY.match(group.name) else ()
            ):
                index = bisect_right(starts_ns, start_ns) - 1
                if index >= 0 and end_ns <= requests[index].end_ns:
                    yield requests[index], group.name, Occurrence(process, tid, start_ns, end_ns)
