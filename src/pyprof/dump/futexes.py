"""What a thread that sleeps on a futex waits for: a lock of Python or of the C library, a thread, or work."""

import contextlib
import struct
from collections.abc import Iterator

from pyprof.bundle.model import Frame
from pyprof.dump import holders
from pyprof.dump.capture import Dump
from pyprof.dump.descriptors import Descriptors
from pyprof.dump.holders import RLOCK, SEMLOCK, Holding, is_in
from pyprof.dump.model import Process, Thread
from pyprof.remote import processes
from pyprof.remote.memory import UnreadableError
from pyprof.wait_graph.graph import Owner, Wait, WaitKind

_WAIT, _LOCK_PI, _WAIT_BITSET, _LOCK_PI2 = 0, 6, 9, 13
_COMMAND_BITS, _PRIVATE = 0x7F, 0x80
_TID_BITS, _MOST_TID = 0x3FFFFFFF, 1 << 22
_CONTENDED = 2
_MUTEX = struct.Struct("=IIiIi")
"""glibc's pthread_mutex_t: the futex, a count, the owner, the number of users, and the kind."""
_ROBUST = 16
_RWLOCK_FUTEXES, _RWLOCK_WRITER = (8, 12), 24
_RLOCK_OWNER, _SEMLOCK_COUNT, _SEMLOCK_HIGHEST = 8, 16, 20
"""From the end of the object's header."""
_MOST_KIND = 1023
_SLOTS_SEARCHED = 32
_FRAMES_SEARCHED = 2

_BY_FUNCTION = (
    (
        "concurrent/futures/_base.py",
        ("result", "exception", "wait", "as_completed"),
        WaitKind.RESULT,
        "for a future",
    ),
    ("queue.py", ("join",), WaitKind.RESULT, "for the work in a queue"),
    ("Queue.py", ("join",), WaitKind.RESULT, "for the work in a queue"),
    ("multiprocessing/pool.py", ("wait", "next"), WaitKind.IDLE, "for a pool's result"),
    ("queue.py", ("get",), WaitKind.IDLE, "for an item from a queue"),
    ("Queue.py", ("get",), WaitKind.IDLE, "for an item from a queue"),
    ("multiprocessing/queues.py", ("get",), WaitKind.IDLE, "for an item from a queue"),
    ("queue.py", ("put",), WaitKind.RESULT, "for room in a queue"),
    ("Queue.py", ("put",), WaitKind.RESULT, "for room in a queue"),
    ("concurrent/futures/thread.py", ("_worker",), WaitKind.IDLE, "for work"),
    ("threading.py", ("wait",), WaitKind.IDLE, "on an event or a condition"),
    ("multiprocessing/synchronize.py", ("wait",), WaitKind.IDLE, "on an event or a condition"),
)
"""Waits that the standard library builds on a lock that nobody holds. The first that fits counts."""
_PLUMBING = ("/threading.py", "/multiprocessing/synchronize.py")


class Futexes:
    def __init__(self, dump: Dump, descriptors: Descriptors) -> None:
        self._dump = dump
        self._descriptors = descriptors
        self._holdings: dict[int, dict[int, list[Holding]]] = {}
        self._by_pthread: dict[int, dict[int, Thread]] = {}
        self._by_stack: dict[int, tuple[WaitKind, str] | None] = {}
        self._names: dict[tuple[int, int, int], str | None] = {}

    def wait_of(self, thread: Thread) -> Wait | None:
        _, operation, _, timeout = thread.look.arguments[:4]
        if operation & _COMMAND_BITS not in (_WAIT, _WAIT_BITSET, _LOCK_PI, _LOCK_PI2):
            return None
        wait = None
        with contextlib.suppress(UnreadableError):
            wait = self._by_function(thread) or self._python_lock(thread) or self._native(thread)
        wait = wait or self._for_anyone(thread, WaitKind.IDLE, "on a condition or a semaphore")
        return wait._replace(has_timeout=bool(timeout))

    def _for_anyone(self, thread: Thread, kind: WaitKind, what: str) -> Wait:
        """A main thread that idles may be waiting for a signal, and so is never stuck."""
        address, operation = thread.look.arguments[:2]
        if kind is WaitKind.IDLE and thread.tid == thread.process.pid:
            return Wait(kind, what)
        sharers = () if operation & _PRIVATE else self._descriptors.sharing(thread.process, address)
        return Wait(kind, what, processes=sharers or (thread.process.pid,))

    def _by_function(self, thread: Thread) -> Wait | None:
        frames = [frame for frame, _ in thread.python[-4:]]
        if frames and is_in(frames[-1], "threading.py", "join", "_wait_for_tstate_lock", "_shutdown"):
            return self._join(thread)
        if (
            len(frames) > 1
            and is_in(frames[-2], "threading.py", "join")
            and is_in(frames[-1], "threading.py", "wait")
        ):
            return self._join(thread)  # 2.7
        if thread.look.stack not in self._by_stack:
            self._by_stack[thread.look.stack] = _purpose(frames)
        found = self._by_stack[thread.look.stack]
        if not found or self._is_in_c_library_lock(thread):
            return None
        return self._for_anyone(thread, *found)

    def _is_in_c_library_lock(self, thread: Thread) -> bool:
        """As against a semaphore or a condition, which sleep while the word is 0 or 1."""
        return (
            thread.look.arguments[2] & 0xFFFFFFFF == _CONTENDED
            and thread.look.arguments[1] & _COMMAND_BITS == _WAIT
        )

    def _join(self, thread: Thread) -> Wait:
        process = thread.process
        assert process.frames
        joining = [remote for frame, remote in thread.python[-3:] if is_in(frame, "threading.py", "join")]
        if not joining:
            return self._for_anyone(thread, WaitKind.JOIN, "for the other threads to end, before it exits")
        ident = process.objects.attribute(
            process.frames.variables(joining[-1]).get("self", 0), "_ident", "_Thread__ident"
        )
        other = self._threads_by_pthread(process).get(process.objects.integer(ident) or 0)
        return _joining(other) if other else Wait(WaitKind.JOIN, "for a thread to end")

    def _python_lock(self, thread: Thread) -> Wait | None:
        process = thread.process
        lock = next((each for each in _locks_at_hand(thread) if _is_waited_for(thread, each)), 0)
        if not lock:
            return None
        objects, bases = process.objects, process.objects.type_of(lock).bases
        if (key := (process.pid, thread.look.stack, lock)) not in self._names:
            self._names[key] = holders.name_of(thread, lock)
        noun = "RLock" if RLOCK in bases else "lock"
        what = f"for the {noun} {self._names[key] or f'at {lock:#x}'}"
        if RLOCK in bases and (owner := objects.field(lock, _RLOCK_OWNER)):
            return _held(what, self._threads_by_pthread(process).get(owner))
        if SEMLOCK in bases:
            return self._semlock(thread, lock, what)
        return self._inferred(thread, what, self._holdings_of(process).get(lock, []))

    def _semlock(self, thread: Thread, lock: int, what: str) -> Wait:
        """Each process has its own object for the semaphore, which counts what that process has taken."""
        objects = thread.process.objects
        if objects.memory.signed(lock + objects.header + _SEMLOCK_HIGHEST, 4) != 1:
            return self._for_anyone(thread, WaitKind.IDLE, what.replace("lock", "semaphore", 1))
        wanted, found = self._descriptors.mapped_at(thread.process, objects.field(lock)), []
        for process in self._dump.processes.values():
            for other, holdings in self._holdings_of(process).items():
                with contextlib.suppress(UnreadableError):
                    is_taken = process.objects.type_name(other) == SEMLOCK and process.memory.signed(
                        other + process.objects.header + _SEMLOCK_COUNT, 4
                    )
                    if (
                        is_taken
                        and self._descriptors.mapped_at(process, process.objects.field(other)) == wanted
                    ):
                        found += holdings
        return self._inferred(thread, what, found)

    def _inferred(self, thread: Thread, what: str, holdings: list[Holding]) -> Wait:
        """A thread that acquires a lock twice by hand usually waits for another to release it."""
        others = [each.thread for each in holdings if each.thread is not thread]
        is_own = any(each.is_in_with for each in holdings) or (holdings and len(thread.process.threads) == 1)
        if others or is_own:
            return Wait(WaitKind.LOCK, what, Owner.INFERRED, tuple(each.tid for each in others or [thread]))
        return self._for_anyone(thread, WaitKind.IDLE if holdings else WaitKind.LOCK, what)

    def _native(self, thread: Thread) -> Wait | None:
        process, (address, operation, value) = thread.process, thread.look.arguments[:3]
        word, _, owner, users, kind = _MUTEX.unpack(process.memory.read(address, _MUTEX.size))
        value, what = value & 0xFFFFFFFF, f"for the mutex at {address:#x}"
        if operation & _COMMAND_BITS in (_LOCK_PI, _LOCK_PI2):
            return self._mutex(thread, what, word & _TID_BITS)
        # pthread_join sleeps on the other thread's id. In a container, an id can be as low as 1.
        other = process.by_inner_tid.get(value) if word == value and not operation & _PRIVATE else None
        if other and (value > _CONTENDED + 1 or self._is_called_from(thread, "join")):
            return _joining(other)
        is_locked = word & _TID_BITS == owner if kind & _ROBUST else word == _CONTENDED
        is_plausible = word == value and users and 0 < owner <= _MOST_TID and 0 <= kind <= _MOST_KIND
        if is_locked and is_plausible and self._is_called_from(thread, "mutex", "mtx_"):
            return self._mutex(thread, what, owner)
        if value in (2, 3) and self._is_called_from(thread, "pthread_rwlock_"):
            # The lock is aligned to a word, which tells its two futexes apart.
            lock = address - _RWLOCK_FUTEXES[address % 8 != 0]
            what = f"for the read-write lock at {lock:#x}"
            writer = process.memory.signed(lock + _RWLOCK_WRITER, 4)
            return (
                self._mutex(thread, what, writer) if writer else self._for_anyone(thread, WaitKind.LOCK, what)
            )
        return None

    def _is_called_from(self, thread: Thread, *parts: str) -> bool:
        """In a stripped static program nothing has a name, and the look of the memory must do."""
        symbols = list(self._dump.names.innermost_symbols(thread.look.stack, 3))
        return any(part in symbol for symbol in symbols for part in parts) or (
            "mutex" in parts and not any(symbols)
        )

    def _mutex(self, thread: Thread, what: str, owner: int) -> Wait:
        """One that is shared between processes may be held outside the dump."""
        process = thread.process
        is_private = thread.look.arguments[1] & _PRIVATE or not self._descriptors.sharing(
            process, thread.look.arguments[0]
        )
        if (holder := process.by_inner_tid.get(owner)) or is_private:
            return _held(what, holder)
        if process.inner_pid != process.pid:
            return Wait(WaitKind.LOCK, what)
        if (holder := self._dump.threads.get(owner)) or processes.state_of(owner) in (b"", b"Z", b"X"):
            return _held(what, holder)
        return Wait(WaitKind.LOCK, what, Owner.RECORDED, (owner,))

    def _holdings_of(self, process: Process) -> dict[int, list[Holding]]:
        if process.pid not in self._holdings:
            self._holdings[process.pid] = holders.holdings(process, self._dump.names)
        return self._holdings[process.pid]

    def _threads_by_pthread(self, process: Process) -> dict[int, Thread]:
        """A thread state has the pthread_t, just before the kernel's id where it has that too."""
        if process.pid not in self._by_pthread:
            layout, found = process.objects.layout, {}
            for thread in process.threads:
                with contextlib.suppress(UnreadableError):
                    at = thread.look.python_state + layout.thread_native_id - 8 * (layout.minor >= 11)
                    found[process.memory.word(at)] = thread
            self._by_pthread[process.pid] = found
        return self._by_pthread[process.pid]


def _purpose(frames: list[Frame]) -> tuple[WaitKind, str] | None:
    """The innermost frame outside threading tells what its lock or its condition is for."""
    outer = [frame for frame in frames if not (frame.function.file or "").endswith(_PLUMBING)][-1:]
    is_on_condition = any(is_in(frame, "threading.py", "wait") for frame in frames[-1:])
    for frame in outer + frames[-1:]:
        for file, functions, kind, what in _BY_FUNCTION:
            # A program may have a queue.py of its own, with plain locks.
            if is_in(frame, file, *functions) and (is_on_condition or "/" in file):
                return kind, what
    return None


def _joining(other: Thread) -> Wait:
    return Wait(WaitKind.JOIN, f"for the thread {other.name} to end", Owner.RECORDED, (other.tid,))


def _held(what: str, holder: Thread | None) -> Wait:
    if holder:
        return Wait(WaitKind.LOCK, what, Owner.RECORDED, (holder.tid,))
    return Wait(WaitKind.LOCK, f"{what}, whose holder has ended, or was left behind by a fork", Owner.ENDED)


def _locks_at_hand(thread: Thread) -> Iterator[int]:
    """The lock that is being acquired, or its method, is on the value stack. Stale pointers come too."""
    if frames := thread.process.frames:
        for _, remote in reversed(thread.python[-_FRAMES_SEARCHED:]):
            slots: list[int] = []
            for count in _SLOTS_SEARCHED, _SLOTS_SEARCHED // 4:  # The memory may end soon after the frame.
                with contextlib.suppress(UnreadableError):
                    slots = slots or frames.stack_slots(remote, count)
            yield from filter(None, (holders.innermost_lock(frames.objects, slot) for slot in slots))


def _is_waited_for(thread: Thread, lock: int) -> bool:
    """A lock points to its semaphore, which is the futex. From 3.13 it may be a PyMutex instead, and a thread
    that waits for one has a semaphore on its own stack, just after the mutex's address."""
    objects, futex = thread.process.objects, thread.look.arguments[0]
    with contextlib.suppress(UnreadableError):
        if objects.field(lock) == futex:
            return True
        return objects.minor >= 13 and objects.memory.word(futex - 8) in (
            lock + objects.header,
            objects.field(lock),
        )
    return False
