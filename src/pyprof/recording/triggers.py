"""Chooses what makes the sampler sample, by what the kernel allows, and sets the sampler up."""

import contextlib
import errno
import os
import resource
from collections.abc import Callable
from typing import NamedTuple

from pyprof import cgroups
from pyprof.bundle.model import Notice
from pyprof.errors import PyprofError
from pyprof.native.layout import STACKS_KERNEL, STACKS_USER
from pyprof.native.sampler_api import Sampler
from pyprof.native.seccomp_filters import filter_count
from pyprof.proc import status_of
from pyprof.recording import access, bpf_access, locked_memory
from pyprof.recording.agent.settings import SOCKET_NAME
from pyprof.recording.plan import Launch, Need, Plan
from pyprof.recording.target import Target

_SPARE_DESCRIPTORS = 48
"""For the bundle, and for the files of the target's libraries."""
_TIMER_SOCKET = f"{SOCKET_NAME}-timer"
_AMPLE_THREADS, _SPARE_PART = 4096, 16
_LEAST_RING_BYTES, _MOST_RING_BYTES, _RING_BYTES_PER_CPU = 4 << 20, 32 << 20, 256 << 10
_GVISOR_TICK_NS = 10_000_000
"""The step in which it counts CPU time."""


class NoTriggerError(PyprofError):
    """Neither perf events nor ptrace can take a stack here."""


class Trigger(NamedTuple):
    perf: bool
    """False: /proc is polled, and threads are sampled by ptrace."""
    kernel_time: bool = True
    """Whether time in the kernel is sampled."""
    why_not_perf: access.Refusal | None = None
    timer: bool = False
    """Launched processes sample themselves where they safely can. The fields above are then for the rest."""
    may_stop: bool = True
    """False: ptrace is denied too, so only the timer samples."""


def fitted(plan: Plan) -> tuple[Plan, Notice | None]:
    """In gVisor no trigger works, but py-spy can read a program while it runs."""
    is_left_to_us = plan.sampler == plan.trigger == "auto" and not plan.kernel_stacks
    if not (access.in_gvisor() and is_left_to_us and "timeprofiler" in plan.instruments):
        return plan, None
    least_ns = _GVISOR_TICK_NS if plan.interval_is_optional else 0
    interval_ns = max(plan.interval_ns, least_ns)
    notice = Notice(
        "gvisor",
        "gVisor has no perf events, so py-spy takes the samples: Python frames only, read while the program "
        "runs on. For exact stacks and native frames, run the container under another runtime, such as runc.",
    )
    return plan._replace(sampler="py-spy", nonblocking=True, interval_ns=interval_ns), notice


def choose(plan: Plan, needs: Need) -> Trigger:
    """Raises PyprofError if the plan cannot work here."""
    if Need.AGENT in needs and (refusal := access.agent()):
        raise PyprofError(f"pyprof cannot record from inside a program here: {refusal}")
    reads_waits = Need.CPU_SAMPLES in needs and plan.all_thread_states
    if reads_waits and (refusal := access.thread_states()):
        raise PyprofError(f"-allthreadstates cannot work here: {refusal}")
    if plan.kernel_stacks:
        if refusal := access.kernel_stacks():
            raise PyprofError(f"kernel stacks cannot be taken here: {refusal}")
        return Trigger(perf=True)
    if plan.trigger == "ptrace":
        return _without_perf(plan, needs, None, timer=False)
    kernel_time = access.perf_events(kernel_time=True) is None
    timer = _uses_timer(plan, needs, is_needed=not kernel_time)
    if plan.trigger == "bpf" and (refusal := bpf_access.refusal()):
        raise PyprofError(f"BPF cannot be used here: {refusal}")
    if refusal := access.together(access.perf_events(), locked_memory.crowding(plan, needs)):
        return _without_perf(plan, needs, refusal, timer)
    return Trigger(perf=True, kernel_time=kernel_time, timer=timer)


def _uses_timer(plan: Plan, needs: Need, is_needed: bool) -> bool:
    """perf events that see the kernel are as true as the timer, and need nothing in the target."""
    if Need.CPU_SAMPLES not in needs or not (
        plan.trigger == "timer" or (plan.trigger == "auto" and is_needed)
    ):
        return False
    refusal = _timer_refusal(plan, needs)
    if refusal and plan.trigger == "timer":
        raise PyprofError(f"the timer cannot be used here: {refusal}")
    return not refusal


def _timer_refusal(plan: Plan, needs: Need) -> access.Refusal | None:
    if not isinstance(plan.target, Launch):
        return access.Refusal("it has to start with the program", "Launch it, or leave --trigger out")
    if plan.nonblocking or needs & (Need.PERF_EVENTS | Need.LEAK_SCAN | Need.NO_SIGNALS):
        return access.Refusal(
            "it does not go with --nonblocking, nor with an instrument that would record its work",
            "Leave --trigger out",
        )
    if plan.interval_ns < access.tick_ns() and not plan.interval_is_optional:
        tick = f"{access.tick_ns() / 1e6:.3g}ms"
        return access.Refusal(f"it samples at the kernel's tick, every {tick}", "Leave -I out, or raise it")
    return access.timer()


def with_interval(plan: Plan, trigger: Trigger) -> Plan:
    """With the interval that the trigger can keep."""
    least_ns = access.tick_ns() if trigger.timer else 0
    return plan._replace(interval_ns=max(plan.interval_ns, least_ns))


def shares_with_perf(plan: Plan, trigger: Trigger) -> bool:
    """Whether perf events sample the user time of processes with timers. Those must tell it tick by tick."""
    is_each_tick = plan.interval_ns <= access.tick_ns() and access.counts_time_by_ticks()
    return trigger.timer and trigger.perf and plan.trigger == "auto" and is_each_tick


def _spare_threads() -> int:
    """A small part of the room that pyprof shares with the program, whose next fork must not fail."""
    limit = resource.getrlimit(resource.RLIMIT_NPROC)[0]
    room = _AMPLE_THREADS if limit == resource.RLIM_INFINITY else min(limit, _AMPLE_THREADS)
    for folder, _ in cgroups.own("pids"):
        with contextlib.suppress(OSError, ValueError):  # ValueError: it has no limit.
            most, used = (int((folder / name).read_text()) for name in ("pids.max", "pids.current"))
            room = min(room, max(most - used, 0))
    return room // _SPARE_PART


def agent_settings(plan: Plan, trigger: Trigger) -> dict[str, str]:
    """What native/agent/timer/ is told."""
    if not trigger.timer:
        return {}
    wanted_bytes = _RING_BYTES_PER_CPU << (len(os.sched_getaffinity(0)) - 1).bit_length()
    return {
        "timer": str(plan.sampling_interval_ns),
        "timer.socket": _TIMER_SOCKET,
        "timer.ring": str(min(max(wanted_bytes, _LEAST_RING_BYTES), _MOST_RING_BYTES)),
        "timer.filters": str(filter_count(status_of("self"))),
        **({"timer.perf": ""} if trigger.perf else {}),
        **({"timer.gc": ""} if plan.all_thread_states else {}),
    }


def _without_perf(plan: Plan, needs: Need, why: access.Refusal | None, timer: bool) -> Trigger:
    if plan.trigger in ("bpf", "perf"):
        raise PyprofError(f"perf events cannot be used here: {why}")
    if Need.NATIVE_STACKS in needs and plan.nonblocking:
        raise PyprofError(f"--nonblocking needs perf events, since ptrace stops the target: {why}")
    only_follows = Need.STACKS not in needs or (plan.sampler == "py-spy" and plan.nonblocking)
    if only_follows and access.in_gvisor():
        return Trigger(perf=False, why_not_perf=why, may_stop=False)
    if refusal := access.stopping_threads() if Need.STACKS in needs else access.scheduler_statistics():
        if timer and not access.scheduler_statistics():
            return Trigger(perf=False, why_not_perf=why, timer=True, may_stop=False)
        perf = f"\nNor can perf events: {why}" if why else ""
        raise NoTriggerError(f"ptrace cannot be used here: {refusal}{perf}")
    return Trigger(perf=False, why_not_perf=why, timer=timer)


def notice_of(needs: Need, trigger: Trigger) -> Notice | None:
    if Need.CPU_SAMPLES in needs and trigger.why_not_perf and not trigger.timer:
        return Notice("ptrace-trigger", f"Sampled by ptrace, not perf events: {trigger.why_not_perf}")
    return None


def follow(
    plan: Plan,
    needs: Need,
    trigger: Trigger,
    target: Target,
    origin_ns: int,
    prepare: Callable[[Plan, Trigger, Sampler], None],
) -> tuple[Sampler, Trigger]:
    """A sampler that is ready to start. Where a limit is too low for perf events, ptrace takes over."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with contextlib.suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    user_stacks = Need.NATIVE_STACKS in needs and plan.stacks != "kernel"
    sampler = Sampler(
        origin_ns=origin_ns,
        interval_ns=plan.sampling_interval_ns,
        stacks=STACKS_USER * user_stacks | STACKS_KERNEL * plan.kernel_stacks,
        nonblocking=plan.nonblocking,
        all_states=Need.CPU_SAMPLES in needs and plan.all_thread_states,
        cpu_time=Need.CPU_SAMPLES in needs,
        is_rank=plan.rank_info is not None,
    )
    try:
        if trigger.perf:
            sampler.use_perf(trigger.kernel_time, locked_memory.ring_budget(plan, needs))
        else:
            sampler.use_polling(stop_threads=Need.CPU_SAMPLES in needs and trigger.may_stop)
        if trigger.timer:
            may_give_way = plan.trigger == "auto" and trigger.may_stop and not trigger.perf
            sampler.use_timers(_TIMER_SOCKET, shares_with_perf(plan, trigger), may_give_way, _spare_threads())
        elif trigger.perf and user_stacks:
            _use_bpf(plan, sampler)
        prepare(plan, trigger, sampler)
        target.hand_to(sampler)
        if trigger.perf:
            _check_spare_descriptors()
    except OSError as error:
        sampler.close()
        limits = {errno.EMFILE: access.descriptors(trigger.perf), errno.ENOMEM: access.locked_memory()}
        if error.errno == errno.ESRCH:
            raise PyprofError(
                f"{target.title} ended before the recording began. Launch it instead."
            ) from None
        if error.errno not in limits:
            raise PyprofError(f"cannot follow {target.title}: {error.strerror}. Run pyprof doctor.") from None
        if not trigger.perf or plan.kernel_stacks or Need.PERF_EVENTS in needs:
            raise PyprofError(f"cannot follow {target.title}: {limits[error.errno]}") from None
        trigger = _without_perf(plan, needs, limits[error.errno], trigger.timer)
        return follow(plan, needs, trigger, target, origin_ns, prepare)
    return sampler, trigger


def _use_bpf(plan: Plan, sampler: Sampler) -> None:
    """Without it the samples are the same, and only cost more."""
    if plan.trigger not in ("auto", "bpf"):
        return
    try:
        if not (refusal := bpf_access.before_trying()):
            sampler.use_bpf()
    except OSError as error:
        refusal = bpf_access.explain(error)
    if refusal and plan.trigger == "bpf":
        sampler.close()
        raise PyprofError(f"BPF cannot be used here: {refusal}")


def _check_spare_descriptors() -> None:
    with contextlib.ExitStack() as opened:
        for _ in range(_SPARE_DESCRIPTORS):
            opened.callback(os.close, os.open("/", os.O_PATH))
