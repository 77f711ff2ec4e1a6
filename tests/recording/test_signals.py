"""How a recording ends, and that signals reach the target as they would without pyprof."""

import os
import signal
import subprocess
import sys
import time
from signal import SIGCONT, SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGSTOP, SIGTERM, SIGUSR1, SIGUSR2

import psutil
import pytest

from support.puppets import (
    BUNDLE,
    TRIGGERS,
    WAYS,
    Puppet,
    attach,
    await_samples,
    finish,
    flags,
    has_ended,
    helpers_of,
    is_complete,
    processes,
    puppet_command,
    record,
    rows,
    state,
)
from support.running import PYPROF, exported, flat, pyprof, wait_until


@pytest.mark.parametrize("way", TRIGGERS)
@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_each_signal_reaches_a_launched_program_once(start, way, send):
    numbers = [int(number) for number in (SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, signal.SIGALRM)]
    puppet = Puppet(record(start, *flags(way), *puppet_command("busy")))
    puppet.ask(f"catch({SIGUSR2:d}, *{numbers})")
    for number in numbers:
        send(puppet.process.pid, number)
        puppet.ask(f"caught({number})")
    for times in (1, 2):  # Once pyprof has passed on two later signals, it has dealt with all the earlier.
        puppet.process.send_signal(SIGUSR2)
        caught = puppet.ask(f"caught({SIGUSR2:d}, {times})")
    assert caught == [*numbers, SIGUSR2, SIGUSR2]
    puppet.tell("os._exit(3)")
    finish(puppet.process, 3)
    assert is_complete()


def test_a_signal_arrives_once_though_the_gate_was_stopped(start):
    puppet = Puppet(record(start, *puppet_command()))
    puppet.ask(f"catch({SIGTERM:d}, {SIGUSR2:d})")
    [gate] = [each for each in psutil.Process(puppet.process.pid).children() if each.name() == "pyprof-gate"]
    gate.suspend()
    wait_until(lambda: gate.status() == psutil.STATUS_STOPPED)
    os.killpg(puppet.process.pid, SIGTERM)
    puppet.ask(f"caught({SIGTERM:d})")
    for times in (1, 2):
        puppet.process.send_signal(SIGUSR2)
        caught = puppet.ask(f"caught({SIGUSR2:d}, {times})")
    assert caught == [SIGTERM, SIGUSR2, SIGUSR2]
    puppet.tell("os._exit(0)")
    finish(puppet.process)


def test_an_interrupt_reaches_a_program_that_left_the_group(start):
    puppet = Puppet(record(start, *puppet_command()))
    puppet.ask("os.setpgrp(), signal.signal(signal.SIGINT, signal.SIG_DFL)")
    os.killpg(puppet.process.pid, SIGINT)
    finish(puppet.process, 130)


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_second_interrupt_ends_the_recording_and_the_program(start, send):
    puppet = Puppet(record(start, *puppet_command("busy")))
    puppet.ask(f"catch({SIGINT:d})")
    send(puppet.process.pid, SIGINT)
    puppet.ask(f"caught({SIGINT:d})")
    await_samples()
    send(puppet.process.pid, SIGINT)
    assert "pyprof ended the program at a second Ctrl-C" in finish(puppet.process, 128 + SIGTERM)
    assert has_ended(puppet.pid)
    assert is_complete()


def assert_runs_free(puppet):
    wait_until(lambda: puppet.ask("figures()")["TracerPid"] == 0)
    assert puppet.ask("spin(0.02)") > 0


@pytest.mark.parametrize(
    ("way", "number"), [("perf", SIGINT), ("ptrace", SIGTERM), ("py-spy", SIGINT), ("py-spy", SIGHUP)]
)
def test_a_signal_ends_an_attached_recording_and_keeps_the_data(start, way, number):
    puppet = Puppet(start(*puppet_command("busy")))
    recorder = attach(start, puppet.pid, "-timeprofiler", *flags(way))
    await_samples()
    os.killpg(recorder.pid, number)
    finish(recorder)
    assert is_complete()
    assert_runs_free(puppet)


@pytest.mark.parametrize("way", WAYS)
def test_an_attached_program_runs_on_after_the_duration(start, way):
    puppet = Puppet(start(*puppet_command("busy")))
    pyprof("-T", "600ms", "-timeprofiler", *flags(way), "-o", "out", "-a", puppet.pid)
    target = processes()[puppet.pid]
    assert (target.end_ns, target.exit_status) == (None, None)
    assert exported(BUNDLE)["seconds"] >= 0.6
    assert_runs_free(puppet)


def last_sample_ns():
    return rows("SELECT origin_ns + (SELECT max(time_ns) FROM samples) ns FROM recording")[0].ns


def most_at_stake_ns(seconds):
    """The most that a kill would have lost at any moment of that time."""
    worst_ns, end_ns = 0, time.monotonic_ns() + seconds * 1e9
    while (now_ns := time.monotonic_ns()) < end_ns:
        worst_ns = max(worst_ns, now_ns - last_sample_ns())
        time.sleep(0.005)
    return worst_ns


@pytest.mark.timed
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("mode", ["launch", "attach"])
def test_killing_pyprof_loses_a_second_at_most_and_leaves_nothing(start, tmp_path, monkeypatch, way, mode):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    if mode == "launch":
        recorder = record(start, *flags(way), *puppet_command("busy"))
        puppet = Puppet(recorder)
    else:
        puppet = Puppet(start(*puppet_command("busy")))
        recorder = attach(start, puppet.pid, "-timeprofiler", *flags(way))
    await_samples()
    assert most_at_stake_ns(2.1) < 1e9
    helpers = helpers_of(recorder, puppet.pid)
    written_ns, killed_ns = last_sample_ns(), time.monotonic_ns()
    recorder.kill()
    assert recorder.wait() == -SIGKILL
    assert_runs_free(puppet)
    wait_until(lambda: all(map(has_ended, helpers)))
    assert not os.listdir("temporary")
    assert exported(BUNDLE)["complete"] is False
    assert "spin" in pyprof("--summary=0", BUNDLE).stdout
    assert last_sample_ns() >= max(written_ns, killed_ns - 1e9)


@pytest.mark.parametrize("way", WAYS)
def test_a_stopped_program_stays_stopped_until_it_is_continued(start, way):
    puppet = Puppet(record(start, *flags(way), *puppet_command("busy")))
    await_samples()
    for _ in range(2):
        os.kill(puppet.pid, SIGSTOP)
        wait_until(lambda: state(puppet.pid) in "Tt")
        [then] = rows("SELECT end_ns FROM recording")
        wait_until(lambda: rows(f"SELECT 1 FROM recording WHERE end_ns > {then.end_ns}"))  # noqa: B023
        # A tracer that lets go wakes the thread, which stops again before it leaves the kernel.
        wait_until(lambda: state(puppet.pid) in "Tt")
        os.kill(puppet.pid, SIGCONT)
        puppet.ask("spin(0.05)")
    await_samples()
    puppet.process.stdin.close()
    finish(puppet.process)


@pytest.mark.parametrize("way", WAYS)
def test_a_program_that_was_stopped_before_is_left_stopped(start, way):
    puppet = Puppet(start(*puppet_command("busy")))
    os.kill(puppet.pid, SIGSTOP)
    wait_until(lambda: state(puppet.pid) == "T")
    pyprof("-T", "300ms", "-timeprofiler", *flags(way), "-a", puppet.pid)
    wait_until(lambda: state(puppet.pid) == "T")
    os.kill(puppet.pid, SIGCONT)
    assert_runs_free(puppet)


@pytest.mark.parametrize(
    ("trap", "command", "status", "warned"),
    [
        ("''", [PYPROF], 0, False),
        ("-", [PYPROF], 141, False),
        ("''", [sys.executable, "-m", "pyprof"], 141, True),
        ("-", [sys.executable, "-m", "pyprof"], 141, False),
    ],
)
def test_sigpipe_stays_ignored_or_python_m_explains_why_not(trap, command, status, warned):
    script = f"trap {trap} PIPE; \"$@\" -activitymonitor sh -c 'kill -PIPE $$'; exit $?"
    done = subprocess.run(["sh", "-c", script, "sh", *command], capture_output=True, text=True)
    assert done.returncode == status
    assert ("Use the pyprof command" in flat(done.stderr)) == warned
