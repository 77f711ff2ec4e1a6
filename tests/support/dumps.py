"""Starts programs, waits until they are at rest, and dumps them."""

import contextlib
import json
import os
import signal
import subprocess
import time
from pathlib import Path

import psutil

from pyprof.dump.capture import Dump
from pyprof.dump.json import json_of
from pyprof.dump.report import Report
from support.running import wait_until


@contextlib.contextmanager
def started(*command, at_rest=True):
    """The program prints a line when it is ready."""
    words = list(map(str, command))
    with subprocess.Popen(
        words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
    ) as child:
        try:
            line = child.stdout.readline()
            assert line.startswith(b"ready"), line
            child.said = line.decode()[len("ready") :]
            if at_rest:
                wait_until(lambda: _is_at_rest(child.pid))
            yield child
        finally:
            os.killpg(child.pid, signal.SIGKILL)


def activity(pid):
    """By each thread of a process and its descendants: its state, and how often it has had a CPU."""
    root = psutil.Process(pid)
    return {
        task.name: (
            (task / "stat").read_bytes().rpartition(b")")[2].split()[0],
            (task / "schedstat").read_text().split()[2],
        )
        for process in (root, *root.children(recursive=True))
        for task in Path(f"/proc/{process.pid}/task").iterdir()
    }


def _is_at_rest(pid):
    with contextlib.suppress(OSError, psutil.Error):
        before = activity(pid)
        time.sleep(0.02)
        return activity(pid) == before and all(state in b"SZ" for state, _ in before.values())
    return False


def dumped(pid, with_locals=False):
    """The command's JSON, but made in this process, which is several times quicker."""
    with contextlib.closing(Dump(pid, with_locals)) as dump:
        dump.read_tasks()
        return json.loads(json_of(Report(dump)))


def threads_of(document):
    return {thread["tid"]: thread for process in document["processes"] for thread in process["threads"]}


def python_frames(thread):
    return [frame for frame in thread["frames"] if frame["kind"] == "python"]


def marked_line(path, name):
    """The number of the line that has the comment `at NAME`."""
    lines = enumerate(Path(path).read_text().splitlines(), 1)
    [number] = (number for number, line in lines if line.endswith((f"# at {name}", f"/* at {name} */")))
    return number
