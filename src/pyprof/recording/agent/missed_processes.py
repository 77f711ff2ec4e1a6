"""Finds the processes and programs that should have had an agent, and from which none was heard."""

from dataclasses import dataclass

from pyprof.c_types import SamplerEvent
from pyprof.native import layout
from pyprof.recording.agent.session import AgentSession, Beginning
from pyprof.recording.tree import TrackedProcess

_GRACE_NS = 10**9
"""A program takes a while to load its agent. A vfork's child has none until its exec, which may fail."""


@dataclass
class _Process:
    tracked: TrackedProcess
    is_expected: bool = False
    exec_ns: int | None = None
    heard_ns: int | None = None
    """When its latest agent began."""
    silent_ns: int | None = None
    """When that one was found to have gone."""
    unheard_execs: int = 0

    def is_missing(self, end_ns: int, is_polled: bool) -> bool:
        row = self.tracked.row
        if self.heard_ns is None:
            return self.exec_ns is not None or (row.end_ns or end_ns) - row.start_ns > _GRACE_NS
        if self.exec_ns is None or (row.end_ns is None and end_ns - self.exec_ns < _GRACE_NS):
            return False
        if self.unheard_execs <= 0 or self.heard_ns >= self.exec_ns:
            return False
        if not is_polled or self.exec_ns - self.heard_ns > _GRACE_NS:
            return True
        # A poll sees an exec late, so the agent may be this program's. The count cannot tell: system() takes
        # two execs to load one agent, and a child can show an exec that its parent made before the fork.
        return self.silent_ns is not None and (row.end_ns or end_ns) - self.silent_ns > _GRACE_NS


class MissedProcesses:
    def __init__(self, is_polled: bool) -> None:
        self._is_polled = is_polled
        self.since_ns = 0
        """What began earlier is the attach's to report."""
        self._processes: dict[int, _Process] = {}

    def expect(self, tracked: TrackedProcess, exec_ns: int | None) -> None:
        process = self._of(tracked)
        process.is_expected = True
        process.exec_ns = process.exec_ns if exec_ns is None else exec_ns

    def take(self, event: SamplerEvent, tracked: TrackedProcess) -> None:
        if isinstance(event, layout.ExecEvent) and event.time_ns >= self.since_ns:
            self.expect(tracked, event.time_ns)
            self._of(tracked).unheard_execs += 1
        elif isinstance(event, layout.ProcessEvent) and tracked.row.start_ns > self.since_ns:
            self.expect(tracked, None)

    def hear(self, session: AgentSession) -> None:
        process = self._of(session.tracked)
        if session.start_ns >= (process.heard_ns or 0):
            process.heard_ns, process.silent_ns = session.start_ns, None
        process.unheard_execs -= session.beginning is Beginning.AT_LAUNCH

    def take_end(self, session: AgentSession, now_ns: int) -> None:
        """A long recording of many processes keeps only those that it will name."""
        row = session.tracked.row
        if not (process := self._processes.get(row.id)):
            return
        if session.start_ns == process.heard_ns:
            process.silent_ns = now_ns
        if row.end_ns is not None and not process.is_missing(row.end_ns, self._is_polled):
            del self._processes[row.id]

    def missing(self, end_ns: int) -> list[str]:
        """Their names."""
        expected = (process for process in self._processes.values() if process.is_expected)
        return [each.tracked.row.name for each in expected if each.is_missing(end_ns, self._is_polled)]

    def _of(self, tracked: TrackedProcess) -> _Process:
        return self._processes.setdefault(tracked.row.id, _Process(tracked))
