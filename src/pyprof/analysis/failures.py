"""The finding `failed`: processes that crashed, were killed, or ended with an error."""

import os
import shlex
import signal
from collections import defaultdict
from collections.abc import Iterator

from pyprof.analysis import usage
from pyprof.analysis.findings import Evidence, Finding, reading, subject
from pyprof.bundle.model import Process
from pyprof.bundle.reader import Bundle
from pyprof.text import printable
from pyprof.units import counted, duration

_CRASHES = {signal.SIGSEGV, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGILL}
_FATAL = {*_CRASHES, signal.SIGKILL, signal.SIGSYS, signal.SIGTRAP, signal.SIGXCPU, signal.SIGXFSZ}
"""The other signals are the usual ways of telling a process to stop."""
_STOPPED = {128 + signal.SIGINT, 128 + signal.SIGTERM, 128 + signal.SIGKILL}
_WEIGHT, _WEIGHT_OF_CHILDS_ERROR = 3, 0.2
_MOST_FINDINGS = 3
_COMMAND_CHARACTERS = 120


def failed(bundle: Bundle) -> Iterator[Finding]:
    """A finding for each way of failing, about the first process that ended so."""
    alike: dict[int, list[Process]] = defaultdict(list)
    for process in bundle.processes:
        if process.exit_status and _weight(bundle, process):
            alike[process.exit_status].append(process)
    groups = sorted(alike.values(), key=lambda group: (-max(_weight(bundle, p) for p in group), len(group)))
    for group in groups[:_MOST_FINDINGS]:
        # A shell passes on the status of the command that crashed.
        process = min(group, key=lambda each: (each.exit_signal is None, each.id))
        yield Finding(
            "failed",
            "Exit",
            _weight(bundle, process),
            (*subject(bundle, process), _ending(process)),
            " ".join(_details(bundle, process, len(group) - 1)),
            Evidence("processes"),
            () if _is_target(bundle, process) else reading(bundle, f"--summary={process.id}"),
        )


def _is_target(bundle: Bundle, process: Process) -> bool:
    return process.id == 0 and bundle.manifest.mode != "all"


def _weight(bundle: Bundle, process: Process) -> float:
    """0 for an end that is no failure. Many native tools answer "no" with a status."""
    status = process.exit_status or 0
    if process.exit_signal in _FATAL or status - 128 in _CRASHES:
        return _WEIGHT
    if status in _STOPPED or bundle.manifest.mode == "all":
        return 0
    if _is_target(bundle, process):
        return _WEIGHT
    # The workers of uWSGI, which embeds Python, and of Celery have statuses of their own for a normal end.
    is_script = bool(process.command) and os.path.basename(process.command[0]).startswith("python")
    return _WEIGHT_OF_CHILDS_ERROR if is_script and 0 < status < 128 else 0


def _ending(process: Process) -> str:
    if process.exit_signal in _FATAL:
        verb = "crashed with" if process.exit_signal in _CRASHES else "was killed by"
        return f" {verb} {signal.Signals(process.exit_signal).name}"
    number = (process.exit_status or 0) - 128
    crash = f", as {signal.Signals(number).name} gives" if number in _CRASHES else ""
    return f" ended with exit status {process.exit_status}{crash}"


def _details(bundle: Bundle, process: Process, others: int) -> Iterator[str]:
    yield f"It ran for {duration(usage.lifetime_ns(bundle, process))}."
    if others:
        yield f"{counted(others, 'other process', 'other processes')} had the same exit status."
    if process.exit_signal == signal.SIGKILL:
        yield "The kernel sends that signal when memory runs out, and a supervisor at a timeout."
    if _is_target(bundle, process):
        yield "This may not be the run that you meant to measure."
        return
    if process.command and not process.title:
        command = printable(shlex.join(process.command))
        yield f"Its command was {command[:_COMMAND_CHARACTERS]}{'…' * (len(command) > _COMMAND_CHARACTERS)}."
    parent = next((each for each in bundle.processes if each.id == process.parent), None)
    if parent and parent.end_ns is None and process.exit_signal:
        yield f"Its parent (pid {parent.pid}) ran on to the end, and may be waiting for its result."
