"""Suspended greenlets, as tasks. The programs say where each waits."""

import contextlib
import importlib.util
import sqlite3
import subprocess
import sys
from collections import Counter

import psutil
import pytest

from support.dumps import started
from support.interpreters import python_with
from support.optional import optional
from support.running import PROGRAMS, PYPROF, count, folded, pyprof, select, wait_until

pytestmark = pytest.mark.usefixtures("gevent")

OPEN_WAITS = """
WITH RECURSIVE up(wait, stack, path) AS (
    SELECT id, stack, '' FROM task_waits WHERE end_ns IS NULL
    UNION ALL
    SELECT wait, parent, ';' || name || path FROM up JOIN stacks ON stacks.id = stack
    JOIN locations ON locations.id = location JOIN functions ON functions.id = function
) SELECT substr(path, 2) FROM up WHERE stack = 0
"""
SLEEPERS = """
import time, gevent
def upstream():
    began = time.monotonic()
    gevent.sleep(1.5)
    return time.monotonic() - began
named = gevent.spawn(upstream)
named.name = "caf\\xe9"
print(sum(each.value for each in gevent.joinall([named, gevent.spawn(upstream), gevent.spawn(upstream)])))
"""


@pytest.fixture
def gevent():
    optional(importlib.util.find_spec("gevent"), "gevent")


def suspended():
    with contextlib.suppress(sqlite3.Error):
        return Counter(path for (path,) in select(OPEN_WAITS, "out.dtps"))


def interpreter(which):
    return python_with("3.14t", "greenlet") if which == "free-threaded" else sys.executable


@pytest.mark.parametrize("which", ["own", "free-threaded"])
@pytest.mark.parametrize(("how", "ballast"), [("launch", 0), ("attach", 250_000)])
def test_each_greenlet_is_where_it_waits(how, ballast, which):
    command = [interpreter(which), str(PROGRAMS / "suspended_greenlets.py"), str(ballast)]
    record = [PYPROF, "-allthreadstates", "-T", "0", "-o", "out"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with contextlib.ExitStack() as cleanup:
        target = subprocess.Popen(record + command if how == "launch" else command, **pipes)
        target.stdout.readline()
        if how == "attach":
            cleanup.enter_context(subprocess.Popen([*record, "-a", str(target.pid)]))
        cleanup.enter_context(target)
        in_handler = "greenlet;handler;through_c;pause"
        wait_until(lambda: suspended() == {in_handler: 3, "greenlet Worker;first_then_second;pause": 1})
        target.stdin.write(b"\n")
        later = {
            in_handler: 2,
            "greenlet Worker;first_then_second;second;pause": 1,
            "greenlet;second;pause": 201,
        }
        wait_until(lambda: suspended() == later)


@pytest.mark.timed
def test_gevents_greenlets_have_the_time_that_they_slept():
    seconds = float(pyprof("-allthreadstates", "-o", "out", sys.executable, "-c", SLEEPERS).stdout)
    stacks = folded("out.dtps", "--metric", "tasks")
    # Each end of a suspension is dated to within a gap between passes.
    assert count(stacks, "upstream", "sleep") / 1000 == pytest.approx(seconds, rel=0.15)
    assert count(stacks, "greenlet café", "upstream") / 1000 == pytest.approx(seconds / 3, rel=0.15)
    assert count(stacks, "greenlet main", "<module>")
    assert "Greenlets were suspended for" in pyprof("--summary=0", "out.dtps").stdout


IN_THREADS = """
import os, threading, greenlet
class Worker(greenlet.greenlet): pass
def parked(number): greenlet.getcurrent().parent.switch()
def serve():
    kept = [kind(parked) for kind in (greenlet.greenlet, Worker) * 5]
    for number, each in enumerate(kept): each.switch(number)
    all_parked.wait()
    threading.Event().wait()
ballast = [[n] for n in range(700_000)]
all_parked = threading.Barrier(4)
for _ in range(3): threading.Thread(target=serve).start()
all_parked.wait()
print("ready", flush=True)
os.read(0, 1)
"""


@pytest.mark.parametrize("options", [[], ["-X", "dev"]], ids=["plain", "dev"])
def test_without_a_gil_each_thread_has_its_greenlets_in_pages_of_its_own(options):
    with started(interpreter("free-threaded"), *options, "-c", IN_THREADS) as child:
        assert "30 tasks or greenlets are suspended" in pyprof("dump", child.pid).stdout


FORKED_WORKER = """
import gc, os, sys, greenlet
gc.disable()
preloaded = [[n, "x" * 400 + str(n)] for n in range(30_000)], [(n,) * 50 for n in range(60_000)]
if child := os.fork():
    os.wait()
else:
    class Hub(greenlet.greenlet):
        def run(self): self.parent.switch()
    (hub := Hub()).switch()
    print("ready", os.getpid(), flush=True)
    sys.stdin.read()
"""


@pytest.mark.parametrize("which", ["own", "free-threaded"])
def test_the_search_leaves_a_fork_the_pages_that_it_shares(which):
    with started(interpreter(which), "-c", FORKED_WORKER) as parent:
        worker = psutil.Process(int(parent.said))
        before = worker.memory_full_info().uss
        assert "greenlet Hub is suspended" in pyprof("dump", worker.pid).stdout
        assert worker.memory_full_info().uss - before < 2 << 20
