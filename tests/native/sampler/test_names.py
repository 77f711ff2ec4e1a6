"""Threads by their threading names, and processes by their titles. The programs say what those are."""

import contextlib
import importlib.util
import json
import os
import sqlite3
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from support.dumps import started
from support.interpreters import LEGACY, WALKED, python
from support.optional import optional
from support.puppets import flags, needs
from support.running import PROGRAMS, PYPROF, count, exported, folded, pyprof, select, wait_until

TITLED = """
import ctypes, os, sys
def set_title(title):
    start, end = map(int, open("/proc/self/stat").read().rpartition(")")[2].split()[45:47])
    ctypes.memmove(start, title.encode().ljust(end - start, b"\\0"), end - start)
child = os.fork()
set_title("shop: master /srv/shop" if child else "shop: billing")
print(flush=True)
os.wait() if child else sys.stdin.read()
"""


def rows(query):
    with contextlib.suppress(sqlite3.Error):
        return select(query, "out.dtps")
    return []


@contextlib.contextmanager
def recording(*words):
    """The program runs until its input is closed."""
    command = [PYPROF, "-timeprofiler", "-T", "0", "-o", "out", *map(str, words)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield process
    assert process.returncode == 0


def assert_named(*words):
    with recording(*words) as process:
        told = {(int(tid), name) for tid, name in json.loads(process.stdout.readline()).items()}
        wait_until(lambda: told <= set(rows("SELECT tid, name FROM threads")))
    return {name for _, name in told}


@pytest.mark.parametrize("version", [*LEGACY, *WALKED])
def test_threads_have_their_names_in_a_forked_worker(version):
    names = assert_named(python(version), PROGRAMS / "named_threads.py", "fork")
    assert names == {"conductor", "a name of more than fifteen bytes", "after", "chargé 📦"}


def test_under_the_ptrace_trigger():
    assert len(assert_named(*flags("ptrace"), sys.executable, PROGRAMS / "named_threads.py")) == 4


def test_in_another_pid_namespace():
    prefix = needs("unshare", "--pid", "--fork")
    with recording(*prefix, sys.executable, PROGRAMS / "named_threads.py") as process:
        told = set(json.loads(process.stdout.readline()).values())
        wait_until(lambda: told <= {name for (name,) in rows("SELECT name FROM threads")})


def test_gevents_stand_ins_do_not_name_the_thread_that_runs_them():
    optional(importlib.util.find_spec("gevent"), "gevent")
    assert assert_named(sys.executable, PROGRAMS / "named_threads.py", "gevent") == {"conductor"}


@pytest.mark.parametrize("version", [*LEGACY, *WALKED])
def test_threads_of_a_second_copy_of_threading(version):
    assert assert_named(python(version), PROGRAMS / "pooled_threads.py", "copy") == {"conductor", "copied"}


@pytest.mark.parametrize(("pool", "name"), [("eventlet", "tpool_thread_0"), ("gevent", "gevent.threadpool")])
def test_the_real_threads_of_a_library_of_greenlets(pool, name):
    optional(importlib.util.find_spec(pool), pool)
    assert assert_named(sys.executable, PROGRAMS / "pooled_threads.py", pool) == {"conductor", name}


def test_the_main_thread_has_its_name_without_threading():
    pyprof("-timeprofiler", "-o", "out", sys.executable, "-S", "-c", "sum(range(5_000_000))")
    assert count(folded("out.dtps", "--thread", "MainThread"), "<module>")


def test_processes_have_their_titles():
    titles = [("shop: master /srv/shop",), ("shop: billing",)]
    with recording(sys.executable, "-c", TITLED):
        wait_until(lambda: rows("SELECT name FROM processes ORDER BY id") == titles)
    table = pyprof("--summary=0", "out.dtps").stdout.partition("PROCESSES")[2]
    assert all(f"  {title}\n" in table for (title,) in titles)
    assert "set_title" in rows("SELECT command FROM processes")[0][0]


CLOCK_NANOSLEEP = {"230", "115"}  # On x86-64 and aarch64.
LATE_EXEC = """
import os, sys
if child := os.fork():
    print(child, flush=True)
    os.wait()
else:
    os.read(0, 1)
    os.execvp("cat", ["cat", "-u", "-"])
"""


def stopped_at_rest(poller, targets):
    """Stops the poller, unless it would keep a lock or a thread."""
    poller.suspend()
    wait_until(lambda: poller.status() == psutil.STATUS_STOPPED)
    is_asleep = Path(f"/proc/{poller.pid}/syscall").read_text().split()[0] in CLOCK_NANOSLEEP
    if is_asleep and all("TracerPid:\t0\n" in Path(f"/proc/{pid}/status").read_text() for pid in targets):
        return True
    poller.resume()
    return False


@contextlib.contextmanager
def poller_stopped(recorder, targets):
    tracers = [each for each in psutil.Process(recorder.pid).children() if each.name() == "pyprof-poller"]
    optional(tracers, "a poller that is a process, which Yama forbids")
    wait_until(lambda: stopped_at_rest(tracers[0], targets))
    try:
        yield
    finally:
        tracers[0].resume()


def test_an_exec_that_the_poller_misses_is_not_taken_for_a_title():
    with recording(*flags("ptrace"), sys.executable, "-c", LATE_EXEC) as recorder:
        child = int(recorder.stdout.readline())
        query = f"SELECT name FROM processes WHERE pid = {child}"
        wait_until(lambda: rows(query))
        before = rows(query)
        with poller_stopped(recorder, [child, psutil.Process(child).ppid()]):
            os.write(recorder.stdin.fileno(), b"\n")
            wait_until(lambda: rows(query) != before)
            recorder.stdin.close()
            wait_until(lambda: not psutil.pid_exists(child))
    assert rows(query) == [("cat",)]


FORK_AND_EXEC = """
import ctypes, os
print(os.getpid(), flush=True)
os.read(0, 1)
if os.fork():
    os.execvp("cat", ["cat", "-u", "-"])
start, end = map(int, open("/proc/self/stat").read().rpartition(")")[2].split()[45:47])
ctypes.memmove(start, b"worker 1".ljust(end - start, b"\\0"), end - start)
ctypes.CDLL(None).prctl(15, b"worker 1", 0, 0, 0)  # PR_SET_NAME, as setproctitle does.
print(os.getpid(), flush=True)
os.read(0, 1)
"""


def test_a_fork_does_not_get_the_command_of_its_parents_next_exec():
    def row(pid):
        return rows(f"SELECT name, command FROM processes WHERE pid = {pid}")

    with recording(*flags("ptrace"), sys.executable, "-c", FORK_AND_EXEC) as recorder:
        parent = int(recorder.stdout.readline())
        wait_until(lambda: rows("SELECT 1 FROM processes WHERE python_version IS NOT NULL"))
        [(_, command)] = row(parent)
        with poller_stopped(recorder, [parent]):
            os.write(recorder.stdin.fileno(), b"\n")
            child = int(recorder.stdout.readline())
            wait_until(lambda: [name for name, _ in row(parent)] == ["cat"])
        wait_until(lambda: [name for name, _ in row(child)] == ["worker 1"])
    assert "PR_SET_NAME" in command
    assert row(child) == [("worker 1", command)]


def test_titles_from_before_an_attach():
    command = [sys.executable, "-c", TITLED]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as target:
        target.stdout.readline(), target.stdout.readline()
        pyprof("-timeprofiler", "-T", "100ms", "-o", "out", "-a", target.pid)
    names = [process["name"] for process in exported("out.dtps")["processes"]]
    assert names == ["shop: master /srv/shop", "shop: billing"]


ENDLESS_SEARCH = """
import ctypes, struct, threading, time
class Nameless:
    pass
nameless = Nameless()
nameless.__dict__ = {"%05d" % n: n for n in range(60_000)}
like_pthreads = ctypes.create_string_buffer(struct.pack("q", 1) * 61_000)
threading._active.update({ctypes.addressof(like_pthreads) + 8 * n: nameless for n in range(60_000)})
print("ready", flush=True)
time.sleep(1000)
"""


def test_a_table_of_threads_that_would_take_minutes_to_search_does_not_hold_pyprof():
    with started(python("3.11"), "-c", ENDLESS_SEARCH) as child:
        dump = subprocess.run([PYPROF, "dump", str(child.pid)], check=True, capture_output=True, timeout=30)
    assert b"MainThread" in dump.stdout
