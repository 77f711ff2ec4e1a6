"""The processes of a recording, kept from the sampler's events and written to the bundle."""

import itertools
import os
import re
import time
from collections.abc import Iterator
from typing import Any

from pyprof.bundle.model import STAND_IN_PID, Process
from pyprof.bundle.writer import Writer
from pyprof.c_types import SamplerEvent
from pyprof.native import layout
from pyprof.native.layout import PythonKind
from pyprof.recording.plan import RankInfo
from pyprof.recording.ranks import Ranks
from pyprof.recording.target import Ending, Target
from pyprof.symbols.view import ProcessView

_UNKNOWN_MICRO = 0xFF
_LONGEST_NAME = 48


class TrackedProcess:
    """One process. `row` is always what the bundle has."""

    def __init__(self, writer: Writer, row: Process, view: ProcessView | None, was_running: bool) -> None:
        self._writer = writer
        self.was_running = was_running
        """Whether it began before the recording did."""
        self.row = row
        self.former_row: Process | None = None
        """What its forks are copies of, while `row` shows an exec that the trigger has yet to report."""
        self.view = view
        self.python = PythonKind.NONE
        """Of the program that it runs now."""
        self.ending: Ending | None = None
        """Of a launched program that ended within the recording."""
        writer.put_process(row)

    @property
    def has_python_before_3_11(self) -> bool:
        return bool(re.match(r"(2|3\.(\d|10))\b", self.row.python_version or ""))

    def update(self, **fields: Any) -> None:
        if any(getattr(self.row, name) != value for name, value in fields.items()):
            self.row = self.row._replace(**fields)
            self._writer.put_process(self.row)


class ProcessTree:
    def __init__(self, writer: Writer, target: Target, rank_info: RankInfo | None = None) -> None:
        self._writer = writer
        self._ids = itertools.count()
        self._live: dict[int, TrackedProcess] = {}
        self._launched = self._held = target.mode == "launch"
        self.ranks = Ranks(writer, rank_info)
        self.root = self._add(target.pid, None, target.name, target.command, 0) if target.pid else None
        if self.root:
            self.ranks.take_root(self.root)

    def __iter__(self) -> Iterator[TrackedProcess]:
        """The processes that are not known to have ended."""
        return iter(self._live.values())

    def get(self, pid: int) -> TrackedProcess | None:
        return self._live.get(pid)

    def take(self, event: SamplerEvent) -> TrackedProcess | None:
        """Applies an event, and returns the process that it is about."""
        tracked = self._live.get(event.pid)
        if isinstance(event, layout.ProcessEvent):
            return self._take_process(tracked, event)
        if not tracked:
            return None
        if isinstance(event, layout.ExecEvent):
            self._take_exec(tracked, event)
        elif isinstance(event, layout.TitleEvent):
            _take_title(tracked, _words(event.first_text))
        elif isinstance(event, layout.PythonEvent):
            tracked.python = PythonKind(event.kind)
            tracked.update(python_version=_version_text(event.version, bool(event.free_threaded)))
        elif isinstance(event, layout.BpfSamplesEvent):
            tracked.update(bpf_samples=event.samples)
        elif isinstance(event, layout.UsageEvent):
            tracked.update(cpu_ns=event.cpu_ns, peak_rss_bytes=event.peak_rss_bytes or None)
            if event.has_ended:
                tracked.update(end_ns=event.time_ns, **(_ending(event.status - 1) if event.status else {}))
                del self._live[event.pid]
        return tracked

    def watch_rights(self) -> None:
        now_ns = time.monotonic_ns()
        for tracked in self:
            if tracked.view:
                tracked.view.rights.look_if_due(now_ns)

    def settle_rights(self) -> None:
        """The measurement is over, and a launched program has not been reaped yet."""
        for tracked in filter(None, (self.root, *self)):
            if tracked.view:
                tracked.view.rights.settle()

    def take_ending(self, ending: Ending, end_ns: int, within_recording: bool) -> None:
        """A launched program's figures are exact, if it did not run on after the recording."""
        assert self.root
        row = self.root.row
        self.root.update(exit_status=ending.exit_status)
        if within_recording:
            self.root.ending = ending
            self.root.update(
                end_ns=end_ns if row.end_ns is None else row.end_ns,
                cpu_ns=ending.cpu_ns,
                peak_rss_bytes=ending.peak_rss_bytes or row.peak_rss_bytes,
            )

    def add_unseen(self, pid: int, start_ns: int, end_ns: int) -> TrackedProcess:
        """A process that came and went between two looks, and is known only by what it left."""
        row = Process(next(self._ids), pid, None, "[unseen]", (), start_ns, end_ns)
        return TrackedProcess(self._writer, row, None, was_running=False)

    def add_stand_in(self, start_ns: int) -> TrackedProcess:
        row = Process(next(self._ids), STAND_IN_PID, None, "[unseen processes]", (), start_ns, start_ns)
        return TrackedProcess(self._writer, row, None, was_running=False)

    def _add(
        self, pid: int, parent: TrackedProcess | None, name: str, command: tuple[str, ...], ns: int
    ) -> TrackedProcess:
        row = Process(next(self._ids), pid, parent.row.id if parent else None, name, command, ns)
        view = ProcessView.of(pid) or (parent.view.for_unseen_child if parent and parent.view else None)
        self._live[pid] = TrackedProcess(
            self._writer, row, view, not self._launched and ns <= self._writer.start_ns
        )
        return self._live[pid]

    def _take_process(self, tracked: TrackedProcess | None, event: layout.ProcessEvent) -> TrackedProcess:
        name, command = os.fsdecode(event.first_text), _words(event.second_text)
        if tracked:  # The target, which was known before; or a command line that could not be read at exec.
            if command and not (tracked is self.root and self._held):
                if event.is_early and not tracked.former_row:
                    tracked.former_row = tracked.row
                tracked.update(**_naming(name, command), command=command)
            return tracked
        parent = self._live.get(event.parent_pid)
        naming = _naming(name, command)
        if parent and not command:  # It is a fork.
            original = parent.former_row or parent.row
            naming, command = {"name": original.name, "title": original.title}, original.command
        tracked = self._add(event.pid, parent, naming["name"], command, event.time_ns)
        tracked.update(**naming)
        if parent:
            self.ranks.take_child(tracked, parent)
            if event.second_text:  # It was not seen to start, so its exec may not be reported.
                self.ranks.look_at(tracked)
        return tracked

    def _take_exec(self, tracked: TrackedProcess, event: SamplerEvent) -> None:
        name, command = os.fsdecode(event.first_text), _words(event.second_text)
        if tracked is self.root and self._held:
            command, self._held = command or tracked.row.command, False
        tracked.python, tracked.former_row = PythonKind.NONE, None
        tracked.view = ProcessView.of(event.pid) or tracked.view
        tracked.update(**_naming(name, command), command=command or (name,))
        self.ranks.look_at(tracked)


def _words(command_line: bytes) -> tuple[str, ...]:
    words = command_line.rstrip(b"\0")
    return tuple(map(os.fsdecode, words.split(b"\0"))) if words else ()


def _ending(wait_status: int) -> dict[str, int]:
    if os.WIFSIGNALED(wait_status):
        return {"exit_status": 128 + os.WTERMSIG(wait_status), "exit_signal": os.WTERMSIG(wait_status)}
    return {"exit_status": os.WEXITSTATUS(wait_status)}


def _titled(title: str) -> dict[str, Any]:
    """The name goes into sentences."""
    return {"name": title[:_LONGEST_NAME] + "…" * (len(title) > _LONGEST_NAME), "title": title}


def _take_title(tracked: TrackedProcess, words: tuple[str, ...]) -> None:
    """A program that only splits its arguments in place, or hides a password, keeps its first word."""
    if (title := " ".join(words).strip()) and (tracked.row.title or words[:1] != tracked.row.command[:1]):
        tracked.update(**_titled(title))


def _naming(name: str, command: tuple[str, ...]) -> dict[str, Any]:
    """A title that was set before the first look is one word with spaces, and not the program's path."""
    title = command[0].strip() if len(command) == 1 else ""
    if " " in title and (": " in title or not os.path.basename(title).endswith(_whole_name(name, command))):
        return _titled(title)
    return {"name": _whole_name(name, command), "title": None}


def _whole_name(name: str, command: tuple[str, ...]) -> str:
    """The kernel keeps 15 bytes of a name."""
    longer = (word for word in map(os.path.basename, command[:2]) if word.startswith(name))
    return next(longer, name) if len(os.fsencode(name)) == 15 else name


def _version_text(version: int, free_threaded: bool) -> str | None:
    major, minor, micro, _ = version.to_bytes(4)
    text = f"{major}.{minor}" if micro == _UNKNOWN_MICRO else f"{major}.{minor}.{micro}"
    return text + "t" * free_threaded if version else None
