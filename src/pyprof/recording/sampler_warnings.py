"""The warnings for what the sampler could not do."""

import errno
import os

from pyprof.bundle.model import Notice
from pyprof.native.layout import TimerEnd, Trouble, TroubleEvent
from pyprof.proc import status_of
from pyprof.recording import access
from pyprof.recording.tree import TrackedProcess
from pyprof.recording.triggers import Trigger

_FIXED = {
    Trouble.LET_GO: (
        "privileged-child",
        "The kernel stopped the sampling of {who} when it gained privileges (setuid or file capabilities). "
        "Attach to it as root.",
    ),
    Trouble.READ_RUNNING: (
        "read-while-running",
        "pyprof may not run on some CPUs that {who} used, so it read frames there while the thread ran on. "
        "Those stacks are less exact. Run pyprof in the same cpuset, or use --trigger ptrace.",
    ),
    Trouble.LOST_TOTALS: (
        "lost-totals",
        "The kernel did not deliver the totals of some threads that exited, so those that lived only briefly "
        "may lack counts and CPU time. Samples are not affected. Linux 5.13 to 6.18 always do this; on "
        "others, launch the program rather than attach to it.",
    ),
    Trouble.LOST_RECORDS: (
        "lost-records",
        "Processes and libraries came faster than pyprof could follow, so some short ones may be missing. "
        "Raise ulimit -l for larger buffers.",
    ),
}

_UNJOINED = {
    Trouble.NO_STATE: "Python ran on a thread for which pyprof found no thread state, as it can in a program "
    "that embeds or patches CPython. Try --sampler py-spy.",
    Trouble.BROKEN_FRAMES: "The Python frames did not add up, as under a patched interpreter or an extension "
    "that evaluates frames itself. Record without that extension, or try --sampler py-spy.",
    Trouble.MISFIT_FRAMES: "The Python frames did not fit the native stack, as when a library switches "
    "stacks for its fibers. Trust the Python frames that are shown; the native ones among them are missing.",
}

_HARMS = {
    errno.EINTR: "made a system call of {who} fail with EINTR",
    errno.EAGAIN: "made a read or write of {who} return a short count",
    errno.EPERM: "fell on the exec of {who}, so it started without its setuid, setgid or file privileges",
}

_TIMER_ENDS = {
    TimerEnd.NONE: "it could not run pyprof's timers, as a static or a Go program cannot",
    TimerEnd.SECCOMP: "it prepared for a seccomp filter, or a restriction like it",
    TimerEnd.SIGNAL: "it blocked or reset the timers' signal",
    TimerEnd.SIGNAL_STACK: "it installed a signal stack of its own, or a handler that asks for one",
    TimerEnd.HANDLER: "it handles signals that the timers could divert to another of its threads",
    TimerEnd.TRACED: "it runs under a debugger or a tracer",
    TimerEnd.GO: "it loaded Go's runtime",
    TimerEnd.IO_URING: "it uses io_uring",
    TimerEnd.NO_ROOM: "there was no room for a timer or its memory",
    TimerEnd.SILENT: "the timers missed most of its CPU time",
    TimerEnd.IN_STEP: "its work keeps step with the kernel's tick, which would bias the timers",
    TimerEnd.THREAD_POINTER: "it gives a thread local storage that is not the C library's",
    TimerEnd.BARE_HANDLER: "it has a signal handler whose runs pyprof cannot count",
    TimerEnd.LIBC_THREAD: "it has the C library start threads, which have no timer",
}


def _without_timer(who: str, end: TimerEnd, trigger: Trigger) -> str:
    if trigger.perf:
        lack = "" if trigger.kernel_time else " These miss time in the kernel."
        return f"{who} was sampled by perf events, since {_TIMER_ENDS[end]}.{lack}"
    denied = f"perf events cannot be used: {trigger.why_not_perf}"
    return f"{who} was sampled by ptrace, since {_TIMER_ENDS[end]}. {denied}"


def notice_of(event: TroubleEvent, tracked: TrackedProcess | None, trigger: Trigger) -> Notice:
    trouble, error = Trouble(event.trouble), event.errno_value
    who = f"{tracked.row.name} (pid {event.pid})" if tracked else f"pid {event.pid}"
    process = tracked.row.id if tracked else None
    if trouble in _FIXED:
        code, message = _FIXED[trouble]
        return Notice(code, message.format(who=who), process)
    if trouble in _UNJOINED:
        opening = f"{error}% of the stacks of {who} could be read only in part, or not at all."
        return Notice("unreadable-stacks", f"{opening} {_UNJOINED[trouble]}", process)
    if trouble == Trouble.NO_TIMER:
        return Notice("no-timer", _without_timer(who, TimerEnd(error), trigger), process)
    if trouble == Trouble.INTERRUPTED:
        harm = _HARMS[error].format(who=who)
        message = f"A ptrace stop {harm}, and that could not be undone. Allow perf events: see pyprof doctor."
        return Notice("interrupted-call", message, process)
    if trouble == Trouble.CANNOT_STOP and error == errno.ENOEXEC:
        return Notice("not-sampled", f"{who} is a 32-bit program. Build it for 64 bits.", process)
    tracer = status_of(event.pid).get("TracerPid", "0")
    if trouble == Trouble.CANNOT_STOP and tracer != "0":
        message = f"{who} is being traced by pid {tracer}. Detach that debugger, or allow perf events."
        return Notice("already-traced", message, process)
    if trouble == Trouble.CANNOT_WATCH and error == errno.ENOMEM:
        return Notice("not-sampled", f"{who} moved to a CPU where {access.locked_memory()}", process)
    why = access.descriptors() if error == errno.EMFILE else access.process(event.pid)
    why = why or (access.reading_memory() if trouble == Trouble.CANNOT_READ else None)
    return Notice("not-sampled", f"{who} could not be sampled: {why or f'{os.strerror(error)}.'}", process)
