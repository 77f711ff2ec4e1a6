"""A process's rows add up to its CPU time, and what has no stack is a marker that says why."""

import gzip
import json
import os
import signal
import sys

import pytest

from pyprof.recording import access
from support.puppets import BUNDLE, TRIGGERS, WAYS, Puppet, await_samples, finish, flags, record, rows
from support.running import count, exported, folded, pyprof
from support.stacks import Recorded, shares_of

FULL, KERNEL = "[dropped: buffer full]", "[not sampled: kernel]"

HALF_IN_KERNEL = """
import json, os, threading, time
def in_kernel():
    random = os.open("/dev/urandom", os.O_RDONLY)
    while time.thread_time() < 0.4:
        os.read(random, 100_000)
def in_python():
    began = time.thread_time()
    while time.thread_time() < began + 0.4:
        for _ in range(50_000):
            pass
thread = threading.Thread(target=in_kernel)
thread.start()
thread.join()
in_python()
print(json.dumps({"tid": thread.native_id, "seconds": time.process_time()}))
"""


def seconds(stacks, document, *wanted):
    return (count(stacks, *wanted) if wanted else stacks.total()) * document["sample_interval_seconds"]


@pytest.mark.parametrize("way", WAYS)
def test_rows_add_up_to_the_cpu_time(way):
    recorded = Recorded(*flags(way), sys.executable, "-S", "-c", HALF_IN_KERNEL)
    # The program's own figure lacks its exit.
    assert seconds(recorded.stacks, recorded.document) == pytest.approx(recorded.told["seconds"], rel=0.03)
    on_rows = seconds(recorded.stacks, recorded.document)
    assert on_rows == pytest.approx(recorded.process["cpu_seconds"], rel=0.02)
    assert recorded.process["samples"] == recorded.stacks.total()


@pytest.mark.counts_samples
@pytest.mark.parametrize(
    ("trigger", "kind"), [*((each, "threads") for each in TRIGGERS), ("perf", "processes")]
)
def test_what_is_shorter_than_an_interval_gets_its_share(trigger, kind, build):
    recorded = Recorded(*flags(trigger), build("short_lived.c"), kind)
    counts = {name: recorded.count(name) for name in recorded.told}
    # Without extra samples, brief has a few points.
    assert shares_of(counts) == pytest.approx(shares_of(recorded.told), abs=0.08)
    cpu_seconds = sum(process["cpu_seconds"] for process in recorded.document["processes"])
    assert seconds(recorded.stacks, recorded.document) == pytest.approx(cpu_seconds, rel=0.02)


@pytest.mark.counts_samples
def test_kernel_time_that_cannot_be_sampled_is_on_its_threads_row(nobody):
    if access.setting("kernel.perf_event_paranoid") != 2:
        pytest.skip("kernel.perf_event_paranoid is not 2, which allows user-level events alone")
    done = nobody.pyprof("-timeprofiler", *flags("perf"), "-o", "out", nobody.python, "-c", HALF_IN_KERNEL)
    stacks, document = folded(BUNDLE), exported(BUNDLE)
    assert seconds(stacks, document, KERNEL) == pytest.approx(0.4, abs=0.05)
    assert document["processes"][0]["samples_without_stack"][KERNEL] == count(stacks, KERNEL)
    assert document["processes"][0]["dropped_samples"] < 0.2 * stacks.total()
    in_thread = folded(BUNDLE, "--thread", json.loads(done.stdout)["tid"])
    assert seconds(in_thread, document, KERNEL) == pytest.approx(0.4, abs=0.05)


IN_TURNS = """
import json, random, time
def brief(rounds):
    for _ in range(rounds): pass
def long(rounds):
    for _ in range(3 * rounds): pass
spent = {"brief": 0, "long": 0}
while sum(spent.values()) < 0.8:
    for function in brief, long:
        began = time.thread_time()
        function(random.randrange(50_000, 150_000))
        spent[function.__name__] += time.thread_time() - began
print(json.dumps(spent))
"""


@pytest.mark.timed
def test_a_sample_stands_for_those_that_a_busy_cpu_made_late(nobody, start):
    if access.setting("kernel.perf_event_paranoid") != 2:
        pytest.skip("kernel.perf_event_paranoid is not 2, which allows user-level events alone")
    on_one_cpu = ["taskset", "-c", str(min(os.sched_getaffinity(0)))]
    for _ in range(3):
        start(*on_one_cpu, "sh", "-c", "while :; do :; done")
    program = [*on_one_cpu, nobody.python, "-S", "-c", IN_TURNS]
    spent = json.loads(nobody.pyprof("-timeprofiler", *flags("perf"), "-o", "out", *program).stdout)
    stacks, document = folded(BUNDLE), exported(BUNDLE)
    [process] = document["processes"]
    [made_up] = rows("SELECT count(*) - count(DISTINCT time_ns) AS samples FROM samples")
    # Up to a fifth are late here, and only the rare long run of those is dropped.
    assert process["dropped_samples"] <= made_up.samples + 0.1 * stacks.total()
    assert seconds(stacks, document) == pytest.approx(process["cpu_seconds"], rel=0.03)
    # Of 800 samples a share varies by 0.02.
    counts = {name: count(stacks, name) for name in spent}
    assert shares_of(counts) == pytest.approx(shares_of(spent), abs=0.12)


def test_samples_lost_to_a_full_buffer_are_in_every_view(start):
    program = (
        "import sys, time\n"
        "def spin(seconds):\n"
        "    until = time.thread_time() + seconds\n"
        "    while time.thread_time() < until: sum(range(10_000))\n"
        "print('= 0', flush=True)\n"
        "for line in sys.stdin: spin(float(line)); print('=', time.monotonic_ns(), flush=True)"
    )
    recorder = record(start, "-timeprofiler", "-I", "250us", *flags("perf"), sys.executable, "-c", program)
    puppet = Puppet(recorder)
    puppet.tell(0.3)
    await_samples()
    stopped_ns = puppet.answer()
    recorder.send_signal(signal.SIGSTOP)
    try:
        puppet.ask(0.6)
    finally:
        recorder.send_signal(signal.SIGCONT)
    recorder.stdin.close()
    finish(recorder)

    stacks, document = folded(BUNDLE), exported(BUNDLE)
    [process] = document["processes"]
    assert seconds(stacks, document) == pytest.approx(process["cpu_seconds"], rel=0.02)
    assert 0.45 < seconds(stacks, document, FULL) < 0.75
    assert process["dropped_by_reason"]["overflow"] == count(stacks, FULL)
    [warning] = document["warnings"]
    assert "a buffer was full" in warning
    stopped_ms = (stopped_ns - rows("SELECT origin_ns + start_ns ns FROM recording")[0].ns) // 10**6
    assert count(folded(BUNDLE, "--from", f"{stopped_ms}ms"), FULL) > 0.5 * count(stacks, FULL)

    for format in ("speedscope", "svg", "chrome", "pprof"):
        pyprof("export", BUNDLE, "--format", format, "-o", "exported")
        with (gzip.open if format == "pprof" else open)("exported", "rb") as file:
            assert FULL.encode() in file.read(), format
    for view in (
        ["--summary=0", BUNDLE],
        ["summary", BUNDLE],
        ["grind", BUNDLE, "--mode=sample", "--aggregation-level=function"],
        ["query", BUNDLE, "SELECT * FROM named_samples"],
    ):
        assert FULL in pyprof(*view).stdout, view
