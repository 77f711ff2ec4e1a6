"""How an instrument tells the rest of pyprof about itself. Each folder of instruments/ has its descriptors.

A descriptor names its code and does not import it, so that parsing a command line loads no instrument.
"""

import importlib
from collections.abc import Iterable
from enum import StrEnum
from typing import Any, Literal, NamedTuple

PartKind = Literal["summary", "caveats", "findings", "json", "chrome", "page", "page_tracks", "compare"]


class Part(NamedTuple):
    """A class, function or table that is imported when it is needed."""

    path: str
    """MODULE:NAME"""
    order: int = 1000
    """Its place in the output, among the other instruments' parts of its kind. The lowest comes first."""

    def load(self) -> Any:
        module, _, name = self.path.partition(":")
        return getattr(importlib.import_module(module), name)


class Unit(StrEnum):
    """What a metric's values count."""

    SAMPLES = "samples"
    """Each stands for the recording's interval."""
    BYTES = "bytes"
    COUNT = "count"


class Metric(NamedTuple):
    """A value for each stack. Every export, the page, compare and query can show it."""

    name: str
    title: str
    unit: Unit
    reader: Part
    """A subclass of analysis.metric.MetricReader."""


class Descriptor(NamedTuple):
    name: str
    """Its flag, without the dash."""
    description: str = ""
    recorder: Part | None = None
    """A subclass of recording.instrument.Instrument. None for an option that another instrument records."""
    flags: tuple[str, ...] = ()
    """The keys, in cli/table.py, of the flags that need it, or else another instrument that lists them."""
    in_bare_launch: bool = False
    """Whether ``pyprof EXECUTABLE`` with no instrument runs it."""
    in_bare_attach: bool = True
    """With `in_bare_launch`: whether ``pyprof -a PID`` runs it too."""
    timed: bool = False
    """One of iprofiler's seven: naming it makes -T default to ten seconds, except in a launch."""
    needs_perf: bool = False
    needs_target: bool = False
    """It works inside a program, so it cannot record all processes."""
    slows_target: bool = False
    """Its own work and memory are in the figures that other instruments take of the process."""
    copied_now_and_then: bool = False
    """Its counts are copied from the target at intervals, so a kill can lose more than a second of them."""
    includes: tuple[str, ...] = ()
    """The instruments whose data it records too."""
    tables: tuple[str, ...] = ()
    """Of bundle/schema.sql, those that are its own. A test holds that the core packages use none."""
    silent_without: tuple[str, ...] = ()
    """Outside an MPI job, it has no summary or findings if all these tables are empty, so none are loaded."""
    metrics: tuple[Metric, ...] = ()
    counts: tuple[str, ...] = ()
    """Totals without stacks, which its `compare` part gives when --metric names them."""
    explains_waits: bool = False
    """Its findings say what threads waited for, so the general one on waiting is left out."""
    waits_view: str = ""
    """Its view in the report that the general finding on waiting should lead to."""
    instead_of_samples: str = ""
    """Advice for one who asks for the cpu metric of a bundle that has only this instrument's data."""

    summary: Part | None = None
    """A subclass of formats.summary.section.Section."""
    job_summary: Part | None = None
    """A Section about all the ranks of any MPI job, even if it did not run. It opens the first rank's."""
    caveats: Part | None = None
    """(bundle) -> sentences on what it lost."""
    findings: Part | None = None
    """A sequence of rules, each (bundle) -> analysis.findings.Finding objects."""
    json: Part | None = None
    """(bundle, document, fields by process): adds its keys to the JSON export."""
    chrome: Part | None = None
    """(timeline): adds its tracks to the Chrome export."""
    compare: Part | None = None
    """(before, after, metric) -> the Total and Table objects of analysis.comparison that no metric gives."""
    page: Part | None = None
    """(draft): adds its data and charts to the report. The .js files in its folder then go in too."""
    page_tracks: Part | None = None
    """(bundle, wanted): asks for tracks in the report's timeline, beyond those of the busiest threads."""


def metrics_of(descriptors: Iterable[Descriptor]) -> dict[str, Metric]:
    """By name, in order."""
    metrics = (metric for descriptor in descriptors for metric in descriptor.metrics)
    return {metric.name: metric for metric in sorted(metrics, key=lambda metric: metric.reader.order)}
