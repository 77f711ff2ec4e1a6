"""Keeps the view up to date, on a thread of its own: a terminal that is held must not hold the recording."""

import contextlib
import os
import signal
import sqlite3
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from pyprof.cli import messages
from pyprof.recording.plan import Plan

if TYPE_CHECKING:
    from pyprof.cli.live.glance import Glance, Watcher
    from pyprof.cli.live.pane import Pane

_TICK_S = 0.05
"""How soon the pane makes way for a program that takes the terminal."""
_FIRST_GLANCE_S, _PANE_S, _LOG_S = 0.5, 1, 5
_THRIFT = 20
"""A glance is not repeated until this many times its CPU time has passed."""
_PATIENCE_S = 2


class View:
    def __init__(self, plan: Plan, file: Path, shares_terminal: bool) -> None:
        self._plan, self._file, self._shares_terminal = plan, file, shares_terminal
        self._start()

    def stop(self) -> None:
        """Returns with the terminal as it was, unless that takes no output now: then pyprof's exit waits."""
        self._stopping.set()
        self._thread.join(_PATIENCE_S)

    @contextlib.contextmanager
    def hidden(self) -> Iterator[None]:
        self.stop()
        yield
        self._start()

    def _start(self) -> None:
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, args=(self._stopping,))
        self._thread.start()

    def _run(self, stopping: threading.Event) -> None:
        # The target may take the foreground, and giving the rows back from there must not stop pyprof.
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])
        if stopping.wait(_FIRST_GLANCE_S):
            return
        from pyprof.cli.live.glance import Watcher
        from pyprof.cli.live.pane import Pane

        if os.isatty(2) and os.environ.get("TERM") != "dumb":
            pane = Pane(self._shares_terminal)
            try:
                with contextlib.suppress(OSError):  # The terminal has hung up.
                    self._paint(pane, _glances(Watcher(self._file), _PANE_S, stopping))
            finally:
                pane.hide()
        else:
            self._log(_glances(Watcher(self._file), _LOG_S, stopping))

    def _paint(self, pane: "Pane", glances: Iterator["Glance | None"]) -> None:
        from pyprof.cli.live.wording import sections

        is_sampled = "timeprofiler" in self._plan.instruments
        shown, was_free = None, True
        for glance in glances:
            if not (rows := pane.room()):
                pane.hide()
                shown, was_free = None, False
            elif glance and not was_free:
                was_free = True  # A line editor lets go for a moment after each line.
            elif glance or (shown and pane.is_stale):
                shown = glance or shown
                assert shown
                pane.draw(sections(shown, rows, self._plan.duration_ns, is_sampled), rows)

    def _log(self, glances: Iterator["Glance | None"]) -> None:
        from pyprof.cli.live.wording import log_line

        for glance in filter(None, glances):
            messages.say(log_line(glance))


def _glances(watcher: "Watcher", interval_s: float, stopping: threading.Event) -> Iterator["Glance | None"]:
    """Something at every tick: a glance if one is due."""
    from pyprof.bundle.snapshot import DamageError

    due_s, is_first = 0.0, True
    while not stopping.wait(_TICK_S):
        glance = None
        if time.monotonic() >= due_s:
            began_s = time.thread_time()
            # The recorder says so if it cannot write, and the next glance tries again.
            with contextlib.suppress(sqlite3.Error, OSError, DamageError):
                glance = watcher.glance()
            cost_s = time.thread_time() - began_s
            due_s = time.monotonic() + max(_FIRST_GLANCE_S if is_first else interval_s, _THRIFT * cost_s)
        yield None if is_first else glance
        is_first = is_first and not glance
