"""A recording's totals per process, as JSON. The keys of instruments that did not run are left out."""

import json
from typing import BinaryIO

from pyprof.analysis import usage
from pyprof.analysis.findings import Finding, findings
from pyprof.analysis.selection import Selection, selected_processes
from pyprof.bundle.model import Process
from pyprof.bundle.reader import Bundle
from pyprof.bundle.scope import EVERYTHING
from pyprof.errors import UsageError
from pyprof.formats.caveats import caveats
from pyprof.text import printable
from pyprof.units import seconds

_FORMAT_VERSION = 1
"""Of this output, which may stay as it is when the bundle's format changes."""

Fields = dict[str, object]


def write(bundle: Bundle, selection: Selection, out: BinaryIO) -> None:
    if selection.scope != EVERYTHING:
        raise UsageError(
            "json has the totals of whole processes. Leave out --thread, --span, --from, --to, --module and "
            "--function, or choose another format."
        )
    processes = selected_processes(bundle, selection)
    document: Fields = {
        "format_version": _FORMAT_VERSION,
        "pyprof_version": bundle.manifest.pyprof_version,
        "created": bundle.manifest.created,
        "host": bundle.recording.host,
        "mode": bundle.manifest.mode,
        "instruments": bundle.manifest.instruments,
        "seconds": seconds(bundle.recording.duration_ns),
        "complete": bundle.recording.complete,
        "warnings": caveats(bundle),
        "findings": [_finding(each) for each in findings(bundle, Selection(processes=selection.processes))],
    }
    rows = {process: _process(bundle, process) for process in processes}
    if bundle.job:
        document["mpi_size"] = bundle.job.size
        for process, row in rows.items():
            row["rank"] = process.id if process.id < bundle.job.size else None
            row["host"] = bundle.recorder_of(process.id).recording.host
    for add in bundle.parts("json").values():
        add(bundle, document, rows)
    document["processes"] = list(rows.values())
    out.write(_encoded(document))


def _finding(finding: Finding) -> Fields:
    frame = finding.evidence.frame
    return {
        "rule": finding.rule,
        "text": finding.text,
        "detail": finding.detail,
        "function": frame.function.name if frame else None,
        "file": frame.function.file if frame else None,
        "line": frame.line if frame else None,
        "source": finding.evidence.source or None,
        "process": finding.evidence.process,
        "command": finding.command_line or None,
    }


def _process(bundle: Bundle, process: Process) -> Fields:
    fields: Fields = {
        "id": process.id,
        "pid": process.pid,
        "parent": process.parent,
        "name": process.name,
        "command": process.command,
        "python_version": process.python_version,
        "seconds": seconds(usage.lifetime_ns(bundle, process)),
        "exit_status": process.exit_status,
    }
    if process.cpu_ns is not None:
        fields["cpu_seconds"] = seconds(process.cpu_ns)
    return fields


def _encoded(document: Fields) -> bytes:
    """UTF-8, so that names stay readable, with JSON's escapes for whatever a terminal would obey."""
    text = json.dumps(document, indent=2, ensure_ascii=False)
    unsafe = {character for character in set(text) - {"\n"} if printable(character) != character}
    escapes = {ord(character): f"\\u{ord(character):04x}" for character in unsafe}
    return f"{text.translate(escapes)}\n".encode()
