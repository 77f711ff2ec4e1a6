"""Tells the waits that hold work up from those of threads that have nothing to do."""

from collections import Counter
from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

from pyprof.analysis.attribution import Attribution, Sign, attributions_of
from pyprof.analysis.findings import source_of
from pyprof.analysis.ownership import ownership_of
from pyprof.bundle.model import Frame, Kind, Process
from pyprof.bundle.reader import Bundle
from pyprof.instruments.time.rows import Reason
from pyprof.instruments.time.tables import Waited

OTHERS_SHARE = 0.2
"""Work on other threads explains a wait for them if it takes this much of the wait's time."""
_ALL_ITS_LIFE = 0.8
"""A thread that spends this much of its process's life at one queue or event has nothing to do."""
_NOT_ITS_CHOICE = (Reason.RUNNABLE, Reason.STOPPED)
_INPUT_OUTPUT = (Reason.FILE, Reason.NETWORK, Reason.PIPE, Reason.TERMINAL)
_EVENT_LOOPS = ("", "built-ins", "select", "selectors", "asyncio", "uvloop", "gevent", "eventlet")
REASONS = {
    Reason.GIL: "the GIL",
    Reason.LOCK: "a lock",
    Reason.SLEEP: "sleep",
    Reason.FILE: "file I/O",
    Reason.NETWORK: "the network",
    Reason.PIPE: "a pipe",
    Reason.TERMINAL: "the terminal",
    Reason.CHILD: "a child",
    Reason.RUNNABLE: "a free CPU",
    Reason.STOPPED: "SIGCONT",
    Reason.OTHER: "another system call",
    Reason.UNKNOWN: "an unknown cause",
}


class Role(Enum):
    BLOCKED = auto()
    """Work that has begun waits for I/O, a lock or a sleep."""
    JOINING = auto()
    """It waits for the work of other threads or processes, which is where the cause is."""
    IN_LIBRARY = auto()
    """It waits for a library's own threads."""
    GIL = auto()
    AWAITING = auto()
    """Not a thread but a task, suspended while its event loop has nothing to do."""
    IDLE = auto()
    """It waits to be given work."""
    UNPLACED = auto()
    """No line caused it, as with a wait for a free CPU, or its stack was not read."""


class PlacedWait(NamedTuple):
    waited: Waited
    found: Attribution
    role: Role
    is_main: bool
    """Whether its thread is the first of its process."""


def placed(
    bundle: Bundle, process: Process, waits: Sequence[Waited], pool_images: set[str], life_ns: int
) -> list[PlacedWait]:
    """`pool_images` are the native files whose own threads did work in this process."""
    of, every = attributions_of(bundle).of, []
    with_code = {each.thread for each in waits if (found := of(each.stack)).has_python or found.line}
    for waited in waits:
        found, is_main = of(waited.stack), bundle.thread_by_id[waited.thread].tid == process.pid
        if waited.reason in _NOT_ITS_CHOICE:
            role = Role.UNPLACED
        elif waited.reason is Reason.GIL:
            role = Role.GIL
        elif found.line is None and not found.has_python and not found.images:
            role = Role.UNPLACED if is_main or waited.thread in with_code else Role.IDLE
        elif waited.reason is Reason.LOCK and found.has_python and not found.images.isdisjoint(pool_images):
            role = Role.IN_LIBRARY
        elif found.line is None:
            role = _in_library_code(bundle, waited.reason, found, is_main)
        else:
            role = _in_own_code(bundle, waited.reason, found, found.line, is_main)
        every.append(PlacedWait(waited, found, role, is_main))
    return _without_timers(every, life_ns)


def _in_library_code(bundle: Bundle, reason: Reason, found: Attribution, is_main: bool) -> Role:
    """With none of the program's code in the stack, only a transfer is known to be work."""
    if found.signs & (Sign.SERVES | Sign.POLLS) or not (found.has_python or is_main):
        return Role.IDLE
    joins = Sign.JOINS in found.signs or reason in (Reason.CHILD, Reason.LOCK)
    if reason in _INPUT_OUTPUT and not joins:
        return Role.BLOCKED if found.has_python or not ownership_of(bundle).has_own_python else Role.UNPLACED
    if is_main and Sign.JOINS in found.signs and found.library == "threading":
        return Role.JOINING  # The program's last line has run, and its threads have not finished.
    if not is_main or ownership_of(bundle).has_own_python:
        return Role.IDLE
    return Role.JOINING if joins else Role.BLOCKED


def _in_own_code(bundle: Bundle, reason: Reason, found: Attribution, line: Frame, is_main: bool) -> Role:
    is_native = line.function.kind is Kind.NATIVE
    joins = Sign.JOINS in found.signs or reason is Reason.CHILD
    if Sign.SERVES in found.signs and not joins:
        return Role.IDLE
    if Sign.POLLS in found.signs and not joins and reason is not Reason.SLEEP:
        return Role.IDLE if is_native or found.library in _EVENT_LOOPS else Role.BLOCKED
    if is_native and ownership_of(bundle).has_own_python:  # A program that Python runs, or a thread of C.
        return Role.IDLE if joins or not is_main else Role.UNPLACED
    # SimpleQueue.get is C, and leaves no frame.
    takes_next = joins or (reason is Reason.LOCK and ".get(" in source_of(bundle, line))
    if Sign.IS_TARGET in found.signs and takes_next and reason is not Reason.CHILD:
        return Role.IDLE
    return Role.JOINING if joins else Role.BLOCKED


def _without_timers(waits: list[PlacedWait], life_ns: int) -> list[PlacedWait]:
    """A thread parked at a queue holds nobody up. Nor does a heartbeat that the main thread does not join."""
    at_line: Counter[tuple[int, Frame | None]] = Counter()
    joining_ns = 0
    for each in waits:
        if each.is_main:
            joining_ns += each.waited.time_ns * (each.role is Role.JOINING)
        elif each.role in (Role.BLOCKED, Role.JOINING) and each.waited.reason in (Reason.SLEEP, Reason.LOCK):
            at_line[each.waited.thread, each.found.line] += each.waited.time_ns

    def marks_time(each: PlacedWait) -> bool:
        time_ns, reason = at_line[each.waited.thread, each.found.line], each.waited.reason
        if reason is Reason.SLEEP and Sign.IS_TARGET in each.found.signs:
            return time_ns >= life_ns / 2 and joining_ns < time_ns / 2
        awaits_work = Sign.AT_CONDITION in each.found.signs and not each.found.has_python
        is_parked = reason is Reason.LOCK and (each.role is Role.JOINING or awaits_work)
        return is_parked and time_ns >= _ALL_ITS_LIFE * life_ns

    return [
        each._replace(role=Role.IDLE)
        if each.role in (Role.BLOCKED, Role.JOINING) and marks_time(each)
        else each
        for each in waits
    ]


def with_keep_alive(waits: list[PlacedWait], cpu_ns: int, life_ns: int) -> list[PlacedWait]:
    """A main thread that only sleeps, while other threads work, is waiting for them."""
    asleep: Counter[Frame | None] = Counter()
    work_ns = cpu_ns
    for each in waits:
        if each.role is Role.BLOCKED and each.is_main and each.waited.reason is Reason.SLEEP:
            asleep[each.found.line] += each.waited.time_ns
        elif each.role is Role.BLOCKED:
            work_ns += each.waited.time_ns
    for line, time_ns in asleep.most_common(1):
        if time_ns >= _ALL_ITS_LIFE * life_ns and work_ns - (life_ns - time_ns) >= OTHERS_SHARE * time_ns:
            return [
                each._replace(role=Role.JOINING)
                if each.is_main and each.role is Role.BLOCKED and each.found.line == line
                else each
                for each in waits
            ]
    return waits


def in_brief(role: Role, reason: Reason) -> str:
    """What follows "waits for"."""
    if role is Role.IN_LIBRARY:
        return "its threads"
    return "workers" if role is Role.JOINING and reason is not Reason.CHILD else REASONS[reason]


def as_verb(role: Role, reason: Reason) -> str:
    if role is Role.AWAITING:
        return "awaits"
    return (
        "sleeps" if (role, reason) == (Role.BLOCKED, Reason.SLEEP) else f"waits for {in_brief(role, reason)}"
    )
