"""Findings as text: each with its figure, its line of source, and the command that tells more."""

from collections.abc import Sequence

from pyprof import layout
from pyprof.analysis import code_names
from pyprof.analysis.findings import Finding
from pyprof.text import printable

_MOST = 8
_UNDER_NUMBER = " " * len("1. ")


def section(found: Sequence[Finding]) -> list[str]:
    if not found:
        return []
    lines = ["FINDINGS"]
    for number, finding in enumerate(found[:_MOST], 1):
        lines += in_full(number, finding, layout.INDENT)
    if unshown := found[_MOST:]:
        lines.append(
            f"{layout.INDENT}{len(unshown):,} more: pyprof export --format json lists every finding."
        )
    return lines


def in_full(number: int, finding: Finding, indent: str = "") -> list[str]:
    under = indent + _UNDER_NUMBER
    lines = layout.wrapped(printable(f"{finding.text}. {finding.detail}"), f"{indent}{number}. ")
    lines = [layout.clipped(line) for line in lines] + _source(finding, under)
    # A command that was cut could not be pasted.
    return lines + [f"{under}More: {finding.command_line}"] * bool(finding.command)


def in_brief(number: int, finding: Finding) -> list[str]:
    """With the first sentence of its detail, if that fits on the line."""
    head = f"{number}. {finding.text}."
    longer = printable(f"{head} {finding.detail.partition('. ')[0].removesuffix('.')}.")
    return [
        longer if layout.clipped(longer) == longer else layout.clipped(head),
        *_source(finding, _UNDER_NUMBER),
    ]


def _source(finding: Finding, indent: str) -> list[str]:
    frame, source = finding.evidence.frame, finding.evidence.source.replace("\t", " ")
    place = code_names.named(frame)[1] if frame and (frame.line or frame.function.image) else ""
    return [layout.clipped(indent + "  ".join(filter(None, [place, source])))] if place or source else []
