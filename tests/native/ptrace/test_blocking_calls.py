"""Every call in native/ptrace/calls.c, under everything that stops a thread, against a run without pyprof."""

import json
import os
import subprocess
import time
from pathlib import Path

import pytest

import pyprof
from support.once import once
from support.puppets import as_if_under_yama, attach, await_samples, finish, flags, record, rows
from support.running import PROGRAMS, wait_until

WRITES = ["write", "writev", "pwritev2", "sendto", "sendmsg", "sendmmsg", "sendfile", "splice"]
RECEIVES = ["recvfrom", "recvmsg", "recvmmsg"]
WAITS = ["epoll_wait", "epoll_pwait", "epoll_pwait2", "rt_sigtimedwait", "semtimedop", "accept", "accept4"]
EVENTS = ["io_getevents", "io_pgetevents", "io_uring_enter"]
RESTARTED_BY_THE_KERNEL = ["poll", "ppoll", "pselect6", "nanosleep", "futex"]
CASES = [
    *(f"{call} out to a socket" for call in WRITES),
    *(f"{call} out to {end}" for call in ["write", "writev"] for end in ["a pipe", "a terminal"]),
    *(f"{call} out to tcp" for call in ["sendto", "sendfile"]),
    *(f"{call} timeout, full" for call in ["write", "sendmsg"]),
    *(f"{call} in all" for call in RECEIVES),
    "recvfrom in all by tcp",
    "recvfrom all of a datagram",
    "recvfrom timeout with part of all",
    "recvmmsg datagrams",
    *(f"{call} timeout" for call in ["read", "readv", "preadv2", *RECEIVES, *WAITS, *EVENTS, "connect"]),
    "connect timeout by tcp",
    *(f"{call} timeout with one of two" for call in EVENTS),
    *(f"{call} timeout" for call in RESTARTED_BY_THE_KERNEL),
    "semop posted",
    *(f"{call} zeros" for call in ["read", "pread64", "preadv"]),
    "getrandom bytes",
    "copy_file_range bytes",
]
WAIT_MS = 1000
LATE_MS = 350
"""Rounds begin at random moments, so two in three timeouts that began again would be later than this."""
JIFFY_MS = 10


@pytest.fixture(scope="module")
def program():
    native = Path(pyprof.__file__).parent / "native"
    command = ["gcc", "-O2", "-pthread", f"-I{native}", str(PROGRAMS / "blocking_calls.c"), "-o"]
    return once(command, lambda folder: subprocess.run([*command, folder / "calls"], check=True)) / "calls"


def by_case(lines):
    return {seen["case"]: seen for seen in map(json.loads, lines)}


@pytest.fixture(scope="module")
def alone(program):
    done = subprocess.run([program, "asleep", "30", *CASES], input=b"", capture_output=True, check=True)
    return by_case(done.stdout.splitlines()[1:])


def assert_unharmed(process, alone, wait_ms, late_ms=float("inf")):
    process.stdin.close()
    seen = by_case(process.stdout.readline() for _ in CASES)
    wrong = []
    for case, right in alone.items():
        if "absent" in right:  # Containers often deny io_uring.
            continue
        is_early = "timeout" in case and min(seen[case]["ms"]) < wait_ms - JIFFY_MS
        is_late = "timeout" in case and max(seen[case]["ms"]) > wait_ms + late_ms
        if seen[case]["results"] != right["results"] or seen[case]["garbled"] or is_early or is_late:
            wrong.append(f"{seen[case]}, not {right['results']}")
    assert not wrong, "\n".join(wrong)
    assert not rows("SELECT message FROM warnings WHERE code = 'interrupted-call'")


def test_every_call_in_the_table_has_a_case(program, alone):
    table = subprocess.run([program, "table"], capture_output=True, text=True, check=True).stdout.split()
    if os.uname().machine == "aarch64":
        table.append("epoll_wait")  # There the C library makes it by epoll_pwait.
    assert set(table) == {case.split()[0] for case in CASES} - set(RESTARTED_BY_THE_KERNEL)
    assert alone["write out to a pipe"]["results"] == [600 << 10] * 2
    assert sorted(alone) == sorted(CASES)


@pytest.mark.timed
@pytest.mark.parametrize("instrument", ["-systemtrace", "-leaks"])
def test_calls_under_way_are_unharmed_by_an_attach_and_its_end(start, program, alone, instrument):
    """-leaks borrows a thread of each process, and then stops them all for its scan."""
    target = start(program, "asleep", WAIT_MS, *CASES, ready=True)
    time.sleep(WAIT_MS / 1000)  # Until all have begun. One that had not would only test less.
    recorder = attach(start, target.pid, instrument, *flags("ptrace"))
    if instrument == "-leaks":
        wait_until(lambda: len(rows("SELECT 1 FROM heaps")) > len(CASES) - 4)
    recorder.terminate()
    finish(recorder)
    assert_unharmed(target, alone, WAIT_MS, LATE_MS)
    if instrument == "-leaks":
        assert len(rows("SELECT 1 FROM heaps WHERE scan_pause_ns > 0")) > len(CASES) / 2


@pytest.mark.timed
@pytest.mark.parametrize("end", ["exit", "SIGKILL"])
def test_calls_are_unharmed_by_the_ignored_signals_that_wake_a_traced_thread(start, program, alone, end):
    """Each call is cut five times over. So at the kill, pyprof is in the middle of following most of them."""
    recorder = record(start, "-systemtrace", *flags("ptrace"), program, "signalled", WAIT_MS, *CASES)
    assert recorder.stdout.readline()
    if end == "SIGKILL":
        time.sleep(1.5 * WAIT_MS / 1000)
        recorder.kill()
    assert_unharmed(recorder, alone, WAIT_MS, LATE_MS)
    assert recorder.wait(60) == (0 if end == "exit" else -9)


@pytest.mark.parametrize("prefix", [list, as_if_under_yama], ids=["tracer process", "tracer thread"])
def test_calls_are_unharmed_by_samples_that_fall_on_their_start(start, program, alone, prefix):
    command = [program, "racing", 40, *CASES]
    recorder = record(start, "-timeprofiler", "-I", 100, *flags("ptrace"), *command, prefix=prefix())
    assert recorder.stdout.readline()
    await_samples()
    time.sleep(2)  # Some thousands of calls.
    assert_unharmed(recorder, alone, 40)
    finish(recorder)


@pytest.mark.timed
def test_calls_are_unharmed_by_the_leak_scan_at_exit(start, program, alone):
    recorder = record(start, "-leaks", program, "exiting", 2000, *CASES)
    assert recorder.stdout.readline()
    assert_unharmed(recorder, alone, 2000)
    finish(recorder)
    assert len(rows("SELECT 1 FROM heaps WHERE scan = 'exit'")) > len(CASES) / 2
