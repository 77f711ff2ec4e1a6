"""--fail-above: what it refuses to judge, what is exact, and noise that several runs measure."""

import random
import subprocess
import sys
from pathlib import Path

import pytest

from pyprof.analysis.speed import Timed, at_equal_speed
from pyprof.instruments.catalog import open_bundle
from support.bundles import building, py
from support.running import PROGRAMS, flat, pyprof

WORK = "import sys\ndef step(): pass\nfor _ in range(int(sys.argv[1])): step()\n"


def gate(*words, status):
    done = pyprof("compare", *words, "--fail-above", 5, status=status)
    return flat(done.stdout + done.stderr)


def side(name, *runs, probes_ns=()):
    """Each run has the milliseconds of parse, layout, paint, and a generator expression in layout."""
    for number, times_ms in enumerate(runs):
        with building(name=f"{name}{number}") as builder:
            builder.process(0, cpu_ns=sum(times_ms) * 10**6)
            builder.writer.add("speeds", [("probe", each) for each in probes_ns[number : number + 1]])
            names = "parse", "layout", "paint", "layout.<locals>.<genexpr>"
            for function, count in zip(names, times_ms, strict=False):
                builder.sample(count, py("main"), py(function))
    return f"{name}*.dtps"


def at_speeds(times_ms, *factors):
    return [[round(each * factor) for each in times_ms] for factor in factors]


def test_a_run_that_crashed_or_was_cut_short_never_passes():
    pyprof("-o", "whole", sys.executable, "-c", WORK, 300_000)
    pyprof("-o", "crashed", sys.executable, "-c", "import absent", status=1)
    pyprof("-o", "cut", "-T", "200ms", "sh", "-c", "trap 'exit 0' TERM; sleep 60 & wait")
    assert "crashed.dtps is of a program that failed, with exit status 1" in gate(
        "whole.dtps", "crashed.dtps", status=1
    )
    assert "that failed" in gate("crashed.dtps", "crashed.dtps", status=1)
    assert "cut.dtps covers only a part" in gate("cut.dtps", "cut.dtps", status=1)
    assert "Passed" in gate("whole.dtps", "whole.dtps", status=0)
    assert "may not compare" in pyprof("compare", "whole.dtps", "crashed.dtps").stderr


def test_a_crashed_worker_and_a_costly_instrument_on_one_side_never_pass():
    for name, status in (("before", 143), ("after", 139)):
        with building(name=name) as builder:
            builder.process(1, parent=0, exit_status=status)
    assert "after.dtps has a process that died of SIGSEGV" in gate("before.dtps", "after.dtps", status=1)
    with building(("timeprofiler", "calls"), "counted"):
        pass
    assert "has -calls, whose own cost" in gate("counted.dtps", "before.dtps", status=1)


def test_a_recorded_block_is_a_whole_piece_of_work():
    program = "import pyprof\nwith pyprof.record('block', 'timeprofiler'): sum(range(10**6))"
    subprocess.run([sys.executable, "-c", program], check=True)
    assert "Passed" in gate("block.dtps", "block.dtps", status=0)


def test_a_small_new_leak_fails():
    program = (
        "import ctypes, sys\nmalloc = ctypes.CDLL(None).malloc\nmalloc.restype = None\n"
        "def lose():\n    for _ in range(int(sys.argv[1])): malloc(1000)\nlose()"
    )
    for name, blocks in (("before", 0), ("after", 30)):
        pyprof("-leaks", "-o", name, sys.executable, "-c", program, blocks)
    said = gate("before.dtps", "after.dtps", "--metric", "lost", status=1)
    assert "FAILED: Lost" in said
    assert "The largest growth is in lose" in said


def test_counts_of_calls_and_system_calls_are_gated():
    program = f"import os\n{WORK.replace('pass', 'os.getppid()')}"
    Path("work.py").write_text(program)
    for name, steps in (("before", 10_000), ("same", 10_000), ("after", 11_000)):
        pyprof("-calls", "-systemtrace", "-o", name, sys.executable, "work.py", steps)
    assert "The largest growth is in step (work.py:3): +1,000." in gate(
        "before.dtps", "after.dtps", "--metric", "calls", status=1
    )
    assert "FAILED: System calls" in gate("before.dtps", "after.dtps", "--metric", "syscalls", status=1)
    for metric in ("calls", "syscalls"):
        assert "Passed" in gate("before.dtps", "same.dtps", "--metric", metric, status=0)
    pyprof("-o", "plain", "true")
    assert "recorded with -calls" in gate("before.dtps", "plain.dtps", "--metric", "calls", status=1)


def test_noise_is_what_the_runs_show():
    times_ms = 5000, 3000, 2000
    steady = side("steady", *at_speeds(times_ms, 1, 1.01, 0.99, 1, 1))
    slower = side("slower", *at_speeds(times_ms, 1.08, 1.09, 1.07, 1.08, 1.08))
    shaky = side("shaky", *at_speeds(times_ms, 0.9, 1.3, 1, 1.2, 1))
    said = gate(steady, slower, status=1)
    assert "the mean of 5 runs" in said
    assert "FAILED: CPU time went from 10.0 s to 10.8 s (+8.0%)" in said
    assert "One run a side" not in said
    assert "CPU time is past the limit, but within noise: record more runs" in gate(steady, shaky, status=0)
    assert "One run a side cannot show" in gate("steady0.dtps", "shaky1.dtps", status=1)


@pytest.mark.parametrize(
    ("before_ms", "after_ms", "status"),
    [
        ((5000, 3000, 2000), (5000, 4000, 2000), 1),
        ((5000, 3000, 2000), (5000, 3400, 2000), 0),
        ((5000, 3000, 2000), (3500, 3000, 2000), 0),
        ((5000, 1500, 2000, 1500), (5000, 2000, 2000, 2000), 1),
        ((5000, 5000), (5000, 6000), 1),
        ((5000, 5000), (4000, 5000), 0),
    ],
)
def test_a_function_that_grew_is_found_through_changes_of_speed(before_ms, after_ms, status):
    before = side("before", *at_speeds(before_ms, 1, 1.9, 1.5, 1.8, 1.1))
    after = side("after", *at_speeds(after_ms, 1.7, 1, 1.1, 1.2, 1.4))
    said = gate(before, after, status=status)
    if status:
        assert "FAILED: CPU time grew by 10.0%" in said
        assert "is inferred" in said
        assert "The largest growth is in layout" in said


def test_runs_whose_shares_agree_need_few_samples():
    """An ordinary user's launch has only 250 samples a second. Chance alone would hide this growth."""
    before = side("before", (124, 244), (133, 281), (120, 240), (110, 237), (106, 218))
    same = side("same", (136, 281), (126, 254), (128, 227), (117, 231), (125, 248))
    after = side("after", (160, 377), (114, 259), (118, 258), (121, 278), (121, 273))
    assert "The largest growth is in layout" in gate(before, after, status=1)
    assert "Passed" in gate(before, same, status=0)


def probed_side(name, times_ms, *factors):
    """The program feels the machine's speed more than the probe does."""
    probes_ns = [round(9000 * factor ** (2 / 3)) for factor in factors]
    return side(name, *at_speeds(times_ms, *factors), probes_ns=probes_ns)


def test_the_measured_speed_of_the_machine_is_taken_out():
    before = probed_side("before", (500, 300, 200), 1, 1.7, 1.1, 1.6, 1)
    said = gate(before, probed_side("all", (550, 330, 220), 1, 1, 1.2, 1.7, 1), status=1)
    assert "FAILED: CPU time at equal speed went from" in said
    assert "(+10.0%)" in said
    said = gate(before, probed_side("one", (500, 400, 200), 1.7, 1, 1.1, 1.2, 1), status=1)
    assert "(+10.0%), and the limit is 5%. The largest growth is in layout" in said
    assert "could hide" not in gate(
        before, probed_side("same", (500, 300, 200), 1.7, 1.7, 1.6, 1.7), status=0
    )


def test_a_side_that_had_only_a_slow_machine_passes():
    before = probed_side("before", (500, 300, 200), 1, 1.01, 1, 0.99, 1)
    assert "Passed" in gate(before, probed_side("after", (500, 300, 200), 1.7, 1.7, 1.71, 1.69), status=0)


@pytest.mark.parametrize("slope", [0, 1.5])
@pytest.mark.parametrize(("growth", "failures"), [(1, range(21)), (1.1, range(960, 1001))])
def test_rates_of_false_alarms_and_misses(slope, growth, failures):
    """Of 1,000 comparisons, where the probe's time varies by up to 45%, and the rest by 1.5%."""
    dice = random.Random(1)

    def runs(cpu_ns):
        slowness = [dice.uniform(1, 1.45) for _ in range(5)]
        return [
            Timed(round(cpu_ns * each**slope * dice.gauss(1, 0.015)), round(9000 * each)) for each in slowness
        ]

    changes = [at_equal_speed(runs(1e9), runs(1e9 * growth), 0).change for _ in range(1000)]
    assert sum(change.exceeds(5) for change in changes) in failures


def test_a_launch_measures_the_speed_unless_it_must_not_pause():
    work = "import time\nwhile time.process_time() < 0.4: sum(range(10_000))"
    pyprof("-o", "plain", sys.executable, "-c", work)
    pyprof("-o", "unpaused", "--nonblocking", "--sampler", "py-spy", sys.executable, "-c", work)
    with open_bundle(Path("plain.dtps")) as plain, open_bundle(Path("unpaused.dtps")) as unpaused:
        # Its 200 calls of snprintf take between 5 ns and 50 us each, on any machine or emulator.
        assert 1_000 < plain.speed.probe_ns < 10_000_000
        assert unpaused.speed is None


def test_patterns_that_overlap_or_match_nothing_are_refused():
    side("run", [10], [10])
    assert "run0.dtps is on both sides" in gate("run*.dtps", "run0.dtps", status=2)
    assert "nothing matches" in gate("run*.dtps", "other*.dtps", status=1)
    assert "quote" in gate("run0.dtps", "run1.dtps", "run1.dtps", status=2)


@pytest.mark.timed
def test_equal_runs_pass_and_a_run_made_a_fifth_longer_fails():
    for name, layout_ms in (("before", 210), ("same", 210), ("slow", 350)):
        pyprof("-o", name, sys.executable, PROGRAMS / "set_times.py", 350, layout_ms, 140)
    assert "Passed" in gate("before.dtps", "same.dtps", status=0)
    assert "The largest growth is in layout" in gate("before.dtps", "slow.dtps", status=1)
