"""The activity monitor's figures, against what the workload reads from the kernel about itself."""

import re
import signal
from pathlib import Path

import pytest
from pytest import approx

from support.puppets import (
    BUNDLE,
    TRIGGERS,
    Puppet,
    attach,
    finish,
    flags,
    processes,
    puppet_command,
    record,
    rows,
)
from support.running import exported, pyprof, wait_until

MIB = 1 << 20
EXIT_SECONDS = 0.03
"""A process uses a little more CPU time after it has read its own: it prints, and its memory is torn down."""
RSS_BYTES = 2 * MIB
"""The kernel adds up resident pages in batches, per CPU."""


def await_poll(puppet, condition):
    query = f"SELECT 1 FROM activity JOIN recording WHERE {condition} AND origin_ns + time_ns > {{}}"
    now_ns = puppet.ask("time.monotonic_ns()")
    wait_until(lambda: rows(query.format(now_ns)))


def end(puppet):
    """Returns its last figures."""
    puppet.tell("answer(figures()), os._exit(0)")
    return puppet.answer()


@pytest.mark.timed
@pytest.mark.parametrize("way", TRIGGERS)
def test_a_launched_programs_figures_are_its_own(start, way):
    puppet = Puppet(record(start, "-activitymonitor", *flags(way), *puppet_command()))
    puppet.ask("[in_thread(signal.pause) for _ in range(4)], [os.dup(0) for _ in range(20)], hold(50)")
    await_poll(puppet, "pss_bytes")
    puppet.ask("[time.sleep(0.001) for _ in range(100)], spin(0.2), copy(30), hold(40)")
    puppet.ask("kept.clear()")  # At its exit it could not count the preemptions while this memory is freed.
    own = end(puppet)
    finish(puppet.process)
    [seen] = exported(BUNDLE)["processes"]
    assert own["cpu"] <= seen["cpu_seconds"] <= own["cpu"] + EXIT_SECONDS
    assert seen["user_seconds"] + seen["system_seconds"] == approx(
        seen["cpu_seconds"], abs=0.02
    )  # Two ticks.
    assert seen["peak_rss_bytes"] == approx(own["VmHWM"], abs=RSS_BYTES)
    assert 50 * MIB < seen["peak_private_bytes"] <= seen["peak_pss_bytes"] <= seen["peak_rss_bytes"]
    assert seen["peak_threads"] == 5
    assert seen["peak_descriptors"] in (23, 24, 25)  # It opens two files at times.
    assert seen["read_bytes"] == approx(own["rchar"], abs=4096)
    assert seen["written_bytes"] == approx(own["wchar"], abs=4096)
    assert seen["voluntary_switches"] == approx(own["waits"], abs=20)  # Its threads exit.
    assert seen["involuntary_switches"] == approx(own["preemptions"], abs=20)


def test_switches_of_threads_that_no_poll_saw_are_counted(start):
    puppet = Puppet(record(start, "-activitymonitor", "-I", "5s", *puppet_command()))
    wait_until(lambda: rows("SELECT 1 FROM activity"))
    puppet.ask("kept.append(threading.Thread(target=lambda: [time.sleep(0.001) for _ in range(200)]))")
    puppet.ask("kept[0].start(), kept[0].join()")
    own = end(puppet)
    finish(puppet.process)
    assert own["waits"] > 150
    assert exported(BUNDLE)["processes"][0]["voluntary_switches"] == approx(own["waits"], abs=20)


@pytest.mark.timed
@pytest.mark.parametrize("way", TRIGGERS)
@pytest.mark.parametrize("depth", [0, 2])
def test_a_process_that_ends_between_two_polls_has_its_cpu_time_and_peak(build, way, depth):
    command = ["sh", "-c", '"$@"; exit', "sh"] * depth + [build("brief.c"), 64, 60]
    done = pyprof("-activitymonitor", "-I", "5s", *flags(way), "-o", "out", *command)
    pid, cpu_seconds, peak_bytes = map(float, done.stdout.split())
    seen = processes()[pid]
    assert seen.peak_rss_bytes == approx(peak_bytes, abs=RSS_BYTES)
    # Without perf events, the last reading is from up to one round of 10 ms and one scheduler tick before.
    assert seen.cpu_ns / 1e9 == approx(cpu_seconds, abs=0.005 if way == "perf" or not depth else 0.02)


def test_a_parent_is_not_charged_with_its_childs_cpu_time_or_peak(build):
    pyprof("-activitymonitor", "-o", "out", "sh", "-c", f"'{build('brief.c')}' 64 100; exit")
    shell, child = processes().values()
    assert shell.cpu_ns < 30e6 < child.cpu_ns
    assert shell.peak_rss_bytes < 10 * MIB < child.peak_rss_bytes


@pytest.mark.parametrize("way", TRIGGERS)
def test_a_child_is_not_charged_with_the_memory_it_had_before_exec(start, way):
    puppet = Puppet(record(start, "-activitymonitor", *flags(way), *puppet_command()))
    puppet.ask("hold(100), subprocess.call(['sleep', '0.1'])")
    puppet.ask("os.waitpid(fork(lambda: (spin(0.05), os.execlp('sleep', 'sleep', '0.1'))), 0)")
    own = end(puppet)
    finish(puppet.process)
    parent, *children = processes().values()
    assert parent.peak_rss_bytes == approx(own["VmHWM"], abs=RSS_BYTES)
    assert [child.peak_rss_bytes < 10 * MIB for child in children] == [True, True]


def test_a_tiny_program_is_not_charged_with_pyprofs_memory(build):
    done = pyprof("-activitymonitor", "-o", "out", build("brief.c"), 0, 0)
    pid, _, peak_bytes = map(float, done.stdout.split())
    assert processes()[pid].peak_rss_bytes == approx(peak_bytes, abs=RSS_BYTES)


@pytest.mark.parametrize("way", TRIGGERS)
def test_attaching_counts_from_the_start_of_the_recording(start, way):
    puppet = Puppet(start(*puppet_command()))
    before = puppet.ask("(spin(0.3), copy(50), hold(150), kept.clear(), figures())[-1]")
    recorder = attach(start, puppet.pid, "-activitymonitor", *flags(way))
    after = puppet.ask("(spin(0.2), copy(10), hold(30), figures())[-1]")
    recorder.send_signal(signal.SIGINT)
    finish(recorder)
    [seen] = exported(BUNDLE)["processes"]
    assert seen["cpu_seconds"] == approx(after["cpu"] - before["cpu"], abs=0.01)
    assert seen["peak_rss_bytes"] == approx(after["VmRSS"], abs=RSS_BYTES)
    assert seen["written_bytes"] == approx(10 * MIB, abs=4096)


def test_attaching_counts_what_happens_before_the_first_poll(start):
    puppet = Puppet(start(*puppet_command()))
    recorder = record(start, "-activitymonitor", "-a", puppet.pid)
    assert "recording" in recorder.stderr.readline()
    puppet.ask("copy(2)")
    recorder.send_signal(signal.SIGINT)
    finish(recorder)
    assert exported(BUNDLE)["processes"][0]["written_bytes"] == approx(2 * MIB, abs=4096)


def test_memory_that_workers_share_counts_once(start):
    puppet = Puppet(record(start, "-activitymonitor", *puppet_command()))
    puppet.ask("hold(100), [fork() for _ in range(4)]")
    await_poll(puppet, "process = 4 AND pss_bytes")
    end(puppet)
    said = finish(puppet.process)
    recorded = exported(BUNDLE)
    assert [process["peak_rss_bytes"] > 100 * MIB for process in recorded["processes"]] == [True] * 5
    assert 100 * MIB < recorded["peak_pss_bytes"] < 125 * MIB  # Five interpreters add a few MiB each.
    assert re.search(r"peak memory 1[012]\d MiB", said)


def test_a_peak_between_polls_is_not_reported_as_what_the_polls_saw(start):
    puppet = Puppet(record(start, "-activitymonitor", "-I", "60s", *puppet_command()))
    wait_until(lambda: rows("SELECT 1 FROM activity"))
    puppet.ask("subprocess.call(['sleep', '0.05']), hold(100), spin(0.05), kept.clear()")
    end(puppet)
    assert re.search(r"largest peak RSS 1[01]\d MiB", finish(puppet.process))
    assert "were not read at the peak" in Path("pyprof_0.summary").read_text()


@pytest.mark.timed
def test_polls_keep_to_a_longer_interval():
    pyprof("-activitymonitor", "-T", 1, "-I", "400ms", "-o", "out", "sleep", 60)
    assert 2 <= len(rows("SELECT 1 FROM activity")) <= 4  # At the start, twice more at most, and at the end.


@pytest.mark.parametrize("sampled", [False, True])
def test_the_summary_says_when_sampling_added_switches(start, sampled):
    puppet = Puppet(record(start, "-activitymonitor", *["-timeprofiler"] * sampled, *puppet_command()))
    puppet.ask("spin(0.1)")
    end(puppet)
    finish(puppet.process)
    assert ("Sampling causes some" in Path("pyprof_0.summary").read_text()) == sampled


def test_the_summary_says_when_io_includes_childrens():
    pyprof("-activitymonitor", "sh", "-c", "(head -c 5M /dev/zero; exec sleep 0.1) > /dev/null; exit")
    summary = Path("pyprof_0.summary").read_text()
    assert "wrote 5.00 MiB" in summary
    assert "I/O includes that of the children" in summary
