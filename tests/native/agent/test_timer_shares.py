"""An ordinary user's shares are true, for work that the kernel's tick alone would misjudge."""

import json
import os
import platform
import shutil

import pytest

from pyprof.recording import access
from support.waiters import ran, under, warnings

pytestmark = pytest.mark.timed
CPU = str(min(os.sched_getaffinity(0)))


@pytest.fixture(autouse=True)
def needs_timer():
    if refusal := access.timer():
        pytest.skip(f"this machine has no timer trigger: {refusal.cause}")


@pytest.fixture
def user_time_alone():
    if access.setting("kernel.perf_event_paranoid") != 2:
        pytest.skip("kernel.perf_event_paranoid is not 2, which allows user-level events alone")


@pytest.fixture
def on_a_busy_cpu(start):
    """What to put before a command. Its rivals have sessions of their own, as other users' work has."""
    for _ in range(2):
        start("taskset", "-c", CPU, "sh", "-c", "while :; do :; done")
    return "taskset", "-c", CPU


def told_by(nobody, program, *arguments, before=(), deny=None):
    command = [*before, nobody.python, "-S", nobody.home / "programs" / program, *arguments]
    return json.loads(nobody.pyprof("-o", "out", *command, deny=deny).stdout)


def seconds_of(name):
    return ran(f"stack IN ({under(name)})")


def early_share():
    return seconds_of("early") / (seconds_of("early") + seconds_of("late"))


def test_work_in_step_with_the_tick_has_its_share_where_perf_events_see_user_time(nobody, user_time_alone):
    told = told_by(nobody, "in_step_with_tick.py", access.tick_ns())
    # The timer alone is off by 25 points or more. On a busy machine it replaces a quarter of perf's samples.
    assert early_share() == pytest.approx(told, abs=0.15)


def test_ptrace_takes_over_work_in_step_with_the_tick_where_perf_events_are_denied(nobody):
    told = told_by(nobody, "in_step_with_tick.py", access.tick_ns(), deny="perf_event_open")
    assert "keeps step with the kernel's tick" in warnings()["no-timer"]
    assert early_share() == pytest.approx(told, abs=0.15)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="this machine is not x86-64")
def test_ptrace_takes_it_over_in_native_code_too(nobody, build):
    nobody.pyprof("-o", "out", shutil.copy(build("in_step_with_tick.c"), "."), deny="perf_event_open")
    assert "keeps step with the kernel's tick" in warnings()["no-timer"]
    assert early_share() == pytest.approx(0.25, abs=0.15)


def test_ptrace_takes_it_over_on_a_busy_cpu_too(nobody, on_a_busy_cpu):
    told_by(nobody, "kernel_in_step.py", access.tick_ns(), 0.3, before=on_a_busy_cpu, deny="perf_event_open")
    assert "keeps step with the kernel's tick" in warnings()["no-timer"]
    assert seconds_of("reads") > 0.1  # of half a second, in which no tick falls


def test_kernel_time_in_which_every_tick_falls_is_not_overstated(nobody, user_time_alone):
    told = told_by(nobody, "kernel_in_step.py", access.tick_ns(), 0.875)
    # By the ticks, it would have 2 s for its half.
    assert seconds_of("reads") == pytest.approx(told["reads"], abs=0.35)


def test_kernel_time_in_which_no_tick_falls_goes_to_no_other_function(nobody, user_time_alone):
    told = told_by(nobody, "kernel_in_step.py", access.tick_ns(), 0.3)
    assert seconds_of("computes") < told["computes"] + 0.2
    assert seconds_of("[not sampled: kernel]") > 0.6 * told["reads"]
    assert "in the kernel between two ticks" in warnings()["unsampled-time"]


@pytest.mark.parametrize("deny", [None, "perf_event_open"])
def test_work_between_the_ticks_of_a_busy_cpu_is_sampled(nobody, deny):
    told = told_by(nobody, "between_ticks.py", deny=deny)
    assert "no-timer" not in warnings()
    # If its turns all began at a tick, it would be about 65%. perf events miss about 6%, in switches.
    assert seconds_of("work") > (0.9 if deny else 0.85) * told


@pytest.mark.parametrize("deny", [None, "perf_event_open"])
def test_short_threads_on_a_busy_cpu_are_sampled(nobody, on_a_busy_cpu, deny):
    told = told_by(nobody, "brief_threads.py", before=on_a_busy_cpu, deny=deny)
    assert "no-timer" not in warnings()
    # If each began at a tick, they would have a sixth of that.
    assert seconds_of("brief") == pytest.approx(told, rel=0.3)


COUNTS_WAKERS = """
import glob, os, threading, time
while time.process_time() < 0.7:
    thread = threading.Thread(target=sum, args=[range(30_000)]); thread.start(); thread.join()
print(sum(open(path).read() == "dither\\n" for path in glob.glob(f"/proc/{os.getppid()}/task/*/comm")))
"""


def test_the_threads_that_wake_on_a_busy_cpu_leave_the_program_its_limit(nobody, on_a_busy_cpu):
    if os.geteuid():
        pytest.skip("only root can be a user who has no other processes")
    command = [*on_a_busy_cpu, nobody.python, "-S", "-c", COUNTS_WAKERS]
    done = nobody.as_another(50).pyprof("-o", "out", *command, prefix=["prlimit", "--nproc=160"])
    assert 0 < int(done.stdout) <= 160 / 16


BRIEF_PROCESSES = """
import os, resource, time
for _ in range(300):
    if not os.fork():
        while time.process_time() < 0.003: pass
        os._exit(0)
    os.wait()
print(time.process_time() + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]))
"""


def test_the_rows_of_brief_processes_are_no_more_than_their_time(nobody, user_time_alone):
    told = float(nobody.pyprof("-o", "out", nobody.python, "-S", "-c", BRIEF_PROCESSES).stdout)
    # If no tick stood for other processes, it would be 1.1.
    assert 0.9 * told < ran("1") < 1.05 * told
