"""Receives the agents of a recording, for every instrument that works inside the target."""

import itertools
import os
import time
from typing import NamedTuple

from pyprof.c_types import SamplerEvent
from pyprof.errors import PyprofError
from pyprof.native.sampler_events import Drained
from pyprof.recording.agent import settings as agent_settings
from pyprof.recording.agent import skip_reasons
from pyprof.recording.agent.attaching import FdSockets, attach_tree
from pyprof.recording.agent.layout import MESSAGE_FILTERED, Beginning
from pyprof.recording.agent.locations import SharedLocations
from pyprof.recording.agent.missed_processes import MissedProcesses
from pyprof.recording.agent.session import AgentSession
from pyprof.recording.agent.shared_memory import SharedMemory
from pyprof.recording.fd_socket import FdMessage, FdSocket
from pyprof.recording.instrument import RecordingContext, Service
from pyprof.recording.plan import Attach, Need, as_flags
from pyprof.recording.process_lookup import MOST_MEMORIES, ProcessLookup, Unknown
from pyprof.recording.stacks import Stacks
from pyprof.recording.tree import TrackedProcess
from pyprof.text import printable

_BACKLOG = 4096
_MOST_UNFIT = 4096
_GIL_PATIENCE_S, _GIL_POLL_S = 1, 0.002


class _Waiting(NamedTuple):
    received: FdMessage
    memory: SharedMemory
    heard_ns: int


class Agents(Service):
    uses = (ProcessLookup, Stacks)

    def __init__(self, context: RecordingContext, lookup: ProcessLookup, stacks: Stacks) -> None:
        self._context, self._writer = context, context.writer
        self._lookup = lookup
        self._names = SharedLocations(context.writer, stacks)
        self._sockets = FdSockets(lambda: FdSocket([agent_settings.SOCKET_NAME], _BACKLOG))
        self._flags = as_flags(context.instruments_with(Need.AGENT_EVERYWHERE))
        self._users = context.instruments_with(Need.AGENT)
        self._named = self._flags or as_flags(self._users)
        """The flags that a warning names."""
        self.sessions: list[AgentSession] = []
        self._waiting: list[_Waiting] = []
        self._beats = itertools.count(1)
        self._end_ns: int | None = None
        self._missed = MissedProcesses(is_polled=not context.trigger.perf)
        self._unfit: dict[str, int] = {}
        self._kept_gil: set[SharedMemory] = set()
        self._is_retired = False
        if self._flags and context.tree.root and not isinstance(context.plan.target, Attach):
            self._missed.expect(context.tree.root, 0)

    def start(self) -> None:
        plan, root = self._context.plan, self._context.tree.root
        if not root or self._is_retired:
            return
        if not isinstance(plan.target, Attach):
            if call := agent_settings.forbidden_call(self._context.needs):
                self._writer.warn(skip_reasons.inherited_filter(call, self._named))
                self._flags = ""
            return
        outcomes = dict(attach_tree(root.row.pid, self._context.agent_settings, self._sockets))
        refusals = [why for why in outcomes.values() if why]
        if refusals and all(outcomes.values()) and len(self._users) == len(plan.instruments):
            raise PyprofError(f"{self._named} cannot attach to {refusals[0]}")
        self._missed.since_ns = self._writer.now_ns()
        for notice in skip_reasons.refused(refusals, self._named):
            self._writer.warn(notice, again=True)
        self._await_pythons()

    def take(self, event: SamplerEvent, tracked: TrackedProcess | None) -> None:
        if self._flags and tracked:
            self._missed.take(event, tracked)

    def drain(self, drained: Drained) -> None:
        for _ in next(iter(self._sockets)).last_rounds():
            if not self._take_messages() or self._end_ns is None:
                break
        count = next(self._beats)
        for session in self.sessions:
            session.note_rest(is_last=self._end_ns is not None)
            if session.is_resting:
                continue
            session.memory.beat(count)
            session.places.catch_up()
            session.ended = not session.running or self._end_ns is not None
            row = session.tracked.row
            who = f"{row.name} (pid {row.pid})"
            if session.memory in self._kept_gil:
                self._writer.warn(skip_reasons.gil_kept(who, row.id))
            if session.ended and session.beginning is Beginning.FORK and session.memory.awaits_gil:
                self._writer.warn(skip_reasons.forked_unhooked(who, row.id))
            if session.memory.troubles:
                for notice in skip_reasons.troubles(session.memory, who, self._named, row.id):
                    self._writer.warn(notice)

    def settle(self) -> None:
        for session in self.sessions:
            if session.ended:
                session.memory.end()
                session.memory.close()
                self._missed.take_end(session, self._writer.now_ns())
        self.sessions = [session for session in self.sessions if not session.ended]

    def retire(self) -> None:
        self._flags, self._is_retired = "", True
        self.close()

    def stop(self) -> None:
        self._take_messages()
        self._end_ns = self._writer.now_ns()

    def release_target(self) -> None:
        for session in self.sessions:
            session.memory.end()

    def finish(self) -> None:
        explained = {os.path.basename(path) for path in self._unfit}
        missing = self._missed.missing(self._end_ns or self._writer.now_ns()) if self._flags else []
        if names := [name for name in missing if name not in explained]:
            self._writer.warn(skip_reasons.unexplained(names, self._flags))

    def close(self) -> None:
        for fd_socket in self._sockets:
            fd_socket.close()
        for memory in self._memories():
            memory.end()
            memory.close()
        self.sessions, self._waiting = [], []

    def _await_pythons(self) -> None:
        """So that what a program does once the recording is announced is all in it."""
        self._take_messages()
        deadline = time.monotonic() + _GIL_PATIENCE_S
        for memory in self._memories():
            while memory.awaits_gil and memory.is_mapped() and time.monotonic() < deadline:
                time.sleep(_GIL_POLL_S)
        self._kept_gil = {memory for memory in self._memories() if memory.awaits_gil and memory.is_mapped()}

    def _memories(self) -> list[SharedMemory]:
        return [session.memory for session in self.sessions] + [each.memory for each in self._waiting]

    def _take_messages(self) -> bool:
        """Returns whether there were new ones from before the end."""
        now_ns, any_new = self._writer.now_ns(), False
        for received in [received for fd_socket in self._sockets for received in fd_socket.messages()]:
            if received.descriptor is None:
                self._take_skip(received)
                continue
            try:
                memory = SharedMemory(received.descriptor)
            except ValueError:
                continue
            is_late = self._end_ns is not None and memory.start_ns - self._writer.origin_ns > self._end_ns
            if is_late or not self._lookup.may_wait(received, self._waiting):
                memory.end()
                memory.close()
            else:
                self._waiting.append(_Waiting(received, memory, now_ns))
                any_new = True
        self._waiting = [each for each in self._waiting if not self._admit(each)]
        return any_new

    def _admit(self, each: _Waiting) -> bool:
        """Returns whether the message has been dealt with."""
        made_ns = each.memory.start_ns - self._writer.origin_ns
        tracked = self._lookup.sender_of(each.received, made_ns, each.heard_ns, self._end_ns)
        if tracked is Unknown.STRANGER or (tracked is not Unknown.NOT_YET and self._is_full(tracked)):
            each.memory.close()
        elif tracked is not Unknown.NOT_YET:
            self.sessions.append(AgentSession(self._names, each.memory, tracked))
            if self._flags:
                self._missed.hear(self.sessions[-1])
        return tracked is not Unknown.NOT_YET

    def _is_full(self, tracked: TrackedProcess) -> bool:
        """Programs that have been replaced by an exec do not count."""
        memories = [session.memory for session in self.sessions if session.tracked is tracked]
        return len(memories) >= MOST_MEMORIES and sum(map(SharedMemory.is_mapped, memories)) >= MOST_MEMORIES

    def _take_skip(self, received: FdMessage) -> None:
        """A program cannot load the agent. The sender was about to run it, or is that process's parent."""
        path, caller = os.fsdecode(received.message[1:]), self._lookup.processes.get(received.pid)
        if not path or path in self._unfit or not (caller or received.uid in (0, os.geteuid())):
            return
        if received.message[0] == MESSAGE_FILTERED:
            call, _, name = received.message[1:].partition(b"\0")
            self._writer.warn(skip_reasons.filtered(printable(os.fsdecode(name)), call, self._named, None))
            return
        if len(self._unfit) < _MOST_UNFIT:
            self._unfit[path] = received.message[0]
        notice = skip_reasons.unfit(received.message[0], path, self._flags, None)
        if notice and len(self._unfit) <= skip_reasons.MOST_TOLD:
            self._writer.warn(notice, again=True)
