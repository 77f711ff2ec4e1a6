"""Gathers all that a page shows."""

from collections.abc import Callable

from pyprof.bundle.reader import Bundle
from pyprof.report.draft import Draft
from pyprof.report.limits import Limits
from pyprof.report.packing import Json
from pyprof.report.parts import (
    about,
    calls,
    counters,
    coverage,
    findings,
    heap,
    mpi,
    resources,
    spans,
    stacks,
    systemtrace,
    waiting,
)

_PARTS: dict[str, Callable[[Draft], Json | None]] = {
    "about": about.gather,
    "findings": findings.gather,
    "stacks": stacks.gather,
    "resources": resources.gather,
    "heap": heap.gather,
    "mpi": mpi.gather,
    "calls": calls.gather,
    "coverage": coverage.gather,
    "waiting": waiting.gather,
    "counters": counters.gather,
    "spans": spans.gather,
    "systemtrace": systemtrace.gather,
}


def gather(bundle: Bundle, limits: Limits) -> tuple[Json, list[str]]:
    """The data, and what was merged to make it fit."""
    draft = Draft(bundle, limits)
    data = {name: part(draft) for name, part in _PARTS.items()}
    code = draft.code.packed(bundle.sources, limits.source_lines, draft.notes)
    notes = list(dict.fromkeys(draft.notes))
    return {**data, "code": code, "charts": draft.charts, "merged": notes}, notes
