"""What was allocated, held and lost: in all, by stack and by line, with the error of each estimate."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from pyprof.analysis import code_names
from pyprof.analysis.blame import blame_of
from pyprof.bundle.model import Frame, Kind, Process
from pyprof.bundle.reader import Bundle
from pyprof.instruments.heap.tables import MEASURES, HeapTables, Measure, Site


@dataclass(frozen=True)
class Amount:
    size_bytes: int
    blocks: int
    error_bytes: int
    """The truth is within this of an estimate, at least 19 times in 20. It is 0 for an exact figure."""

    @classmethod
    def of(cls, sites: Iterable[Site], measure: Measure) -> "Amount":
        """A sample stands for a step of bytes, so the variance is at most the step times the bytes."""
        size_bytes = blocks = variance = 0
        for site in sites:
            more_bytes, more_blocks = site.amount(measure)
            size_bytes += more_bytes
            blocks += more_blocks
            variance += more_bytes * site.step_bytes
        return cls(size_bytes, blocks, 2 * math.isqrt(variance))


@dataclass(frozen=True)
class HeapLine:
    frame: Frame
    amount: Amount
    sites: Sequence[Site]
    """The largest first."""


def sites_of(bundle: Bundle, processes: Iterable[Process]) -> list[Site]:
    return [site for process in processes for site in bundle.tables(HeapTables).sites.get(process.id, ())]


def without_lost(sites: Iterable[Site]) -> list[Site]:
    """The same sites, holding only what is still reachable."""
    at, kept = 2 * MEASURES.index("held"), []
    for site in sites:
        if not any(site.amount("lost")):
            kept.append(site)
            continue
        held = [max(a - b, 0) for a, b in zip(site.amount("held"), site.amount("lost"), strict=True)]
        kept.append(site._replace(amounts=(*site.amounts[:at], *held, *site.amounts[at + 2 :])))
    return kept


def by_line(bundle: Bundle, sites: Iterable[Site], measure: Measure) -> list[HeapLine]:
    """The lines that answer for a measure, by falling bytes."""
    blame, grouped = blame_of(bundle), defaultdict(list)
    counted = [site for site in sites if any(site.amount(measure))]
    for site in sorted(counted, key=lambda site: site.amount(measure), reverse=True):
        grouped[blame.frame(site.stack)].append(site)
    lines = [HeapLine(frame, Amount.of(some, measure), some) for frame, some in grouped.items()]
    return sorted(lines, key=lambda line: -line.amount.size_bytes)


def cells_of(frame: Frame, sources: Mapping[tuple[str, int], str]) -> tuple[str, str, str]:
    """For a table: its place, its function and its source."""
    name, place = code_names.named(frame)
    if frame.function.kind is Kind.MARKER and not place:
        return name, "", ""  # The place's column has room for the name of a pool's library.
    source = sources.get((frame.function.file or "", frame.line or 0), "")
    return place, name, source.strip().replace("\t", " ")
