"""What the user sees while a recording runs."""

import contextlib
import os
from typing import TYPE_CHECKING

from pyprof.bundle.parallel import no_collections
from pyprof.cli import ending, messages, rank_messages, times
from pyprof.recording.observer import Started
from pyprof.recording.plan import Launch, Plan
from pyprof.text import printable

if TYPE_CHECKING:
    from pyprof.cli.live.view import View
    from pyprof.cli.progress import Bar

_LOADS_AHEAD_AFTER_NS = 100_000_000
"""The program's own start comes first."""


class Narrator:
    """A recording's observer. Whatever is said before the start waits, so that the duration comes first."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._waiting: list[str] | None = []
        self._bar: Bar | None = None
        self._view: View | None = None
        self._loading = (
            iter(()) if plan.rank_info else ending.loading_ahead(plan)
        )  # A job has no CPU to spare.

    def started(self, started: Started) -> None:
        if not started.is_first:
            self._waiting = None
            return
        messages.say(first_line(self._plan, started))
        self._stop_waiting()
        if started.moved_aside:
            self.say(f"kept the earlier recording as {messages.shell_line([started.moved_aside])}")
        is_free = os.isatty(2) and not started.target_uses_terminal and self._plan.rank_info is None
        if self._plan.live and started.file:
            from pyprof.cli.live.view import View

            self._view = View(self._plan, started.file, started.target_uses_terminal)
        elif is_free and os.environ.get("TERM") != "dumb":
            from pyprof.cli.progress import Bar

            self._bar = Bar(self._plan.duration_ns)

    def progress(self, elapsed_ns: int) -> None:
        if self._bar:
            self._bar.draw(elapsed_ns)
        if elapsed_ns >= _LOADS_AHEAD_AFTER_NS:
            next(self._loading, None)

    def say(self, message: str) -> None:
        if self._waiting is not None:
            self._waiting.append(message)
            return
        if self._bar:
            self._bar.erase()
        (rank_messages.say_once if self._plan.rank_info else messages.say)(message)

    def suspended(self) -> contextlib.AbstractContextManager[None]:
        return self._view.hidden() if self._view else contextlib.nullcontext()

    def stopped(self) -> None:
        if self._view:
            self._view.stop()
            self._view = None
        self._stop_waiting()
        if self._bar:
            self._bar.erase()
            self._bar = None

    def prepare_ending(self) -> None:
        with no_collections():
            for _ in self._loading:
                pass

    def _stop_waiting(self) -> None:
        waiting, self._waiting = self._waiting or [], None
        for message in waiting:
            self.say(message)


def first_line(plan: Plan, started: Started) -> str:
    target = printable(started.name) + ("" if started.pid is None else f" (pid {started.pid})")
    if plan.rank_info:
        size = "" if plan.rank_info.size is None else f" of {messages.counted(plan.rank_info.size, 'rank')}"
        target = f"{printable(started.name)}, an MPI job{size}, to {messages.shell_line([started.bundle])}"
    launched = isinstance(plan.target, Launch)
    if plan.duration_ns is None:
        end = "Ctrl-C" if started.pid is None else "it ends" if launched else "it ends or Ctrl-C"
        return f"recording {target} until {end}."
    line = f"recording {target} for {times.describe(plan.duration_ns)}"
    return (
        f"{line}; pyprof ends the program then (without -T it runs to its end)." if launched else f"{line}."
    )
