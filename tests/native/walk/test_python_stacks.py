"""Python stacks are ones that existed, in the right shares."""

import json
import os
import sys
from itertools import product

import pytest

from pyprof.recording.access import perf_events, real_time_priority
from support.interpreters import WALKED, python
from support.puppets import flags
from support.running import PROGRAMS, exported, folded, names, pyprof
from support.stacks import TRUNCATED, WORKLOAD, Recorded, scenario, shares_of

pytestmark = pytest.mark.counts_samples

EVERY = [*WALKED, "system"]
# Each way in which frames are laid out and linked. 3.13t's are 3.13's, and the system's are its version's.
LAYOUTS = [version for version in WALKED if version != "3.13t"]
# The three ways in which frames are tied to the C stack.
KINDS = ["3.11", "3.12", "3.14t"]


@pytest.mark.parametrize(("way", "version"), [*product(["perf"], EVERY), *product(["bpf"], KINDS)])
def test_two_call_chains_never_meet(way, version):
    recorded = scenario("chains", 0.6, version=version, options=flags(way))
    for stack in recorded.holding("chains"):
        chain = [name for name in stack if name[:-1] in ("east", "west")]
        assert chain in [[f"{side}{n + 1}" for n in range(len(chain))] for side in ("east", "west")], stack
    recorded.assert_whole("<module>", "chains", "east1", "east2", "east3", at_least=20)
    recorded.assert_whole("<module>", "chains", "west1", "west2", "west3", at_least=20)
    process = recorded.process
    assert process["sampler"] == "native"
    due = recorded.told / recorded.document["sample_interval_seconds"]
    # The two clocks differ by the interpreter's exit, and by time that a hypervisor takes.
    assert 0.95 * due < process["samples"] + process["dropped_samples"] < 1.15 * due
    assert process["samples"] > 0.9 * due


@pytest.mark.parametrize("version", LAYOUTS)
def test_little_is_unreadable_in_generators_callbacks_and_imports(version):
    recorded = scenario("churn", version=version)
    process = recorded.process
    # 3.12 unlinks a generator's frame a few instructions before it leaves it, which costs 0.8% here. The
    # others lose under 0.2%. Each limit is at least five deviations above that, in 1,500 samples.
    limit = 0.02 if version == "3.12" else 0.01
    assert process["dropped_by_reason"].get("unreadable", 0) < limit * process["samples"]
    for name, caller in [("leaf", "generators"), ("Box.__lt__", "callbacks"), ("fail", "exceptions")]:
        path = ["<module>", "churn", "timed", f"churn.<locals>.{caller}", f"churn.<locals>.{name}"]
        recorded.assert_whole(*path, at_least=1)


def test_shares_match_the_workloads_clock():
    recorded = scenario("shares")
    recorded.assert_shares(recorded.told)


@pytest.mark.parametrize("version", ["3.11", "3.13", "3.14t"])
def test_time_goes_to_the_line_being_run(version):
    recorded = scenario("lines", version=version)
    source = WORKLOAD.read_text().splitlines()
    counts = {}
    for which in ["first", "second"]:
        [line] = [n for n, text in enumerate(source, 1) if text.endswith(f"# {which} line")]
        frame = f"lines ({WORKLOAD}:{line})"
        counts[which] = sum(value for stack, value in recorded.stacks.items() if frame in stack)
    assert sum(counts.values()) > 0.98 * recorded.count("lines")
    assert shares_of(counts) == pytest.approx(
        shares_of(dict(zip(counts, recorded.told, strict=True))), abs=0.03
    )


def local_to(function, seconds):
    shared = {"medium"}
    return {name if name in shared else f"{function}.<locals>.{name}": n for name, n in seconds.items()}


def test_system_calls_and_page_faults_count_toward_their_caller():
    recorded = scenario("kernel")
    recorded.assert_shares(local_to("kernel", recorded.told))


@pytest.mark.parametrize("version", KINDS)
def test_a_generator_and_a_coroutine_are_charged_to_whoever_drives_them(version):
    recorded = scenario("drivers", version=version)
    seconds = local_to("drivers", recorded.told)
    for driven in [["generator"], ["coroutine", "inner"]]:
        path = [f"drivers.<locals>.{name}" for name in ["drive", *driven]]
        counts = {driver: recorded.count(driver, *path, "burn") for driver in seconds}
        assert shares_of(counts) == pytest.approx(shares_of(seconds), abs=0.03)


@pytest.mark.parametrize("version", [*LAYOUTS, "system"])
def test_python_calls_c_calls_python_in_order(version, build):
    recorded = scenario("sandwich", build("stacks_library.c", "-shared", "-fPIC"), version=version)
    outermost, middle, innermost = (
        f"sandwich.<locals>.{name}" for name in ["outermost", "middle", "innermost"]
    )
    relay = ["relay_outer", "relay_inner"]
    path = ["<module>", "sandwich", outermost, *relay, middle, *relay, innermost]
    recorded.assert_whole(*path)
    for stack in recorded.holding(innermost):
        assert [name for name in stack if name in path] == path


@pytest.mark.parametrize(
    ("version", "way", "depth"),
    [
        ("3.11", "directly", 5000),
        ("3.14", "directly", 5000),
        ("3.11", "through_c", 100),
        ("3.13", "through_c", 100),
    ],
)
def test_a_deep_stack_is_whole(version, way, depth):
    recorded = scenario("deep", depth, way, version=version, options=["-I", "5ms"])
    recorded.assert_whole("<module>", "deep", *[f"deep.<locals>.{way}"] * (depth + 1), "burn", at_least=10)


@pytest.mark.parametrize(("way", "depth"), [("directly", 20000), ("through_c", 5000)])
def test_a_stack_past_the_limit_is_marked(way, depth):
    stacks = scenario("deep", depth, way, options=["-I", "10ms"]).holding("burn")
    assert stacks
    for stack in stacks:
        assert stack[0] == TRUNCATED or (
            stack[0] == "<module>" and stack.count(f"deep.<locals>.{way}") == depth + 1
        )


@pytest.mark.timed
@pytest.mark.parametrize("version", ["3.11", "3.13t", "3.14t"])
def test_threads_keep_their_samples_while_others_come_and_go(version):
    recorded = scenario("threads", version=version)
    for name, seconds in recorded.told.items():
        recorded.assert_whole("Thread._bootstrap", "threads.<locals>.run", name)
        # A thread that is switched out often is counted less exactly: its samples are nearly Poisson.
        assert recorded.count(name) == pytest.approx(1000 * seconds, abs=4 * (1000 * seconds) ** 0.5)


@pytest.mark.timed
def test_sleep_is_charged_to_nobody():
    recorded = scenario("sleepers")
    recorded.assert_shares(local_to("sleepers", recorded.told))
    assert recorded.count("idle") <= 2


@pytest.fixture
def busy_cpu(start):
    """All that the test starts shares one CPU with a loop."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(allowed)])
    start(sys.executable, "-c", "while True: pass")
    yield
    os.sched_setaffinity(0, allowed)


@pytest.mark.timed
@pytest.mark.parametrize(
    ("trigger", "is_busy", "seconds"), [("perf", False, 1), ("perf", True, 2), ("ptrace", True, 5)]
)
def test_work_in_step_with_the_interval_gets_its_share(trigger, is_busy, seconds, request):
    if is_busy:
        request.getfixturevalue("busy_cpu")
    recorded = Recorded(*flags(trigger), python("3.11"), PROGRAMS / "in_step.py", seconds)
    counts = {name: recorded.count(name) for name in recorded.told}
    # Each run is worth 1,000 independent samples or more, so a deviation is at most 1.3 points. Samples that
    # are tied to the scheduler's tick are 10 to 25 points off.
    assert shares_of(counts) == pytest.approx(shares_of(recorded.told), abs=0.04)


@pytest.mark.timed
def test_ptrace_does_not_favour_the_places_where_a_thread_loses_its_cpu(busy_cpu):
    recorded = scenario("reads_its_clock", options=flags("ptrace"))
    share = recorded.count("reads_its_clock.<locals>.read_clock") / recorded.count("reads_its_clock")
    # With the bias it is 13 points too high or more. A deviation is about 1 point.
    assert share == pytest.approx(recorded.told, abs=0.04)


@pytest.mark.parametrize("version", KINDS)
def test_names_in_any_script_survive(version):
    plain = ["café", "計算", "🔥", "quo\"te's"]
    escaped = {"semi;colon": r"semi\x3bcolon", "new\nline": r"new\nline", "byte\udcff": r"byte\xff"}
    recorded = scenario("named", json.dumps([*plain, *escaped]), version=version)
    frames = {frame for stack in recorded.stacks for frame in stack if "/no/" in frame}
    assert frames >= {f"{name} (/no/{name}.py:2)" for name in [*plain, *escaped.values()]}


@pytest.mark.parametrize("version", KINDS)
def test_code_at_a_reused_address_has_its_own_name(version):
    recorded = scenario("reborn", version=version, options=flags("perf"))
    assert recorded.told > 0, "no address was used twice"
    recorded.assert_whole("reborn.<locals>.calls_odd", "is_odd_")
    recorded.assert_whole("reborn.<locals>.calls_even", "is_even")
    assert not recorded.count("reborn.<locals>.calls_odd", "is_even")
    assert not recorded.count("reborn.<locals>.calls_even", "is_odd_")


@pytest.mark.parametrize("trigger", ["bpf", "perf", "ptrace"])
def test_so_has_code_far_from_the_innermost_frame_whose_name_is_at_a_reused_address(trigger):
    recorded = Recorded(*flags(trigger), python("3.11"), PROGRAMS / "renamed_code.py")
    odd, even = "x" * 120 + "odd_", "x" * 120 + "even"
    assert recorded.told > 0, "no address was used twice"
    assert recorded.count("calls_odd", odd) > 10 and recorded.count("calls_even", even) > 10
    assert not recorded.count("calls_odd", even) and not recorded.count("calls_even", odd)


@pytest.mark.parametrize("version", ["3.11", "3.14t"])
def test_a_forked_child_has_its_own_stacks(version):
    recorded = scenario("forks", version=version)
    for side in ["in_parent", "in_child"]:
        recorded.assert_whole("<module>", "forks", f"forks.<locals>.{side}", at_least=150)
    [child] = [process for process in recorded.document["processes"] if process["pid"] == recorded.told]
    seen = {name for stack in folded("stacks.dtps", "--process", child["id"]) for name in names(stack)}
    assert "forks.<locals>.in_child" in seen
    assert "forks.<locals>.in_parent" not in seen


@pytest.mark.parametrize("version", ["3.11", "3.12", "3.13", "3.14", "3.14t"])
def test_a_subinterpreter_runs_under_its_caller(version):
    recorded = scenario("subinterpreter", version=version)
    recorded.assert_whole("<module>", "subinterpreter.<locals>.outside", "<module>", "inside", at_least=220)


@pytest.mark.timed
def test_a_system_call_that_writes_to_the_stack_keeps_its_samples():
    """Half of this loop is in the kernel, which puts the time in a variable of its caller's."""
    if refusal := perf_events(kernel_time=True) or real_time_priority():
        pytest.skip(f"the kernel cannot be sampled promptly here: {refusal}")
    pyprof("-o", "out", sys.executable, "-c", "import time\nwhile time.process_time() < 0.5: pass")
    [process] = exported("out.dtps")["processes"]
    assert process["dropped_samples"] < 0.15 * process["samples"]
