"""The timer trigger: no program feels it, it gives way where one might, and its samples are true."""

import importlib.util
import json
import os
import platform
import signal
import subprocess
import sys

import pytest

from pyprof.recording import access
from support.interpreters import python
from support.optional import optional, tool
from support.puppets import BUNDLE, record
from support.running import PROGRAMS, count, exported, folded, pyprof
from support.stacks import Recorded, scenario
from support.waiters import ran, under, warnings

TIMER = ["--trigger", "timer"]
BURNT_SECONDS = 0.2  # The least that a habit of signal_habits.c spends in `burn`.
ON_X86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="this machine is not x86-64")


@pytest.fixture(autouse=True)
def needs_timer():
    if refusal := access.timer():
        pytest.skip(f"this machine has no timer trigger: {refusal.cause}")


def record_habit(build, habit, source="signal_habits.c"):
    """It must say and do what it does without pyprof."""
    program = build(source)
    alone = subprocess.run([program, habit], capture_output=True, text=True, check=True).stdout
    assert alone.endswith("unharmed\n")
    assert pyprof("-o", "out", *TIMER, program, habit).stdout == alone


@pytest.mark.parametrize(
    "habit",
    [
        "blocks_all",
        "waits_for_all",
        "handles_all",
        "resets_all",
        "execs_in_a_thread",
        "forks",
        "has_a_static_signal_stack",
        "has_tiny_stacks",
        "profiles_itself",
        "changes_ids_and_cancels",
        "makes_long_calls",
        "is_interrupted_in_long_calls",
        "has_many_brief_threads",
    ],
)
def test_a_program_is_sampled_and_does_not_feel_it(build, habit):
    record_habit(build, habit)
    assert "no-timer" not in warnings()
    assert ran(f"stack IN ({under('burn')})") > 0.7 * BURNT_SECONDS


@pytest.mark.parametrize(
    ("habit", "why"),
    [
        ("resets_all_past_libc", "reset the timers' signal"),
        ("blocks_all_past_libc", "blocked or reset"),
        ("execs_with_one_pending", "could not run"),
        ("frees_its_signal_stack", "signal stack"),
        ("has_a_tiny_signal_stack", "signal stack"),
        ("filters_all_threads", "seccomp"),
        ("has_no_memory_left", "no room"),
        ("works_in_a_thread_of_libcs", "start threads"),
        ("works_in_a_thread_that_no_hook_saw", "missed most"),
    ],
)
def test_another_trigger_takes_over_before_a_program_would_feel_it(build, habit, why):
    record_habit(build, habit)
    assert why in warnings()["no-timer"]
    assert ran(f"stack IN ({under('burn')})") > 0.5 * BURNT_SECONDS


@pytest.mark.parametrize(
    ("custom", "why"),
    [
        ("keeps_signals_from_its_threads", None),
        ("ignores_signals_beside_a_thread", None),
        ("makes_calls_that_never_wait", None),
        ("is_aborted_in_its_waits", None),
        ("has_its_waits_ended", None),
        ("reads_its_handlers_back", None),
        ("has_timeouts_that_must_not_change", None),
        ("reads_its_terminal_in_the_background", None),
        ("has_c11_threads", None),
        ("has_many_handlers", "cannot count"),
        ("handles_past_libc", "cannot count"),
        pytest.param("shares_a_word_of_its_stack", None, marks=ON_X86),
        pytest.param("switches_its_thread_pointer", "local storage", marks=ON_X86),
        ("handles_in_its_first_thread", "another of its threads"),
        ("profiles_itself_beside_a_thread", "another of its threads"),
        ("asks_for_a_signal_stack_and_has_none", "signal stack"),
        ("has_one_signal_stack_for_all", "signal stack"),
        ("forbids_the_cycle_counter", "restriction"),
        ("has_a_thread_that_libc_does_not_know", "local storage"),
        ("traces_its_children", "tracer"),
    ],
)
def test_a_programs_own_signals_come_where_and_when_they_would(build, custom, why):
    record_habit(build, custom, "signal_customs.c")
    assert why in warnings()["no-timer"] if why else "no-timer" not in warnings()
    assert ran(f"stack IN ({under('burn')})") > 0.5 * BURNT_SECONDS


@pytest.mark.parametrize("arguments", [[], ["handlers"], ["aio"]], ids=["plain", "handlers", "aio"])
def test_a_stop_ends_no_wait(build, arguments):
    assert pyprof("-o", "out", *TIMER, build("stopped_waits.c"), *arguments).stdout == "unharmed\n"
    assert "aio" in arguments or "no-timer" not in warnings()


def test_a_library_keeps_its_own_pause_and_sleep(build):
    library = build("own_waits.c", "-shared", "-fPIC", "-DLIBRARY", output="libown.so")
    program = build("own_waits.c", library)
    assert pyprof("-o", "out", *TIMER, program).stdout == "3 2.5\n"


def test_a_library_may_put_back_a_handler_of_pythons():
    """gevent's loop does so for SIGCHLD, in each of gunicorn's workers."""
    optional(importlib.util.find_spec("gevent"), "gevent")
    script = (
        "import gevent, signal; signal.signal(signal.SIGCHLD, print); gevent.sleep(0.01); sum(range(10**7))"
    )
    pyprof("-o", "out", *TIMER, sys.executable, "-c", script)
    assert "no-timer" not in warnings()


def test_a_program_with_spans_keeps_the_timer():
    script = "import pyprof, time\nwith pyprof.scope('all'):\n    while time.process_time() < 0.4: pass"
    pyprof("-o", "out", *TIMER, sys.executable, "-c", script)
    assert "no-timer" not in warnings()


def test_damaged_records_harm_neither_side(build):
    record_habit(build, "scribbles")
    assert exported(BUNDLE)["complete"]


def test_the_timers_end_once_pyprof_is_killed(build, start):
    recorder = record(start, *TIMER, build("signal_habits.c"), "outlives_the_profiler")
    assert recorder.stdout.readline() == "1\n"
    os.kill(recorder.pid, signal.SIGKILL)
    print(file=recorder.stdin, flush=True)
    assert recorder.stdout.read() == "unharmed\n"


def test_go_is_left_to_another_trigger():
    subprocess.run([tool("go"), "build", PROGRAMS / "goroutines.go"], check=True)
    assert pyprof("-o", "out", *TIMER, "./goroutines").stdout == "unharmed\n"
    assert "Go program" in warnings()["no-timer"]
    assert ran(f"stack IN ({under('burn')})") > 0.1


def test_java_is_sampled():
    subprocess.run([tool("javac"), "-J-Xint", "-d", ".", PROGRAMS / "Faults.java"], check=True)
    assert pyprof("-o", "out", *TIMER, tool("java"), "Faults").stdout == "unharmed\n"
    assert "no-timer" not in warnings()
    assert count(folded(BUNDLE), "JavaMain")


@pytest.mark.counts_samples
@pytest.mark.parametrize("deny", [None, "perf_event_open", "perf_event_open,ptrace"])
def test_an_ordinary_user_gets_time_in_the_kernel_by_default(nobody, deny):
    program = nobody.home / "programs" / "kernel_and_user.py"
    done = nobody.pyprof("-o", "out", nobody.python, "-X", "faulthandler", program, deny=deny)
    told = json.loads(done.stdout)
    for name, seconds in told.items():
        # Each of a function's 8 borders is off by up to a tick, or 1.2 ms as a rule; more on a busy machine.
        assert ran(f"stack IN ({under(name)})") == pytest.approx(seconds, abs=0.05 * sum(told.values()))
    [process] = exported(BUNDLE)["processes"]
    assert process["dropped_samples"] <= 0.01 * process["samples"]
    assert not {"no-timer", "ptrace-trigger", "unsampled-time"} & set(warnings())


@pytest.mark.timed
def test_ptrace_gives_the_start_of_each_burst_its_share():
    command = [sys.executable, "-S", PROGRAMS / "periodic_bursts.py", 7_000_000]
    pyprof("-o", "out", "--trigger", "ptrace", "-I", "4ms", *command)
    first, rest = (ran(f"stack IN ({under(name)})") for name in ("first", "rest"))
    # If each sample stood for the time since the last, it would be 12%.
    assert first / (first + rest) == pytest.approx(0.2, abs=0.06)


@pytest.mark.timed
def test_ptrace_gives_the_work_after_a_long_call_its_share():
    command = [sys.executable, "-S", PROGRAMS / "between_long_calls.py"]
    told = float(pyprof("-o", "out", "--trigger", "ptrace", "-I", "4ms", *command).stdout)
    # If the end of each call were rounded like any sample, it would be 10 points less. If the grid
    # stayed in place while a call's end held the thread up, it would be 7 more. Chance moves it by 1.3.
    assert ran(f"stack IN ({under('compute')})") / ran("1") == pytest.approx(told, abs=0.06)


@pytest.mark.counts_samples
@pytest.mark.parametrize("version", ["3.11", "3.12", "3.14t"])
def test_two_call_chains_never_meet(version):
    recorded = scenario("chains", 0.6, version=version, options=TIMER)
    for stack in recorded.holding("chains"):
        chain = [name for name in stack if name[:-1] in ("east", "west")]
        assert chain in [[f"{side}{n + 1}" for n in range(len(chain))] for side in ("east", "west")], stack
    recorded.assert_whole("<module>", "chains", "east1", "east2", "east3", at_least=3)
    assert "no-timer" not in warnings("stacks.dtps")


@pytest.mark.counts_samples
@pytest.mark.parametrize("version", ["2.7", "3.8"])
def test_older_pythons_through_fork_threads_and_exec(version):
    recorded = Recorded(*TIMER, python(version), "-S", PROGRAMS / "frame_objects_workload.py", "family")
    recorded.assert_whole("<module>", "family", "family.<locals>.in_child", at_least=5)
    recorded.assert_whole("Thread.run", "family.<locals>.in_new_thread", at_least=5)
    recorded.assert_whole("<module>", "after_exec", at_least=5)
    assert "no-timer" not in warnings("stacks.dtps")


@pytest.mark.counts_samples
def test_greenlets():
    optional(importlib.util.find_spec("gevent"), "gevent")
    recorded = Recorded(*TIMER, sys.executable, PROGRAMS / "walk_greenlets.py")
    recorded.assert_whole("inside", "resumed", at_least=3)
    recorded.assert_whole("<module>", "outside", at_least=3)
    assert not recorded.count("<module>", "inside")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [(["-I", "100us", "true"], "tick"), (["-leaks", "-timeprofiler", "true"], "instrument")],
)
def test_it_is_refused_where_it_cannot_serve(arguments, words):
    assert words in pyprof(*TIMER, *arguments, status=1).stderr
