"""pyprof under a seccomp filter that kills, as in a systemd unit."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from pyprof.recording import access
from support.puppets import flags, rows
from support.running import PYPROF, count, exported, flat, folded

DEBUG = "perf_event_open ptrace pidfd_getfd sigaltstack"
THE_REST = """
    pidfd_open pidfd_send_signal kcmp bpf process_vm_writev mount umount2 unshare setns chroot
    sched_setscheduler sched_setparam sched_setaffinity sched_setattr sched_getattr setpriority ioprio_set
    fchown fchownat setgroups setfsuid setfsgid setuid setresuid capset get_robust_list mlock mlockall
"""
SPIN = """
import time
def spin():
    while time.process_time() < 0.4: pass
spin()
print("ran")
raise SystemExit(7)
"""


@pytest.fixture
def filtered(build):
    """Runs pyprof under a filter that kills for the calls named. Their numbers come from libc's header."""
    macros = subprocess.check_output(
        ["gcc", "-E", "-dM", "-include", "sys/syscall.h", "-"], input="", text=True
    )
    values = dict(re.findall(r"#define (\w+) (\w+)", macros))

    def filtered(calls, *arguments, status, command=(PYPROF,)):
        numbers = ",".join(values.get(number := values[f"__NR_{call}"], number) for call in calls.split())
        words = [build("kill_on.c"), numbers, *command, *arguments]
        environment = {**os.environ, "SUDO_UID": "0", "SUDO_GID": "0"}
        done = subprocess.run(words, capture_output=True, text=True, env=environment)
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done

    return filtered


def warnings():
    return {row.code: row.message for row in rows("SELECT code, message FROM warnings")}


@pytest.mark.parametrize(("left", "killed"), [("perf", "ptrace"), ("ptrace", "perf_event_open")])
def test_the_trigger_that_is_left_samples(filtered, left, killed):
    flags(left)
    calls = f"{killed} pidfd_getfd sigaltstack timer_create {THE_REST}"
    done = filtered(calls, "-o", "out", "-allthreadstates", sys.executable, "-c", SPIN, status=7)
    assert done.stdout == "ran\n"
    assert count(folded("out.dtps"), "<module>", "spin") > 0
    assert ("denies perf_event_open" in warnings().get("ptrace-trigger", "")) == (left == "ptrace")


def test_the_timer_samples_where_neither_other_trigger_is_left(filtered):
    if refusal := access.timer():
        pytest.skip(f"this machine has no timer trigger: {refusal.cause}")
    filtered(f"perf_event_open ptrace {THE_REST}", "-o", "out", sys.executable, "-c", SPIN, status=7)
    assert count(folded("out.dtps"), "<module>", "spin") > 0


@pytest.mark.parametrize("more", ["", f"process_vm_readv {THE_REST}"], ids=["debugging", "everything"])
def test_with_no_trigger_a_bare_launch_runs_the_other_instruments(filtered, more):
    done = filtered(f"{DEBUG} {more}", "-o", "out", sys.executable, "-c", SPIN, status=7)
    assert done.stdout == "ran\n"
    assert re.search("No stacks were taken.*SystemCallFilter=ptrace.*perf_event_open", flat(done.stderr))
    recorded = exported("out.dtps")
    assert "timeprofiler" not in recorded["instruments"]
    assert recorded["processes"][0]["cpu_seconds"] >= 0.4
    assert "no-sampler" in warnings()


@pytest.mark.parametrize("instrument", ["-timeprofiler", "-systemtrace", "-counters"])
def test_an_instrument_that_cannot_run_is_refused_with_the_reason(filtered, instrument):
    assert "a seccomp filter denies" in filtered(DEBUG, instrument, "touch", "started", status=1).stderr
    assert not Path("started").exists()


def test_memory_that_cannot_be_read_is_told(filtered):
    flags("perf")
    filtered("process_vm_readv", "-o", "out", "-timeprofiler", sys.executable, "-c", SPIN, status=7)
    assert "denies process_vm_readv" in warnings()["not-sampled"]


@pytest.mark.parametrize("call", ["memfd_create", "process_vm_readv"])
def test_a_call_that_pyprof_avoids_is_not_made_by_the_agent_either(filtered, call):
    done = filtered(call, "-leaks", "-activitymonitor", sys.executable, "-c", SPIN, status=7)
    assert done.stdout == "ran\n"
    assert call in done.stderr


def test_doctor_names_the_calls(filtered):
    said = filtered(f"{DEBUG} {THE_REST}", "doctor", status=1).stdout
    assert "kills for these calls, so pyprof avoids them: perf_event_open, ptrace, " in said
    assert re.search(r"NO +real-time priority.*\n.*\n.*SystemCallFilter=sched_setscheduler", said)
    assert re.search(r"ok +-activitymonitor", said)


def test_doctor_is_not_killed_for_mounting_tracefs(filtered):
    flags("perf")
    assert "avoids them: mount\n" in filtered("mount", "doctor", status=0).stdout


def test_a_recording_from_inside_a_program(filtered):
    script = "import pyprof\nwith pyprof.record('out', 'activitymonitor'): pass"
    filtered(f"{DEBUG} {THE_REST}", "-c", script, command=[sys.executable], status=0)
    assert exported("out.dtps")["complete"]
