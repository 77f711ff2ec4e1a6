"""Hangs of real programs. Each has its answer by construction, and marks where its threads wait."""

import subprocess
import sys

import pytest

from support.dumps import dumped, marked_line, started, threads_of
from support.interpreters import LEGACY, WALKED, python
from support.once import once
from support.running import PROGRAMS, wait_until

HANGING, MUTEXES = PROGRAMS / "hanging.py", PROGRAMS / "mutexes.c"
MAIN = "MainThread"
CYCLES = {
    "two_locks": [("left", "nest"), ("right", "backwards")],
    "three_locks": [("a", "nest"), ("b", "nest"), ("c", "nest")],
    "rlocks": [("left", "nest"), ("right", "nest")],
    "conditions": [("left", "nest"), ("right", "nest")],
    "by_hand": [("left", "pay"), ("right", "pay")],
    "context_managers": [("left", "locked"), ("right", "locked")],
    "wrappers": [("left", "Guard"), ("right", "Guard")],
    "same_lock_twice": [("left", "nest")],
    "join_with_lock": [(MAIN, "join_with_lock"), ("left", "nest")],
    "nested_futures": [(MAIN, "nested_futures"), ("left_0", "outer")],
    "flocks": [(MAIN, "lock_files"), (MAIN, "lock_files")],
    "flock_and_lockf": [(MAIN, "lock_files"), (MAIN, "lock_files")],
    "both_receive": [(MAIN, "child_receives"), (MAIN, "both_receive")],
    "process_locks": [(MAIN, "cross"), (MAIN, "cross")],
}
ON_EVERY_VERSION = (
    "two_locks",
    "conditions",
    "context_managers",
    "wrappers",
    "join_with_lock",
    "process_locks",
)


def hang_of(scenario, interpreter=sys.executable):
    with started(interpreter, "-S", HANGING, scenario) as child:
        return dumped(child.pid)


def parties(document, finding):
    threads = threads_of(document)
    assert finding["tids"] == sorted(party["tid"] for party in finding["parties"])
    return sorted((threads[party["tid"]]["name"], party["line"]) for party in finding["parties"])


def check_cycle(document, expected, source=HANGING):
    [finding] = document["findings"]
    assert finding["rule"] == "deadlock"
    assert parties(document, finding) == [(name, marked_line(source, mark)) for name, mark in expected]
    assert all(f"{source.name}:{marked_line(source, mark)}" in finding["text"] for _, mark in expected)
    return finding


@pytest.mark.parametrize("scenario", CYCLES)
def test_a_cycle_is_named_with_each_threads_line(scenario):
    check_cycle(hang_of(scenario), CYCLES[scenario])


@pytest.mark.parametrize("version", [*LEGACY, *WALKED, "system"])
def test_cycles_on_every_version(version):
    for scenario in ON_EVERY_VERSION:
        finding = check_cycle(hang_of(scenario, python(version)), CYCLES[scenario])
        assert "held by" in finding["text"] and "not known" not in finding["text"], scenario


def test_an_inferred_holder_is_marked_and_a_recorded_one_is_not():
    document = hang_of("three_locks")
    [inferred], [recorded] = document["findings"], hang_of("rlocks")["findings"]
    assert inferred["inferred"] and inferred["text"].count("(inferred)") == 3
    assert [threads_of(document)[tid]["name"] for tid in inferred["blocked_tids"]] == ["behind"]
    assert not recorded["inferred"] and "inferred" not in recorded["text"]


def test_locks_go_by_their_names_in_the_code():
    assert "for the lock first, held by left" in hang_of("two_locks")["findings"][0]["text"]
    assert "for the lock other.lock, held by" in hang_of("by_hand")["findings"][0]["text"]


@pytest.mark.parametrize(
    "scenario, words",
    [("unread_stderr", "to read from the stdout of"), ("wait_before_reading", "for its child")],
)
def test_a_child_that_fills_a_pipe_which_its_parent_does_not_read(scenario, words):
    document = hang_of(scenario)
    [finding] = document["findings"]
    assert (finding["rule"], finding["tids"]) == ("deadlock", [each["pid"] for each in document["processes"]])
    assert parties(document, finding) == [(MAIN, 1), (MAIN, marked_line(HANGING, scenario))]
    assert words in finding["text"] and "to write to its stderr, a full pipe" in finding["text"]


def test_a_child_that_needs_the_file_lock_of_a_parent_which_polls_its_output():
    document = hang_of("run_with_file_lock")
    [finding] = document["findings"]
    assert parties(document, finding) == [(MAIN, 1), (MAIN, marked_line(HANGING, "run"))]


def test_a_cycle_through_the_gil():
    with started(sys.executable, "-S", HANGING, "gil", at_rest=False) as child:
        document = wait_until(lambda: (found := dumped(child.pid))["findings"] and found)
    assert "for the GIL" in check_cycle(document, [(MAIN, "gil"), ("left", "lock_and_sleep")])["text"]
    assert [each["name"] for each in threads_of(document).values() if each["holds_gil"]] == [MAIN]


@pytest.mark.parametrize(
    "scenario, words",
    [
        ("holder_ended", "whose holder has ended"),
        ("fork_with_lock", "No running thread is left to release it"),
        ("lost_job", "the job was lost with a worker that died"),
        ("lost_job_and_join", "the job was lost with a worker that died"),
        ("dead_producer", "was killed by SIGKILL"),
    ],
)
def test_a_wait_for_what_has_ended(scenario, words):
    document = hang_of(scenario)
    [finding] = document["findings"]
    assert finding["rule"] == "abandoned-wait" and words in finding["text"]
    assert parties(document, finding) == [(MAIN, marked_line(HANGING, scenario))]


@pytest.mark.parametrize(
    "scenario",
    [
        "idle_pools",
        "idle_workers",
        "slow_job",
        "slow_holder",
        "timeout",
        "left_the_with",
        "slow_reader",
        "self_pipe",
    ],
)
def test_what_only_looks_stuck_has_no_finding(scenario):
    assert hang_of(scenario)["findings"] == []


def test_a_slow_holder_is_named_all_the_same():
    threads = {each["name"]: each for each in threads_of(hang_of("slow_holder")).values()}
    assert threads[MAIN]["waits_for"] == {"tids": [threads["holder"]["tid"]], "pids": [], "owner": "inferred"}


def test_a_process_outside_the_dump_can_end_a_wait():
    """The child has both ends of a pipe, and so has its parent, which is not dumped."""
    script = "import os, time; r, w = os.pipe(); os.fork() and time.sleep(99); "
    script += "print('ready', os.getpid(), flush=True); os.read(r, 1)"
    with started(sys.executable, "-S", "-c", script) as parent:
        assert dumped(int(parent.said))["findings"] == []


def test_the_holder_of_a_file_lock_is_named_outside_the_dump():
    script = "import fcntl; print('ready', flush=True); fcntl.flock(open('shared'), fcntl.LOCK_SH)"
    holder = "import fcntl, time; f = open('shared', 'w'); fcntl.flock(f, fcntl.LOCK_EX); "
    holder += "print('ready', flush=True); time.sleep(99)"
    with (
        started(sys.executable, "-S", "-c", holder) as holding,
        started(sys.executable, "-S", "-c", script) as child,
    ):
        [thread] = threads_of(dumped(child.pid)).values()
    assert thread["waits_for"]["pids"] == [holding.pid]


def _build(folder):
    for name, flags in (
        ("plain", ["-O0", "-g"]),
        ("optimised", ["-O2", "-g"]),
        ("bare", ["-O2", "-static", "-s"]),
    ):
        subprocess.run(["gcc", *flags, "-pthread", MUTEXES, "-o", folder / name], check=True)


def native(build, scenario):
    with started(once("mutexes", _build) / build, scenario) as child:
        return dumped(child.pid)


@pytest.mark.parametrize(
    "build, scenario",
    [("plain", "normal"), ("optimised", "recursive"), ("optimised", "robust"), ("plain", "rwlock")],
)
def test_a_cycle_of_c_mutexes(build, scenario):
    document = native(build, scenario)
    expected = [("left", "rwlock" if scenario == "rwlock" else "left"), ("right", "right")]
    finding = check_cycle(document, expected, MUTEXES)
    assert not finding["inferred"] and finding["blocked_tids"] == [document["processes"][0]["pid"]]


def test_c_mutexes_with_no_symbols_and_with_no_cycle():
    [finding] = native("bare", "normal")["findings"]
    assert (finding["rule"], len(finding["tids"])) == ("deadlock", 2)
    assert [each["rule"] for each in native("bare", "ended")["findings"]] == ["abandoned-wait"]
    assert native("bare", "timeout")["findings"] == native("bare", "idle")["findings"] == []
