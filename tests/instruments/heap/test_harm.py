"""Correct programs that -leaks could break. Each checks itself."""

import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from support.heap import ask, attached, recorded
from support.running import PYPROF


@pytest.fixture
def delicate(build):
    return build("heap_delicate.c")


def test_a_block_that_shrank_unseen_is_not_wiped_past_its_end(delicate, start):
    target = start(delicate, "shrinks", ready=True)
    with attached(target, "-leaks"):
        target.stdin.close()
        assert target.wait() == 0


def test_after_an_attach_the_scan_follows_the_programs_exit_handlers(delicate, start):
    target = start(delicate, "joins_at_exit", ready=True)
    with attached(target, "-leaks") as heap:
        target.stdin.close()
        assert target.wait() == 0
    assert 95_000 <= heap.bytes("lost", "loses_at_exit") <= 100_000


def test_a_sleeping_thread_is_not_interrupted_while_the_last_output_waits(delicate, start):
    run = start(PYPROF, "-T", "0", "-leaks", delicate, "ends_slowly", stderr=subprocess.PIPE)
    assert "ready\n" in run.stderr
    time.sleep(1.5)  # The slow reader.
    assert run.stdout.read().lstrip("\0").startswith("the end")
    assert run.wait() == 0


def test_memory_can_be_mapped_while_a_signal_holds_another_thread_still(delicate):
    recorded("-leaks", delicate, "stops_the_world")


@pytest.mark.parametrize(
    ("flags", "scene"),
    [("-allocations -samplebytes 16", "exits"), ("-leaks", "exits"), ("-leaks", "quits")],
)
def test_a_program_can_end_while_a_signal_holds_another_thread_still(delicate, flags, scene):
    recorded(*flags.split(), delicate, f"{scene}_with_the_world_stopped")


def test_the_scan_copies_no_page_that_a_fork_shares(start):
    code = """if True:
        import os, sys
        data = b"x" * (64 << 20)
        if not (child := os.fork()):
            while sys.stdin.readline():
                block = bytes(1 << 20)
                rollup = open("/proc/self/smaps_rollup").read()
                print(rollup.split("Private_Dirty:")[1].split()[0], flush=True)
            os._exit(0)
        print(child, flush=True)
        os.wait()"""
    target = start(sys.executable, "-c", code)
    child = SimpleNamespace(pid=int(target.stdout.readline()))
    with attached(child, "-leaks") as heap:
        before_kb = int(ask(target))
    assert heap.process["leaks"]["scan"] == "running"
    assert int(ask(target)) - before_kb < 16_000
