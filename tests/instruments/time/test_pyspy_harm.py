"""The py-spy sampler leaves its target as it was, and says why when it cannot sample."""

import contextlib
import ctypes
import os
import select
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from support.interpreters import python
from support.pyspy import WORKLOAD, Recorder, release
from support.running import PROGRAMS, wait_until

HOST = [sys.executable, PROGRAMS / "pyspy_host.py"]
PTRACE_SEIZE = 0x4206


@pytest.fixture
def echoing(start):
    """A busy target that answers a signal with a line."""

    def echoing(number=signal.SIGUSR1):
        process = start(python("3.9"), WORKLOAD, "echoing", int(number), ready=True)
        release(process)
        assert process.stdout.readline() == "listening\n"
        return process

    return echoing


@pytest.fixture
def recording():
    recorders = []

    def recording(process, has_sampled=True):
        recorders.append(Recorder(process.pid))
        recorders[-1].until(lambda: recorders[-1].samples or not has_sampled)
        return recorders[-1]

    yield recording
    for recorder in recorders:
        recorder.finish()


def has_output(process, seconds=0):
    return bool(select.select([process.stdout], [], [], seconds)[0])


def is_gone(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_py_spy_dies_with_its_host_and_the_target_runs_on(start, echoing, tmp_path, number):
    target = echoing()
    environment = {**os.environ, "TMPDIR": str(tmp_path), "PATH": ""}
    host = start("/usr/bin/env", "--default-signal", *HOST, target.pid, ready=True, env=environment)
    spies = wait_until(psutil.Process(host.pid).children)
    assert all(os.getsid(spy.pid) != host.pid for spy in spies if spy.name() == "py-spy")
    for spy in spies:
        with contextlib.suppress(psutil.NoSuchProcess):
            spy.suspend()  # so that it cannot reach the end of its segment by itself
    os.killpg(host.pid, number)
    host.wait()
    wait_until(lambda: all(map(is_gone, spies)))
    target.send_signal(signal.SIGUSR1)
    assert target.stdout.readline() == "caught\n"
    assert not list(tmp_path.iterdir())


def test_a_stop_holds_and_sampling_resumes_after_it(echoing, recording):
    target = echoing()
    recorder = recording(target)
    state = psutil.Process(target.pid)
    for _ in range(2):
        target.send_signal(signal.SIGSTOP)
        recorder.until(lambda: state.status() == psutil.STATUS_STOPPED)
        target.send_signal(signal.SIGUSR1)
        drains = iter(range(4, -1, -1))
        recorder.until(lambda drains=drains: not next(drains))
        assert not has_output(target)

        target.send_signal(signal.SIGCONT)
        recorder.until(lambda: has_output(target))
        assert target.stdout.readline() == "caught\n"
        recorder.samples.clear()
        recorder.until(lambda: recorder.under("heavy"))


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGRTMIN + 1])
def test_signals_and_the_exit_status_are_not_swallowed(echoing, recording, number):
    target = echoing(number)
    recorder = recording(target)
    assert recorder.sampler.nonblocking == (number != signal.SIGUSR1)
    for _ in range(5000):
        target.send_signal(number)
        if not has_output(target, 0.1):
            recorder.until(lambda: has_output(target))
        assert target.stdout.readline() == "caught\n"
    target.terminate()
    recorder.until(lambda: recorder.sampler.done)
    assert target.wait() == 7
    assert recorder.sampler.failure is None


@pytest.mark.parametrize("has_sampled", [True, False])
def test_a_py_spy_that_hangs_is_ended_and_the_target_goes_on(echoing, recording, has_sampled):
    target = echoing()
    recorder = recording(target, has_sampled)
    children = psutil.Process().children
    spies = wait_until(lambda: [child for child in children() if f"--pid={target.pid}" in child.cmdline()])
    for spy in spies:
        spy.suspend()
    recorder.until(lambda: all(map(is_gone, spies)))
    target.send_signal(signal.SIGUSR1)
    recorder.until(lambda: has_output(target))
    assert target.stdout.readline() == "caught\n"


def test_finish_leaves_no_process_and_no_descriptor(echoing):
    target = echoing()
    me = psutil.Process()
    before = me.num_fds(), me.children()
    recorder = Recorder(target.pid, idle=True)
    recorder.until(lambda: recorder.samples)
    recorder.finish()
    assert (me.num_fds(), me.children()) == before


@pytest.mark.parametrize("reaped", [False, True])
def test_a_process_that_ends_at_once_is_no_failure(start, reaped):
    process = start(python("2.7"), "-S", "-c", "pass")
    if reaped:
        process.wait()
    recorder = Recorder(process.pid)
    recorder.until(lambda: recorder.sampler.done)
    assert recorder.sampler.failure is None


def test_a_process_under_a_debugger(start):
    target = start(python("3.9"), WORKLOAD, "busy", 1, ready=True)
    assert ctypes.CDLL(None).ptrace(PTRACE_SEIZE, target.pid, None, None) == 0
    recorder = Recorder(target.pid)
    recorder.until(lambda: recorder.sampler.done)
    assert f"already traced by process {os.getpid()}: detach" in recorder.sampler.failure


def test_root_without_the_capability_is_not_told_to_use_sudo(start):
    if os.geteuid() != 0 or not shutil.which("setpriv"):
        pytest.skip("dropping a capability takes root and setpriv")
    target = start(python("3.9"), WORKLOAD, "busy", 1, ready=True)
    command = ["setpriv", "--bounding-set=-sys_ptrace", "--inh-caps=-sys_ptrace", *HOST, str(target.pid)]
    message = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "CAP_SYS_PTRACE" in message and "sudo" not in message


def test_a_process_with_no_python(start):
    target = start("sh", "-c", "echo; read line", ready=True)
    me = psutil.Process()
    before = set(me.children())
    recorder = Recorder(target.pid)
    [first] = set(me.children()) - before
    recorder.until(lambda: not first.is_running())
    assert not recorder.sampler.done
    recorder.finish()
    assert "found no Python interpreter" in recorder.sampler.failure
    assert recorder.dropped == 0
