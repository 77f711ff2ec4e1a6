"""A recording that ends while the program hangs has the findings of a dump."""

import contextlib
import os
import re
import signal
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

from support.dumps import marked_line, started
from support.mpi import OPEN_MPI
from support.running import PROGRAMS, PYPROF, exported, pyprof, select, wait_until

HANGING = PROGRAMS / "hanging.py"


def hangs_in(bundle):
    return [each for each in exported(bundle)["findings"] if each["rule"] in ("deadlock", "abandoned-wait")]


def attached(*command):
    with started(*command) as child:
        return pyprof("-T", "0.1s", "-o", "out", "-a", child.pid)


def test_a_deadlock_comes_first():
    done = attached(sys.executable, "-S", HANGING, "two_locks")
    first = exported("out.dtps")["findings"][0]
    lines = [marked_line(HANGING, mark) for mark in ("nest", "backwards")]
    headline = (
        f"Deadlock: left at hanging.py:{lines[0]} and right at hanging.py:{lines[1]} wait for each other"
    )
    assert (first["rule"], first["text"], first["line"]) == ("deadlock", headline, lines[0])
    assert headline in done.stderr


def test_a_cycle_between_processes_and_no_cycle():
    attached(sys.executable, "-S", HANGING, "wait_before_reading")
    assert [each["rule"] for each in hangs_in("out.dtps")] == ["deadlock"]
    attached(sys.executable, "-S", HANGING, "idle_pools")
    assert hangs_in("out.dtps") == []


def test_no_value_of_a_variable_is_kept():
    script = "import threading\ndef f(key):\n with lock:\n  print('ready', flush=True); lock.acquire()\n"
    attached(sys.executable, "-S", "-c", script + "lock = threading.Lock(); f('secret'[::-1])")
    assert hangs_in("out.dtps")
    assert not any(b"terces" in file.read_bytes() for file in Path("out.dtps").iterdir())


def test_a_lost_job_is_explained_even_though_ctrl_c_ends_the_hang():
    command = [PYPROF, "-o", "out", sys.executable, "-S", HANGING, "lost_job"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, process_group=0
    ) as recorder:
        try:
            recorder.stdout.readline()
            wait_until(lambda: select("SELECT * FROM blocked_threads", "out.dtps"))
        finally:
            os.killpg(recorder.pid, signal.SIGINT)
    [finding] = hangs_in("out.dtps")
    assert finding["text"].endswith("was killed by SIGKILL")
    assert finding["line"] == marked_line(HANGING, "lost_job")


@pytest.mark.slow
@pytest.mark.parametrize("is_only_slow", [False, True])
def test_ranks_that_wait_for_each_other(is_only_slow):
    program = [OPEN_MPI.build("mpi_deadlock.c"), *["slow"] * is_only_slow]
    command = [*OPEN_MPI.launcher(2), PYPROF, "-mpi", "-o", "out", *program]

    def has_waited(rank):
        with contextlib.suppress(sqlite3.Error):
            query = (
                "SELECT * FROM mpi_current c, recording WHERE kind != 'init' AND end_ns > c.start_ns + 1.1e9"
            )
            return all(
                select(each, "out.dtps", rank) for each in (query, "SELECT * FROM locations WHERE line")
            )

    with subprocess.Popen(command, env=OPEN_MPI.environment(), stderr=subprocess.DEVNULL) as job:
        try:
            wait_until(lambda: has_waited(0) and (is_only_slow or has_waited(1)), 90)
            found = hangs_in("out.dtps")
        finally:
            job.terminate()
    lines = [marked_line(PROGRAMS / "mpi_deadlock.c", mark) for mark in ("receive", "barrier")]
    places = {f"rank {rank} at mpi_deadlock.c:{line}" for rank, line in enumerate(lines)}
    assert [set(re.findall(r"rank \d at \S+", each["text"])) for each in found] == [places] * (
        not is_only_slow
    )
