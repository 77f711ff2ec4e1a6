"""Finds the stalls among the long turns of threads, and groups them by the code that caused them."""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import TypeVar

from pyprof.analysis.blame import blame_of
from pyprof.analysis.selection import Selection, selected_threads
from pyprof.bundle.contents import NO_STACK
from pyprof.bundle.model import Frame, Function, Kind, Marker, Thread, is_unknown_time
from pyprof.bundle.reader import Bundle, per_bundle
from pyprof.bundle.scope import ALWAYS, Scope
from pyprof.instruments.stalls.culprits import Call, Culprits
from pyprof.instruments.stalls.doubts import Unjudged, most_length_ns, unsettled
from pyprof.instruments.stalls.loops import Phase, Positions
from pyprof.instruments.stalls.tables import Turn, TurnTables, Waiting
from pyprof.instruments.time.rows import Reason
from pyprof.instruments.time.tables import WaitTables

STALL_NS = 20_000_000
_MEASURING_ERROR_NS = 2_500_000
"""So that no stall of just the least length is missed."""
_LEAST_SEEN_NS = 8_000_000
"""In samples and waits. A thread that ptrace holds is neither running, waiting nor on a run queue."""
_ENOUGH_SAMPLES = 20
"""Of one turn. More are read at even steps."""
_EXITING_NS = 100_000_000

Samples = Sequence[tuple[int, int]]
"""Times and stacks, in order."""
Parts = Counter[tuple[int, Reason | None]]
"""Nanoseconds by stack and by the reason for waiting, which is None for computing."""


@dataclass(frozen=True)
class Stall:
    thread: Thread
    loop: str
    start_ns: int
    end_ns: int
    runnable_ns: int
    """The part in which the thread only lacked a CPU, or was stopped."""
    parts: Parts
    """They add up to the rest."""
    calls: Counter[Call]
    """Nanoseconds in the function that it is charged to."""
    entry: Function | None
    handler: Function | None
    """The outermost of the program's own functions, which a server's coroutine calls; or else the entry."""
    task: str | None
    most_ns: int = 0
    """How long it can have been, if its ends were not watched closely."""

    @property
    def period(self) -> tuple[int, int]:
        return self.start_ns, self.end_ns

    @property
    def length_ns(self) -> int:
        return self.end_ns - self.start_ns

    @cached_property
    def frame(self) -> Frame:
        return _hottest_line(self.calls)

    @cached_property
    def reason(self) -> Reason | None:
        return by_reason([self]).most_common(1)[0][0]


_Stretch = TypeVar("_Stretch", Stall, Unjudged)


@dataclass(frozen=True)
class Cause:
    """The stalls at one line or, if they computed, in one function."""

    frame: Frame
    reason: Reason | None
    call: Function | None
    """What the line called, if most of the time is in there."""
    stalls: Sequence[Stall]

    @cached_property
    def total_ns(self) -> int:
        return sum(stall.length_ns for stall in self.stalls)

    @cached_property
    def own_ns(self) -> int:
        """Without the time that the machine's load added."""
        return self.total_ns - sum(stall.runnable_ns for stall in self.stalls)

    @cached_property
    def longest(self) -> Stall:
        return max(self.stalls, key=lambda stall: stall.length_ns)


class Stalls:
    def __init__(self, bundle: Bundle) -> None:
        self._bundle, self._tables = bundle, bundle.tables(TurnTables)
        self.loops: dict[int, str] = {}
        """By thread, the loop that it runs. Only threads with a long turn are looked at."""
        self.all: list[Stall] = []
        self.unjudged: list[Unjudged] = []
        if not (threads := sorted({*self._tables.turns, *self._tables.unwatched})):
            return
        self._positions = Positions(bundle.stacks)
        self._culprits = Culprits(bundle, self._positions)
        self._has_frames, self._is_read = cache(self._find_frames), cache(self._find_reading)
        self.loops = {thread: loop for thread in threads if (loop := self._loop_of(thread))}
        if self.loops:
            samples = self._tables.samples_near_turns(self.loops)
            waits = self._tables.waits_near_turns(self.loops)
            for thread in self.loops:
                self._judge(bundle.thread_by_id[thread], samples[thread], waits[thread])

    def _loop_of(self, thread: int) -> str | None:
        bundle = self._bundle
        process = bundle.process_by_id[bundle.thread_by_id[thread].process]
        stacks = [
            *bundle.samples_in(process, Scope(threads=frozenset({thread}))),
            *bundle.tables(WaitTables).waited_ns(ALWAYS)[thread],
        ]
        return max(filter(None, (self._positions.of(stack).loop for stack in stacks)), default=None)

    def _judge(self, thread: Thread, samples: Samples, waits: Sequence[Waiting]) -> None:
        turns, unwatched = (some.get(thread.id, ()) for some in (self._tables.turns, self._tables.unwatched))
        stalls, unclear, idle = [], [], []
        is_starting = self._bundle.manifest.mode == "launch"
        for turn, parts in zip(turns, self._parts_of(turns, samples, waits), strict=True):
            known = Counter({key: time_ns for key, time_ns in parts.items() if self._has_frames(key[0])})
            blocking = Counter({key: known[key] for key in known if self._is_callback(thread, turn, key[0])})
            is_seen = any(self._is_read(stack) for stack, _ in parts)
            if is_seen and 2 * blocking.total() <= known.total():
                is_starting &= not any(self._positions.of(stack).loop for stack, _ in known)
                idle.append((turn.seen_start_ns, turn.end_ns))
                continue
            # A server that loads its application inside the loop has nothing to hold up yet.
            importing_ns = sum(blocking[key] for key in blocking if self._positions.of(key[0]).is_importing)
            if is_starting and 2 * importing_ns > blocking.total():
                continue
            if not is_seen or parts.total() + self._bundle.recording.interval_ns < _LEAST_SEEN_NS:
                unclear.append(turn)
            elif stall := self._stall(thread, turn, blocking):
                stalls.append(stall)
        self.all += [replace(stall, most_ns=most_length_ns(stall.period, unwatched)) for stall in stalls]
        if doubtful := [*unwatched, *unclear]:
            settled = [stall.period for stall in stalls]
            settled += [wait[:2] for wait in waits if wait.reason is Reason.STOPPED]
            settled += [(time_ns, time_ns + 1) for time_ns, stack in samples if self._is_no_stall(stack)]
            # A longer wait can have been dated back over a stall. Its turn tells when it was seen.
            idle += [
                wait[:2]
                for wait in waits
                if wait.end_ns - wait.start_ns < STALL_NS and self._is_no_stall(wait.stack)
            ]
            periods = unsettled(doubtful, settled, sorted(idle), STALL_NS, _MEASURING_ERROR_NS)
            self.unjudged += [Unjudged(thread, *period) for period in periods]

    def _is_no_stall(self, stack: int) -> bool:
        return self._is_read(stack) and self._positions.of(stack).phase is not Phase.CALLBACK

    def _parts_of(self, turns: Sequence[Turn], samples: Samples, waits: Sequence[Waiting]) -> list[Parts]:
        """Only the time after a turn's first sighting is surely its own."""
        interval_ns, ends_ns = self._bundle.recording.interval_ns, [turn.end_ns for turn in turns]
        parts: list[Parts] = [Counter() for _ in turns]
        for index, turn in enumerate(turns):
            first, end = (bisect_left(samples, (time_ns,)) for time_ns in (turn.seen_start_ns, turn.end_ns))
            read = samples[first : end : max((end - first) // _ENOUGH_SAMPLES, 1)]
            for _, stack in read:
                parts[index][stack, None] += interval_ns * (end - first) // len(read)
        for start_ns, end_ns, stack, reason in waits:
            for index in range(bisect_right(ends_ns, start_ns), len(turns)):
                turn = turns[index]
                if turn.start_ns >= end_ns:
                    break
                shared_ns = min(end_ns, turn.end_ns) - max(start_ns, turn.seen_start_ns)
                # So little of a neighbouring wait may all lie beyond the turn's true ends.
                if shared_ns > _MEASURING_ERROR_NS * (start_ns < turn.start_ns or end_ns > turn.end_ns):
                    parts[index][stack, reason] += shared_ns
        return parts

    def _find_frames(self, stack: int) -> bool:
        return blame_of(self._bundle).frame(stack).function.kind is not Kind.MARKER

    def _find_reading(self, stack: int) -> bool:
        """Other markers, such as that of the interpreter's shutdown, do tell where the thread was."""
        function = blame_of(self._bundle).frame(stack).function
        return not is_unknown_time(function) and function.name != Marker.UNREAD

    def _is_callback(self, thread: Thread, turn: Turn, stack: int) -> bool:
        phase = self._positions.of(stack).phase
        if phase is not Phase.NO_LOOP or self.loops[thread.id] != "gevent":
            return phase is Phase.CALLBACK
        # gevent's main greenlet holds up the hub like any other, until it leaves it for good.
        process = self._bundle.process_by_id[thread.process]
        is_last = turn is self._tables.turns[thread.id][-1]
        is_exiting = is_last and process.end_ns is not None and process.end_ns < turn.end_ns + _EXITING_NS
        return thread.tid == process.pid and not is_exiting

    def _stall(self, thread: Thread, turn: Turn, parts: Parts) -> Stall | None:
        """None if it was long only for lack of a CPU."""
        length_ns = turn.end_ns - turn.start_ns
        stopped_ns = sum(parts.pop(key) for key in list(parts) if key[1] is Reason.STOPPED)
        # Each of these is a lower bound. A sample or a wait can overstate its time by an interval.
        sampled_ns = min(parts.total() - self._bundle.recording.interval_ns, length_ns)
        own_ns = max(length_ns - max(turn.runnable_ns, 0) - stopped_ns, sampled_ns)
        if own_ns < STALL_NS - _MEASURING_ERROR_NS or not parts:
            return None
        seen_ns = parts.total()
        parts = Counter({key: time_ns * own_ns // seen_ns for key, time_ns in parts.items()})
        [((hottest, _), _)] = parts.most_common(1)
        entry = self._positions.of(hottest).entry
        return Stall(
            thread,
            self.loops[thread.id],
            turn.start_ns,
            turn.end_ns,
            length_ns - own_ns,
            parts,
            self._culprits.of([(stack, time_ns) for (stack, _), time_ns in parts.items()]),
            entry,
            self._culprits.outermost_own(hottest) or entry,
            self._task(thread, turn),
        )

    def _task(self, thread: Thread, turn: Turn) -> str | None:
        """The task that was seen running most often meanwhile. Another loop's may have run too."""
        sightings, stacks = self._tables.running_tasks.get(thread.process, ()), self._bundle.stacks
        first, end = (bisect_left(sightings, (time_ns,)) for time_ns in (turn.seen_start_ns, turn.end_ns))
        ranked = Counter(stack for _, stack in sightings[first:end] if stack != NO_STACK).most_common(2)
        if not ranked or (len(ranked) > 1 and ranked[0][1] < 2 * ranked[1][1]):
            return None
        stack = ranked[0][0]
        while stacks.nodes[stack][0] != NO_STACK:
            stack = stacks.nodes[stack][0]
        return stacks.locations[stacks.nodes[stack][1]][0].function.name


@per_bundle
def stalls_of(bundle: Bundle) -> Stalls:
    return Stalls(bundle)


def stalls_in(bundle: Bundle, selection: Selection) -> list[Stall]:
    return _selected(bundle, selection, stalls_of(bundle).all)


def unjudged_in(bundle: Bundle, selection: Selection) -> list[Unjudged]:
    return _selected(bundle, selection, stalls_of(bundle).unjudged)


def _selected(bundle: Bundle, selection: Selection, every: list[_Stretch]) -> list[_Stretch]:
    """Those that begin in the selected threads and period. Spans and stacks select none."""
    scope = selection.scope
    if not every or scope != Scope(scope.threads, scope.period):
        return []
    threads, (start_ns, end_ns) = set(selected_threads(bundle, selection)), scope.period
    return [each for each in every if each.thread in threads and start_ns <= each.start_ns < end_ns]


def by_reason(stalls: Iterable[Stall]) -> Counter[Reason | None]:
    time_ns: Counter[Reason | None] = Counter()
    for stall in stalls:
        for (_, reason), part_ns in stall.parts.items():
            time_ns[reason] += part_ns
    return time_ns


def causes(stalls: Iterable[Stall]) -> list[Cause]:
    """The costliest first."""
    groups = defaultdict(list)
    for stall in stalls:
        groups[stall.frame.function, stall.reason and stall.frame.line].append(stall)
    return sorted(map(_cause, groups.values()), key=lambda cause: -cause.total_ns)


def _cause(stalls: Sequence[Stall]) -> Cause:
    calls: Counter[Call] = Counter()
    for stall in stalls:
        calls.update(stall.calls)
    frame = _hottest_line(calls)
    [(call, time_ns)] = Counter({call: calls[call] for call in calls if call.frame == frame}).most_common(1)
    [(reason, _)] = by_reason(stalls).most_common(1)
    callee = call.callee if 2 * time_ns > calls.total() else None
    if (
        callee
        and callee.kind is Kind.NATIVE
        and callee.name.startswith("__")
        and reason in (Reason.LOCK, Reason.GIL)
    ):
        callee = None  # The C library's insides, such as __new_sem_wait_slow64, add nothing to the reason.
    return Cause(frame, reason, callee, stalls)


def _hottest_line(calls: Counter[Call]) -> Frame:
    lines: Counter[Frame] = Counter()
    for call, time_ns in calls.items():
        lines[call.frame] += time_ns
    return lines.most_common(1)[0][0]
