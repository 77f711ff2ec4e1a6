"""What brief processes used is counted, once. The truth is the program's own getrusage."""

import signal
import sys

import psutil
import pytest

from pyprof.recording import access
from support.puppets import BUNDLE, TRIGGERS, attach, finish, flags, needs, processes, rows
from support.running import exported, flat, pyprof
from support.waiters import ran, warnings

PRELUDE = """
import os, resource, signal, time
def spin(seconds):
    while time.process_time() < seconds:
        for _ in range(1000): pass
def child(work, *arguments):
    pid = os.fork()
    if not pid:
        work(*arguments)
        os._exit(0)
    return pid
def brief_ones(count=500):
    for _ in range(count):
        os.waitpid(os.posix_spawn("/bin/true", ["true"], {}), 0)
def reaped():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
def await_zombie(pid):
    os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
"""
ROUNDING = 0.055  # The parents' totals are in hundredths of a second, and less than 30 ms is not listed.


def program(text):
    return sys.executable, "-S", "-c", PRELUDE + text


def of_children():
    return sum(process.cpu_ns for process in rows("SELECT * FROM processes WHERE id")) / 1e9


def rows_of_children():
    return ran("thread IN (SELECT id FROM threads WHERE process)")


def unseen():
    return sum(process.cpu_ns for process in rows("SELECT * FROM processes WHERE NOT pid")) / 1e9


NESTED = """
for _ in range(2):
    os.waitpid(child(brief_ones), 0)
print(reaped())
"""


@pytest.mark.counts_samples
@pytest.mark.parametrize("trigger", TRIGGERS)
def test_a_tree_of_brief_processes_adds_up(trigger):
    told = float(pyprof("-o", "out", *flags(trigger), *program(NESTED)).stdout)
    assert told - ROUNDING < of_children() < 1.15 * told
    assert told - ROUNDING < rows_of_children() < 1.15 * told


@pytest.mark.timed
def test_an_ordinary_user_without_perf_events_is_told_of_them(nobody):
    done = nobody.pyprof("-o", "out", nobody.python, *program(NESTED)[1:], deny="perf_event_open")
    told = float(done.stdout)
    assert told - ROUNDING < of_children() <= told
    assert told - ROUNDING < rows_of_children() < 1.15 * told
    assert unseen() > 0.3 * told
    assert "unseen-processes" in warnings()
    assert f"Resources: {len(processes()) - 1:,} processes" in flat(done.stderr)
    [stand_in] = [each for each in exported(BUNDLE)["processes"] if not each["pid"]]
    assert stand_in["samples_without_stack"] == {"[not sampled: short process]": stand_in["samples"]}
    assert "before pyprof found them" in flat(pyprof(f"--summary={stand_in['id']}", BUNDLE).stdout)
    for kind in ("chrome", "pprof", "speedscope", "svg"):
        pyprof("export", BUNDLE, "--format", kind, "-o", f"out.{kind}")


def test_the_activity_monitor_alone_counts_them():
    told = float(pyprof("-activitymonitor", "-o", "out", *program(NESTED)).stdout)
    assert told - ROUNDING < of_children() < 1.15 * told
    assert not rows("SELECT * FROM samples")


LATE = """
def parent():
    os.waitpid(child(spin, 0.3), 0)
pid = child(parent)
await_zombie(pid)
time.sleep(0.5)
os.waitpid(pid, 0)
time.sleep(0.3)
"""


@pytest.mark.parametrize("trigger", TRIGGERS)
def test_a_zombie_that_is_reaped_late_counts_once(trigger):
    pyprof("-o", "out", *flags(trigger), *program(LATE))
    assert of_children() == pytest.approx(0.3, abs=0.05)


UNREAPED = """
def ignores_children():
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    try:
        os.waitpid(child(spin, 0.5), 0)
    except ChildProcessError:
        time.sleep(0.5)
os.waitpid(child(ignores_children), 0)
brief_ones(1000)
print(reaped())
"""


@pytest.mark.timed
def test_a_child_that_is_in_no_total_hides_no_other():
    told = float(pyprof("-o", "out", *flags("ptrace"), *program(UNREAPED)).stdout)
    assert of_children() == pytest.approx(0.5 + told, abs=2 * ROUNDING)


def go_on(target, recorder):
    """Ends the recording once the target has printed a number, and returns that."""
    print(file=target.stdin, flush=True)
    told = float(target.stdout.readline())
    recorder.send_signal(signal.SIGINT)
    finish(recorder)
    return told


BEFORE = """
os.waitpid(child(spin, 0.3), 0)
await_zombie(child(spin, 0.3))
ready, told = os.pipe()
def elder():
    os.waitpid(child(spin, 0.3), 0)
    spin(0.3)
    os.write(told, b".")
    input()
pid = child(elder)
os.read(ready, 1)
print(flush=True)
os.waitpid(pid, 0), os.wait()
time.sleep(0.5)
print(reaped(), flush=True)
input()
"""


@pytest.mark.parametrize("trigger", TRIGGERS)
def test_what_children_used_before_an_attach_is_left_out(trigger, start):
    target = start(*program(BEFORE), ready=True)
    assert go_on(target, attach(start, target.pid, *flags(trigger))) > 1.2
    assert of_children() < 0.05


WORKERS = """
ready, told = os.pipe()
go, gone = os.pipe()
def worker():
    os.close(gone)
    os.waitpid(child(spin, 0.008), 0)
    os.write(told, b".")
    os.read(go, 1)
for _ in range(40):
    child(worker), os.read(ready, 1)
print(flush=True)
input(), os.close(gone)
for _ in range(40): os.wait()
time.sleep(0.5)
print(1, flush=True)
input()
"""


def test_the_roundings_of_earlier_totals_do_not_add_up(start):
    """Those would be 0.3 s. What is left is the workers' exits."""
    target = start(*program(WORKERS), ready=True)
    go_on(target, attach(start, target.pid))
    assert unseen() < 0.1


@pytest.mark.parametrize(("is_from_outside", "is_nested"), [(False, False), (True, False), (False, True)])
def test_an_orphan_from_elsewhere_brings_no_earlier_time(start, is_from_outside, is_nested):
    waits = "print(flush=True); input(); os.wait(); time.sleep(0.5); print(1, flush=True); input()"
    target = start(*needs("unshare", "--pid", "--fork", "--mount-proc"), *program(waits), ready=True)
    [first] = psutil.Process(target.pid).children()
    orphaned = "child(lambda: (spin(0.5), print(flush=True), os.read(0, 1))); os.read(0, 1)"
    orphaned = "import ctypes; assert not ctypes.CDLL(None).unshare(0x20000000); " * is_nested + orphaned
    visitor = start("nsenter", "--pid", "--target", first.pid, *program(orphaned), ready=True)
    recorder = attach(start, (target if is_from_outside else first).pid)
    visitor.stdin.close()
    visitor.wait()
    go_on(target, recorder)
    assert unseen() < 0.1


EXITING = """
import ctypes, threading
PTRACE_SEIZE, WAIT_FOR_ALL = 0x4206, 0x40000000
(ready, told), (go, gone) = os.pipe(), os.pipe()
def elder():
    spin(0.5)
    thread = threading.Thread(target=time.sleep, args=(99,))
    thread.start()
    os.write(told, b"%d" % thread.native_id), os.read(go, 1)
pid = child(elder)
tid = int(os.read(ready, 16))
assert not ctypes.CDLL(None).ptrace(PTRACE_SEIZE, tid, 0, 0)  # Its end now waits for this process.
os.write(gone, b".")
os.waitid(os.P_PID, tid, os.WEXITED | os.WNOWAIT | WAIT_FOR_ALL)
print(flush=True), input()
os.waitpid(tid, WAIT_FOR_ALL), os.waitpid(pid, 0)
time.sleep(0.5)
print(reaped(), flush=True)
input()
"""


@pytest.mark.skipif(bool(access.stopping_threads()), reason="this machine does not allow ptrace")
def test_a_child_whose_threads_are_ending_at_an_attach_brings_no_earlier_time(start):
    target = start(*program(EXITING), ready=True)
    assert go_on(target, attach(start, target.pid)) >= 0.5
    assert unseen() < 0.1


@pytest.mark.timed
def test_the_rows_are_where_the_time_was():
    text = "time.sleep(1.5); print(time.monotonic_ns()); brief_ones(1000)"
    began_ns = int(pyprof("-o", "out", *flags("ptrace"), *program(text)).stdout)
    [row] = rows("SELECT p.start_ns + origin_ns ns FROM processes p, recording WHERE NOT pid")
    assert row.ns > began_ns - 0.25e9


def test_no_process_that_has_ended_is_said_to_outlive_the_program():
    """They are too many for the poller to look at each time."""
    text = """
pids = [child(time.sleep, 60) for _ in range(300)]
time.sleep(1)
for pid in pids: os.kill(pid, 9)
for pid in pids: os.wait()
os._exit(0)
"""
    pyprof("-o", "out", *flags("ptrace"), "-I", "50ms", *program(text))
    assert not rows("SELECT * FROM processes WHERE end_ns IS NULL")
