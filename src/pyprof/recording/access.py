"""What the kernel lets this user do, found by trying it. Errors, -L and doctor all ask here."""

import contextlib
import errno
import functools
import os
import re
import resource
import time
from pathlib import Path
from typing import NamedTuple

from pyprof import seccomp
from pyprof.native.layout import STACKS_USER, CallUse
from pyprof.native.sampler_api import Sampler, library
from pyprof.native.seccomp_filters import filter_count, own_forbidden_call
from pyprof.proc import status_of

_CAPABILITIES = {
    "IPC_LOCK": 14,
    "SYS_PTRACE": 19,
    "SYS_ADMIN": 21,
    "SYS_RESOURCE": 24,
    "SYSLOG": 34,
    "PERFMON": 38,
    "BPF": 39,
}
_WITHIN_SYS_ADMIN = ("PERFMON", "BPF")
_USUAL_LOCKED_KB = 8192
"""The kernel's own limit, from Linux 5.16."""
_CLOCK_MONOTONIC_COARSE = 6
_HIGHEST_UPSTREAM_PARANOID = 2
_GVISOR_VERSION = "#1 SMP Sun Jan 10 15:06:54 PST 2016"


class Refusal(NamedTuple):
    cause: str
    remedy: str
    settings: tuple[str, ...] = ()
    """Those that lift it between them, if any do."""
    capabilities: tuple[str, ...] = ()
    """Likewise."""

    def __str__(self) -> str:
        return f"{self.cause}. {self.remedy}."


def liftable(cause: str, settings: tuple[str, ...] = (), capabilities: tuple[str, ...] = ()) -> Refusal:
    ways = [f"set {' and '.join(settings)}"] if settings else []
    if capabilities:
        ways.append(_with_capability(*capabilities))
    return Refusal(cause, _as_sentence(", or ".join(ways)), settings, capabilities)


def together(*found: Refusal | None) -> Refusal | None:
    """One refusal whose remedy lifts them all, so that whoever follows it is not refused again."""
    refusals = [refusal for refusal in found if refusal]
    if len(refusals) < 2:
        return refusals[0] if refusals else None
    settings = tuple(dict.fromkeys(one for each in refusals for one in each.settings))
    capabilities = tuple(dict.fromkeys(name for each in refusals for name in each.capabilities))
    if "SYS_ADMIN" in capabilities:
        capabilities = tuple(name for name in capabilities if name not in _WITHIN_SYS_ADMIN)
    settings *= all(each.settings for each in refusals)
    capabilities *= all(each.capabilities for each in refusals)
    cause = ", and ".join(each.cause for each in refusals)
    if settings or capabilities:
        return liftable(cause, settings, capabilities)
    return Refusal(cause, ". Also: ".join(each.remedy for each in refusals))


def holds(capability: str) -> bool:
    return bool(int(status_of("self").get("CapEff", "0"), 16) >> _CAPABILITIES[capability] & 1)


def setting(name: str) -> int | None:
    """A number under /proc/sys, by its sysctl name."""
    with contextlib.suppress(OSError, ValueError):
        return int(Path("/proc/sys", *name.split(".")).read_text())
    return None


def kernel_release() -> list[int]:
    return [int(number) for number in re.findall(r"\d+", os.uname().release)[:2]]


@functools.cache
def in_gvisor() -> bool:
    """gVisor is a kernel of its own. It names itself Linux, with a fixed date of build."""
    kernel = os.uname()
    return "gvisor" in kernel.release or kernel.version == _GVISOR_VERSION


def _gvisor(cause: str) -> Refusal:
    return Refusal(
        f"this is gVisor, which {cause}",
        "Run the container under another runtime, such as runc (for Docker: --runtime runc)",
    )


def _filtered(call: str, error: int, docker_flag: str) -> Refusal:
    if in_gvisor():
        return _gvisor(f"lacks {call}")
    if call in seccomp.fatal_calls():
        return Refusal(
            f"a seccomp filter denies {call}, and would kill pyprof for it",
            f"Allow that call in the filter; for a systemd unit, add SystemCallFilter={call}",
        )
    if status_of("self").get("Seccomp", "0") != "0":
        return Refusal(
            f"a seccomp filter denies {call}",
            f"Allow that call in the filter; for Docker, start the container with {docker_flag}",
        )
    if error in (errno.EPERM, errno.EACCES):
        return Refusal(f"a security module denies {call}", "Allow it in the AppArmor or SELinux policy")
    return Refusal(f"the kernel refuses {call} ({os.strerror(error)})", "Use a kernel that provides it")


def _with_capability(*capabilities: str) -> str:
    if os.geteuid() == 0:
        names = " and ".join(f"CAP_{name}" for name in capabilities)
        return f"give pyprof {names} (for Docker: --cap-add {' --cap-add '.join(capabilities)})"
    return "run pyprof with sudo"


def lacking(capability: str, cause: str) -> Refusal:
    return liftable(cause, capabilities=(capability,))


def perf_events(kernel_time: bool = False) -> Refusal | None:
    """With `kernel_time`, whether they may also fire while a thread is in the kernel."""
    error = library().pyprof_try_perf(kernel_time)
    if not error:
        return None
    level, needed = setting("kernel.perf_event_paranoid"), 1 if kernel_time else 2
    if error == errno.EACCES and level is not None and level > needed:
        # The higher levels are Debian's and Ubuntu's own, and their check does not know CAP_PERFMON.
        capability = "PERFMON" if level <= _HIGHEST_UPSTREAM_PARANOID else "SYS_ADMIN"
        return Refusal(
            f"kernel.perf_event_paranoid is {level}",
            f"Set it with sysctl kernel.perf_event_paranoid={needed}, or {_with_capability(capability)}",
            (f"sysctl kernel.perf_event_paranoid={needed}",),
            (capability,),
        )
    return _filtered("perf_event_open", error, "--cap-add PERFMON")


def tick_ns() -> int:
    """The period of the scheduler's tick, at which the kernel looks at CPU timers."""
    return round(time.clock_getres(_CLOCK_MONOTONIC_COARSE) * 1e9)


def counts_time_by_ticks() -> bool:
    """False where some CPUs run without a tick, and the kernel times each entry and exit instead."""
    with contextlib.suppress(OSError):
        return not Path("/sys/devices/system/cpu/nohz_full").read_text().strip()[:1].isdigit()
    return True


@functools.cache
def timer() -> Refusal | None:
    """Whether a thread can sample itself, at a timer on its CPU clock, and not feel it."""
    if in_gvisor():  # The trial below would pass, since its call never looks for a signal there.
        return _gvisor("lets the signal of a CPU timer cut system calls short")
    if filter_count(status_of("self")) and (call := own_forbidden_call(CallUse.ALWAYS | CallUse.FOR_TIMER)):
        return Refusal(f"a seccomp filter kills for {call}", "Allow that call in the filter")
    if error := library().pyprof_try_reading():
        return _filtered("process_vm_readv", error, "--cap-add SYS_PTRACE")
    if (error := library().pyprof_try_timer()) in (errno.EINTR, errno.ETIME):
        does = "cuts system calls short" if error == errno.EINTR else "never comes"
        return Refusal(
            f"on this kernel the signal of a CPU timer {does}",
            "Use one built with CONFIG_POSIX_CPU_TIMERS_TASK_WORK, as Linux is from 5.10 on x86-64",
        )
    return Refusal(f"a timer cannot be made ({os.strerror(error)})", "Allow timer_create") if error else None


def agent() -> Refusal | None:
    return _gvisor("lacks system calls that pyprof's library needs") if in_gvisor() else None


def reading_memory() -> Refusal | None:
    error = library().pyprof_try_reading()
    return _filtered("process_vm_readv", error, "--cap-add SYS_PTRACE") if error else _yama(launched=True)


def stopping_threads() -> Refusal | None:
    if error := library().pyprof_try_ptrace():
        return _filtered("ptrace", error, "--cap-add SYS_PTRACE")
    return reading_memory() or scheduler_statistics()


def scheduler_statistics() -> Refusal | None:
    with contextlib.suppress(FileNotFoundError), open("/proc/self/schedstat") as file:
        if file.read().split() == ["0", "0", "0"]:
            return Refusal(
                "the kernel keeps no figures in /proc/PID/schedstat", "Boot it without nodelayacct"
            )
        return None
    if in_gvisor():
        return _gvisor("does not tell when a thread runs or waits")
    return Refusal("there is no /proc/PID/schedstat", "Use a kernel built with CONFIG_SCHED_INFO")


def fatal(*calls: str) -> Refusal | None:
    """If pyprof's own seccomp filter kills for any of these system calls."""
    call = next((call for call in calls if call in seccomp.fatal_calls()), None)
    return _filtered(call, errno.EPERM, "") if call else None


def real_time_priority() -> Refusal | None:
    if refusal := fatal("sched_setscheduler"):
        return refusal
    if not library().pyprof_try_real_time():
        return None
    return Refusal(
        "SCHED_FIFO is not allowed, so on a busy machine more samples are dropped as late",
        f"Set rtprio to 1 in /etc/security/limits.conf, or {_with_capability('SYS_NICE')}",
    )


def kernel_stacks() -> Refusal | None:
    return together(perf_events(kernel_time=True), _kernel_addresses())


def _kernel_addresses() -> Refusal | None:
    """They are shown to all where both settings are low, and to CAP_SYSLOG unless kptr_restrict is 2."""
    with contextlib.suppress(OSError), open("/proc/kallsyms", "rb") as symbols:
        if any(line.split()[0].strip(b"0") for line in symbols.readlines(1 << 16)):
            return None
    cause, restriction = "/proc/kallsyms hides the kernel's addresses", setting("kernel.kptr_restrict") or 0
    settings = []
    if holds("SYSLOG"):
        settings += ["sysctl kernel.kptr_restrict=1"] * (restriction > 1)
    else:
        settings += ["sysctl kernel.kptr_restrict=0"] * (restriction > 0)
        settings += ["sysctl kernel.perf_event_paranoid=1"] * (
            (setting("kernel.perf_event_paranoid") or 0) > 1
        )
    if not settings:
        return Refusal(cause, "Run pyprof outside the container, or use a kernel built with CONFIG_KALLSYMS")
    return liftable(cause, tuple(settings), ("SYSLOG",) * (restriction < 2))


def _may_trace_anyone() -> bool:
    return holds("SYS_PTRACE")


def _yama(launched: bool) -> Refusal | None:
    scope = setting("kernel.yama.ptrace_scope") or 0
    if scope == 3:
        return Refusal("kernel.yama.ptrace_scope is 3", "Boot with a lower value: it cannot be changed back")
    if scope <= launched or _may_trace_anyone():
        return None
    return Refusal(
        f"kernel.yama.ptrace_scope is {scope}",
        f"Set it with sysctl kernel.yama.ptrace_scope=0, or {_with_capability('SYS_PTRACE')}",
    )


def is_limited_to_descendants() -> bool:
    """Whether Yama keeps pyprof from reading a process that is not below it."""
    return _yama(launched=False) is not None


def attaching() -> Refusal | None:
    """Whether this user may attach to their own processes."""
    return reading_memory() or _yama(launched=False)


def other_users() -> Refusal | None:
    """No process of another user is touched to find out."""
    if _may_trace_anyone():
        return attaching()
    return Refusal("pyprof lacks CAP_SYS_PTRACE", _as_sentence(_with_capability("SYS_PTRACE")))


def _as_sentence(words: str) -> str:
    return words[0].upper() + words[1:]


def process(pid: int) -> Refusal | None:
    """Whether one process's memory is open to pyprof."""
    try:
        os.close(os.open(f"/proc/{pid}/mem", os.O_RDONLY))
    except PermissionError:
        pass
    except OSError:  # It has gone, which is not a refusal.
        return None
    else:
        return None
    remedy = _as_sentence(_with_capability("SYS_PTRACE"))
    if _may_trace_anyone():
        return _yama(launched=False) or Refusal(
            "a security module or a user namespace shields it",
            "Run pyprof from the same user namespace, or allow ptrace in the AppArmor or SELinux policy",
        )
    if set(status_of(pid).get("Uid", "").split()) != {str(os.geteuid())}:
        return Refusal("it belongs to another user", remedy)
    return _yama(launched=False) or Refusal("it has more privileges than pyprof, or is not dumpable", remedy)


def descriptors(for_perf: bool = True) -> Refusal:
    need = ": perf events need three for each thread on each CPU" if for_perf else ""
    return Refusal(
        f"the limit on open files, {resource.getrlimit(resource.RLIMIT_NOFILE)[1]}, is too low{need}",
        "Raise it with ulimit -Hn" + (", or use --trigger ptrace" if for_perf else ""),
    )


def perf_buffers() -> Refusal | None:
    """Whether the smallest buffers that a recording can work with fit in locked memory."""
    sampler = Sampler(interval_ns=10**9, stacks=STACKS_USER, cpu_time=True)
    try:
        sampler.use_perf(kernel_time=False, ring_bytes=0)
        sampler.try_rings()
    except OSError as error:
        return perf_events() or (descriptors() if error.errno == errno.EMFILE else locked_memory())
    finally:
        sampler.close()
    return None


def thread_states() -> Refusal | None:
    return reading_memory() or scheduler_statistics()


def locked_memory() -> Refusal:
    """More of kernel.perf_event_mlock_kb is no remedy: what it allows still counts against the program."""
    limit_kb = resource.getrlimit(resource.RLIMIT_MEMLOCK)[0] >> 10
    ample_kb = max(_USUAL_LOCKED_KB, 2 * limit_kb, 256 * (os.cpu_count() or 1))
    return liftable(
        "the limit on locked memory leaves no room for perf's buffers beside the program's own",
        (f"ulimit -l {ample_kb} (memlock in /etc/security/limits.conf)",),
        ("IPC_LOCK",),
    )
