"""Instruments in company tell what they tell alone. programs/everyday.py's construction gives the answers."""

import random
import signal
import sys
from collections import Counter
from pathlib import Path

import pytest

from support import puppets
from support.puppets import BUNDLE, rows
from support.running import PROGRAMS, count, exported, folded, pyprof, wait_until

WORKLOAD = [sys.executable, PROGRAMS / "everyday.py"]
TURNS, TURN_BYTES = 10, 2_000_000
ALL = [
    *("activitymonitor", "allocations", "calls", "counters", "coverage", "eventprofiler"),
    *("leaks", "mpi", "spans", "systemtrace", "timeprofiler"),
]
NEED_PERF = {"counters", "eventprofiler"}


def halves(seed):
    """Two sets that hold every instrument between them."""
    order = random.Random(seed).sample(ALL, len(ALL))
    return sorted(order[:5]), sorted(order[5:])


MIXES = [
    *(("perf", mix) for mix in (ALL, *halves(0))),
    *(("ptrace", [name for name in mix if name not in NEED_PERF]) for mix in (ALL, *halves(1))),
]
each_mix = pytest.mark.parametrize(
    ("trigger", "mix"), MIXES, ids=lambda value: value if isinstance(value, str) else "+".join(value)
)


def flags(trigger, mix):
    return [
        *puppets.flags(trigger),
        *(f"-{name}" for name in mix),
        *["-pmc", "page-faults"] * bool(NEED_PERF & set(mix)),
    ]


def turns_seen(mix):
    """What each instrument that can count the turns says; and a check of the others."""
    [process] = exported(BUNDLE)["processes"]
    seen = {}
    if "timeprofiler" in mix:
        assert count(folded(BUNDLE), "turn", "work") > 0
    if "activitymonitor" in mix:
        assert process["peak_rss_bytes"] > TURN_BYTES
    if "counters" in mix:
        assert process["counters"]["page-faults"] > 0
    if "eventprofiler" in mix:
        assert count(folded(BUNDLE, "--metric", "events"), "remember") > 0
    if "leaks" in mix:
        assert process["leaks"]["scan"]
        assert count(folded(BUNDLE, "--metric", "lost"), "turn") == 0
    if "allocations" in mix:
        seen["allocations"] = count(folded(BUNDLE, "--metric", "allocated"), "remember") // TURN_BYTES
    if "systemtrace" in mix:
        seen["systemtrace"] = process["syscalls"]["getpgrp"]["calls"]
    if "calls" in mix:
        [seen["calls"]] = (each["calls"] for each in process["calls"]["functions"] if each["name"] == "work")
    if "spans" in mix:
        seen["spans"] = len(rows("SELECT 1 FROM spans"))
    if "coverage" in mix:
        lcov = pyprof("grind", BUNDLE, "--mode=coverage", "--image=everyday.py").stdout.splitlines()
        [seen["coverage"]] = (
            int(line[5:-9]) for line in lcov if line.startswith("FNDA") and line.endswith(",remember")
        )
    return seen


@pytest.mark.slow
@pytest.mark.counts_samples
@each_mix
def test_launched(trigger, mix):
    assert pyprof("-T", 0, "-o", BUNDLE.stem, *flags(trigger, mix), *WORKLOAD).stdout == "ready\n"
    seen = turns_seen(mix)
    assert seen == dict.fromkeys(seen, TURNS)


@pytest.mark.slow
@each_mix
def test_attached(start, trigger, mix):
    target = start(*WORKLOAD, "serve", ready=True)
    recorder = puppets.attach(start, target.pid, *flags(trigger, mix))
    wait_until(lambda: rows("SELECT 1 FROM recording WHERE end_ns - start_ns > 1.5e9"))
    recorder.send_signal(signal.SIGINT)
    puppets.finish(recorder)
    assert puppets.state(target.pid) in "RS"
    assert all(turns_seen(mix).values())


@pytest.mark.parametrize("trigger", puppets.TRIGGERS)
def test_the_agents_system_calls_are_not_the_programs(trigger):
    """Each allocation takes a stack, for which the agent makes several calls."""
    Path("many.py").write_text("def churn():\n    for _ in range(2000): bytes(1000)\nchurn()\n")

    def calls(*more):
        pyprof(
            "-T",
            0,
            "-o",
            BUNDLE.stem,
            *flags(trigger, ["systemtrace"]),
            *more,
            sys.executable,
            "-S",
            "many.py",
        )
        return Counter(
            {name: each["calls"] for name, each in exported(BUNDLE)["processes"][0]["syscalls"].items()}
        )

    alone = calls()
    in_company = calls("-allocations", "-everyallocation", "-leaks", "-calls", "-coverage")
    assert count(folded(BUNDLE, "--metric", "allocated"), "churn") > 2_000_000
    # The loader makes about ten for the agent and each of its two libraries, and the heap may grow otherwise.
    assert (in_company - alone).total() < 50, in_company - alone
    assert (alone - in_company).total() < 5, alone - in_company


def test_measures_of_the_whole_process_say_what_they_include():
    pyprof("-T", 0, *flags("perf", ["activitymonitor", "counters", "allocations", "calls"]), *WORKLOAD)
    said = Path("pyprof_0.summary").read_text()
    assert said.count("include the work and memory of -allocations and -calls.") == 2
