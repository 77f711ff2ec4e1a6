"""Why the RSS differs from what the lines hold: free memory in arenas, pools, and untouched blocks."""

import os
from collections.abc import Iterator

from pyprof.analysis.findings import Evidence, Finding, Name, at, evidence_at, percent
from pyprof.bundle.reader import Bundle
from pyprof.instruments.heap.growth import Growth
from pyprof.instruments.heap.rss import ResidentLine, Survey, surveys_of
from pyprof.rss_parts import Part
from pyprof.units import size

LEAST_SLACK_BYTES, SLACK_SHARE = 32 << 20, 0.4
LEAST_POOL_BYTES, POOL_SHARE = 32 << 20, 0.3
LEAST_UNTOUCHED_BYTES = 64 << 20

_PINNED_SHARE = 0.3
_SURVIVORS_SHARE = 0.25
_NOTABLE_SHARE = 0.2


def fragmentation(bundle: Bundle) -> Iterator[Finding]:
    if not (survey := _most_fragmented(bundle)):
        return
    python_bytes, slack = survey.resident_bytes(Part.PYTHON_SLACK), size(survey.slack_bytes)
    whose = "Python's" if 2 * python_bytes >= survey.slack_bytes else "malloc's"
    detail = f"The RSS is {size(survey.rss_bytes)}, with {size(survey.live_bytes)} in use. "
    words: tuple[str | Name, ...] = (f"{slack} of the RSS is free memory that {whose} arenas keep",)
    evidence = Evidence("memory")
    if line := _pinning(survey):
        words = (
            "Survivors of ",
            *at(line.frame),
            f"{',' * bool(line.frame.line)} pin about {size(line.pinned_bytes)} of free memory",
        )
        evidence = evidence_at(bundle, line.frame, "held")
        detail += (
            f"The {size(line.resident_bytes)} that this line still holds lies scattered in {whose} "
            "arenas, so they cannot be given back. Work in smaller batches, or drop objects as you go."
        )
    else:
        detail += "No one line was seen to pin them. To see every survivor, launch it with -everyallocation."
    weight = 0.5 + min(survey.slack_bytes / survey.rss_bytes, 1) / 2
    yield Finding("fragmentation", "Memory", weight, words, detail, evidence._replace(process=survey.process))


def is_outweighed_by_slack(bundle: Bundle, growth: Growth) -> bool:
    """Whether a line grows only by survivors, which cost far more in the arenas that they pin."""
    survey = _most_fragmented(bundle)
    line = _pinning(survey) if survey else None
    return bool(
        line and line.frame == growth.frame and growth.grown_bytes < _SURVIVORS_SHARE * line.pinned_bytes
    )


def pool(bundle: Bundle) -> Iterator[Finding]:
    pools = [
        (each, survey)
        for surveys in surveys_of(bundle).values()
        for survey in surveys
        for each in survey.parts
        if each.part in (Part.POOLS, Part.POOL_SLACK)
        and each.path
        and each.resident_bytes >= max(LEAST_POOL_BYTES, POOL_SHARE * survey.rss_bytes)
    ]
    if not pools:
        return
    (part, path, size_bytes, _), survey = max(pools, key=lambda pair: pair[0].resident_bytes)
    what, why = "the pool of ", "may be using them, or keeping them for later"
    if part is Part.POOL_SLACK:
        what, why = "free memory in the pool of ", "keeps what was freed for later"
    yield Finding(
        "pool",
        "Memory",
        0.1 + min(size_bytes / survey.rss_bytes, 1) / 2,
        (f"{percent(size_bytes, survey.rss_bytes)} of the RSS is {what}", Name(os.path.basename(path or ""))),
        f"No line is charged with these {size(size_bytes)}. The library's own allocator {why}.",
        Evidence("memory", process=survey.process),
    )


def unseen_bytes(bundle: Bundle) -> int:
    """The largest pool that is not hooked. A smaller peak of the heap is not the answer."""
    parts = (each for some in surveys_of(bundle).values() for survey in some for each in survey.parts)
    return max((each.resident_bytes for each in parts if each.part is Part.POOLS and each.path), default=0)


def untouched(bundle: Bundle) -> Iterator[Finding]:
    """Only the last survey counts: a block that was untouched earlier may have been filled since."""
    lines = [
        (line, survey)
        for *_, survey in surveys_of(bundle).values()
        for line in survey.lines
        if line.untouched_bytes - survey.swapped_bytes >= max(LEAST_UNTOUCHED_BYTES, survey.live_bytes)
    ]
    if not lines:
        return
    line, survey = max(lines, key=lambda pair: pair[0].untouched_bytes)
    most, files_bytes = survey.lines[0], survey.resident_bytes(Part.FILES)
    where = "".join(word.text if isinstance(word, Name) else word for word in at(most.frame))
    large = [
        f"{size(size_bytes)} {what}"
        for size_bytes, what in ((files_bytes, "of mapped files"), (most.resident_bytes, f"from {where}"))
        if size_bytes >= _NOTABLE_SHARE * survey.rss_bytes
    ]
    detail = f"The RSS is {size(survey.rss_bytes)}{', with ' * bool(large)}{' and '.join(large)}. "
    detail += "The heap's figures count what was asked for, touched or not."
    yield Finding(
        "untouched",
        "Memory",
        0.4,
        (
            f"{size(line.untouched_bytes)} from ",
            *at(line.frame),
            f"{',' * bool(line.frame.line)} is not resident",
        ),
        detail,
        evidence_at(bundle, line.frame, "held")._replace(process=survey.process),
    )


def _most_fragmented(bundle: Bundle) -> Survey | None:
    last = (surveys[-1] for surveys in surveys_of(bundle).values())
    fragmented = [
        each for each in last if each.slack_bytes >= max(LEAST_SLACK_BYTES, SLACK_SHARE * each.rss_bytes)
    ]
    return max(fragmented, key=lambda survey: survey.slack_bytes, default=None)


def _pinning(survey: Survey) -> ResidentLine | None:
    line = max(survey.lines, key=lambda line: line.pinned_bytes, default=None)
    return line if line and line.pinned_bytes >= _PINNED_SHARE * survey.slack_bytes else None


RULES = (fragmentation, pool, untouched)
