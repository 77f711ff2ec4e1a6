"""The tables that account for the RSS, in the summary of -allocations. The report has the same rows."""

import os
from collections import Counter
from collections.abc import Iterator

from pyprof import layout
from pyprof.bundle.model import Process
from pyprof.bundle.reader import Bundle
from pyprof.instruments.heap.analysis import cells_of
from pyprof.instruments.heap.rss import ResidentLine, Survey, surveys_of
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
        rows = [(size(survey.rss_bytes), "", f"RSS {moment_of(bundle, survey)}")]
        rows += [(size(amount), share(amount, survey.rss_bytes), words) for amount, words in parts_of(survey)]
        rows += [(size(amount), "", words) for amount, words in not_resident(survey)]
        found += ["", *layout.table(">><", rows), *_line_table(bundle, survey)]
    return found


def moment_of(bundle: Bundle, survey: Survey) -> str:
    after = duration(max(survey.at_ns - bundle.recording.start_ns, 0))
    return "at the end" if survey.moment == "end" else f"near its highest, after {after}"


def clause(bundle: Bundle) -> str:
    """For the headline: of the largest process, if it is large."""
    surveys = [survey for some in surveys_of(bundle).values() for survey in some]
    survey = max(surveys, key=lambda each: each.rss_bytes, default=None)
    if not survey or survey.rss_bytes < 2 * _LEAST_REMARKED_BYTES:
        return ""
    return f"; RSS {size(survey.rss_bytes)}, {size(survey.live_bytes)} of it in live blocks"


def parts_of(survey: Survey) -> Iterator[tuple[int, str]]:
    """Bytes, and the words for them."""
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
            yield size_bytes, _words(part, path)
    if rest_bytes:
        yield rest_bytes, "in smaller parts"


def not_resident(survey: Survey) -> Iterator[tuple[int, str]]:
    if (untouched_bytes := sum(each.untouched_bytes for each in survey.parts)) >= _LEAST_REMARKED_BYTES:
        swapped = ", or swapped out" * bool(survey.swapped_bytes)
        yield untouched_bytes, f"more is not resident: reserved and never touched, or given back{swapped}"


def _words(part: Part, path: str) -> str:
    name = os.path.basename(path)
    if not path:
        return part.value
    if part in (Part.IN_POOL, Part.POOL_SLACK):
        return str(part.value).replace("a library's pool", f"the pool of {name}")
    return f"the pool of {name}, charged to no line" if part is Part.POOLS else f"{part.value}: {path}"


def telling_lines(survey: Survey) -> list[ResidentLine]:
    """Only where some line costs much more or much less than it holds."""
    if all(max(line.untouched_bytes, line.pinned_bytes) < _LEAST_REMARKED_BYTES for line in survey.lines):
        return []
    largest = sorted(survey.lines, key=lambda line: -sum(line[1:]))[:_LINES]
    return [line for line in largest if sum(line[1:]) >= _LEAST_SHARE * survey.rss_bytes]


def _line_table(bundle: Bundle, survey: Survey) -> list[str]:
    if not (chosen := telling_lines(survey)):
        return []
    rows = [
        (
            *(size(each) if each >= 1 << 16 else "-" for each in line[1:]),
            *cells_of(line.frame, bundle.sources),
        )
        for line in chosen
    ]
    return ["", *layout.table(">>><<<", [("Resident", "Untouched", "Pins", "", "", ""), *rows], {-2: 24})]
