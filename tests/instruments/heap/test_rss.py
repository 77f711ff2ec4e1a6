"""The parts of the RSS, against the kernel's total and the program's own construction."""

import importlib.util
import os
import platform
import sys

import pytest

from pyprof.instruments.heap.record.pool_growth import enlarges_pool
from support.heap import MB, attached, recorded
from support.interpreters import python
from support.optional import optional
from support.running import PROGRAMS

PROGRAM = PROGRAMS / "heap_rss.py"


def about(megabytes, within=0.05):
    return pytest.approx(megabytes * MB, rel=within)


def survey_of(heap, kernel_bytes=None):
    survey = heap.process["allocations"]["rss"]["end"]
    assert sum(survey["parts"].values()) == pytest.approx(kernel_bytes or int(heap.run.stdout), rel=0.05)
    return survey


def line_of(survey, function):
    return next(line for line in survey["lines"] if line["function"].startswith(function))


def rules(heap):
    return [finding["rule"] for finding in heap.document["findings"]]


def test_each_kind_of_memory_is_in_its_part():
    heap = recorded("-allocations", sys.executable, PROGRAM, "parts")
    survey = survey_of(heap)
    parts = survey["parts"]
    assert 20 * MB <= parts["python"] <= 26 * MB  # The interpreter has a few MiB of each.
    assert 40 * MB <= parts["malloc"] <= 48 * MB
    assert parts["mapped"] == 10 * MB
    assert parts["python_slack"] + parts["malloc_slack"] + parts["pools"] < 8 * MB
    assert parts["stacks"] > 0 < parts["code"]
    assert (survey["files"][0]["path"], survey["files"][0]["bytes"]) == (os.path.abspath("data"), 30 * MB)
    assert survey["untouched_bytes"] == about(512 + 128)
    assert line_of(survey, "untouched")["untouched_bytes"] == about(512)
    assert line_of(survey, "written")["resident_bytes"] == about(40)
    assert "untouched" in rules(heap)
    assert not {"peak", "fragmentation", "pool"} & set(rules(heap))
    assert "30.0 MiB" in next(line for line in heap.summary.splitlines() if "mapped files:" in line)


def test_a_process_that_cannot_tell_which_pages_are_resident_does_not_guess():
    heap = recorded("-allocations", sys.executable, PROGRAM, "undumpable")
    assert heap.bytes("held", "written") == about(40)
    surveys = [survey for survey in heap.process["allocations"]["rss"].values() if survey]
    lines = [line for survey in surveys for line in survey["lines"]]
    assert not [line for line in lines if "untouched" in line["function"] and line["resident_bytes"] > 4 * MB]


@pytest.mark.parametrize(
    ("flag", "workload", "size", "part"),
    [
        ("-allocations", "fragments", 400, "python_slack"),
        ("-leaks", "fragments", 4000, "malloc_slack"),
        ("-allocations", "fragments_in_a_thread", 4000, "malloc_slack"),
    ],
)
def test_the_line_whose_survivors_pin_the_arenas_is_named(flag, workload, size, part):
    heap = recorded(flag, sys.executable, PROGRAM, workload, size)
    assert survey_of(heap)["parts"][part] == about(78, 0.1)
    first = heap.document["findings"][0]
    assert first["rule"] == "fragmentation"
    assert first["function"].startswith("batch")


def test_survivors_pin_the_arenas_of_a_free_threaded_python():
    heap = recorded("-allocations", python("3.14t"), PROGRAM, "fragments", 400)
    assert survey_of(heap)["parts"]["python_slack"] > 70 * MB
    assert heap.document["findings"][0]["function"] == "batch"


def test_arenas_that_are_full_are_not_fragmented():
    heap = recorded("-allocations", sys.executable, PROGRAM, "fragments", 400, 1)
    assert survey_of(heap)["parts"]["python_slack"] < 10 * MB
    assert "fragmentation" not in rules(heap)


def test_after_an_attach_the_arenas_are_read_and_no_line_is_blamed(start):
    target = start(sys.executable, PROGRAM, "fragments", "400")
    kernel_bytes = int(target.stdout.readline())
    with attached(target, "-allocations") as heap:
        pass
    assert survey_of(heap, kernel_bytes)["parts"]["python_slack"] == about(78, 0.1)
    (finding,) = (each for each in heap.document["findings"] if each["rule"] == "fragmentation")
    assert finding.get("function") is None


@pytest.mark.parametrize("kind", ["-DADVISES", "-DOVERCOMMITS", "-DCOMMITS"])
def test_a_pool_is_its_librarys_and_no_lines(build, kind):
    library = build("heap_pool.c", "-shared", "-fPIC", kind, output="libpool.so")
    heap = recorded("-allocations", sys.executable, PROGRAM, "pool", library)
    assert max(heap.each("peak", ["small", "large"]).values()) < MB / 2
    pool = {"path": str(library), "part": "pools", "bytes": about(65), "untouched_bytes": about(1024 - 65)}
    assert survey_of(heap)["pools"] == [pool]
    assert "pool" in rules(heap)
    assert heap.warnings == {"library-pool"}
    assert "the pool of libpool.so" in heap.summary


@pytest.mark.parametrize("source", ["malloc", "map"])
def test_a_block_that_enlarges_a_pool_is_no_lines(build, source):
    library = build("heap_pool.c", "-shared", "-fPIC", f"-DGROWS={source}", output="libpool.so")
    heap = recorded("-allocations", sys.executable, PROGRAM, "pool", library)
    assert max(heap.each("peak", ["small", "large"]).values()) < MB / 2
    assert heap.bytes("peak", "[inferred pool of libpool.so]") == about(1024)


def test_only_functions_that_enlarge_a_pool_are_taken_for_them():
    growers = [
        "onnxruntime::BFCArena::Extend",
        "tsl::BFCAllocator::Extend",
        "grow_pool",
        "slab_refill.part.0",
    ]
    growers += ["mem::Pool<float>::add_chunk", "bump_new_block"]
    others = ["max_pool2d", "arrow::PoolBuffer::Reserve", "arrow::MemoryPool::Allocate", "pool_alloc"]
    others += ["_upb_Arena_SlowMalloc", "list_extend", "expand_pool_indices", "avg_pool_expand_dims"]
    assert list(filter(enlarges_pool, growers + others)) == growers


def test_a_buffer_that_a_library_maps_is_its_lines(build):
    library = build("heap_pool.c", "-shared", "-fPIC", "-DPLAIN", output="libplain.so")
    heap = recorded("-allocations", sys.executable, PROGRAM, "pool", library)
    assert heap.each("peak", ["small", "large"]) == {"small": about(1, 0.2), "large": about(64)}
    assert survey_of(heap)["pools"] == []


@pytest.mark.parametrize(
    "backend", ["mimalloc", "jemalloc"] if platform.machine() == "x86_64" else ["mimalloc"]
)
def test_arrows_buffers_are_their_lines(backend):
    optional(importlib.util.find_spec("pyarrow"), "pyarrow")
    environment = {**os.environ, "ARROW_DEFAULT_MEMORY_POOL": backend}
    heap = recorded("-allocations", sys.executable, PROGRAM, "arrow", env=environment)
    held = {"small": 1, "large": 64, "resized": 3, "dropped": 0}
    assert heap.each("held", held) == {name: pytest.approx(n * MB, abs=MB / 4) for name, n in held.items()}
    assert heap.bytes("allocated", "dropped") == about(8)
    assert survey_of(heap)["parts"]["in_pool"] == about(66)
    assert not heap.warnings


@pytest.mark.timed
def test_a_process_that_is_killed_has_its_highest_survey():
    code = """if True:
        import os, sys, time
        kept = b"x" * (64 << 20)
        for _ in range(50): time.sleep(0.03)
        os.kill(os.getpid(), 9)"""
    rss = recorded("-allocations", sys.executable, "-c", code, status=137).process["allocations"]["rss"]
    assert rss["end"] is None
    assert rss["highest"]["parts"]["malloc"] == about(64, 0.15)
