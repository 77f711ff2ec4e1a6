"""Whether a BPF program may take samples here."""

import errno
import os
import re

from pyprof.native.layout import STACKS_USER
from pyprof.native.sampler_api import Sampler
from pyprof.proc import status_of
from pyprof.recording import access
from pyprof.recording.access import Refusal

_CAP_SYS_ADMIN, _CAP_PERFMON, _CAP_BPF = 21, 38, 39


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
    held = int(status_of("self").get("CapEff", "0"), 16)
    if not held >> _CAP_SYS_ADMIN & 1 and not held >> _CAP_BPF & held >> _CAP_PERFMON & 1:
        remedy = "Give pyprof both (for Docker: --cap-add BPF --cap-add PERFMON)"
        return Refusal(
            "pyprof lacks CAP_BPF or CAP_PERFMON", "Run pyprof with sudo" if os.geteuid() else remedy
        )
    kernel = os.uname()
    if can_lock_up(kernel.release, kernel.version):
        return Refusal(
            f"Linux {kernel.release} can lock up when a BPF program reads a process's memory",
            "Use Linux 6.1.36 or a later 6.1, or 6.4 or later",
        )
    return None


def explain(error: OSError) -> Refusal:
    if error.errno not in (errno.EPERM, errno.EACCES):
        return Refusal(f"the kernel refuses the BPF program ({error.strerror})", "Use Linux 5.10 or later")
    return access.fatal("bpf") or Refusal(
        "a seccomp filter, a security module or a user namespace denies bpf",
        "Allow that call, or run pyprof outside the container",
    )


def refusal() -> Refusal | None:
    """Loads the program, and attaches it to nothing."""
    if found := access.perf_events() or before_trying():
        return found
    sampler = Sampler(interval_ns=10**9, stacks=STACKS_USER)
    try:
        sampler.use_bpf()
    except OSError as error:
        return explain(error)
    finally:
        sampler.close()
    return None
