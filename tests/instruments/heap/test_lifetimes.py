"""Death, fork, exec and attach."""

import signal
import sys

import pytest

from support.heap import MB, WORKLOAD, ask, attached, recorded
from support.interpreters import python
from support.running import count


@pytest.mark.parametrize(
    ("death", "status"), [("abort", 128 + signal.SIGABRT), ("kill", 128 + signal.SIGKILL)]
)
def test_a_sudden_death_keeps_the_data_and_says_there_was_no_scan(build, death, status):
    heap = recorded("-allocations", "-leaks", build("heap_native.c"), death, status=status)
    assert heap.bytes("held", "main", "after_peak") == heap.bytes("peak", "after_peak") == MB
    assert heap.process["leaks"]["scan"] is heap.process["leaks"]["lost_bytes"] is None
    assert "no-leak-scan" in heap.warnings
    assert "no scan for lost blocks" in heap.run.stderr


WORKER = """\
import ctypes, multiprocessing
malloc = ctypes.CDLL(None).malloc
malloc.restype = None
def lose():
    for _ in range(20):
        malloc(50_000)
worker = multiprocessing.get_context("fork").Process(target=lose)
worker.start(), worker.join()
"""


def test_a_worker_that_ends_by_a_bare_exit_is_scanned():
    heap = recorded("-leaks", sys.executable, "-S", "-c", WORKER)
    assert "no-leak-scan" not in heap.warnings
    assert 18 * 50_000 <= heap.bytes("lost", "lose") <= 20 * 50_000, "a stale word may keep one or two"


@pytest.mark.parametrize("version", ["3.11", "3.14", "3.14t"])
def test_before_python_ends_only_a_live_int_keeps_a_block(version):
    script = """
import ctypes, os
malloc = ctypes.CDLL(None).malloc
malloc.restype = ctypes.c_void_p
def keep():
    return [malloc(1 << 20) for _ in range(20)]
def lose():
    return [malloc(1 << 20) for _ in range(30)]
kept = keep()
lose()
os._exit(0)
"""
    heap = recorded("-leaks", python(version), "-S", "-c", script)
    assert heap.bytes("lost", "keep") == 0
    assert 28 * MB <= heap.bytes("lost", "lose") <= 30 * MB, "a stale word may keep one or two"


@pytest.mark.parametrize("version", ["3.11", "3.14"])
def test_a_pointer_in_a_python_int_keeps_its_block(version):
    script = """
import ctypes
malloc = ctypes.CDLL(None).malloc
malloc.restype = ctypes.c_void_p
def keep():
    # The ints around them fill whole arenas, which Python unmaps on its way out.
    return [*range(100_000)], [malloc(1 << 20) for _ in range(20)], [*range(100_000)]
def lose():
    malloc.restype = None  # A freed int would be a stale word, until its memory is used again.
    for _ in range(5):
        malloc(1 << 20)
kept = keep()
lose()
"""
    heap = recorded("-leaks", python(version), "-S", "-c", script)
    assert heap.bytes("lost", "keep") == 0
    assert 4 * MB <= heap.bytes("lost", "lose") <= 5 * MB, "a stale word may keep one"


def test_python_data_survives_os_exit():
    heap = recorded("-allocations", sys.executable, WORKLOAD, "_exit")
    assert heap.bytes("held", "<module>", "large") == sys.getsizeof(b"x" * 1_000_000)


def test_a_fork_starts_from_nothing_and_an_exec_drops_what_was_held(build):
    heap = recorded("-leaks", build("heap_native.c"), "family")
    parent, child = heap.document["processes"]
    assert [each["allocations"]["since"] for each in (parent, child)] == ["launch", "fork"]
    figures = ("allocated_bytes", "peak_bytes", "held_bytes")
    assert [child["allocations"][key] for key in figures] == [2 * MB] * 3
    assert [parent["allocations"][key] for key in figures] == [31 * MB + 5000, 30 * MB + 5000, MB]
    assert [each["leaks"]["lost_bytes"] for each in (parent, child)] == [0, 0]
    assert count(heap.stacks("held", "--process", 1), "main", "family", "in_child") == 2 * MB


def test_a_window_keeps_the_totals_and_their_stacks():
    heap = recorded(
        "-timeprofiler", "-allocations", "-window", "1", sys.executable, "-S", WORKLOAD, "grow", 3
    )
    assert heap.bytes("held", "<module>", "grow", "remember") == pytest.approx(30_000_000, rel=0.25)
    assert "cover the whole run" in heap.summary


def test_each_attach_sees_only_its_own_time(build, start):
    target = start(build("heap_native.c"), "serve", ready=True)
    for rounds, options in enumerate([("-allocations", "-everyallocation"), ("-leaks", "-allocations")], 1):
        with attached(target, *options, output=f"heap{rounds}") as heap:
            for _ in range(rounds):
                ask(target)
        assert heap.bytes("allocated", "main", "large") == rounds * 100 * MB
        assert heap.stacks("held").total() == heap.bytes("held", "to_the_end") == rounds * 5000
        assert heap.process["allocations"]["since"] == "attach"
        assert "Earlier allocations were not seen" in heap.summary
        ask(target)
    assert heap.process["leaks"]["lost_bytes"] == 0
    target.stdin.close()
    assert target.wait() == 0


def test_an_attach_with_a_shorter_step_than_the_last_misses_nothing(start):
    serve = "import sys\nfor line in sys.stdin: print(len(bytes(3_000_000)), flush=True)"
    script = (
        f"import threading; threading.Thread(target=exec, args=({serve!r}, {{}})).start(); print(flush=True)"
    )
    target = start(python("3.11"), "-S", "-c", script, ready=True)
    with attached(target, "-allocations", "-samplebytes", "1000M", output="coarse"):
        ask(target)
    with attached(target, "-allocations") as heap:
        size = int(ask(target))
    assert heap.bytes("allocated", "<module>") == pytest.approx(size, rel=0.1)


@pytest.mark.parametrize("version", ["3.11", "3.14t"])
def test_python_is_attached_to_again_after_pyprof_is_killed(start, version):
    target = start(python(version), WORKLOAD, "serve", ready=True)
    with attached(target, "-leaks", output="killed") as heap:
        ask(target)
        heap.run.kill()
    ask(target)
    with attached(target, "-allocations") as heap:
        size = int(ask(target))
    assert heap.bytes("allocated", "serve", "churn", "small") == pytest.approx(size, rel=0.1)
    assert heap.warnings == {"earlier-allocations"}
    target.stdin.close()
    assert target.wait() == 0
