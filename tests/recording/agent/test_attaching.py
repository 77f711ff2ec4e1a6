"""Loading the agent into a running process, which programs/churning.c checks for harm from the inside."""

import contextlib
import os
import platform
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest

import pyprof as package
from pyprof.native.injector import Injector
from pyprof.recording import access
from support import puppets
from support.puppets import BUNDLE, Puppet, needs, puppet_command, state
from support.running import PROGRAMS, count, exported, folded, pyprof, wait_until

pytestmark = pytest.mark.skipif(bool(access.stopping_threads()), reason="this machine does not allow ptrace")
IS_ARM = platform.machine() == "aarch64"


def assert_unharmed(target):
    assert state(target.pid) not in "TtZX"
    assert (target.communicate(timeout=30)[0], target.returncode) == ("done\n", 0)


def record(pid, *flags, status=0):
    return pyprof("-T", "300ms", "-o", BUNDLE.stem, "-allocations", *flags, "-a", pid, status=status).stderr


def assert_recorded():
    """One turn of allocate_some asks for 5 MB."""
    assert count(folded(BUNDLE, "--metric", "allocated"), "allocate_some") > 4e6


def holdings(pid):
    process = psutil.Process(pid)
    return process.num_fds(), process.num_threads(), process.memory_info().vms


@pytest.mark.slow
@pytest.mark.parametrize("mode", [[], ["alone"]])
def test_two_hundred_attaches_harm_nothing(start, build, mode):
    target = start(build("churning.c", "-ldl"), *mode, ready=True)
    cycles = [sys.executable, PROGRAMS / "attach_cycles.py", str(target.pid), "10" if mode else "190"]
    subprocess.run(cycles, check=True)
    record(target.pid, "-leaks")
    assert_recorded()
    assert_unharmed(target)


def test_attaching_leaves_no_descriptor_or_thread_and_takes_no_more_each_time(start, build):
    target = start(build("churning.c", "-ldl"), "alone", ready=True)
    seen = [holdings(target.pid)]
    for times in ("3", "20"):
        subprocess.run([sys.executable, PROGRAMS / "attach_cycles.py", str(target.pid), times], check=True)
        seen.append(holdings(target.pid))
    assert len({each[:2] for each in seen}) == 1
    assert seen[2][2] - seen[1][2] < 8 << 20  # The program itself holds up to 3 MB.
    assert_unharmed(target)


def test_a_borrowed_thread_and_a_new_one_leave_no_mapping(start):
    puppet = Puppet(start(*puppet_command()))
    puppet.ask("in_thread(threading.Event().wait)")
    before = Path(f"/proc/{puppet.pid}/maps").read_text()
    with contextlib.closing(Injector(puppet.pid)) as injector:
        assert injector.run("abs", 7) == (7, puppet.pid)
    wait_until(lambda: Path(f"/proc/{puppet.pid}/maps").read_text() == before)


@pytest.mark.skipif(not IS_ARM, reason="this machine is not aarch64")
@pytest.mark.parametrize("mode", ["spins", "sleeps"])
def test_a_borrowed_thread_keeps_its_registers_and_the_rest_of_its_sleep(start, build, mode):
    target = start(build("holds_registers.c"), mode, ready=True)
    time.sleep(1)  # So that a sleep which began again would show.
    with contextlib.closing(Injector(target.pid)) as injector:
        assert [injector.call("abs", number) for number in range(20)] == list(range(20))
        assert injector.run("strtod", injector.text(b"1.5"))[1] == target.pid
    target.send_signal(signal.SIGUSR1)
    assert_unharmed(target)


def test_a_process_with_no_recorded_block_is_not_stopped_for_a_scan(start):
    target = start("cat")
    target.stdin.write("ready\n")
    target.stdin.flush()
    target.stdout.readline()
    recorder = puppets.attach(start, target.pid, "-leaks")
    wait_until(lambda: puppets.rows("SELECT 1 FROM heaps") and state(target.pid) == "S")
    sleeps = psutil.Process(target.pid).num_ctx_switches().voluntary
    recorder.terminate()
    puppets.finish(recorder)
    assert psutil.Process(target.pid).num_ctx_switches().voluntary == sleeps
    assert exported(BUNDLE)["processes"][0]["leaks"]["lost_bytes"] == 0


def test_killing_pyprof_at_any_moment_of_an_attach_harms_nothing(start, build):
    program, chance = build("churning.c", "-ldl"), random.Random(4)
    for mode in ([], ["alone"]) * 3:
        target = start(program, *mode, ready=True)
        cycles = start(sys.executable, PROGRAMS / "attach_cycles.py", target.pid, 1000, ready=True)
        time.sleep(chance.uniform(0, 0.03))
        cycles.kill()
        cycles.wait()
        # The tracer outlives pyprof, and finishes the stop that is under way.
        status = Path(f"/proc/{target.pid}/status")
        wait_until(lambda status=status: "TracerPid:\t0\n" in status.read_text())
        assert_unharmed(target)


def test_the_hooks_go_quiet_when_pyprof_is_killed_and_another_can_attach(start, build):
    target = start(build("churning.c", "-ldl"), ready=True)
    first = puppets.attach(start, target.pid, "-allocations")
    assert "another pyprof is recording" in record(target.pid, "-o", "second", status=1)
    first.kill()
    first.wait()
    record(target.pid)
    assert_recorded()
    assert_unharmed(target)


@pytest.mark.parametrize("trigger", puppets.TRIGGERS)
def test_attaching_beside_the_time_profiler(start, build, trigger):
    target = start(build("churning.c", "-ldl"), ready=True)
    record(target.pid, "-timeprofiler", *puppets.flags(trigger))
    assert_recorded()
    assert count(folded(BUNDLE), "repeat") > 0
    assert_unharmed(target)


WAITS = {
    "time.sleep(1)": None,
    "libc.poll(None, 0, 1000)": 0,
    "libc.epoll_wait(libc.epoll_create1(0), bytes(12), 1, 1000)": 0,
    "libc.nanosleep(bytes([1] + [0] * 15), None)": 0,
}


@pytest.mark.parametrize("call", WAITS)
def test_a_wait_is_not_cut_short(start, call):
    puppet = Puppet(start(*puppet_command()))
    cycles = start(sys.executable, PROGRAMS / "attach_cycles.py", puppet.pid, 2, "held", ready=True)
    began = time.monotonic()
    puppet.tell(f"(lambda libc, time: {call})(__import__('ctypes').CDLL(None), __import__('time'))")
    waits = ("22", "73", "115") if IS_ARM else ("7", "230", "232")
    wait_until(lambda: Path(f"/proc/{puppet.pid}/syscall").read_text().split()[0] in waits)
    cycles.communicate("\n")
    assert (cycles.returncode, puppet.answer()) == (0, WAITS[call])
    assert time.monotonic() - began >= 1


def test_the_descendants_get_the_agent_too(start, build):
    parent = start("sh", "-c", '"$0" alone; true', build("churning.c", "-ldl"), ready=True)
    record(parent.pid)
    assert_recorded()
    assert all(process["allocations"]["since"] == "attach" for process in exported(BUNDLE)["processes"])
    assert_unharmed(parent)


@pytest.fixture
def anyones(build):
    """The target, where any user can run it."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield shutil.copy(build("churning.c", "-ldl"), folder)


def test_a_process_that_cannot_read_the_agent_gets_a_copy(start, anyones):
    user = needs("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups")
    hide = f"mount -t tmpfs none '{Path(package.__file__).parent}' && exec \"$@\""
    apart = needs("unshare", "--mount", "--net")
    target = start(*apart, "sh", "-c", hide, "sh", *user, anyones, ready=True, cwd="/")
    for _ in range(2):
        record(target.pid)
        assert_recorded()
    assert "memfd:pyprof-agent" in Path(f"/proc/{target.pid}/maps").read_text()
    assert_unharmed(target)


def test_a_process_in_another_pid_namespace(start, build):
    apart = needs("unshare", "--pid", "--fork", "--mount-proc")
    outer = start(*apart, build("churning.c", "-ldl"), ready=True)
    record(psutil.Process(outer.pid).children()[0].pid)
    assert_recorded()
    assert_unharmed(outer)


def test_a_stopped_process_is_refused_and_stays_stopped(start, build):
    target = start(build("churning.c", "-ldl"), "alone", ready=True)
    target.send_signal(signal.SIGSTOP)
    wait_until(lambda: state(target.pid) == "T")
    assert "SIGCONT" in record(target.pid, status=1)
    assert state(target.pid) == "T"
    target.send_signal(signal.SIGCONT)
    assert_unharmed(target)


def test_a_process_under_a_debugger_is_refused(start, build):
    tracer = start(*needs("strace", "-o", "/dev/null"), build("churning.c", "-ldl"), "alone", ready=True)
    assert f"traced by pid {tracer.pid}" in record(psutil.Process(tracer.pid).children()[0].pid, status=1)
    assert_unharmed(tracer)


@pytest.mark.parametrize(("flag", "cause"), [("-static", "statically"), ("-fsanitize=address", "sanitizer")])
def test_a_process_that_cannot_load_the_agent_is_refused_but_other_instruments_record(
    start, build, flag, cause
):
    target = start(build("churning.c", flag, "-ldl"), "alone", ready=True)
    assert cause in record(target.pid, status=1)
    assert cause in record(target.pid, "-activitymonitor")
    assert exported(BUNDLE)["processes"][0]["cpu_seconds"] > 0
    assert_unharmed(target)


def test_a_seccomp_filter_that_would_kill_is_seen_beforehand(start, build):
    confined, program = build("confined.c"), build("churning.c", "-ldl")
    memfd_create, swapon = (279, 224) if IS_ARM else (319, 167)
    doomed, spared = (start(confined, call, program, "alone", ready=True) for call in (memfd_create, swapon))
    said = record(doomed.pid, status=1)
    assert "seccomp filter" in said
    assert_unharmed(doomed)
    if "only root outside any filter" in said:
        pytest.skip("this user cannot read seccomp filters")
    assert "memfd_create" in said
    record(spared.pid)
    assert_recorded()
    assert_unharmed(spared)
