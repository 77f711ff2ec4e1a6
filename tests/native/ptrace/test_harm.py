"""What a ptrace stop could do to a program, and must not."""

import json
import os
import random
import shutil
import signal
import subprocess
import time

import pytest

from support.puppets import (
    Puppet,
    as_if_under_yama,
    attach,
    await_samples,
    finish,
    flags,
    processes,
    puppet_command,
    record,
    state,
)
from support.running import count, folded, pyprof, wait_until
from support.waiters import warnings


@pytest.mark.timed
@pytest.mark.parametrize("signals", [[], ["ignored signals"]])
def test_epoll_wait_never_fails_and_keeps_its_timeout(nobody, signals):
    seen = nobody.fragile("epoll", *signals)
    assert (seen["failed"], seen["early"]) == (0, 0)
    assert 500 <= seen["long_ms"] < 1000  # Begun again just once, late, it would take twice its length.
    assert count(folded("out.dtps"), "main", "work") > 100
    assert "interrupted-call" not in warnings()


@pytest.mark.counts_samples
def test_queued_signals_all_arrive_in_order(nobody):
    assert nobody.fragile("signals", 20_000) == {"received": 20_000, "disordered": 0}
    assert count(folded("out.dtps"), "main", "work") > 100


@pytest.mark.parametrize(
    "how", ["pipe write", "pipe writev", "socket send", "socket sendmsg", "terminal write"]
)
def test_a_blocking_write_takes_all_its_bytes_once(nobody, how):
    assert nobody.fragile("write", *how.split()) == {"cut": 0, "reader": 0}
    assert "interrupted-call" not in warnings()


def test_a_write_to_a_socket_that_pyprof_may_not_borrow_takes_all_its_bytes(nobody):
    assert nobody.fragile("write", "socket", "send", deny="perf_event_open,pidfd_getfd") == {
        "cut": 0,
        "reader": 0,
    }


def test_zeros_and_random_bytes_come_in_full(nobody):
    assert nobody.fragile("endless") == {"cut": 0}


def test_children_that_end_while_seized_keep_their_statuses(nobody):
    assert nobody.fragile("children") == {"wrong": 0}


@pytest.mark.timed
def test_exec_from_a_thread_hangs_nothing_and_is_followed(nobody):
    nobody.fragile("exec", 120, status=7)
    assert len(processes()) == 1
    assert count(folded("out.dtps"), "__libc_start_main", "work") > 150  # The last program works for 200 ms.


def test_a_setuid_program_gets_its_privileges(nobody):
    if os.geteuid() or os.statvfs(".").f_flag & os.ST_NOSUID:
        pytest.skip("this user or file system cannot make a setuid program of another user")
    shutil.copy(nobody.home / "fragile", "setuid")
    os.chown("setuid", 65533, 65533)
    os.chmod("setuid", 0o4755)
    done = nobody.pyprof("-o", "out", "--trigger", "ptrace", nobody.home / "fragile", "setuid", "./setuid")
    assert json.loads(done.stdout) == {"denied": 0}
    assert "interrupted-call" not in warnings()


def test_a_32_bit_program_is_left_alone(build):
    program = build("narrow.c", "-m32", "-nostdlib", "-static")
    try:
        subprocess.run([program])
    except OSError:
        pytest.skip("this kernel runs no 32-bit programs")
    pyprof("-o", "out", *flags("ptrace"), program, status=5)
    assert "32-bit" in warnings()["not-sampled"]


def held_in_a_write(start):
    """A puppet with a thread that pyprof holds, in a write to a pipe that is not read; and that thread."""
    puppet = Puppet(record(start, *flags("ptrace"), *puppet_command(), prefix=as_if_under_yama()))
    puppet.ask("kept.extend([*os.pipe(), b'x' * 4 * MIB]), fcntl.fcntl(kept[1], 1031, MIB)")  # F_SETPIPE_SZ

    def attempt():
        write = "deliveries.append(os.write(kept[1], kept[2]))"
        puppet.ask(f"deliveries.clear(), in_thread(lambda: (spin(random.uniform(0.003, 0.005)), {write}))")
        tid = puppet.ask("threading.enumerate()[-1].native_id")
        wait_until(lambda: puppet.ask(UNREAD) == 1 << 20 and state(tid) in "St")
        if all(puppet.ask("time.sleep(0.002)") or state(tid) == "t" for _ in range(10)):
            return tid
        assert drain(puppet) == [4 << 20] * 2

    puppet.ask("globals().update(random=__import__('random'), select=__import__('select'))")
    return puppet, wait_until(attempt, 60)


UNREAD = "int.from_bytes(fcntl.ioctl(kept[0], 0x541B, bytes(4)), sys.byteorder)"  # FIONREAD


def drain(puppet):
    """What the write returned, and what came out of the pipe."""
    total = 0
    while not puppet.ask("deliveries") or puppet.ask(UNREAD):
        total += puppet.ask(f"{UNREAD} and len(os.read(kept[0], MIB))")
    return [*puppet.ask("deliveries"), total]


@pytest.mark.parametrize("event", ["pyprof is killed", "the program is stopped"])
def test_under_yama_a_write_that_pyprof_is_finishing_can_be_given_up(start, event):
    puppet, tid = held_in_a_write(start)
    if event == "pyprof is killed":
        puppet.process.kill()
    else:
        os.kill(puppet.pid, signal.SIGSTOP)
        wait_until(lambda: state(tid) == "T")
        os.kill(puppet.pid, signal.SIGCONT)
    returned, came_out = drain(puppet)
    assert returned == came_out


def test_killing_pyprof_at_any_moment_stops_nothing_and_loses_no_signal(start, build):
    """At a 100 us interval a thread is held for much of the time, so some of these kills fall on a stop."""
    target = start(build("fragile.c"), "signals", 100_000)
    pid, moments = int(target.stdout.readline()), random.Random(1)
    os.killpg(pid, signal.SIGSTOP)
    for number in range(12):
        recorder = record(start, "-T", 0, "-I", 100, "-timeprofiler", *flags("ptrace"), "-a", pid)
        assert "recording" in recorder.stderr.readline()
        os.killpg(pid, signal.SIGCONT)
        time.sleep(moments.uniform(0.02, 0.06))
        recorder.send_signal([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM][number % 3])
        recorder.wait(30)
        wait_until(lambda: state(pid) in "RS", 5)  # The tracer may take a moment to finish its last stop.
        os.killpg(pid, signal.SIGSTOP)
    os.killpg(pid, signal.SIGCONT)
    assert json.loads(target.stdout.readline()) == {"received": 100_000, "disordered": 0}


def test_a_storm_of_stops_and_continues_hangs_neither(start):
    puppet = Puppet(start(*puppet_command("busy")))
    recorder = attach(start, puppet.pid, "-timeprofiler", "-I", 200, *flags("ptrace"))
    for _ in range(40):
        os.kill(puppet.pid, signal.SIGSTOP)
        assert os.WIFSTOPPED(os.waitpid(puppet.pid, os.WUNTRACED)[1])
        os.kill(puppet.pid, signal.SIGCONT)
        puppet.ask("spin(0.002)")
    await_samples()
    recorder.terminate()
    finish(recorder)
