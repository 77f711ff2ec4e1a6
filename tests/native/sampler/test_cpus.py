"""perf's threads and rings follow the CPUs that the target uses, within one budget of locked memory."""

import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from support.puppets import BUNDLE, Puppet, finish, flags, needs, puppet_command, record
from support.running import PROGRAMS, count, exported, folded, wait_until
from support.waiters import warnings

pytestmark = pytest.mark.counts_samples

SPIN = """import time
def spin(end):
    while time.thread_time() < end: sum(range(10_000))
spin(time.thread_time() + 0.3)"""


@pytest.fixture
def cpus():
    if len(allowed := sorted(os.sched_getaffinity(0))) < 2:
        pytest.skip("this machine has one CPU")
    return allowed


def collectors(pid):
    names = (Path(f"/proc/{pid}/task/{thread.id}/comm") for thread in psutil.Process(pid).threads())
    return sum(name.read_text() == "collector\n" for name in names if name.exists())


def ring_bytes(pid):
    maps = psutil.Process(pid).memory_maps(grouped=False)
    return sum(each.size for each in maps if "perf_event" in each.path)


def assert_spin_was_sampled():
    assert count(folded(BUNDLE), "spin") * exported(BUNDLE)["sample_interval_seconds"] > 0.2


def test_threads_and_rings_follow_the_affinity(start, cpus):
    bound = needs("taskset", "-c", str(cpus[0]))
    recorder = record(start, "-timeprofiler", *flags("perf"), *puppet_command(), prefix=bound)
    puppet = Puppet(recorder)
    wait_until(lambda: collectors(recorder.pid))
    assert collectors(recorder.pid) == 1
    before = ring_bytes(recorder.pid)
    puppet.ask(f"os.sched_setaffinity(0, [{cpus[1]}])")
    wait_until(lambda: collectors(recorder.pid) == 2)
    assert ring_bytes(recorder.pid) > 1.5 * before
    puppet.ask(f"exec({SPIN!r}, {{}})")
    recorder.stdin.close()
    finish(recorder)
    assert_spin_was_sampled()


def test_a_program_that_starts_on_another_cpu_is_seen_whole(start, cpus):
    bound, moved = (needs("taskset", "-c", str(cpu)) for cpu in cpus[:2])
    finish(record(start, "-timeprofiler", *flags("perf"), *moved, sys.executable, "-c", SPIN, prefix=bound))
    assert_spin_was_sampled()
    assert not warnings()


def test_a_cpu_that_sys_leaves_out_is_sampled(start, cpus):
    Path("online").write_text(f"{cpus[0]}\n")
    mock = 'mount --bind online /sys/devices/system/cpu/online && exec "$@"'
    prefix = needs("unshare", "--mount", "sh", "-c", mock, "sh", "taskset", "-c", str(cpus[0]))
    moved = needs("taskset", "-c", str(cpus[1]))
    finish(record(start, "-timeprofiler", *flags("perf"), *moved, sys.executable, "-c", SPIN, prefix=prefix))
    assert_spin_was_sampled()


@pytest.mark.parametrize("limit_bytes", [64 << 10, 1 << 20])
def test_the_target_keeps_half_of_its_locked_memory(nobody, limit_bytes):
    program, prefix = nobody.home / "locks_for_io_uring", ["prlimit", f"--memlock={limit_bytes}"]
    subprocess.run(["gcc", PROGRAMS / "locks_for_io_uring.c", "-o", program], check=True)
    program.chmod(0o755)
    nobody = nobody.as_another(limit_bytes.bit_length())  # The kernel frees a ring some time after its end.
    if subprocess.check_output([*nobody.prefix, *prefix, program], text=True) != "0\n":
        pytest.skip("this machine has no io_uring for an ordinary user")
    nobody = nobody.as_another(limit_bytes.bit_length() + 1)
    assert nobody.pyprof("-timeprofiler", "-o", "out", program, prefix=prefix).stdout == "0\n"


def test_counters_and_samples_share_a_small_budget(nobody):
    small = ["prlimit", f"--memlock={len(os.sched_getaffinity(0)) * (256 << 10)}"]
    options = ["-timeprofiler", "-counters", "-o", "out", *flags("perf")]
    nobody.as_another(3).pyprof(*options, nobody.python, "-c", SPIN, prefix=small)
    assert_spin_was_sampled()
    assert exported(BUNDLE)["processes"][0]["counters"]["page-faults"] > 100
