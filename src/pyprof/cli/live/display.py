"""Shows each snapshot: as the rows of a pane on a terminal, or else as one line of a log."""

import contextlib
import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from pyprof import layout
from pyprof.analysis import code_names
from pyprof.bundle.snapshot import DamageError
from pyprof.cli import messages, times
from pyprof.cli.live.pane import Pane
from pyprof.cli.live.snapshot import PERIOD_NS, Snapshot, Watcher
from pyprof.recording.plan import Plan
from pyprof.units import counted, share, size

_NAME_WIDTH = 36
_BAR_WIDTH = 10
_TICK_S = 0.05
"""How soon the pane makes way for a program that takes the terminal."""
_FIRST_SNAPSHOT_S, _PANE_S, _LOG_S = 0.5, 1, 5
_REST_FACTOR = 20
"""A snapshot is not repeated until this many times its CPU time has passed."""


def show(plan: Plan, file: Path, shares_terminal: bool, stopping: threading.Event) -> None:
    """Returns when `stopping` is set."""
    if os.isatty(2) and os.environ.get("TERM") != "dumb":
        pane = Pane(shares_terminal)
        try:
            with contextlib.suppress(OSError):  # The terminal has hung up.
                _paint(plan, pane, _snapshots(Watcher(file), _PANE_S, stopping))
        finally:
            pane.hide()
    else:
        for snapshot in filter(None, _snapshots(Watcher(file), _LOG_S, stopping)):
            messages.say(_log_line(snapshot))


def _paint(plan: Plan, pane: Pane, snapshots: Iterator[Snapshot | None]) -> None:
    is_sampled = "timeprofiler" in plan.instruments
    shown, was_free = None, True
    for snapshot in snapshots:
        if not (rows := pane.room()):
            pane.hide()
            shown, was_free = None, False
        elif snapshot and not was_free:
            was_free = True  # A line editor lets go for a moment after each line.
        elif snapshot or (shown and pane.is_stale):
            shown = snapshot or shown
            assert shown
            pane.draw(_sections(shown, rows, plan.duration_ns, is_sampled), rows)


def _snapshots(watcher: Watcher, interval_s: float, stopping: threading.Event) -> Iterator[Snapshot | None]:
    """Something at every tick: a snapshot if one is due."""
    due_s, is_first = 0.0, True
    while not stopping.wait(_TICK_S):
        snapshot = None
        if time.monotonic() >= due_s:
            began_s = time.thread_time()
            # The recorder says so if it cannot write, and the next snapshot tries again.
            with contextlib.suppress(sqlite3.Error, OSError, DamageError):
                snapshot = watcher.snapshot()
            cost_s = time.thread_time() - began_s
            due_s = time.monotonic() + max(
                _FIRST_SNAPSHOT_S if is_first else interval_s, _REST_FACTOR * cost_s
            )
        yield None if is_first else snapshot
        is_first = is_first and not snapshot


def _log_line(snapshot: Snapshot) -> str:
    hottest = ", ".join(
        f"{layout.clipped(cost.function.name, _NAME_WIDTH)} {share(cost.own, snapshot.samples)}"
        for cost in snapshot.functions[:3]
    )
    facts = ", ".join(_facts(snapshot, ""))
    return f"at {snapshot.elapsed_ns / 1e9:.0f} s: {facts}" + f"; hottest: {hottest}" * bool(hottest)


def _sections(snapshot: Snapshot, rows: int, duration_ns: int | None, is_sampled: bool) -> list[list[str]]:
    """The title, the functions and the threads, in `rows` lines at most. Each has its heading first."""
    clock = f"{snapshot.elapsed_ns / 1e9:.0f} s" + (
        f" of {times.describe(duration_ns)}" if duration_ns else ""
    )
    trend = layout.sparkline(snapshot.rss_bytes, max(*snapshot.rss_bytes, 1))
    title = ["  ".join([" pyprof", clock, *_facts(snapshot, f" {trend}")])]
    if not is_sampled:
        return [title, _threads(snapshot, rows - 2)]
    thread_rows = min(len(snapshot.busiest), max((rows - 3) // 2, 1))
    functions = _functions(snapshot, rows - 3 - thread_rows)
    return [
        title,
        functions + [""] * (rows - 2 - thread_rows - len(functions)),
        _threads(snapshot, thread_rows),
    ]


def _facts(snapshot: Snapshot, trend: str) -> list[str]:
    facts = [f"CPU {snapshot.cores:.0%}", f"RSS {size(snapshot.rss_bytes[-1])}{trend}"]
    if snapshot.processes > 1:
        facts[-1] += f" (sum of {snapshot.processes:,} processes)"
    facts.append(counted(snapshot.threads, "thread"))
    if lost := snapshot.dropped_samples:
        facts.append(f"{share(lost, max(snapshot.samples, lost))} dropped")
    return facts


def _functions(snapshot: Snapshot, most: int) -> list[str]:
    rows = [
        (
            share(cost.own, snapshot.samples).rjust(5),
            layout.bar(cost.own / snapshot.samples, _BAR_WIDTH),
            share(cost.total, snapshot.samples).rjust(5),
            cost.function.name,
            code_names.place(cost.function),
        )
        for cost in snapshot.functions[:most]
    ]
    header = ("Own", f"last {times.describe(PERIOD_NS)}", "Total", "Function", "Where")
    return layout.table("><><<", [header, *(rows or [("", "", "", "(no samples)", "")])], {3: _NAME_WIDTH})


def _threads(snapshot: Snapshot, most: int) -> list[str]:
    rows = [
        (
            f"{thread.cores:.0%}".rjust(5),
            thread.state.ljust(10),
            str(thread.tid),
            thread.name,
            size(thread.rss_bytes),
            "  ".join(code_names.named(thread.frame)) if thread.frame else "",
        )
        for thread in snapshot.busiest[:most]
    ]
    return layout.table("><><><", [("CPU", "State", "Tid", "Thread", "RSS", "In"), *rows])
