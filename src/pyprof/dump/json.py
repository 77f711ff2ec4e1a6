"""A dump for scripts. docs/internals/json.md has the keys."""

import json
from typing import Any

from pyprof.dump.model import Process, Thread
from pyprof.dump.report import Finding, Report, ShownFrame
from pyprof.text import storable
from pyprof.wait_graph.graph import Owner


def json_of(report: Report) -> str:
    document = {
        "processes": [_process(report, process) for process in report.dump.processes.values()],
        "findings": [_finding(report, finding) for finding in report.findings],
        "warnings": list(map(storable, report.dump.names.warnings)),
    }
    return json.dumps(document) + "\n"


def _process(report: Report, process: Process) -> dict[str, Any]:
    tasks = [
        {"name": storable(task.name), "frames": list(map(_frame, report.frames_of_task(task)))}
        for task in process.tasks.values()
    ]
    return {
        "pid": process.pid,
        "parent_pid": process.listed.parent,
        "name": storable(process.name),
        "command": list(map(storable, process.command)),
        "python_version": process.interpreter.version if process.interpreter else None,
        "problem": process.problem,
        "threads": [_thread(report, thread) for thread in process.threads],
        "tasks": tasks,
    }


def _thread(report: Report, thread: Thread) -> dict[str, Any]:
    wait = report.waits.get(thread.tid)
    found = {
        "tid": thread.tid,
        "name": storable(thread.name),
        "reason": thread.look.reason or "running",
        "state": storable(report.state(thread)),
        "holds_gil": thread.has_gil,
        "frames": list(map(_frame, report.frames_of(thread))),
    }
    if wait and wait.owner is not Owner.UNKNOWN:
        found["waits_for"] = {"tids": wait.threads, "pids": wait.processes, "owner": wait.owner}
    return found


def _frame(shown: ShownFrame) -> dict[str, Any]:
    function, line = shown.frame
    found: dict[str, Any] = {
        "function": storable(function.name),
        "file": function.file and storable(function.file),
        "line": line,
        "kind": function.kind,
    }
    if function.image:
        found["image"] = storable(function.image.path)
    if shown.source:
        found["source"] = shown.source
    if shown.variables is not None:
        found["locals"] = {storable(name): storable(value) for name, value in shown.variables.items()}
    return found


def _finding(report: Report, finding: Finding) -> dict[str, Any]:
    (cycle, behind), (rule, headline, sentences) = finding.hang, finding.explanation
    return {
        "rule": rule,
        "text": storable(" ".join([f"{headline}.", *sentences])),
        "tids": sorted(cycle),
        "blocked_tids": behind,
        "inferred": any(report.waits[tid].owner is Owner.INFERRED for tid in cycle),
        "parties": [{"tid": tid, **_frame(place)} for tid, place in zip(cycle, finding.places, strict=True)],
    }
