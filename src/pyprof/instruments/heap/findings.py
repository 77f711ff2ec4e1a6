"""The findings of -allocations and -leaks: what allocates, what is lost, and what keeps growing."""

from collections.abc import Iterator

from pyprof.analysis.code_names import in_sentence
from pyprof.analysis.findings import Evidence, Finding, Name, at, evidence_at, percent, source_of
from pyprof.bundle.reader import Bundle
from pyprof.instruments.heap import rss_findings
from pyprof.instruments.heap.analysis import Amount, HeapLine, by_line, sites_of
from pyprof.instruments.heap.growth import growths
from pyprof.instruments.heap.holders import holders_of
from pyprof.instruments.heap.tables import Measure
from pyprof.text import in_words
from pyprof.units import counted, size

LEAST_LOST_BYTES = 4096
LEAST_PEAK_BYTES = 16 << 20
LEAST_CHURN_BYTES = 256 << 20
LINE_SHARE = 0.3

_MOST_GROWTHS = 2


def growing_lines(bundle: Bundle) -> Iterator[Finding]:
    held_bytes = _total(bundle, "peak").size_bytes
    for process, growth in growths(bundle)[:_MOST_GROWTHS]:
        if rss_findings.is_outweighed_by_slack(bundle, growth):
            continue
        holders = holders_of(bundle, process, growth)
        kept_by = (", kept by ", Name(holders[0].path)) if holders else ()
        others = f" Some is kept by {in_words(each.path for each in holders[1:])}." * (len(holders) > 1)
        until = ", which is freed only as the program ends" if growth.is_freed_at_last else " by the end"
        yield Finding(
            "growing",
            "Memory",
            0.5 + growth.grown_bytes / max(held_bytes, growth.grown_bytes, 1) / 2,
            (
                Name(growth.frame.function.name),
                f" grows by {size(round(growth.bytes_per_second))}/s",
                *kept_by,
            ),
            f"What {in_sentence(growth.frame)} allocates is kept: "
            f"{size(growth.grown_bytes)} more{until}.{others}",
            Evidence("memory", source=source_of(bundle, growth.frame)),
        )


def lost(bundle: Bundle) -> Iterator[Finding]:
    if (total := _total(bundle, "lost")).size_bytes >= LEAST_LOST_BYTES:
        line = _top_line(bundle, "lost")
        yield Finding(
            "lost",
            "Leak",
            0.2 + 0.8 * total.size_bytes / max(_total(bundle, "peak").size_bytes, total.size_bytes),
            (*at(line.frame), f"{',' * bool(line.frame.line)} loses {_spelt(line.amount)}"),
            f"Nothing points to {counted(line.amount.blocks, 'block')} that it allocated. "
            f"That is {percent(line.amount.size_bytes, total.size_bytes)} of all that is lost.",
            evidence_at(bundle, line.frame, "lost"),
        )


def peak(bundle: Bundle) -> Iterator[Finding]:
    total = _total(bundle, "peak")
    if total.size_bytes < max(LEAST_PEAK_BYTES, rss_findings.unseen_bytes(bundle)):
        return
    line = _top_line(bundle, "peak")
    is_told = any(growth.frame == line.frame for _, growth in growths(bundle)[:_MOST_GROWTHS])
    is_told = is_told or any(each.evidence.frame == line.frame for each in rss_findings.untouched(bundle))
    if line.amount.size_bytes >= LINE_SHARE * total.size_bytes and not is_told:
        part = percent(line.amount.size_bytes, total.size_bytes)
        yield Finding(
            "peak",
            "Memory",
            line.amount.size_bytes / total.size_bytes / 2,
            (f"{part} of the peak heap is from ", *at(line.frame)),
            f"It held {_spelt(line.amount)} of {size(total.size_bytes)}.",
            evidence_at(bundle, line.frame, "peak"),
        )


def churn(bundle: Bundle) -> Iterator[Finding]:
    if _total(bundle, "short_lived").size_bytes < LEAST_CHURN_BYTES:
        return
    line, total = _top_line(bundle, "short_lived"), _total(bundle, "allocated")
    if line.amount.size_bytes >= max(LEAST_CHURN_BYTES, LINE_SHARE * total.size_bytes):
        yield Finding(
            "churn",
            "Memory",
            line.amount.size_bytes / max(total.size_bytes, line.amount.size_bytes) / 4,
            (f"{size(line.amount.size_bytes)} of short-lived memory is from ", *at(line.frame)),
            f"It allocated {_spelt(line.amount)} in {counted(line.amount.blocks, 'block')}, soon freed.",
            evidence_at(bundle, line.frame, "allocated"),
        )


def _total(bundle: Bundle, measure: Measure) -> Amount:
    return Amount.of(sites_of(bundle, bundle.processes), measure)


def _top_line(bundle: Bundle, measure: Measure) -> HeapLine:
    return by_line(bundle, sites_of(bundle, bundle.processes), measure)[0]


def _spelt(amount: Amount) -> str:
    return "about " * bool(amount.error_bytes) + size(amount.size_bytes)


ALLOCATION_RULES = (growing_lines, peak, churn, *rss_findings.RULES)
LEAK_RULES = (lost,)
