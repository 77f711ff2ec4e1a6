"""How much memory perf's rings may lock, so that the target can still lock its own.

The kernel charges rings to their user, up to an allowance for each CPU, and the rest to pyprof's own limit.
But io_uring holds all that the user is charged against its caller's limit, so rings can use up the target's.
"""

import os
import resource

from pyprof.recording import access
from pyprof.recording.plan import Need, Plan

_MOST_BYTES, _MOST_BYTES_FOR_A_RANK = 96 << 20, 8 << 20
_LEAST_BYTES_PER_CPU, _LEAST_BYTES_WITHOUT_STACKS = 56 << 10, 20 << 10
"""The smallest rings of native/sampler/perf/cpus.c."""
_FIRST_WITH_IO_URING = [5, 1]
_IO_URING_IS_OFF = 2


def ring_budget(plan: Plan, needs: Need) -> int:
    """In bytes. Rings that were asked for get all there is, if the smallest would crowd the target anyway."""
    most = _MOST_BYTES_FOR_A_RANK if plan.rank_info else _MOST_BYTES
    if (limit := _limit()) is None:
        return most
    cpus = os.cpu_count() or 1
    recorders = min(plan.rank_info.size or cpus, cpus) if plan.rank_info else 1
    all_there_is = min(_allowance() // recorders + limit, most)
    if _can_crowd_out(limit) and _leaves_room(Need.NATIVE_STACKS in needs):
        return min(limit // 2 // recorders, most)
    return all_there_is


def crowding(plan: Plan, needs: Need) -> access.Refusal | None:
    """If perf events would leave the target no room, and were not asked for."""
    is_named = plan.trigger in ("bpf", "perf")
    is_asked_for = is_named or plan.kernel_stacks or plan.nonblocking or Need.PERF_EVENTS in needs
    return None if is_asked_for or _leaves_room(Need.NATIVE_STACKS in needs) else access.locked_memory()


def perf_rings() -> access.Refusal | None:
    """Why a recording would do without perf events, if it would."""
    crowded = None if _leaves_room(with_stacks=True) else access.locked_memory()
    if denied := access.perf_events():
        return access.together(denied, crowded)
    return access.perf_buffers() or crowded


def _leaves_room(with_stacks: bool) -> bool:
    """Whether the smallest rings leave the target half of its limit."""
    if (limit := _limit()) is None or not _can_crowd_out(limit):
        return True
    least_per_cpu = _LEAST_BYTES_PER_CPU if with_stacks else _LEAST_BYTES_WITHOUT_STACKS
    return least_per_cpu * len(os.sched_getaffinity(0)) <= limit // 2


def _limit() -> int | None:
    limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0]
    return None if limit == resource.RLIM_INFINITY or access.holds("IPC_LOCK") else limit


def _allowance() -> int:
    return 1024 * (access.setting("kernel.perf_event_mlock_kb") or 0) * (os.cpu_count() or 1)


def _can_crowd_out(limit: int) -> bool:
    return 0 < limit < 2 * _allowance() and _has_io_uring()


def _has_io_uring() -> bool:
    is_off = access.setting("kernel.io_uring_disabled") == _IO_URING_IS_OFF
    return access.kernel_release() >= _FIRST_WITH_IO_URING and not is_off
