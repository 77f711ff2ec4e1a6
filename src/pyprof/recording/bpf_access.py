"""Whether a BPF program may take samples here."""

import errno
import os
import re
import resource

from pyprof.native.layout import STACKS_USER
from pyprof.native.sampler_api import Sampler
from pyprof.recording import access
from pyprof.recording.access import Refusal

_FIRST_WITHOUT_LOCKED_MEMORY = [5, 11]


def can_lock_up(release: str, version: str) -> bool:
    """From uname's texts: whether a kernel can deadlock when a program reads user memory in an interrupt.

    The fix is Linux's commit d319f344561d. Debian names the real release only in the version.
    """
    numbers = re.search(r"Debian (\d+)\.(\d+)\.(\d+)", version) or re.match(r"(\d+)\.(\d+)\.?(\d*)", release)
    if not numbers:
        return True
    major, minor, patch = (int(number or 0) for number in numbers.groups())
    first_fixed = {(6, 1): 36, (6, 3): 10}.get((major, minor))
    return (5, 19) <= (major, minor) < (6, 4) and (first_fixed is None or patch < first_fixed)


def before_trying() -> Refusal | None:
    """Without the capabilities nothing is tried, since a refusal can leave a line in the audit log."""
    kernel = os.uname()
    if can_lock_up(kernel.release, kernel.version):
        return Refusal(
            f"Linux {kernel.release} can lock up when a BPF program reads a process's memory",
            "Use Linux 6.1.36 or a later 6.1, or 6.4 or later",
        )
    if access.holds("SYS_ADMIN") or (access.holds("BPF") and access.holds("PERFMON")):
        return None
    return access.liftable("pyprof lacks CAP_BPF or CAP_PERFMON", capabilities=("BPF", "PERFMON"))


def _locked_memory() -> Refusal | None:
    """Older kernels count programs and maps as locked memory, so the sampler lifts that limit if it may."""
    is_counted = access.kernel_release() < _FIRST_WITHOUT_LOCKED_MEMORY
    is_limited = resource.getrlimit(resource.RLIMIT_MEMLOCK)[1] != resource.RLIM_INFINITY
    if is_counted and is_limited and not access.holds("SYS_RESOURCE"):
        # What they take is then missing for perf's rings, which may pass the limit with the second.
        needed = ("SYS_RESOURCE", "IPC_LOCK")
        return access.liftable("this kernel counts BPF as locked memory", capabilities=needed)
    return None


def explain(error: OSError) -> Refusal:
    if error.errno not in (errno.EPERM, errno.EACCES):
        return Refusal(f"the kernel refuses the BPF program ({error.strerror})", "Use Linux 5.10 or later")
    return (
        access.fatal("bpf")
        or _locked_memory()
        or Refusal(
            "a seccomp filter, a security module or a user namespace denies bpf",
            "Allow that call, or run pyprof outside the container",
        )
    )


def refusal() -> Refusal | None:
    """Loads the program, and attaches it to nothing."""
    if found := access.together(access.perf_events(), before_trying()):
        return access.together(found, _locked_memory())
    sampler = Sampler(interval_ns=10**9, stacks=STACKS_USER)
    try:
        sampler.use_bpf()
    except OSError as error:
        return explain(error)
    finally:
        sampler.close()
    return None
