"""The data of the page's frame and first view: what was recorded, what it lost, and the findings."""

import os
import shlex

from pyprof.analysis import usage
from pyprof.analysis.findings import Evidence, Name, findings
from pyprof.bundle.model import SUFFIX
from pyprof.bundle.sample_tables import SampleTables
from pyprof.bundle.scope import TimeRanges
from pyprof.formats.caveats import caveats
from pyprof.report.draft import Draft
from pyprof.report.lanes import Lane
from pyprof.report.packing import Json, column
from pyprof.report.sliced_table import SlicedTable

_LONGEST_COMMAND = 1000
_MOST_CAVEATS = 100


def about(draft: Draft) -> Json:
    bundle, grid = draft.bundle, draft.grid
    sentences = caveats(bundle) + draft.caveats
    if len(sentences) > _MOST_CAVEATS:
        rest = len(sentences) - _MOST_CAVEATS
        sentences[_MOST_CAVEATS:] = [f"{rest:,} more: pyprof export --format json lists every warning."]
    return {
        "name": os.path.basename(os.path.abspath(bundle.path)).removesuffix(SUFFIX),
        "host": bundle.recording.host,
        "created": bundle.manifest.created,
        "version": bundle.manifest.pyprof_version,
        "mode": bundle.manifest.mode,
        "instruments": [*bundle.manifest.instruments, *bundle.manifest.options],
        "duration": grid.duration_ns,
        "interval": bundle.recording.interval_ns,
        "step": grid.step_ns,
        "slices": grid.slices,
        "lanes": [_lane(draft, lane) for lane in draft.lanes.all],
        "caveats": sentences,
        "drops": _drops(draft).packed(),
    }


def _drops(draft: Draft) -> SlicedTable:
    """A key is what was dropped, and whether it is known whose that was."""
    drops = SlicedTable(draft.grid, "count")
    for noun, rows in {"sample": draft.bundle.tables(SampleTables).drops(), **draft.losses}.items():
        for time_ns, process, count in rows:
            lane = 0 if process is None else draft.lanes.of_process[process]
            drops.add(time_ns, lane, (noun, process is not None), count)
    return drops


def _lane(draft: Draft, lane: Lane) -> Json:
    found: Json = {"group": lane.group, "name": lane.name, "tid": lane.tid}
    if lane.processes:
        times_ns = [process.cpu_ns for process in lane.processes if process.cpu_ns is not None]
        found |= {"processes": len(lane.processes), "cpu": sum(times_ns) if times_ns else None}
        starts_ns = [max(process.start_ns - draft.grid.start_ns, 0) for process in lane.processes]
        lives = TimeRanges(
            (start_ns, start_ns + usage.lifetime_ns(draft.bundle, process))
            for start_ns, process in zip(starts_ns, lane.processes, strict=True)
        )
        found["lives"] = {"start": column(lives.starts_ns), "end": column(lives.ends_ns)}
    if len(lane.processes) == 1:
        [process] = lane.processes
        found |= {
            "id": process.id,
            "rank": process.id if process.id < (draft.bundle.job.size if draft.bundle.job else 0) else None,
            "pid": process.pid,
            "parent": process.parent,
            "command": shlex.join(process.command)[:_LONGEST_COMMAND],
            "start": max(process.start_ns - draft.grid.start_ns, 0),
            "life": usage.lifetime_ns(draft.bundle, process),
            "ended": process.end_ns is not None,
            "status": process.exit_status,
            "python": process.python_version,
            "sampler": process.sampler,
            "rss": process.peak_rss_bytes,
        }
    return found


def packed_findings(draft: Draft) -> Json:
    return {
        "list": [
            {
                "rule": finding.rule,
                "topic": finding.topic,
                "words": [{"code": word.text} if isinstance(word, Name) else word for word in finding.words],
                "detail": finding.detail,
                "source": finding.evidence.source,
                "link": _link(draft, finding.evidence),
            }
            for finding in findings(draft.bundle)
        ]
    }


def _link(draft: Draft, evidence: Evidence) -> Json:
    link: Json = {"view": evidence.view, "metric": evidence.metric}
    if frame := evidence.frame:
        link["fn"] = draft.code.function(frame.function)
        if evidence.view == "source":
            link |= {"file": draft.code.path(frame.function.file), "line": frame.line}
    if evidence.process is not None and len(draft.bundle.processes) > 1:
        link["lane"] = draft.lanes.of_process[evidence.process]
    return {key: value for key, value in link.items() if value is not None}
