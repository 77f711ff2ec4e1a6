"""Stops that coincide with a signal, an exec or pyprof's death. Each scene is in programs/disturbed.c."""

import errno
import os
import select
import signal
import subprocess
import time
from pathlib import Path

import pytest

import pyprof
from support.puppets import attach, await_samples, finish, flags, record

PATIENCE_S = 60


def answer(process):
    """Unbuffered, and with a limit, since each fault here can be a hang."""
    line = b""
    while not line.endswith(b"\n"):
        assert select.select([process.stdout], [], [], PATIENCE_S)[0], "the program hangs"
        line += (byte := os.read(process.stdout.fileno(), 1))
        assert byte, "the program has died"
    return line.decode().strip()


@pytest.mark.parametrize("name", ["SIGWINCH", "SIGCONT"])
def test_a_wait_outlasts_any_number_of_ignored_signals(start, build, name):
    recorder = record(start, "-systemtrace", *flags("ptrace"), build("disturbed.c"), name)
    answer(recorder)
    assert answer(recorder) == "0"
    finish(recorder)


@pytest.mark.parametrize("scene", ["tcdrain", "write"])
def test_samples_harm_neither_a_call_outside_the_table_nor_a_signal_handler(start, build, scene):
    recorder = record(start, "-timeprofiler", "-I", 100, *flags("ptrace"), build("disturbed.c"), scene)
    answer(recorder)
    await_samples()
    time.sleep(2)  # Some thousands of stops.
    recorder.stdin.close()
    assert answer(recorder) == "0"
    finish(recorder)


def outlasting(start, build, prefix=()):
    """pyprof is killed while its tracer has a call to finish."""
    recorder = record(start, "-systemtrace", *flags("ptrace"), build("disturbed.c"), "outlast", prefix=prefix)
    pid = int(answer(recorder))
    assert answer(recorder) == "asleep"
    recorder.kill()
    recorder.wait(PATIENCE_S)
    return recorder, pid


def test_a_signal_ends_a_wait_while_the_tracer_outlasts_pyprof(start, build):
    recorder, pid = outlasting(start, build)
    os.kill(pid, signal.SIGUSR1)
    assert answer(recorder) == str(errno.EINTR)


def test_a_tracer_that_outlasts_pyprof_keeps_no_pipe_open_in_an_old_container(start, build):
    recorder, pid = outlasting(start, build, [build("deny.c"), "close_range,unshare"])
    while select.select([recorder.stderr], [], [], PATIENCE_S)[0] or pytest.fail("stderr is still open"):
        if not os.read(recorder.stderr.fileno(), 4096):
            break
    os.kill(pid, signal.SIGKILL)


def test_an_exec_that_wakes_an_untraced_thread_hangs_nothing(start, build):
    target = start(build("disturbed.c"), "exec")
    answer(target)
    assert answer(target) == "asleep"
    recorder = attach(start, target.pid, "-systemtrace", *flags("ptrace"))
    target.stdin.close()
    assert answer(target) == "0"
    finish(recorder)


def test_no_more_is_asked_of_the_blocking_random_pool_of_old_kernels(build):
    native = Path(pyprof.__file__).parent / "native"
    sources = ["ptrace/remainder.c", "ptrace/calls.c", "ptrace/files.c", "base/proc.c", "walk/memory.c"]
    program = build(
        "random_remainder.c", "-D_GNU_SOURCE", f"-I{native}", *(native / name for name in sources)
    )
    assert subprocess.check_output([program, "128"]) == b"0011"
    assert subprocess.check_output([program, "1024"]) == b"1111"
