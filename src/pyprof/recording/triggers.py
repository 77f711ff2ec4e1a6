"""Chooses what makes the sampler sample, by what the kernel allows, and sets the sampler up."""

import contextlib
import errno
import os
import resource
from collections.abc import Callable
from dataclasses import dataclass

from pyprof.bundle.model import Notice
from pyprof.errors import PyprofError
from pyprof.native.layout import STACKS_KERNEL, STACKS_USER
from pyprof.native.sampler_api import Sampler
from pyprof.recording import access, locked_memory
from pyprof.recording.plan import Need, Plan
from pyprof.recording.target import Target

_SPARE_DESCRIPTORS = 48
"""For the bundle, and for the files of the target's libraries."""


class NoTriggerError(PyprofError):
    """Neither perf events nor ptrace can take a stack here."""


@dataclass(frozen=True)
class Trigger:
    perf: bool
    """False: /proc is polled, and threads are sampled by ptrace."""
    kernel_time: bool = True
    """Whether time in the kernel is sampled."""
    why_not_perf: access.Refusal | None = None


def choose(plan: Plan, needs: Need) -> Trigger:
    """Raises PyprofError if the plan cannot work here."""
    reads_waits = Need.CPU_SAMPLES in needs and plan.all_thread_states
    if reads_waits and (refusal := access.thread_states()):
        raise PyprofError(f"-allthreadstates cannot work here: {refusal}")
    if plan.kernel_stacks:
        if refusal := access.kernel_stacks():
            raise PyprofError(f"kernel stacks cannot be taken here: {refusal}")
        return Trigger(perf=True)
    if plan.trigger == "ptrace":
        return _without_perf(plan, needs, None)
    if refusal := access.perf_events():
        return _without_perf(plan, needs, refusal)
    return Trigger(perf=True, kernel_time=access.perf_events(kernel_time=True) is None)


def _without_perf(plan: Plan, needs: Need, why: access.Refusal | None) -> Trigger:
    if plan.trigger == "perf":
        raise PyprofError(f"perf events cannot be used here: {why}")
    if Need.NATIVE_STACKS in needs and plan.nonblocking:
        raise PyprofError(f"--nonblocking needs perf events, since ptrace stops the target: {why}")
    if refusal := access.stopping_threads() if Need.STACKS in needs else access.scheduler_statistics():
        perf = f"\nNor can perf events: {why}" if why else ""
        raise NoTriggerError(f"ptrace cannot be used here: {refusal}{perf}")
    return Trigger(perf=False, why_not_perf=why)


def notice_of(needs: Need, trigger: Trigger) -> Notice | None:
    if Need.CPU_SAMPLES in needs and trigger.why_not_perf:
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
            sampler.use_polling(stop_threads=Need.CPU_SAMPLES in needs)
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
        return follow(
            plan, needs, _without_perf(plan, needs, limits[error.errno]), target, origin_ns, prepare
        )
    return sampler, trigger


def _check_spare_descriptors() -> None:
    with contextlib.ExitStack() as opened:
        for _ in range(_SPARE_DESCRIPTORS):
            opened.callback(os.close, os.open("/", os.O_PATH))
