"""pyprof doctor"""

import os
import platform

from pyprof import seccomp
from pyprof.cli import output
from pyprof.cli.parsing import Invocation
from pyprof.errors import PyprofError
from pyprof.instruments import catalog
from pyprof.instruments.events.record import choice
from pyprof.instruments.systemtrace.record import tracefs
from pyprof.recording import access, bpf_access, locked_memory, triggers
from pyprof.recording.plan import Attach, Launch, Need, Plan

_CHECKS = (
    ("perf events", "the trigger with privileges, and --nonblocking", locked_memory.perf_rings),
    ("BPF", "perf events that wake nothing, and so cost least", bpf_access.refusal),
    ("time in the kernel", "sampled by perf events too", lambda: access.perf_events(kernel_time=True)),
    ("timer", "the trigger without privileges, for a launch", access.timer),
    ("ptrace", "the trigger of last resort, and py-spy", access.stopping_threads),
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
    lines += ["", *_choices(), ""]
    reasons = {entry.name: catalog.unavailable(entry.name) for entry in catalog.INSTRUMENTS}
    for name, reason in reasons.items():
        lines.append(_verdict(reason is None, f"-{name}", "cannot run" if reason else "can run"))
        if reason:
            lines += _explained("Cause", reason.removesuffix("."))
    output.print_texts(["\n".join(lines)])
    return int(any(reasons[entry.name] for entry in catalog.INSTRUMENTS if entry.in_bare_launch))


def _choices() -> list[str]:
    """What --trigger auto would take, from the code that takes it."""
    lines = []
    for name, target in (("A launch", Launch(())), ("An attach", Attach(""))):
        plan, other_way = triggers.fitted(Plan(target, ("timeprofiler",), interval_is_optional=True))
        if other_way:
            lines.append(
                f"{name} is sampled every {plan.interval_ns / 1e6:.3g} ms by py-spy, in Python frames only."
            )
            continue
        try:
            trigger = triggers.choose(plan, Need.STACKS | Need.NATIVE_STACKS | Need.CPU_SAMPLES)
        except PyprofError:
            lines.append(f"{name} cannot be sampled.")
            continue
        every = f"every {triggers.with_interval(plan, trigger).interval_ns / 1e6:.3g} ms"
        if trigger.timer:
            why = "which sees time in the kernel without privileges"
            lines.append(f"{name} is sampled {every} by the timer, {why}.")
            if triggers.shares_with_perf(plan, trigger):
                lines.append(f"{_INDENT}perf events sample its user time, since they are off the tick.")
            rest = f"is sampled by {_outside(trigger)}" if trigger.may_stop else "has no samples"
            lines.append(f"{_INDENT}A process that cannot have it, such as a static or a Go program, {rest}.")
        else:
            lines.append(f"{name} is sampled {every} by {_outside(trigger)}.")
    return lines


def _outside(trigger: triggers.Trigger) -> str:
    if not trigger.perf:
        return "ptrace, since perf events cannot be used"
    reader = "" if trigger.timer or bpf_access.refusal() else " with BPF"
    return f"perf events{reader}, which " + ("see" if trigger.kernel_time else "miss") + " time in the kernel"


def _verdict(works: bool, name: str, use: str) -> str:
    return f"{'ok' if works else 'NO':{len(_INDENT)}}{name:24}{use}"


def _explained(label: str, text: str) -> list[str]:
    """On one line, so that a command in it can be copied."""
    return [f"{_INDENT}{label}: {text}."]
