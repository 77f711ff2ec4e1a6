"""The warnings that say why a program ran without the agent."""

from collections.abc import Iterator

from pyprof.bundle.model import Notice
from pyprof.native.files import AGENT
from pyprof.recording.agent.layout import SKIP_REASON_NAMES, Trouble
from pyprof.recording.agent.shared_memory import SharedMemory
from pyprof.text import printable

MOST_TOLD = 10
_REASONS = {
    "STATIC": "it is statically linked. Link it dynamically",
    "PRIVILEGED": "it gains privileges (setuid, setgid or file capabilities). Run pyprof as that user",
    "SANITIZED": "it is built with AddressSanitizer, which must be loaded first. Build it without",
    "FOREIGN": "it uses another C library or word size than pyprof does. "
    "If that is another 64-bit glibc, attach with -a. Otherwise build it against this machine's",
    "OUT_OF_REACH": f"it may not read {printable(str(AGENT))}. "
    "Install pyprof where its user and its mounts can",
}
_SHORTAGES = {
    Trouble.NO_MEMORY: "ran out of memory, and stopped recording",
    Trouble.NO_ROOM: "ran out of shared memory, so later figures are incomplete",
    Trouble.TOO_MANY_LOCATIONS: "saw more stacks than it can tell apart, so some are shown as not read",
}


def unfit(reason: int, path: str, flags: str, process: int | None) -> Notice | None:
    if not (why := _REASONS.get(SKIP_REASON_NAMES.get(reason, ""))):
        return None
    message = f"{path} ran unharmed, but {flags} saw nothing of it: {why}."
    return Notice("agent-not-loaded", message, process)


def unexplained(names: list[str], flags: str) -> Notice:
    shown = ", ".join(list(dict.fromkeys(names))[:5])
    who = shown if len(names) == 1 else f"{len(names):,} processes ({shown})"
    message = (
        f"{flags} saw nothing of {who}: pyprof's library was not loaded, or could not reach pyprof. That "
        "happens below a program that could not load it, in another network namespace, and after a clone, "
        "an exec or a seccomp filter that bypasses libc. Attach with -a."
    )
    return Notice("agent-not-heard", message)


def troubles(memory: SharedMemory, who: str, flags: str, process: int) -> Iterator[Notice]:
    if what := next((words for trouble, words in _SHORTAGES.items() if trouble in memory.troubles), None):
        message = (
            f"pyprof's library in {who} {what}. Raise ulimit -v and ulimit -f, or make a shorter recording."
        )
        yield Notice("agent-out-of-room", message, process)
    if Trouble.FILTERED in memory.troubles:
        yield filtered(who, memory.forbidden_call, flags, process)
    if Trouble.CHILD_UNRECORDED in memory.troubles:
        message = (
            f"{flags} saw nothing of a child of {who}. It was forked in a signal handler, or while another "
            "thread loaded a library. To record it, launch the program under pyprof."
        )
        yield Notice("agent-not-heard", message, process)


def filtered(who: str, call: bytes, flags: str, process: int | None) -> Notice:
    why, remedy = "pyprof's library could not read", "Install it through libc's prctl or syscall"
    if call:
        why = f"forbids {printable(call.decode(errors='replace'))}, which pyprof's library needs"
        remedy = "Allow that call, or have the filter refuse it with an errno"
    message = (
        f"{who} installed a seccomp filter that {why}. The library stopped there, so {flags} saw nothing "
        f"more of it or of its new children. {remedy}."
    )
    return Notice("agent-filtered", message, process)


def inherited_filter(call: str, flags: str) -> Notice:
    message = (
        f"{flags} saw nothing: pyprof runs under a seccomp filter that forbids {call}, so the program ran "
        "without pyprof's library. Allow that call, or have the filter refuse it with an errno."
    )
    return Notice("agent-filtered", message)


def gil_kept(who: str, process: int) -> Notice:
    message = (
        f"{who} did not let go of the GIL within a second of the attach. Until it does, Python's calls, "
        "lines and small objects are not recorded. -timeprofiler shows what it is running."
    )
    return Notice("agent-awaits-gil", message, process)


def forked_unhooked(who: str, process: int) -> Notice:
    message = (
        f"{who} was forked while the attach waited for the GIL, and Python never ran pyprof's hook in it. "
        "Its calls, lines and small objects were not recorded. Attach to it again."
    )
    return Notice("agent-awaits-gil", message, process)


def refused(refusals: list[str], flags: str) -> list[Notice]:
    messages = [f"{flags} could not attach to {refusal}" for refusal in refusals[:MOST_TOLD]]
    if more := len(refusals) - len(messages):
        messages[-1] += f" Nor could it to {more:,} more."
    return [Notice("agent-not-loaded", message) for message in messages]
