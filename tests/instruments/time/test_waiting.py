"""-allthreadstates. The workload knows from the kernel how long it ran, and waited for a CPU.

A wait's ends are known to within an interval, or as late as a busy machine lets pyprof look. Waits of
hundreds of intervals are so off by a point or two of the whole; five are allowed.
"""

import json
import re

import pytest

from support.interpreters import embeddable, python
from support.puppets import BUNDLE, TRIGGERS, flags, rows
from support.running import count, folded, pyprof
from support.waiters import ran, record_waiter, under, waited, warnings

POINTS = 0.05
by_trigger = pytest.mark.parametrize("way", TRIGGERS)


def record(scenario, way, **options):
    return record_waiter(scenario, "-allthreadstates", *flags(way), **options)


def summary():
    return pyprof("--summary=0", BUNDLE).stdout


@pytest.mark.timed
@by_trigger
def test_each_wait_has_its_reason_its_function_and_its_time(way):
    told = record("reasons", way)
    whole = sum(each["wall"] for each in told.values())
    for function, own in told.items():
        reason = {"on_selected": "network"}.get(function, function.removeprefix("on_"))
        seconds = waited(f"stack IN ({under(function)})")
        assert seconds.get(reason) == pytest.approx(own["asleep"], abs=POINTS * whole), (function, seconds)
    assert ran(f"stack IN ({under('on_sleep')})") < 0.003  # Falling asleep and waking may each be hit.
    assert re.search(r"sleep +\S.* \S*on_sleep +waiter.py:\d+", summary())

    wall = folded(BUNDLE, "--metric", "wall")
    assert count(wall, "reasons.<locals>.on_sleep") / 1000 == pytest.approx(0.5, abs=POINTS * whole)


@pytest.mark.timed
@by_trigger
def test_threads_that_share_the_gil_wait_for_each_other(way):
    told = record("gil", way)
    for name, rival in [("one", "other"), ("other", "one")]:
        own = told[name]
        mine = f"thread IN (SELECT id FROM threads WHERE tid = {own['tid']}) AND stack IN ({under(name)})"
        seconds = waited(mine)
        assert seconds["gil"] == pytest.approx(own["asleep"], abs=POINTS * own["wall"]), (seconds, own)
        behind = waited(f"{mine} AND holder_stack IN ({under(rival)})")
        assert behind["gil"] > 0.8 * seconds["gil"]  # The holder is not known at the moment of a handover.
    assert re.search(r"Who held the GIL.*\n.* spin +waiter.py", summary())


@pytest.mark.timed
@by_trigger
def test_two_spinners_on_one_cpu_wait_for_it(way):
    own = record("crowded", way)["spin"]
    mine = f"thread IN (SELECT id FROM threads WHERE tid = {own['tid']}) AND stack IN ({under('spin')})"
    seconds = waited(mine)
    assert own["runnable"] > 0.3
    assert seconds.pop("runnable") == pytest.approx(own["runnable"], abs=POINTS * own["wall"])
    assert sum(seconds.values()) < POINTS * own["wall"], seconds


@pytest.mark.timed
@by_trigger
def test_two_hundred_sleepers_have_all_their_wall_time_and_no_samples(way):
    told = record("sleepers", way)
    [recording] = rows("SELECT * FROM recording")
    start_ns, end_ns = (told[key] - recording.origin_ns for key in ("from", "until"))
    whole = rows(
        f"SELECT DISTINCT thread FROM waits WHERE reason = 'lock' AND stack IN ({under('doze')}) "
        f"AND start_ns <= {start_ns} AND end_ns >= {end_ns} - 0.05 * {end_ns - start_ns}"
    )
    assert len(whole) == 200
    assert ran(f"stack IN ({under('doze')}) AND time_ns BETWEEN {start_ns} AND {end_ns}") == 0
    assert ran(f"stack IN ({under('spin')})") > 0.4


@pytest.mark.timed
@pytest.mark.parametrize("version", ["3.11", "3.13", "3.14"])
def test_garbage_collection_is_timed(version):
    told = record("garbage", "ptrace", python=python(version))
    milliseconds = float(re.search(r"Garbage collection took ([\d.]+) ms", summary())[1])
    # Building the lists and leaving the interpreter collect a little too.
    assert -0.03 < milliseconds / 1000 - told["collect"]["running"] < 0.1
    assert ran(f"stack IN ({under('spin')}) AND stack IN ({under('[[]garbage collection]')})") == 0


@pytest.mark.timed
def test_py_spy_gives_wall_time_without_reasons():
    own = record("nap", "py-spy")["on_sleep"]
    seconds = waited(f"stack IN ({under('on_sleep')})")
    assert seconds == {"unknown": pytest.approx(own["wall"], rel=0.2)}  # Its segments leave gaps.
    assert ran(f"stack IN ({under('on_sleep')})") < 0.05 * own["wall"]


def test_the_wall_metric_names_the_flag_that_it_needs():
    record_waiter("mixed")
    refused = pyprof("export", BUNDLE, "--format", "folded", "--metric", "wall", status=1)
    assert "-allthreadstates" in refused.stderr


@pytest.mark.timed
@pytest.mark.parametrize("deny", [None, "perf_event_open"])
def test_more_sleepers_than_descriptors_without_privileges(nobody, deny):
    options = ["-timeprofiler", "-T", 0, "-allthreadstates", "-o", "out"]
    done = nobody.pyprof(*options, *nobody.waiter("sleepers"), deny=deny, prefix=["prlimit", "--nofile=128"])
    asleep = rows(f"SELECT DISTINCT thread FROM waits WHERE reason = 'lock' AND stack IN ({under('doze')})")
    assert len(asleep) == 200
    # Without real-time priority, a busy machine makes many samples late.
    assert ran(f"stack IN ({under('spin')})") > 0.3 * json.loads(done.stdout)["spin"]["running"]
    assert "not-sampled" not in warnings()


def test_the_collector_is_marked_at_shutdown_too():
    """There it runs with no Python frames. pyenv's build names it, which gives the true count."""
    script = "import gc; gc.disable(); held = [[n] for n in range(1_000_000)]; gc.enable()"
    pyprof("-allthreadstates", "-o", "end", embeddable("3.12"), "-c", script)
    stacks = folded("end.dtps")
    assert (
        count(stacks, "gc_collect_main", "[garbage collection]") > 0.9 * count(stacks, "gc_collect_main") > 10
    )
