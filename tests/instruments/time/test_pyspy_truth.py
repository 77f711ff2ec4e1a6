"""The py-spy sampler's answers, against each workload's own clock."""

import os
import subprocess
import sys
import time

import psutil
import pytest

from pyprof.bundle.model import Kind
from pyprof.instruments.time.record.pyspy.cpu_accounting import CpuAccounting
from pyprof.instruments.time.record.pyspy.speedscope import Track
from pyprof.instruments.time.record.pyspy.target import Reading, Target, ThreadReading
from support.interpreters import python
from support.pyspy import WORKLOAD, Recorder, record, release

# No sample is taken while py-spy starts, a few hundredths of a second for each segment, and more on a
# loaded machine. Once a process is reaped its CPU time is unknown, so its last 0.1 s is not thinned.
CPU_TOLERANCE = 0.25


@pytest.fixture
def workload(start):
    return lambda version, *scenario: start(python(version), WORKLOAD, *scenario, ready=True)


@pytest.mark.parametrize("version", ["2.7", "3.10", "3.13", "3.14t", "system"])
def test_stacks_have_full_paths_lines_and_threads(workload, version):
    process = workload(version, "busy", 1000)
    recorder = Recorder(process.pid)
    release(process)
    recorder.until(lambda: recorder.under("heavy"))
    recorder.finish()

    sample = recorder.under("heavy")[0]
    source = WORKLOAD.read_text().splitlines()
    assert [frame.function.name for frame in sample.frames[:3]] == ["<module>", "busy", "heavy"]
    assert {(f.function.kind, f.function.file) for f in sample.frames} == {(Kind.PYTHON, str(WORKLOAD))}
    assert source[sample.frames[1].line - 1].strip() == "heavy(0.015)"
    assert sample.tid == process.pid
    assert recorder.sampler.failure is None


def test_shares_and_total_follow_the_cpu_clock(workload):
    recorder, notes = record(workload("3.9", "busy", 3))
    heavy, light = recorder.seconds("heavy"), recorder.seconds("light")
    # The standard error of a quarter of 3,000 samples is 0.8 points.
    assert light / (heavy + light) == pytest.approx(notes["light"] / sum(notes.values()), abs=0.03)
    assert heavy + light == pytest.approx(sum(notes.values()), rel=CPU_TOLERANCE)
    # Each of py-spy's stops wakes it. On a loaded machine some take long enough to pass for work.
    assert recorder.seconds("sleeper") < 0.01 * (heavy + light)


@pytest.mark.timed
@pytest.mark.parametrize("nonblocking", [False, True])
def test_sleep_between_work_is_charged_to_nobody(workload, nonblocking):
    process = workload("3.8", "napping", 2)
    recorder, notes = record(process, nonblocking=nonblocking)
    assert recorder.seconds("heavy") == pytest.approx(notes["heavy"], rel=CPU_TOLERANCE)
    assert recorder.seconds("nap") + recorder.seconds("sleeper") < 0.03 * notes["heavy"]
    assert {(sample.tid, sample.thread_name) for sample in recorder.under("heavy")} == {
        (process.pid, "MainThread")
    }
    assert all(sample.running for sample in recorder.samples)


def test_time_after_the_last_reading_counts_only_as_far_as_the_process_ran(start):
    process = start(sys.executable, "-S", "-c", "print(flush=True); input()", ready=True)
    target = Target(process.pid)
    reading = target.read()
    release(process)
    os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
    accounting = CpuAccounting([reading], target.final_cpu_ns())
    used_ns = sum(psutil.Process(process.pid).cpu_times()[:2]) * 1e9 - reading.cpu_ns
    assert accounting.unseen_ns(reading.time_ns + 10**10) == pytest.approx(used_ns, abs=2e7)  # Two ticks.


def test_a_thread_that_waits_for_the_gil_is_not_counted(workload):
    recorder, notes = record(workload("2.7", "contending", 1.5))
    total = recorder.seconds("heavy") + recorder.seconds("light")
    assert total == pytest.approx(sum(notes.values()), rel=CPU_TOLERANCE)
    assert len({sample.tid for sample in recorder.under("burn")}) == 2


def test_native_work_outside_the_gil_is_found(workload):
    recorder, notes = record(workload("3.10", "hashing", 2))
    # The trials that look for the GIL's holder miss it: up to half a second here.
    assert 0.6 < recorder.seconds("outside_gil") / notes["outside_gil"] < 1.1


def test_times_tell_work_from_the_sleep_between(workload):
    origin_ns = time.monotonic_ns()
    recorder, notes = record(workload("3.7", "phases", 0.5), clock_origin_ns=origin_ns)

    def times_s(name):
        return sorted((sample.time_ns + origin_ns) / 1e9 for sample in recorder.under(name))

    # Times are placed by readings a tenth of a second apart. Where a segment spans the sleep, the few
    # samples next to it may fall on its other side.
    before, after = times_s("heavy"), times_s("light")
    assert origin_ns / 1e9 < before[0] and before[len(before) * 8 // 10] < notes["nap_start"] + 0.1
    assert notes["nap_end"] - 0.1 < after[len(after) * 2 // 10] and after[-1] < time.monotonic()


def test_idle_adds_the_waits_and_keeps_them_apart(workload):
    process = workload("3.9", "napping", 2)
    began = time.monotonic()
    recorder, notes = record(process, idle=True)
    wall_s = time.monotonic() - began
    assert recorder.seconds("heavy") == pytest.approx(notes["heavy"], rel=CPU_TOLERANCE)
    assert recorder.seconds("sleeper") < 0.005
    assert recorder.seconds("nap", running=False) > 0.5  # of a second, less the gaps
    assert 0.6 < recorder.seconds("sleeper", running=False) / wall_s < 1.1
    assert 0.6 < (recorder.seconds("napping") + recorder.seconds("napping", running=False)) / wall_s < 1.1
    assert {sample.tid for sample in recorder.under("nap", running=False)} == {process.pid}


def test_an_interval_longer_than_a_tick_of_py_spy(workload):
    recorder, _ = record(workload("3.9", "busy", 1), interval_ns=3600 * 10**9)
    assert len(recorder.samples) <= 1
    assert recorder.sampler.failure is None


def test_an_interval_shorter_than_py_spy_can_keep_shows_as_missing_time(workload):
    recorder, notes = record(workload("3.9", "busy", 0.4), interval_ns=10_000)
    assert 0 < recorder.seconds("burn") < 0.1 * sum(notes.values())


def test_odd_names_survive(workload):
    names = ["a;b \"c\" 'd'\ne (f:1)", "café", "関数", "🔥"]
    recorder, _ = record(workload("3.10", "named", 0.25, *names))
    for name in names:
        assert f"/{name}.py" in {sample.frames[3].function.file for sample in recorder.under(name)}
    # A thread that reuses the stack of one that has ended keeps that one's name, within a segment.
    assert set() < {sample.thread_name for sample in recorder.under("burn")} <= set(names)


@pytest.mark.parametrize("head_start_s", [0, 0.05])
def test_a_stack_too_deep_for_py_spy_is_dropped_and_not_cut(workload, head_start_s):
    process = workload("3.9", "deep", 0.7)
    if head_start_s:
        release(process)
        time.sleep(head_start_s)
    recorder, notes = record(process)
    assert not recorder.under("heavy")
    assert recorder.dropped * recorder.interval_s > 0.5 * notes["heavy"]
    assert recorder.sampler.failure is None


def test_it_follows_exec_from_a_shell_to_one_python_and_another(start):
    second = [python("3.9"), WORKLOAD, "busy", 1000]
    command = [python("2.7"), WORKLOAD, "replaced", 0.5, *second]
    process = start("sh", "-c", 'echo; read line; exec "$@"', "sh", *command, ready=True)
    recorder = Recorder(process.pid)
    for _ in range(3):
        release(process)
    recorder.until(lambda: recorder.under("busy"))
    recorder.finish()
    assert recorder.under("replaced")
    assert recorder.sampler.failure is None


@pytest.mark.parametrize("version", ["3.9", "3.12"])
def test_a_target_in_other_namespaces(start, version):
    unshare = ["unshare", "--pid", "--fork", "--mount-proc"]
    if subprocess.run([*unshare, sys.executable, "-V"], capture_output=True).returncode:
        pytest.skip("this user cannot make a PID namespace")
    process = start(*unshare, python(version), WORKLOAD, "busy", 1.4, ready=True)
    [inner] = psutil.Process(process.pid).children()
    recorder, _ = record(process, pid=inner.pid)
    assert {sample.tid for sample in recorder.under("heavy")} == {inner.pid}
    assert recorder.seconds("sleeper") < 0.005


def test_a_thread_keeps_its_id_when_the_last_reading_catches_it_exiting():
    def reading(inner_tid, robust_list):
        thread = ThreadReading(1, 1, 1, False, inner_tid, robust_list)
        return Reading(0, 0, {500: thread}, False, 0, True, False, b"")

    ledger = CpuAccounting([reading(1, 0x7000 + 736), reading(0, 0)])
    assert ledger.tid(Track(None, 0x7000, "", [])) == ledger.tid(Track(1, None, "", [])) == 500
