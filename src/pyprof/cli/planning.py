"""A recording's flags to its plan, with the defaults that depend on one another."""

import os

from pyprof.cli import mpi_options
from pyprof.cli.messages import shell_line
from pyprof.cli.parsing import Invocation
from pyprof.errors import UsageError
from pyprof.instruments.catalog import INSTRUMENTS
from pyprof.recording import launchers
from pyprof.recording.plan import AllProcesses, Attach, Launch, Plan

_DEFAULT_DURATION_NS = 10 * 10**9
_SHORTEST_WINDOW_NS = 10**6
_ABOUT_SAMPLING = frozenset({"sampler", "trigger", "stacks", "all_thread_states", "window_ns"})


def plan_of(invocation: Invocation) -> Plan:
    target = _target(invocation)
    named = [entry for entry in INSTRUMENTS if entry.name in invocation.values.get("instruments", ())]
    if not named and isinstance(target, AllProcesses):
        raise UsageError(_no_instrument(invocation))
    usual = [entry for entry in INSTRUMENTS if entry.in_bare_launch]
    running = named or [entry for entry in usual if entry.in_bare_attach or isinstance(target, Launch)]
    starts_job = isinstance(target, Launch) and launchers.is_launcher(target.command)
    rank_info = launchers.rank_info_of(os.getpid()) if isinstance(target, Launch) and not starts_job else None
    is_timed = not isinstance(target, Launch) and any(entry.timed for entry in running)
    default_duration_ns = _DEFAULT_DURATION_NS if is_timed else 0

    fields = set(Plan._fields)
    settings = {key: value for key, value in invocation.values.items() if key in fields}
    settings["instruments"] = tuple(entry.name for entry in running)
    settings["rank_info"] = rank_info
    settings["interval_is_optional"] = "interval_ns" not in settings
    settings["stacks_are_optional"] = not named and _ABOUT_SAMPLING.isdisjoint(invocation.values)
    if not named and "all_thread_states" not in settings and settings.get("stacks") != "kernel":
        settings["all_thread_states"] = settings["waits_are_optional"] = True
    if "mpi" in settings["instruments"]:
        settings["mpi_options"] = mpi_options.chosen(settings.get("mpi_options", ()))
    settings["duration_ns"] = settings.get("duration_ns", default_duration_ns) or None
    plan = Plan(target, **settings)
    _check(plan, invocation)
    return plan


def _check(plan: Plan, invocation: Invocation) -> None:
    """Refuses flags that would do nothing, or that contradict one another."""
    given = {each.flag.key: each.flag.name for each in invocation.given}
    running = [entry for entry in INSTRUMENTS if entry.name in plan.instruments]
    usual_first = sorted(INSTRUMENTS, key=lambda entry: not entry.in_bare_launch)
    for key, flag in given.items():
        takers = [entry for entry in usual_first if key in entry.flags]
        if takers and not any(entry in running for entry in takers):
            needed = " or ".join(f"-{entry.name}" for entry in takers)
            raise UsageError(f"{flag} needs {needed}. Add that, or leave {flag} out.")
    if isinstance(plan.target, AllProcesses) and (
        inside := [each.name for each in running if each.needs_target]
    ):
        raise UsageError(
            f"-{min(inside)} cannot record all processes. Name a program to launch, or attach with -a."
        )
    if plan.window_ns is not None and plan.window_ns < _SHORTEST_WINDOW_NS:
        raise UsageError("-window must be at least 1ms. A bare number is seconds.")
    if plan.kernel_stacks and (plan.sampler == "py-spy" or plan.trigger in ("ptrace", "timer")):
        raise UsageError(f"{given['stacks']} needs perf events. Leave out --sampler and --trigger.")
    if any(entry.needs_perf for entry in running) and plan.trigger == "ptrace":
        names = " and ".join(f"-{entry.name}" for entry in INSTRUMENTS if entry.needs_perf)
        raise UsageError(f"{names} need perf events. Leave --trigger out.")
    if plan.stacks == "kernel" and "systemtrace" in plan.instruments:
        raise UsageError("-systemtrace needs user frames too. Use -userandkernelstacks.")
    if plan.stacks == "kernel" and plan.all_thread_states:
        raise UsageError("-allthreadstates needs user frames too. Use -userandkernelstacks.")
    if plan.nonblocking and plan.trigger == "ptrace":
        raise UsageError("--trigger ptrace stops the target, which --nonblocking forbids. Give one of them.")


def _target(invocation: Invocation) -> Launch | Attach | AllProcesses:
    attach = invocation.values.get("attach", ())
    if len(set(attach)) > 1:
        raise UsageError("-a takes one process, whose children are followed too. Give it once.")
    if attach and invocation.operands:
        raise UsageError(
            f"cannot attach to {shell_line(attach[:1])} and launch {shell_line(invocation.operands[:1])}. "
            "Give -a or an executable."
        )
    if attach:
        return Attach(attach[0])
    return Launch(invocation.operands) if invocation.operands else AllProcesses()


def _no_instrument(invocation: Invocation) -> str:
    usual = [f"-{entry.name}" for entry in INSTRUMENTS if entry.in_bare_launch and entry.timed]
    typed = [word for given in invocation.given for word in (given.flag.name, given.text) if word]
    return (
        "name a program to launch, or a process to attach to. Try one of these:\n"
        f"  {shell_line(['pyprof', *typed, 'python3', 'app.py'])}\n"
        f"  {shell_line(['pyprof', *typed, '-a', 'PID'])}\n"
        f"  {shell_line(['pyprof', *usual, *typed])}  # all processes\n"
        "pyprof --help has more examples."
    )
