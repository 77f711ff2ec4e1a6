"""The part of the summary of -allocations that accounts for the RSS."""

import os
from collections import Counter
from collections.abc import Iterator

from pyprof import layout
from pyprof.bundle.model import Process
from pyprof.bundle.reader import Bundle
from pyprof.instruments.heap.analysis import cells_of
from pyprof.instruments.heap.rss import Survey, surveys_of
from pyprof.rss_parts import Part
from pyprof.units import duration, share, size

_LEAST_SHARE = 0.01
_LEAST_NAMED_SHARE = 0.05
_LEAST_REMARKED_BYTES = 16 << 20
_LINES = 4
_ORDER = list(Part)


def lines(bundle: Bundle, process: Process) -> list[str]:
    found: list[str] = []
    surveys = surveys_of(bundle).get(process.id, ())
    for survey in surveys:
        after = duration(max(survey.at_ns - bundle.recording.start_ns, 0))
        when = "at the end" if survey.moment == "end" else f"near its highest, after {after}"
        rows = [(size(survey.rss_bytes), "", f"RSS {when}"), *_part_rows(survey)]
        found += ["", *layout.table(">><", rows), *_line_table(bundle, survey)]
    return found


def clause(bundle: Bundle) -> str:
    """For the headline: of the largest process, if it is large."""
    surveys = [survey for some in surveys_of(bundle).values() for survey in some]
    survey = max(surveys, key=lambda each: each.rss_bytes, default=None)
    if not survey or survey.rss_bytes < 2 * _LEAST_REMARKED_BYTES:
        return ""
    return f"; RSS {size(survey.rss_bytes)}, {size(survey.live_bytes)} of it in live blocks"


def _part_rows(survey: Survey) -> Iterator[tuple[str, str, str]]:
    sizes: Counter[tuple[Part, str]] = Counter()
    for each in survey.parts:
        is_pool = each.part in (Part.POOLS, Part.IN_POOL, Part.POOL_SLACK)
        is_named = each.resident_bytes >= (_LEAST_SHARE if is_pool else _LEAST_NAMED_SHARE) * survey.rss_bytes
        sizes[each.part, each.path or "" if is_named else ""] += each.resident_bytes
    rest_bytes = 0
    for (part, path), size_bytes in sorted(sizes.items(), key=lambda item: _ORDER.index(item[0][0])):
        if size_bytes < _LEAST_SHARE * survey.rss_bytes:
            rest_bytes += size_bytes
        else:
            yield size(size_bytes), share(size_bytes, survey.rss_bytes), _words(part, path)
    if rest_bytes:
        yield size(rest_bytes), share(rest_bytes, survey.rss_bytes), "in smaller parts"
    if (untouched_bytes := sum(each.untouched_bytes for each in survey.parts)) >= _LEAST_REMARKED_BYTES:
        swapped = ", or swapped out" * bool(survey.swapped_bytes)
        yield (
            size(untouched_bytes),
            "",
            f"more is not resident: reserved and never touched, or given back{swapped}",
        )


def _words(part: Part, path: str) -> str:
    name = os.path.basename(path)
    if not path:
        return part.value
    if part in (Part.IN_POOL, Part.POOL_SLACK):
        return str(part.value).replace("a library's pool", f"the pool of {name}")
    return f"the pool of {name}, charged to no line" if part is Part.POOLS else f"{part.value}: {path}"


def _line_table(bundle: Bundle, survey: Survey) -> list[str]:
    """Only where some line costs much more or much less than it holds."""
    if all(max(line.untouched_bytes, line.pinned_bytes) < _LEAST_REMARKED_BYTES for line in survey.lines):
        return []
    chosen = sorted(survey.lines, key=lambda line: -sum(line[1:]))[:_LINES]
    rows = [
        (
            *(size(each) if each >= 1 << 16 else "-" for each in line[1:]),
            *cells_of(line.frame, bundle.sources),
        )
        for line in chosen
        if sum(line[1:]) >= _LEAST_SHARE * survey.rss_bytes
    ]
    return ["", *layout.table(">>><<<", [("Resident", "Untouched", "Pins", "", "", ""), *rows], {-2: 24})]
