"""Stripped libraries that serve requests from large blocks, and others that only look as if they did.

The program asks for 1 MiB in `small`, and then for 64 MiB in `large`.
"""

import importlib.util
import platform
import sys

import pytest

from support.heap import MB, recorded
from support.optional import optional
from support.running import PROGRAMS, select

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86-64's code is read")

POOL = "[inferred pool of libkind.so]"
BY_THE_MIB = ("cell", "listed", "linked", "cached")
LEVELS = pytest.mark.parametrize("level", ["-O0", "-O2"])


def library(build, kind, level, source="heap_arenas.c"):
    flags = [level, f"-DKIND={kind}", *["-DBY_THE_MIB"] * (kind in BY_THE_MIB), "-foptimize-sibling-calls"]
    return build(source, "-shared", "-fPIC", "-s", *flags, output="libkind.so")


def filled(path):
    return recorded("-allocations", sys.executable, PROGRAMS / "heap_rss.py", "pool", path)


def megabytes(heap):
    return [round(size / MB) for size in heap.each("held", ["small", "large", POOL]).values()]


@LEVELS
@pytest.mark.parametrize("kind", ["region", "cursor", "chained", "doubling", "cell", "searching", "jumping"])
def test_an_allocators_chunks_are_no_lines(build, kind, level):
    heap = filled(library(build, kind, level))
    assert megabytes(heap) == [0, 0, 16 + 64 if kind == "doubling" else 96]
    assert heap.warnings == {"inferred-pool"}


@LEVELS
@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        *((kind, [1, 64, 0]) for kind in ("buffer", "listed", "linked", "cached")),
        ("reallocated", [0, 128, 0]),
        ("copied", [0, 65, 0]),
        ("vector", [0, 128, 0]),
    ],
)
def test_buffers_and_leaks_stay_with_their_lines(build, kind, expected, level):
    heap = filled(library(build, kind, level, "heap_vector.cpp" if kind == "vector" else "heap_arenas.c"))
    assert megabytes(heap) == expected
    assert not heap.warnings


def run(path, body):
    code = f"import ctypes, sys\nfill = ctypes.CDLL(sys.argv[1]).fill\n{body}"
    return recorded("-allocations", sys.executable, "-c", code, path)


def test_a_request_that_gets_a_chunk_to_itself_stays_with_its_line(build):
    body = "def small(): fill(1)\ndef large(): fill(100 << 20)\nsmall(), large()"
    assert megabytes(run(library(build, "cursor", "-O2"), body)) == [0, 100, 96]


def test_the_summary_names_the_pool_in_full(build):
    assert f"  {POOL}" in filled(library(build, "region", "-O2")).summary.partition("ALLOCATIONS")[2]


def test_a_request_that_is_larger_than_a_setting_and_is_not_round_stays_with_its_line(build):
    body = "def small(): fill(1)\ndef large(): fill((100 << 20) + 40)\nsmall(), large()"
    assert megabytes(run(library(build, "chained", "-O2"), body)) == [0, 100, 96]


def test_the_buffers_of_python_and_numpy_stay_with_their_lines():
    optional(importlib.util.find_spec("numpy"), "numpy")
    code = """if True:
        import mmap, numpy
        def empty(): return numpy.empty(1 << 20)
        def zeros(): return numpy.zeros(1 << 20)
        def array(): return bytearray(8 << 20)
        def mapped(): return mmap.mmap(-1, 8 << 20)
        kept = empty(), zeros(), array(), mapped()"""
    heap = recorded("-allocations", sys.executable, "-c", code)
    assert {
        round(size / MB) for size in heap.each("held", ["empty", "zeros", "array", "mapped"]).values()
    } == {8}
    assert not heap.warnings


def test_a_line_is_relieved_of_its_history_when_its_chunks_turn_out_to_be_a_pools(build):
    """The first chunk is too small to count, and the program waits until pyprof has written it down."""
    body = """if True:
        import contextlib, sqlite3, time
        (ctypes.c_size_t * 7).in_dll(ctypes.CDLL(sys.argv[1]), "the_state")[5] = 768 << 10
        def is_written():
            query = "SELECT 1 FROM heap_changes WHERE held_bytes = (768 << 10) + 24"
            address = "file:heap.dtps/recorder-0.sqlite?mode=ro"
            with contextlib.suppress(sqlite3.Error):
                with contextlib.closing(sqlite3.connect(address, uri=True)) as db:
                    return db.execute(query).fetchone()
        def small():
            for size in 1, (2 << 20) - (768 << 10):
                fill(size)
                while not is_written(): time.sleep(0.02)
        small()"""
    heap = run(library(build, "chained", "-O2"), body)
    assert heap.bytes("held", POOL) == 2 * (MB + 24)
    by_stack = (
        "SELECT stack, SUM(held_bytes) FROM {} GROUP BY stack HAVING SUM(held_bytes) > 700000 ORDER BY 1"
    )
    assert select(by_stack.format("heap_changes"), heap.path) == select(
        by_stack.format("heap_sites"), heap.path
    )
