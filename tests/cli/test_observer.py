import os
import subprocess
import sys
from pathlib import Path

import pytest

from pyprof.cli.observer import Narrator, first_line
from pyprof.recording.observer import Started
from pyprof.recording.plan import AllProcesses, Attach, Launch, Plan

STARTED = Started("app", 823, Path("app.dtps"), None, False)
NARRATION = """
import sys, threading
from pathlib import Path
from pyprof.cli.observer import Narrator
from pyprof.recording.observer import Started
from pyprof.recording.plan import Attach, Plan

narrator = Narrator(Plan(Attach("app"), (), int(sys.argv[1]) or None))
narrator.started(Started("app", 823, Path(), None, sys.argv[2] == "shared"))
narrator.progress(1_500_000_000)
narrator.say("news")
narrator.progress(1_600_000_000)
assert threading.active_count() == 1
narrator.stopped()
print("done")
"""


def narration(duration_ns=4 * 10**9, terminal="free"):
    return sys.executable, "-c", NARRATION, str(duration_ns), terminal


@pytest.mark.parametrize(
    ("target", "duration_ns", "end"),
    [
        (Launch(("app",)), 10**10, "for 10 s; pyprof ends the program then (without -T it runs to its end)."),
        (Launch(("app",)), None, "until it ends."),
        (Attach("app"), 2_500_000_000, "for 2.5 s."),
        (Attach("app"), None, "until it ends or Ctrl-C."),
    ],
)
def test_the_first_line(target, duration_ns, end):
    assert first_line(Plan(target, (), duration_ns), STARTED) == f"recording app (pid 823) {end}"


def test_all_processes_have_no_end_of_their_own():
    started = Started("all processes", None, Path(), None, False)
    assert first_line(Plan(AllProcesses(), ()), started) == "recording all processes until Ctrl-C."


def test_everything_else_waits_for_the_first_line(capfd):
    narrator = Narrator(Plan(Attach("a"), (), 5 * 10**6))
    narrator.say("early")
    narrator.started(Started("a\x1b\n", 1, Path("a.dtps"), Path("a.old.dtps"), False))
    narrator.progress(1)
    narrator.stopped()
    assert capfd.readouterr().err.splitlines() == [
        r"pyprof: recording a\x1b\n (pid 1) for 5 ms.",
        "pyprof: early",
        "pyprof: kept the earlier recording as a.old.dtps",
    ]


@pytest.mark.parametrize(("duration_ns", "label"), [(4 * 10**9, "1.5 s of 4 s"), (0, "1.5 s")])
def test_the_bar_makes_way_and_never_hides_the_cursor(on_terminal, duration_ns, label):
    screen = on_terminal(*narration(duration_ns), env={**os.environ, "TERM": "xterm"}).read_until("done")
    assert f"{label}\x1b[K\r\x1b[Kpyprof: news\r\n" in screen
    assert screen.endswith("\r\x1b[Kdone")
    assert "\x1b[?25l" not in screen


@pytest.mark.parametrize(
    "command",
    [narration(terminal="shared"), ("bash", "-mc", '"$@" & wait', "-", *narration())],
    ids=["shared with the target", "in the background"],
)
def test_no_bar_where_it_would_be_in_the_way(on_terminal, command):
    screen = on_terminal(*command, env={**os.environ, "TERM": "xterm"}).read_until("done")
    assert "news" in screen and "1.5 s" not in screen


def test_a_broken_stderr_ends_nothing():
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as pipe:
        assert subprocess.check_output(narration(), stderr=pipe) == b"done\n"
