"""The section that `pytest --pyprof` adds: the slowest tests and fixtures, each with its cause."""

import heapq
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

from pyprof import layout
from pyprof.analysis import code_names
from pyprof.analysis.blame import blame_of
from pyprof.analysis.findings import percent, source_of
from pyprof.analysis.ownership import ownership_of
from pyprof.bundle.model import Function, Kind
from pyprof.bundle.reader import Bundle
from pyprof.cli.messages import shell_line
from pyprof.formats.caveats import caveats
from pyprof.formats.summary.closing import warning_lines
from pyprof.instruments.catalog import open_bundle
from pyprof.instruments.spans.costs import SUSPENDED, Cost, Occurrence, costs_of
from pyprof.instruments.spans.owners import Owner
from pyprof.instruments.spans.tables import SpanTables
from pyprof.instruments.time.rows import Reason
from pyprof.plugins.pytest_run import COLLECTION, FIXTURE, TEST
from pyprof.text import printable
from pyprof.units import duration

_MOST = {TEST: 10, FIXTURE: 5, COLLECTION: 1}
_TITLES = {TEST: "Slowest tests", FIXTURE: "Slowest fixtures", COLLECTION: "Collecting and importing"}
_SHORTEST_NS = 5_000_000
_MOST_LOOKED_AT = 2_000
_UNDER_NAME = " " * 12


def section(path: Path) -> list[str]:
    with open_bundle(path) as bundle:
        named: dict[str | None, dict[str, list[Owner]]] = defaultdict(lambda: defaultdict(list))
        for owner in bundle.tables(SpanTables).owners:
            named[owner.category][owner.name].append(owner)
        lines = []
        for category, most in _MOST.items():
            slowest = heapq.nlargest(most, named[category].values(), key=_total_ns)
            if slowest := [spans for spans in slowest if _total_ns(spans) >= _SHORTEST_NS]:
                lines += [_TITLES[category], *(line for spans in slowest for line in _entry(bundle, spans))]
            elif category == TEST:
                lines.append(f"No test took {duration(_SHORTEST_NS)} or more.")
        lines += warning_lines(caveats(bundle))
    shown = shell_line([min(os.path.relpath(path), str(path), key=len)])
    return [*lines, f"More: pyprof report {shown} --open, or pyprof summary {shown} --span NAME"]


def _total_ns(spans: Sequence[Owner]) -> int:
    return sum(span.end_ns - span.start_ns for span in spans)


def _entry(bundle: Bundle, spans: Sequence[Owner]) -> list[str]:
    looked_at = spans[:: len(spans) // _MOST_LOOKED_AT + 1]
    times_ns, whole_ns = _costs(bundle, looked_at), _total_ns(looked_at)
    queued_ns = sum(times_ns.pop(cost) for cost in list(times_ns) if cost.reason == Reason.RUNNABLE)
    notes = [f"{len(spans):,} times"] * (len(spans) > 1)
    if queued_ns >= whole_ns / 4:
        notes.append(f"{percent(queued_ns, whole_ns)} waiting for a free CPU")
    lines = [", ".join([f"{duration(_total_ns(spans)):>10}  {printable(spans[0].name)}", *notes])]
    if not (cost := _main_cost(bundle, times_ns)):
        return lines
    name, place = code_names.named(cost.frame)
    cause = f"{percent(times_ns[cost], whole_ns)} {cost.doing} in {name} ({place})"
    source = printable(source_of(bundle, cost.frame))
    return [*lines, layout.clipped(f"{_UNDER_NAME}{cause}{f': {source}' if source else ''}")]


def _is_no_test(function: Function) -> bool:
    """xdist starts its workers from a string, which looks like the user's if a test runs `python -c`."""
    return function.file == "<string>" or code_names.is_library_or_wrapper(function)


def _costs(bundle: Bundle, spans: Sequence[Owner]) -> Counter[Cost]:
    times_ns: Counter[Cost] = Counter()
    for span in spans:
        for (reason, stack), time_ns in costs_of(bundle).by_stack(Occurrence.of(span)).items():
            times_ns[Cost(reason, blame_of(bundle, _is_no_test).frame(stack))] += time_ns
    return times_ns


def _main_cost(bundle: Bundle, times_ns: Counter[Cost]) -> Cost | None:
    """A line of the user's says more than a library's, and an await more than its event loop's wait."""

    def weight(cost: Cost) -> int:
        is_own = ownership_of(bundle).is_own(cost.frame.function)
        return times_ns[cost] * (1 if not is_own else 4 if cost.reason == SUSPENDED else 2)

    return max(
        (cost for cost in times_ns if cost.frame.function.kind is not Kind.MARKER), key=weight, default=None
    )
