"""The findings of -spans: a few spans that are far slower than the rest, and an N+1."""

from collections.abc import Iterator

from pyprof import layout
from pyprof.analysis.findings import Evidence, Finding, Name, at, evidence_at, percent, reading
from pyprof.bundle.reader import Bundle
from pyprof.instruments.spans.costs import CPU, QUEUEING
from pyprof.instruments.spans.repeats import caller, repeats_of
from pyprof.instruments.spans.slowest import Cause, Slowest, slowest_of
from pyprof.instruments.time.rows import Reason
from pyprof.units import duration

OUTLIER_TIMES = 10
_SHORTEST_NS = 50_000_000
_SHORTEST_CAUSE_NS = 20_000_000
_LEAST_REPEATING_SHARE = 0.2
_MOST_OF_A_RULE = 2
_NAME_COLUMNS = 40


def slow_outlier(bundle: Bundle) -> Iterator[Finding]:
    found = [finding for each in slowest_of(bundle) if (finding := _explained(bundle, each))]
    found = found or [finding for each in slowest_of(bundle) if (finding := _unexplained(bundle, each))][:1]
    yield from sorted(found, key=lambda each: -each.weight)[:_MOST_OF_A_RULE]


def _stands_out(cause: Cause, slowest: Slowest) -> bool:
    if cause.cost.reason in QUEUEING:
        return cause.time_ns >= max(_SHORTEST_NS, OUTLIER_TIMES * slowest.median_ns)
    return cause.time_ns >= max(_SHORTEST_CAUSE_NS, OUTLIER_TIMES * cause.typical_ns, slowest.median_ns / 4)


def _explained(bundle: Bundle, slowest: Slowest) -> Finding | None:
    if not (cause := next((each for each in slowest.causes if _stands_out(each, slowest)), None)):
        return None
    cost, name = cause.cost, Name(layout.clipped(slowest.name, _NAME_COLUMNS))
    evidence = evidence_at(bundle, cost.frame, "cpu" if cost.reason == CPU else "wall")
    place = [" in ", *at(cost.frame)]
    if cost.reason == Reason.RUNNABLE:  # No line is the cause of that.
        evidence, place = Evidence("spans"), []
    share = cause.spans * cause.time_ns / max(bundle.recording.duration_ns, 1)
    # Its users feel each of them, however small a part of the whole they are.
    weight = min(share, 1) if cost.reason in QUEUEING else 0.5 + min(share, 1) / 2
    return Finding(
        "slow-outlier",
        "Spans",
        weight,
        ("The slowest ", name, f" spend {duration(cause.time_ns)} {cost.doing}", *place),
        f"A typical one spends {duration(cause.typical_ns)} there. That explains {cause.spans:,} of the "
        f"{slowest.looked_at:,} slowest. Of all {slowest.count:,}, the median took "
        f"{duration(slowest.median_ns)} and the longest {duration(slowest.longest_ns)}.",
        evidence._replace(process=cause.worst.process),
        reading(bundle, "summary", "--span", slowest.name),
    )


def _unexplained(bundle: Bundle, slowest: Slowest) -> Finding | None:
    if slowest.longest_ns < max(_SHORTEST_NS, OUTLIER_TIMES * slowest.median_ns):
        return None
    took = f" took {duration(slowest.longest_ns)}; the median is {duration(slowest.median_ns)}"
    return Finding(
        "slow-outlier",
        "Spans",
        min(slowest.longest_ns / max(bundle.recording.duration_ns, 1), 1),
        ("The slowest ", Name(slowest.name), took),
        f"There were {slowest.count:,}. In the report, select the slowest to see what ran meanwhile.",
        Evidence("spans"),
    )


def repeated_span(bundle: Bundle) -> Iterator[Finding]:
    repeats = [
        each for each in repeats_of(bundle) if each.stretch_ns >= _LEAST_REPEATING_SHARE * each.outer_ns
    ]
    for repeat in repeats[:_MOST_OF_A_RULE]:
        frame, kind = caller(bundle, repeat), "query" if repeat.is_query else "call"
        words = (
            Name(layout.clipped(repeat.outer, _NAME_COLUMNS)),
            f" makes the same {kind} {repeat.times:,} times",
        )
        evidence = evidence_at(bundle, frame, "cpu") if frame else Evidence("spans")
        share = min(repeat.outer_ns / max(bundle.recording.duration_ns, 1), 1)
        yield Finding(
            "repeated-span",
            "Spans",
            share + 0.5 * repeat.stretch_ns / max(repeat.outer_ns, 1),
            (*words, ", from ", *at(frame)) if frame else words,
            f"The {kind} is {repeat.inner}. From the first to the last takes "
            f"{percent(repeat.stretch_ns, repeat.outer_ns)} of the time, "
            f"in {repeat.outer_count:,} of those spans. "
            + ("Fetch the rows together, by a join or with IN." if repeat.is_query else "Make one for all."),
            evidence._replace(process=next(iter(repeat.runs)).process),
            reading(bundle, "summary", "--span", repeat.outer),
        )


RULES = (slow_outlier, repeated_span)
