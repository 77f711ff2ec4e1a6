"""A span gets what its thread allocates meanwhile, or what its own tasks do."""

import re
import subprocess

import pytest

from support.heap import ask, attached
from support.running import count, folded, pyprof, select
from support.spans import script

MIB = 2**20
FUNCTIONS = """
    import itertools, os, threading
    def blocks(mib, size):
        length = size - sys.getsizeof(b"")
        for _ in itertools.repeat(None, (mib << 20) // size): b"x" * length
    def small(mib): blocks(mib, 256)
    def medium(mib): blocks(mib, 4096)
    def large(mib): bytearray(mib << 20)

    def first(): small(2)
    def second(): medium(3)
    def childs(): large(5)
    def in_thread(): small(1)
    def orphans(): large(1)
    def nobodys(): medium(2)
"""
TASKS = """
    import asyncio
    async def child():
        await asyncio.sleep(0)
        with pyprof.scope("inner"): childs()

    async def orphan(ended):
        await ended.wait()
        orphans()

    async def one():
        ended = asyncio.Event()
        with pyprof.scope("one"):
            left = asyncio.create_task(orphan(ended))
            for _ in range(10):
                first()
                await asyncio.gather(child(), asyncio.to_thread(in_thread))
        ended.set()
        await left

    async def two():
        for _ in range(10):
            with pyprof.scope("two"):
                await asyncio.sleep(0)
                second()
                await asyncio.sleep(0)
            nobodys()

    async def main(): await asyncio.gather(one(), two())
    asyncio.run(main())
"""
THREADS = """
    def beside():
        began.wait()
        nobodys()
    def work():
        other = threading.Thread(target=beside)
        other.start()
        with pyprof.scope("outer"):
            began.set()
            first()
            with pyprof.scope("inner"): childs()
            other.join()
        orphans()
    began = threading.Event()
"""
NAMES = "first", "second", "childs", "in_thread", "orphans", "nobodys"


def owned_mib(span, *filters):
    inside = folded("run.dtps", "--metric", "allocated", "--span", span, *filters)
    return {name: count(inside, name) / MIB for name in NAMES if count(inside, name)}


def about(**sizes_mib):
    return {name: pytest.approx(mib, rel=0.1) for name, mib in sizes_mib.items()}


@pytest.mark.parametrize("instrument", ["-allocations", "-leaks"])
def test_interleaved_tasks_each_get_their_own(instrument):
    pyprof("-o", "run", instrument, "-spans", *script(FUNCTIONS + TASKS))
    assert owned_mib("one") == about(first=20, childs=50, in_thread=10)
    assert owned_mib("inner") == about(childs=50)
    assert owned_mib("two") == about(second=30)

    summary = pyprof("summary", "run.dtps", "--span", "two").stdout
    assert float(re.search(r"ALLOCATIONS  ([\d.]+) MiB", summary)[1]) == pytest.approx(30, rel=0.1)
    assert "blocks" in summary
    assert "large" not in summary


def test_a_nested_span_gets_its_own_threads_in_a_forks_child_too():
    program = FUNCTIONS + THREADS + "    work()\n    if not os.fork(): work(), os._exit(0)\n    os.wait()\n"
    pyprof("-o", "run", "-allocations", "-spans", "-samplebytes", "8K", *script(program))
    for process in "01":
        assert owned_mib("outer", "--process", process) == about(first=2, childs=5)
        assert owned_mib("inner", "--process", process) == about(childs=5)
    refused = pyprof(
        "export", "run.dtps", "--format", "folded", "--metric", "held", "--span", "outer", status=2
    )
    assert "--metric allocated" in refused.stderr


def test_an_attach_finds_that_the_process_makes_spans_already():
    program = """
    import asyncio
    async def request():
        with pyprof.scope("request"): second()
        nobodys()
    for _ in sys.stdin: print(asyncio.run(request()), flush=True)
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(script(FUNCTIONS + program), **pipes) as target:
        ask(target)
        with attached(target, "-allocations", "-spans", "-samplebytes", "8K", output="run"):
            ask(target)
    assert owned_mib("request") == about(second=3)


def test_an_ordinary_user_gets_the_same(nobody):
    app = script(FUNCTIONS + THREADS + "    work()\n")[1]
    nobody.pyprof(
        "-o", "run", "-timeprofiler", "-allocations", "-spans", "-samplebytes", "8K", nobody.python, app
    )
    assert owned_mib("outer") == about(first=2, childs=5)


def rows():
    return select("SELECT count(*) FROM span_allocations", "run.dtps")[0][0]


def test_a_process_that_makes_no_span_logs_nothing():
    pyprof("-o", "run", "-allocations", "-spans", *script(FUNCTIONS + "    pyprof.scope, childs()\n"))
    assert count(folded("run.dtps", "--metric", "allocated"), "childs") >= 5 * MIB
    assert rows() == 0


def test_what_finds_the_ring_full_is_counted():
    program = """
    import os, signal
    def flood():
        for _ in range(150_000): bytes(40_000)
    with pyprof.scope("flood"):
        os.kill(os.getppid(), signal.SIGSTOP)
        try: flood()
        finally: os.kill(os.getppid(), signal.SIGCONT)
    """
    said = pyprof("-o", "run", "-allocations", "-spans", "-samplebytes", "16K", *script(program)).stderr
    dropped = int(re.search(r"([\d,]+)\s+sampled\s+allocations", said)[1].replace(",", ""))
    assert dropped >= 150_000 - 2**17
    assert dropped + rows() >= 150_000
