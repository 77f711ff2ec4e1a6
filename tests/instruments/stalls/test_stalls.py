"""Real loops, whose stalls the program times by its own clock."""

import json
import os
import signal
import sys

import pytest

from support import puppets
from support.interpreters import WALKED, python
from support.running import PROGRAMS, exported, flat, pyprof

STALLING = PROGRAMS / "stalling.py"
LOOPS = ["asyncio", "uvloop", "gevent"]


def record(loop, *scenarios, options=(), executable=sys.executable):
    done = pyprof(*options, "-o", "out", executable, STALLING, loop, *scenarios)
    return json.loads(done.stdout), done.stderr


def event_loop():
    return exported("out.dtps")["processes"][0]["event_loop"]


def places():
    return {place["function"]: place for place in event_loop()["places"]}


def assert_as_timed(lengths):
    """While the recorder has the other CPU, ptrace can go a short stall without a sample. It must say so."""
    found, unjudged = places(), [each["seconds"] for each in event_loop()["unjudged"]]
    assert set(found) == set(lengths)
    lacking = {name: len(some) - found[name]["stalls"] for name, some in lengths.items()}
    assert sum(map(abs, lacking.values())) == sum(lacking.values()) <= min(len(unjudged), 1), lacking
    for name, some in lengths.items():
        seconds = found[name]["seconds"] + lacking[name] * max(unjudged, default=0)
        assert found[name]["longest_seconds"] == pytest.approx(max(some), rel=0.1)
        assert seconds == pytest.approx(sum(some), rel=0.1)


@pytest.mark.timed
@pytest.mark.parametrize("loop", LOOPS)
def test_stalls_are_counted_timed_and_explained(loop):
    lengths, said = record(loop, "apart", "short", "idle")
    assert_as_timed(lengths)
    found = places()
    assert STALLING.read_text().splitlines()[found["naps"]["line"] - 1].endswith("# the nap")
    assert list(found["naps"]["wait_seconds"]) == ["sleep"]
    assert "sleep" in found["naps"]["call"]
    assert found["receives"]["wait_seconds"]["network"] > 0.1
    assert found["crunches"]["computing_seconds"] > 0.1
    stalls = [stall for place in found.values() for stall in place["each"]]
    assert {stall["coroutine"] for stall in stalls} == {"serve_greenlet" if loop == "gevent" else "serve"}
    assert {stall["task"] for stall in stalls} - {None} == (set() if loop == "gevent" else {"server"})
    assert event_loop()["loop"] == loop
    assert exported("out.dtps")["findings"][0]["rule"] == "loop-blocked"
    assert "blocked the event loop" in flat(said)
    assert f"EVENT LOOP {loop}: 8 stalls" in flat(pyprof("--summary=0", "out.dtps").stdout)


@pytest.mark.timed
@pytest.mark.parametrize("options", [(), ("-I", "4ms"), ("-I", "1ms", "--trigger", "ptrace")], ids=" ".join)
def test_stalls_back_to_back_and_of_the_least_length(options):
    assert_as_timed(record("asyncio", "adjoining", "least", options=options)[0])


@pytest.mark.timed
@pytest.mark.parametrize("loop", LOOPS)
def test_a_loop_that_is_idle_or_busy_with_short_callbacks_is_not_blocked(loop):
    record(loop, "idle", "short", options=("-I", "4ms"))
    assert (event_loop()["loop"], event_loop()["stalls"]) == (loop, 0)
    assert "loop-blocked" not in {finding["rule"] for finding in exported("out.dtps")["findings"]}


def test_a_loop_that_is_kept_off_the_cpu_is_not_blocked():
    lengths, _ = record("asyncio", "starved")
    assert max(lengths["burn"]) > 0.02
    assert "burn" not in places()


@pytest.mark.timed
def test_a_wait_for_a_cpu_after_a_short_sleep_is_not_sleep_even_if_the_thread_is_moved():
    record("asyncio", "moved")
    assert "naps" not in places()


@pytest.mark.parametrize("version", ["3.7", "3.8", "3.10", *WALKED[1:]])
def test_every_version_has_the_counter_where_it_is_read(version):
    record("asyncio", "twice", executable=python(version))
    assert places()["naps"]["stalls"] == 2


@pytest.mark.timed
def test_attached(start):
    target = start(sys.executable, STALLING, "uvloop", "wait", "adjoining", ready=True)
    recorder = puppets.attach(start, target.pid)
    lengths = json.loads(target.communicate("\n")[0])
    puppets.finish(recorder)
    assert_as_timed(lengths)


def test_stalls_while_pyprof_has_no_cpu_are_not_judged(start):
    script = """
import asyncio, select, sys, time
async def main():
    while True:
        await asyncio.sleep(0.005)
        if select.select([sys.stdin], [], [], 0)[0]:
            if not sys.stdin.readline():
                break
            time.sleep(0.1)
            await asyncio.sleep(0)
            print(flush=True)
print(flush=True)
asyncio.run(main())
"""
    target = start(sys.executable, "-c", script, ready=True)
    recorder = puppets.attach(start, target.pid, *puppets.flags("perf"))
    waits = "SELECT 1 FROM waits WHERE reason = 'network'"
    puppets.wait_until(lambda: len(puppets.rows(waits)) > 20)
    recorder.send_signal(signal.SIGSTOP)
    os.waitid(os.P_PID, recorder.pid, os.WSTOPPED)
    print(file=target.stdin, flush=True)
    target.stdout.readline()
    recorder.send_signal(signal.SIGCONT)
    seen = len(puppets.rows(waits))
    puppets.wait_until(lambda: len(puppets.rows(waits)) > seen + 200)
    target.stdin.close()
    assert "no stall was seen, but" in puppets.finish(recorder)
    assert max(each["seconds"] for each in event_loop()["unjudged"]) > 0.08


def test_a_stall_that_outlasts_the_recording(start):
    script = (
        "import asyncio, sys\nasync def hangs():\n print(flush=True)\n sys.stdin.read()\nasyncio.run(hangs())"
    )
    recorder = puppets.attach(start, start(sys.executable, "-c", script, ready=True).pid)
    puppets.wait_until(lambda: puppets.rows("SELECT 1 FROM waits WHERE end_ns > start_ns + 2e8"))
    recorder.send_signal(signal.SIGINT)
    puppets.finish(recorder)
    assert places()["hangs"]["stalls"] == 1
    assert places()["hangs"]["wait_seconds"]["pipe"] > 0.15


@pytest.mark.timed
@pytest.mark.parametrize("deny", [None, "perf_event_open"])
def test_as_an_ordinary_user(nobody, deny):
    program = nobody.home / "programs" / STALLING.name
    done = nobody.pyprof("-o", "out", nobody.python, program, "asyncio", "adjoining", "short", deny=deny)
    assert_as_timed(json.loads(done.stdout))
