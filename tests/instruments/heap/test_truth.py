"""The bytes are those that the workloads allocate by construction.

At the default step, 100 MiB has a standard deviation of 2.5% at worst, and of under 1.5% in these
workloads' patterns or 0.1% in a long run. So 10% is at least four deviations.
"""

import json
import re
import subprocess
import sys

import pytest

from support.heap import MB, WORKLOAD, recorded
from support.interpreters import WALKED, python
from support.running import PROGRAMS, count, folded, names

EVERY = ("-allocations", "-everyallocation")
ALLOCATED = {
    "by_malloc": 1001,
    "by_calloc": 1002,
    "by_aligned_alloc": 1024,
    "by_memalign": 1004,
    "by_valloc": 1005,
    "by_posix_memalign": 1003,
    "by_realloc": 100 + 50_000 + 10,
    "by_strdup": 8,
    "by_reallocarray": 1006,
    "by_mremap": 3 * MB,
    "by_mmap": 8 * MB,
    "refused": 777,
    "before_peak": 30 * MB,
    "at_peak": 3000 * 10_000,
    "to_the_end": 999 * 5000,
    "after_peak": MB,
}
KEPT = {"by_mmap": 3 * MB, "refused": 777, "to_the_end": 999 * 5000}
NOTHING = dict.fromkeys(ALLOCATED, 0)


@pytest.mark.timed
@pytest.mark.parametrize("options", [EVERY, ("-leaks",)], ids=["every", "leaks"])
def test_every_kind_of_native_allocation_is_exact(build, options):
    heap = recorded(*options, build("heap_native.c"), "kinds")
    assert heap.each("allocated", ALLOCATED) == ALLOCATED
    assert heap.each("peak", ALLOCATED) == NOTHING | KEPT | {"at_peak": 30_000_000}
    assert heap.each("held", ALLOCATED) == NOTHING | KEPT | {"after_peak": MB}
    totals = heap.process["allocations"]
    assert (totals["allocated_bytes"], totals["allocated_error_bytes"]) == (sum(ALLOCATED.values()), 0)
    assert totals["peak_bytes"] == sum(KEPT.values()) + 30_000_000
    assert totals["held_blocks"] == 1 + 1 + 999 + 1
    assert not heap.warnings


def test_samples_are_within_a_tenth_and_within_their_own_error(build):
    heap = recorded("-allocations", build("heap_native.c"), "volume")
    functions = ["tiny", "small", "zeroed", "grown", "near_the_step", "large", "in_thread"]
    assert heap.each("allocated", functions) == pytest.approx(dict.fromkeys(functions, 100 * MB), rel=0.1)
    totals = heap.process["allocations"]
    assert totals["sample_bytes"] == 65536
    assert abs(totals["allocated_bytes"] - 700 * MB) < 2 * totals["allocated_error_bytes"] < 30 * MB
    assert totals["short_lived_bytes"] > 0.95 * totals["allocated_bytes"]
    assert totals["allocated_blocks"] == pytest.approx(102_400 * 40 + 1124, rel=0.1)
    assert totals["held_bytes"] < MB


def test_a_flag_sets_the_rate(build):
    heap = recorded("-allocations", "-samplebytes", "1k", build("heap_new.cpp"), 5000)
    assert heap.process["allocations"]["sample_bytes"] == 1024
    assert heap.bytes("held", "forgets") == pytest.approx(1_000_000, abs=2 * 1024)


def test_every_form_of_new_counts_once(build):
    heap = recorded(*EVERY, build("heap_new.cpp"), 10)
    sizes = {"by_new": 2000, "by_array": 3000, "by_nothrow": 4000, "by_aligned": 2560, "by_vector": 5000}
    assert heap.each("allocated", sizes) == sizes
    assert heap.bytes("held", "main") == heap.bytes("held", "forgets") == 1_000_000


@pytest.mark.parametrize("version", [*WALKED, "system"])
def test_python_objects_are_within_a_tenth(version):
    heap = recorded("-allocations", python(version), "-S", WORKLOAD, "amounts", 100 * MB)
    sizes = json.loads(heap.run.stdout)
    assert heap.each("allocated", sizes) == pytest.approx(sizes, rel=0.1)
    assert heap.bytes("allocated", "<module>", "amounts", "churn", "small") == heap.bytes(
        "allocated", "small"
    )
    for metric in ("peak", "held"):
        expected = dict.fromkeys(sizes, 0) | {"keep": sizes["keep"]}
        assert heap.each(metric, sizes) == pytest.approx(expected, rel=0.1)
    # Were the arenas counted as well as the objects in them, this would be double.
    totals = heap.process["allocations"]
    assert totals["held_bytes"] < 1.2 * sizes["keep"]
    assert 0.9 * 400 * MB < totals["short_lived_bytes"] < totals["allocated_bytes"] - 0.9 * sizes["keep"]
    assert not heap.warnings


@pytest.mark.parametrize(
    ("version", "allocator"),
    [
        *((version, "default") for version in WALKED),
        ("3.12", "malloc"),
        ("3.14", "mimalloc"),
        ("3.15", "mimalloc"),
    ],
)
def test_python_objects_are_exact_and_count_once(version, allocator):
    heap = recorded(*EVERY, "env", f"PYTHONMALLOC={allocator}", python(version), "-S", WORKLOAD, "exactly")
    sizes = json.loads(heap.run.stdout)
    assert heap.each("allocated", sizes) == sizes
    assert heap.each("held", sizes) == dict.fromkeys(sizes, 0) | {"keep": sizes["keep"]}


RAW_BLOCKS = """
import ctypes
take, give_back = ctypes.pythonapi.PyMem_RawMalloc, ctypes.pythonapi.PyMem_RawFree
take.restype, give_back.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
def raw(): return [take(1_000_000) for _ in range(50)]
for block in raw()[:20]: give_back(block)
"""


@pytest.mark.parametrize(
    ("version", "allocator"),
    [("3.14t", "default"), ("3.15", "default"), ("3.15", "mimalloc"), ("3.15", "mimalloc_debug")],
)
def test_raw_blocks_count_once(version, allocator):
    """From 3.15 mimalloc serves them too, as it always does in a free-threaded build."""
    heap = recorded(*EVERY, "env", f"PYTHONMALLOC={allocator}", python(version), "-S", "-c", RAW_BLOCKS)
    assert heap.bytes("allocated", "raw") == pytest.approx(50_000_000, rel=0.01)
    assert heap.bytes("held", "raw") == pytest.approx(30_000_000, rel=0.01)


@pytest.mark.parametrize("options", [(), ("-X", "tracemalloc")], ids=["later", "from the start"])
def test_tracemalloc_works_beside_it(options):
    heap = recorded(*EVERY, python("3.12"), "-S", *options, WORKLOAD, "traced")
    sizes = json.loads(heap.run.stdout)
    assert heap.bytes("held", "keep") == sizes["keep"]
    assert heap.bytes("held", "small") < 0.05 * sizes["small"]
    assert heap.bytes("allocated", "small") >= sizes["small"]


def test_an_old_python_is_said_to_be_half_seen():
    heap = recorded("-allocations", python("3.8"), "-c", "kept = b'x' * 50_000_000")
    assert "python-objects-unseen" in heap.warnings
    assert heap.process["allocations"]["peak_bytes"] == pytest.approx(50_000_000, rel=0.1)


def test_the_time_profiler_beside_it_charges_the_allocator_to_its_caller(build):
    """Each of these blocks is sampled, so calloc is called from deep in the agent."""
    heap = recorded("-timeprofiler", "-allocations", build("heap_native.c"), "busy")
    stacks = folded(heap.path, "--metric", "cpu")
    below = {
        tuple(names(stack)[names(stack).index("clears") :]) for stack in stacks if "clears" in names(stack)
    }
    assert count(stacks, "main", "busy", "clears") > 0.2 * stacks.total() > 20, stacks.most_common(5)
    # calloc ends by jumping to memset, where nearly all of its time goes. Only libc's debug file names that.
    in_libc = re.compile(r".*(calloc|memset).*|libc\.so\.6\+0x\w+")
    callees = [(names(stack), samples) for stack, samples in stacks.items() if "clears" in names(stack)[:-1]]
    inside = sum(samples for stack, samples in callees if in_libc.fullmatch(stack[stack.index("clears") + 1]))
    assert inside > 0.8 * count(stacks, "clears"), below
    assert not {"on_calloc", "calloc_slowly", "call", "release"} & {name for stack in below for name in stack}
    assert {names(stack)[-1] for stack in stacks if "[pyprof]" in stack} == {"[pyprof]"}
    assert not count(stacks, "main", "[pyprof]")


ENDS_WHEN_TOLD = """
import os, time
def keep(length=200):
    return b"x" * length
kept = [keep() for _ in range(1000)]
open("ready", "w").close()
while not os.path.exists("go"):
    time.sleep(0.01)
    bytes(1000)
"""


def test_what_python_frees_as_it_ends_is_held_even_if_that_is_during_a_reading():
    recorder = [sys.executable, PROGRAMS / "reads_heap_late.py", *EVERY, "-o", "heap"]
    subprocess.run([*recorder, sys.executable, "-S", "-c", ENDS_WHEN_TOLD], check=True)
    assert count(folded("heap.dtps", "--metric", "held"), "keep") == 1000 * sys.getsizeof(b"x" * 200)
