"""pyprof doctor"""

import os
import platform

from pyprof import seccomp
from pyprof.cli import output
from pyprof.cli.parsing import Invocation
from pyprof.instruments import catalog
from pyprof.instruments.events.record import choice
from pyprof.instruments.systemtrace.record import tracefs
from pyprof.recording import access, locked_memory

_CHECKS = (
    ("perf events", "the cheapest trigger, and --nonblocking", locked_memory.perf_rings),
    ("time in the kernel", "sampled by perf events too", lambda: access.perf_events(kernel_time=True)),
    ("ptrace", "the trigger where perf events are denied, and py-spy", access.stopping_threads),
    ("Python frames", "read from the target's memory", access.reading_memory),
    ("attaching", "-a, to this user's processes", access.attaching),
    ("other users' processes", "-a, and all processes", access.other_users),
    ("waiting threads", "-allthreadstates", access.thread_states),
    ("kernel stacks", "-kernelstacks, -userandkernelstacks", access.kernel_stacks),
    ("tracepoints", "-systemtrace without stopping the target", tracefs.refusal),
    ("hardware counters", "cycles and cache misses for -pmc", choice.hardware_refusal),
    ("real-time priority", "fewer late samples on a busy machine", access.real_time_priority),
)
_INDENT = " " * 5


def run(invocation: Invocation) -> int:
    """Exits 1 if an instrument of a bare launch cannot run at all."""
    lines = [f"Linux {platform.release()} on {platform.machine()}, as uid {os.geteuid()}", ""]
    if fatal := seccomp.fatal_calls():
        lines[1:1] = [f"A seccomp filter kills for these calls, so pyprof avoids them: {', '.join(fatal)}"]
    for name, use, check in _CHECKS:
        refusal = check()
        lines.append(_verdict(refusal is None, name, use))
        if refusal:
            lines += _explained("Cause", refusal.cause) + _explained("Remedy", refusal.remedy)
    lines.append("")
    reasons = {entry.name: catalog.unavailable(entry.name) for entry in catalog.INSTRUMENTS}
    for name, reason in reasons.items():
        lines.append(_verdict(reason is None, f"-{name}", "cannot run" if reason else "can run"))
        if reason:
            lines += _explained("Cause", reason.removesuffix("."))
    output.print_texts(["\n".join(lines)])
    return int(any(reasons[entry.name] for entry in catalog.INSTRUMENTS if entry.in_bare_launch))


def _verdict(works: bool, name: str, use: str) -> str:
    return f"{'ok' if works else 'NO':{len(_INDENT)}}{name:24}{use}"


def _explained(label: str, text: str) -> list[str]:
    """On one line, so that a command in it can be copied."""
    return [f"{_INDENT}{label}: {text}."]
