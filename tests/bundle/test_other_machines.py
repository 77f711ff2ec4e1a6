"""The SQLite of RHEL 8, and folders without locks or shared maps."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from pyprof.reading.views import views
from support.optional import optional
from support.running import PYPROF, pyprof, wait_until

WORK = """\
import sys, time, pyprof
def work():
    with pyprof.scope("working"):
        while time.thread_time() < float(sys.argv[1]): kept = [bytes(1000) for _ in range(100)]
print(flush=True)
work()
"""


@pytest.fixture(autouse=True)
def program():
    Path("work.py").write_text(WORK)


def samples_in_work(bundle, environment):
    done = subprocess.run(
        [PYPROF, "export", bundle, "--format=folded"], env=environment, capture_output=True, text=True
    )
    return sum(int(line.rpartition(" ")[2]) for line in done.stdout.splitlines() if "work (" in line)


def test_sqlite_3_26_records_and_reads_everything():
    library = optional(os.environ.get("PYPROF_TEST_OLD_SQLITE"), "SQLite 3.26")
    # This Python was built for a later one, and must find two functions that are never called.
    stubs = b"void sqlite3_serialize(void) {} void sqlite3_deserialize(void) {}"
    subprocess.run(["gcc", "-shared", "-xc", "-", "-o", "later.so"], input=stubs, check=True)
    old = {**os.environ, "LD_PRELOAD": f"{library}:{Path('later.so').absolute()}"}
    asking = [sys.executable, "-c", "import sqlite3; print(sqlite3.sqlite_version)"]
    assert subprocess.check_output(asking, env=old) == b"3.26.0\n"
    instruments = (
        "-timeprofiler -allthreadstates -activitymonitor -spans -leaks -calls -coverage -systemtrace"
    )
    for name, more in (("all", ()), ("window", ("-window", "200ms"))):
        done = pyprof("-o", name, *instruments.split(), *more, sys.executable, "work.py", 0.6, env=old)
        assert "SQL" not in done.stderr
    for words in (["summary"], ["export", "--format=json"], ["export", "--format=chrome"]):
        assert pyprof(*words, "all.dtps", env=old).stdout == pyprof(*words, "all.dtps").stdout
    assert json.loads(pyprof("export", "all.dtps", "--format=json", env=old).stdout)["complete"]
    counts = " UNION ALL ".join(f"SELECT count(*) FROM {view}" for view in views())
    assert pyprof("query", "all.dtps", counts, env=old).stdout == pyprof("query", "all.dtps", counts).stdout
    assert pyprof(
        "query", "all.dtps", "SELECT count FROM coverage_totals WHERE line = 6", "--format=csv", env=old
    ).stdout.split() == ["count", "1"]
    pyprof("report", "window.dtps", env=old)


def test_a_folder_without_locks_or_shared_maps_serves_whole_live_and_killed_bundles(build, start):
    odd = {**os.environ, "LD_PRELOAD": str(build("no_locks.c", "-shared", "-fPIC"))}
    pyprof("-o", "whole", sys.executable, "work.py", 0.3, env=odd)
    assert samples_in_work("whole.dtps", odd) > 50
    assert sorted(os.listdir("whole.dtps")) == ["manifest.json", "recorder-0.sqlite"]

    for name, environment in (("here", odd), ("copied", None)):
        recorder = start(PYPROF, "-o", name, sys.executable, "work.py", 600, ready=True, env=environment)
        seen = wait_until(lambda: samples_in_work(f"{name}.dtps", odd), 120)  # noqa: B023
        os.killpg(recorder.pid, signal.SIGKILL)
        recorder.wait()
        assert Path(f"{name}.dtps/recorder-0.sqlite-shm").exists() == (name == "copied")
        assert samples_in_work(f"{name}.dtps", odd) == samples_in_work(f"{name}.dtps", None) >= seen
