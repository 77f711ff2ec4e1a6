import contextlib
import fcntl
import os
import pty
import re
import select
import struct
import termios
from pathlib import Path

import pytest

from pyprof.bundle import directory
from pyprof.bundle.model import Drop, Frame, Function, Kind, Manifest, Process
from pyprof.bundle.writer import Writer

MANIFEST = Manifest("0.1.0", "2025-03-04T05:06:07+00:00", "launch", ("timeprofiler",))


@pytest.fixture
def make_bundle():
    """Process N has pid 500 + N, and N + 1 samples in a function `work_N`."""

    def make_bundle(name="run", folder=".", processes=2, complete=True, dropped=0):
        with directory.create(Path(folder), name, False, MANIFEST) as new:
            writer = Writer(new.path, 1_000_000)
            for number in range(processes):
                parent = 0 if number else None
                writer.put_process(
                    Process(number, 500 + number, parent, "app", ("app",), 0, sampler="native")
                )
                thread = writer.new_thread(number, 500 + number, "app")
                stack = writer.stack([Frame(Function(Kind.PYTHON, f"work_{number}", "app.py", 1), 2)])
                writer.add_samples((time_ns, thread.id, stack) for time_ns in range(number + 1))
            if dropped:
                writer.add_dropped(0, 0, Drop.OVERFLOW, dropped)
            (writer.finish if complete else writer.commit)(10**9)
            writer.close()
        return new.path

    return make_bundle


@pytest.fixture
def unfinished_bundle():
    with directory.create(Path(), "live", False, MANIFEST) as new:
        yield new.path


@pytest.fixture
def write_summaries():
    def write_summaries(pids_by_id, folder="."):
        Path(folder).mkdir(exist_ok=True)
        for number, pid in pids_by_id.items():
            title = f"pyprof summary: process {number}, pid {pid}, app"
            Path(folder, f"pyprof_{number}.summary").write_text(f"{title}\nbody of {number}\n")

    return write_summaries


class Terminal:
    def __init__(self, descriptor):
        self._descriptor = descriptor
        self._unread = b""

    def type(self, keys):
        os.write(self._descriptor, keys.encode())

    def read_until(self, pattern):
        while not (found := re.search(pattern.encode(), self._unread, re.DOTALL)):
            assert select.select([self._descriptor], [], [], 30)[0], f"no {pattern} in {self._unread}"
            self._unread += os.read(self._descriptor, 1 << 16)
        seen, self._unread = self._unread[: found.end()], self._unread[found.end() :]
        return seen.decode(errors="replace")


@pytest.fixture
def on_terminal(start):
    """Starts a command in the foreground of a terminal of its own."""
    with contextlib.ExitStack() as stack:

        def on_terminal(*command, **options):
            master, slave = pty.openpty()
            stack.callback(os.close, master)
            stack.callback(os.close, slave)
            fcntl.ioctl(master, termios.TIOCSWINSZ, struct.pack("4H", 200, 160, 0, 0))
            streams = dict.fromkeys(("stdin", "stdout", "stderr"), slave)
            start(*command, preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0), **streams, **options)
            return Terminal(master)

        yield on_terminal
