import os
import re
import shutil
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from pyprof.symbols.system_calls import call_name
from support.running import PROGRAMS, PYPROF, count, exported, folded, names, pyprof, select, wait_until


def rows(query):
    return select(query, "out.dtps")


def traced_counts():
    counts = Counter()
    for process in exported("out.dtps")["processes"]:
        for name, call in process["syscalls"].items():
            counts.update({(name, "calls"): call["calls"], (name, "errors"): call["errors"]})
    return +counts


def strace_counts(*command):
    if not shutil.which("strace"):
        pytest.skip("this machine has no strace")
    subprocess.run(["strace", "-f", "-c", "-U", "name,calls,errors", "-o", "table", *command], check=True)
    counts = Counter()
    for name, calls, errors in re.findall(r"^(\w+) +(\d+) *(\d*)$", Path("table").read_text(), re.MULTILINE):
        if name != "total":
            counts.update({(name, "calls"): int(calls), (name, "errors"): int(errors or 0)})
    return +counts


def test_counts_equal_straces(tracing, calls):
    command = [calls, "burst", "5000"]
    pyprof(*tracing, *command)
    assert traced_counts() == strace_counts(*command)
    assert rows("SELECT count(*) FROM syscalls WHERE error = 'EBADF' AND result = -9") == [
        (int(command[2]) // 10,)
    ]
    assert sum(folded("out.dtps", "--metric", "syscalls").values()) == sum(
        number for (_, kind), number in traced_counts().items() if kind == "calls"
    )


@pytest.mark.timed
def test_a_long_burst_loses_no_call(with_tracepoints, calls):
    """strace would take ten seconds over it. Every tenth call is a close that fails."""
    pyprof("-o", "out", "-T", "0", "-systemtrace", "--trigger", "perf", calls, "burst", 100_000)
    counts = traced_counts()
    assert (counts["getppid", "calls"], counts["close", "errors"]) == (90_000, 10_000)
    assert rows("SELECT count(*) FROM syscalls WHERE error = 'EBADF' AND result = -9") == [(10_000,)]
    assert folded("out.dtps", "--metric", "syscalls").total() == sum(
        number for (_, kind), number in counts.items() if kind == "calls"
    )


def test_threads_and_children_are_followed(tracing, calls):
    pyprof(*tracing, calls, "family", 2000)
    parent, child = (process["syscalls"] for process in exported("out.dtps")["processes"])
    assert (parent["getppid"]["calls"], child["getppid"]["calls"]) == (3600, 1800)
    assert (parent["close"]["errors"], child["close"]["errors"]) == (400, 200)
    assert not {"clone", "clone3"} & child.keys()


def test_slow_calls_have_their_stack_and_file(tracing):
    port = int(pyprof(*tracing, sys.executable, PROGRAMS / "trace_waits.py").stdout)
    stacks = folded("out.dtps", "--metric", "syscalls")
    assert count(stacks, "<module>", "await_reply", "recvfrom_[k]") == 1
    assert count(stacks, "<module>", "await_writer", "openat_[k]") == 1
    summary = pyprof("--summary=0").stdout
    assert re.search(
        rf"recvfrom +await_reply +trace_waits.py:13 +tcp 127.0.0.1:\d+ > 127.0.0.1:{port}", summary
    )
    assert re.search("openat +await_writer +trace_waits.py:17 +the fifo", summary)


def test_a_call_that_works_in_the_kernel_has_its_stack(tracing, calls):
    pyprof(*tracing, calls, "zeros")
    assert count(folded("out.dtps", "--metric", "syscalls"), "main", "read_zeros", "read_[k]") == 1
    assert rows("SELECT file FROM syscalls WHERE result = 256 << 20") == [("/dev/zero",)]


def test_page_faults_are_those_of_getrusage(tracing, calls):
    own = dict(
        map(int, line.split()) for line in pyprof(*tracing, calls, "faults", 10000).stdout.splitlines()
    )
    traced = {process["pid"]: process["page_faults"] for process in exported("out.dtps")["processes"]}
    assert traced == pytest.approx(own, rel=0.03)


@pytest.mark.timed
def test_scheduling_adds_up_to_the_kernels_own_figures(with_tracepoints):
    """Two spinners share one CPU. The kernel's figures lack the interpreter's exit, which is under 10%."""
    spin = (
        "import os, time\nos.sched_setaffinity(0, [min(os.sched_getaffinity(0))])\nchild = os.fork()\n"
        "time.sleep(0.3)\nwhile time.process_time() < 0.6: pass\n"
        "os.write(1, f'{os.getpid()} {open(\"/proc/self/schedstat\").read()}'.encode())\n"
        "child and os.wait()\nos._exit(0)"
    )
    done = pyprof("-o", "out", "-T", "0", "-systemtrace", sys.executable, "-c", spin)
    own = {
        int(pid): (int(ran), int(delayed))
        for pid, ran, delayed, _ in map(str.split, done.stdout.splitlines())
    }
    for process in exported("out.dtps")["processes"]:
        ran_ns, delayed_ns = own[process["pid"]]
        states = process["scheduling_seconds"]
        assert states["running"] == pytest.approx(ran_ns / 1e9, rel=0.2)  # It includes a hypervisor's share.
        assert process["run_queue_seconds"] == pytest.approx(delayed_ns / 1e9, rel=0.15)
        assert states["blocked"] >= 0.29
    latest = "SELECT cpu FROM scheduling WHERE state = 'running' ORDER BY end_ns DESC LIMIT 1"
    assert rows(latest) == [(min(os.sched_getaffinity(0)),)]


def attach(start, tracing, target):
    """Returns once calls are being recorded."""
    profiler = start(PYPROF, *tracing, "-a", target.pid, stderr=subprocess.PIPE)
    profiler.stderr.readline()

    def seen():
        cue(target)
        return (
            exported("out.dtps")["processes"]
            and "getppid" in exported("out.dtps")["processes"][0]["syscalls"]
        )

    wait_until(seen)
    return profiler


def cue(target):
    print(file=target.stdin, flush=True)
    assert target.stdout.readline() == "done\n"


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_attached_process_goes_on_afterwards(start, tracing, calls, ending):
    target = start(calls, "on-cue", 100, ready=True)
    profiler = attach(start, tracing, target)
    profiler.send_signal(ending)
    profiler.wait()
    cue(target)
    assert "TracerPid:\t0" in Path(f"/proc/{target.pid}/status").read_text()
    assert exported("out.dtps")["complete"] == (ending == signal.SIGINT)


def test_a_suspended_pyprof_does_not_hold_the_target(start, tracing, calls):
    target = start(calls, "on-cue", 100, ready=True)
    profiler = attach(start, tracing, target)
    before = exported("out.dtps")["processes"][0]["syscalls"]["getppid"]["calls"]
    profiler.send_signal(signal.SIGTSTP)
    for _ in range(20):
        cue(target)
    profiler.send_signal(signal.SIGCONT)
    wait_until(
        lambda: (
            cue(target)
            or exported("out.dtps")["processes"][0]["syscalls"]["getppid"]["calls"] > before + 2000
        )
    )


def test_what_the_kernel_drops_is_told(start, with_tracepoints, calls):
    target = start(calls, "on-cue", 300000, ready=True)
    profiler = attach(start, ["-o", "out", "-T", "0", "-systemtrace"], target)
    profiler.send_signal(signal.SIGSTOP)
    os.waitpid(profiler.pid, os.WUNTRACED)
    cue(target)
    cue(target)
    profiler.send_signal(signal.SIGCONT)
    wait_until(lambda: cue(target) or exported("out.dtps")["lost_trace_records"])
    profiler.send_signal(signal.SIGINT)
    assert "totals are too low" in " ".join(profiler.stderr.read().split())


def test_an_ignored_signal_does_not_cut_a_wait_short_or_prolong_it(tracing, calls):
    assert pyprof(*tracing, calls, "ignoring").stdout == "0 1\n"
    assert exported("out.dtps")["processes"][0]["syscalls"]["epoll_wait"]["calls"] == 1


@pytest.mark.parametrize(
    ("script", "status"), [("exit 7", 7), ("kill -SEGV $$", 139), ("kill -KILL $$", 137)]
)
def test_the_exit_status_is_the_programs(tracing, script, status):
    pyprof(*tracing, "sh", "-c", f"sh -c 'kill -KILL $$'; {script}", status=status)


def test_a_call_that_never_returns_is_shown(tracing):
    pyprof(*tracing, "-T", "1", "sleep", "100")
    assert re.search(r"clock_nanosleep.*unfinished", pyprof("--summary=0").stdout)


@pytest.mark.timed
def test_the_window_applies(tracing):
    program = "import os, time\nos.getppid()\ntime.sleep(1.5)\nos.getpgrp()\nos._exit(0)"
    pyprof(*tracing, "-window", "1s", sys.executable, "-c", program)
    assert {"getppid", "getpgrp"} & exported("out.dtps")["processes"][0]["syscalls"].keys() == {"getpgrp"}
    assert rows("SELECT count(*) FROM syscalls WHERE name = 'getppid'") == [(0,)]


@pytest.mark.timed
def test_it_works_beside_the_time_profiler(tracing, calls):
    pyprof(*tracing, "-timeprofiler", "-activitymonitor", "-allthreadstates", calls, "faults", 1000)
    stacks = folded("out.dtps")
    # Two processes compute for 0.2 s each; under ptrace the clock's own calls take some of that.
    assert count(stacks, "main", "only_compute") == pytest.approx(400, rel=0.25)
    assert not any(name.endswith("_[k]") for stack in stacks for name in names(stack))
    assert traced_counts()["madvise", "calls"] == 40


def test_tracefs_is_not_left_mounted(with_tracepoints):
    before = Path("/proc/self/mounts").read_text()
    assert pyprof("-systemtrace", "cat", "/proc/self/mounts").stdout == before
    assert Path("/proc/self/mounts").read_text() == before


def test_names_are_those_of_the_systems_headers():
    macros = subprocess.run(
        ["gcc", "-E", "-dM", "-include", "asm/unistd.h", "-xc", os.devnull], capture_output=True, text=True
    )
    numbers = {name: int(number) for name, number in re.findall(r"#define __NR_(\w+) (\d+)", macros.stdout)}
    known = {
        name: call_name(number) for name, number in numbers.items() if number < 468 and "syscall" not in name
    }
    assert len(known) > 250
    assert {name: ours for name, ours in known.items() if ours != name} == {}


def test_a_thread_that_was_asleep_before_the_attach_is_blocked(with_tracepoints):
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as target:
        wait_until(lambda: "\nState:\tS" in Path(f"/proc/{target.pid}/status").read_text())
        pyprof("-o", "out", "-T", "300ms", "-systemtrace", "--trigger", "perf", "-a", target.pid)
    [(length_ns,)] = rows("SELECT end_ns - start_ns FROM recording")
    [(state, blocked_ns)] = rows("SELECT state, end_ns - start_ns FROM scheduling")
    assert (state, blocked_ns) == ("blocked", pytest.approx(length_ns, rel=0.5))
