"""What is lost, against the workload's construction and Valgrind; and what grows."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time

import pytest

from support.heap import MB, WORKLOAD, ask, attached, recorded
from support.interpreters import python
from support.running import pyprof

LOST = {
    "loses_plainly": 24_000,
    "loses_large": 3 * MB,
    "loses_list": 24_000,
    "loses_ring": 96,
    "loses_with_its_owner": 144_000,
    "loses_in_thread": 50_000,
}


@pytest.fixture
def leaky(build):
    return build("heap_leaks.c"), build("heap_leaks.c", "-shared", "-fPIC", "-DLIBRARY", output="library.so")


def check_lost(heap):
    """A stale word may hide a few blocks. Nothing may be lost that is not."""
    lost = heap.by_prefix("lost", "loses_")
    assert sum(lost.values()) == heap.stacks("lost").total() == heap.process["leaks"]["lost_bytes"]
    assert all(size <= LOST[name] for name, size in lost.items())
    assert sum(lost.values()) >= 0.99 * sum(LOST.values()), lost
    for name in ("loses_plainly", "loses_list", "loses_with_its_owner"):
        assert lost[name] >= 0.95 * LOST[name]
    kept = {"global", "tls", "dynamic_tls", "list", "mapping", "register", "coroutine"}
    assert heap.by_prefix("held", "keeps_").keys() >= {f"keeps_in_{place}" for place in kept}


@pytest.mark.timed
def test_lost_blocks_are_told_from_every_way_of_keeping_one(leaky):
    heap = recorded("-leaks", *leaky)
    check_lost(heap)
    leaks = heap.process["leaks"]
    assert leaks["scan"] == "exit"
    assert leaks["indirect_bytes"] == pytest.approx(499 * 48 + 48, rel=0.05)
    assert re.search(r"3\.00 MiB +1 +- +heap_leaks\.c:\d+ +loses_large", heap.summary)
    assert not heap.warnings


@pytest.mark.skipif(not shutil.which("valgrind"), reason="this machine has no Valgrind")
def test_lost_bytes_agree_with_valgrind(leaky):
    environment = {**os.environ, "PLAIN": "1"}
    command = ["valgrind", "--fair-sched=yes", "--undef-value-errors=no", *leaky]
    said = subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stderr
    (direct, direct_blocks), (indirect, indirect_blocks) = (
        [int(n.replace(",", "")) for n in re.search(rf"{how} lost: (\S+) bytes in (\S+)", said).groups()]
        for how in ("definitely", "indirectly")
    )
    leaks = recorded("-leaks", *leaky, env=environment).process["leaks"]
    assert leaks["lost_bytes"] == pytest.approx(direct + indirect, rel=0.05)
    assert leaks["lost_blocks"] == pytest.approx(direct_blocks + indirect_blocks, rel=0.05)
    assert leaks["indirect_bytes"] == pytest.approx(indirect, rel=0.05)


@pytest.mark.timed
def test_a_running_process_is_scanned_and_goes_on(leaky, start):
    """Its threads abort if a sleep is cut short. One block is kept only by a block from before the attach."""
    target = start(*leaky, "wait", ready=True)
    with attached(target, "-leaks") as heap:
        ask(target)
    check_lost(heap)
    assert heap.process["leaks"]["scan"] == "running"
    assert heap.warnings == {"earlier-allocations"}
    ask(target)
    target.stdin.close()
    assert target.wait() == 0


def test_nonblocking_leaves_the_scan_out(leaky, start):
    target = start(*leaky, "wait", ready=True)
    with attached(target, "-leaks", "--nonblocking") as heap:
        ask(target)
    assert heap.process["leaks"]["lost_bytes"] is None
    assert "no-leak-scan" in heap.warnings


@pytest.mark.parametrize("kernel", ["new", "old"])
def test_a_sparse_mapping_of_terabytes_is_skipped_through_or_refused(build, kernel):
    program = build("heap_native.c")
    if subprocess.run([program, "sparse"]).returncode == 77:
        pytest.skip("this machine refuses a mapping of 4 TiB")
    heap = recorded("-leaks", program, "sparse", *["old"] * (kernel == "old"))
    if kernel == "old" or tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) < (6, 7):
        assert "maps over 2 TiB" in " ".join(heap.run.stderr.split())
    else:
        assert heap.process["leaks"]["lost_bytes"] in range(95_000, 100_001, 1000)


def test_a_long_gap_in_the_readings_is_told_and_loses_no_bytes(build, start):
    target = start(build("heap_native.c"), "serve", ready=True)
    began = time.monotonic()
    with attached(target, "-leaks") as heap:
        heap.run.send_signal(signal.SIGSTOP)
        ask(target)
        time.sleep(max(1.5, (time.monotonic() - began) / 2))  # The gap itself.
        ask(target)
        heap.run.send_signal(signal.SIGCONT)
    assert "kept from reading the heap" in heap.summary
    assert heap.bytes("allocated", "large") == 200 * MB


@pytest.mark.parametrize("version", ["3.11", "3.14t"])
def test_python_with_its_modules_loses_only_what_it_forgets(version):
    code = "import ctypes, _decimal, _sqlite3, _ssl\ndef forget(malloc=ctypes.CDLL(None).malloc):\n"
    code += " malloc.restype = None\n for _ in range(100): malloc(10000)\nforget()"
    heap = recorded("-leaks", python(version), "-S", "-c", code)
    assert 950_000 <= heap.bytes("lost", "forget") <= 1_001_000
    assert heap.stacks("lost").total() < 1_050_000


@pytest.mark.timed
def test_a_line_that_grows_is_told_from_a_cache_and_from_batches():
    """It keeps 10 MB a second. That is sampled to within 2%, but a reading may be 0.2 s old."""
    heap = recorded("-leaks", "-samplebytes", "8k", sys.executable, "-S", WORKLOAD, "grow", 4)
    [line] = heap.process["leaks"]["growing"]
    assert line["function"] == "remember"
    assert line["bytes_per_second"] == pytest.approx(10_000_000, rel=0.2)
    assert heap.bytes("held", "cached") == pytest.approx(1_000_000, rel=0.4)
    assert re.search(r"MiB/s .* remember +remembered\.append", heap.summary)
    assert re.search(r"Over time +[▁▂].*[▃▄▅].*█", heap.summary)

    end = heap.process["allocations"]["peak_at_seconds"]
    for metric, period in [
        ("held", ("--from", end - 3, "--to", end - 1)),
        ("allocated", ("--from", end - 2)),
    ]:
        stacks = heap.stacks(metric, *period)
        grown = sum(size for stack, size in stacks.items() if any("remember " in frame for frame in stack))
        assert grown == pytest.approx(20_000_000, rel=0.3)
    assert (
        "one moment"
        in pyprof("export", heap.path, "--format", "folded", "--metric", "peak", "--to", 1, status=2).stderr
    )
