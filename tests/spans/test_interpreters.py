"""One build of the extension serves every interpreter that has a GIL; a free-threaded one has its own."""

import shutil
import subprocess
from pathlib import Path

import pytest

import pyprof
from support.interpreters import python
from support.spans import script

PACKAGE = Path(pyprof.__file__).parent
SOURCE = """
    import asyncio, collections, contextlib
    shared = pyprof.scope("shared", args={"a": 1})
    @contextlib.contextmanager
    def wrapped():
        with pyprof.scope("wrapped"): yield
    @shared
    async def task(): await asyncio.sleep(0)
    async def tasks(): await asyncio.gather(task(), task())
    def work():
        for _ in range(500):
            with shared, wrapped(): pass
        asyncio.run(tasks())
    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads: thread.start()
    for thread in threads: pyprof.snapshot(); thread.join()
    counts = collections.Counter((e.name, e.kind) for e in pyprof.snapshot().events if not e.open)
    assert counts == {("shared", "span"): 2000, ("wrapped", "span"): 2000, ("shared", "async"): 8}, counts
    print(getattr(sys, "_is_gil_enabled", lambda: True)())
"""


def output(version, folder):
    command = [python(version), "-B", script(SOURCE)[1]]
    return subprocess.check_output(command, env={"PYTHONPATH": str(folder)}, text=True)


@pytest.mark.parametrize("version", ["3.11", "3.13", "3.15"])
def test_the_stable_abi_build_works(version):
    if not list(PACKAGE.glob("_spans.abi3.so")):
        pytest.skip("pyprof was built by a free-threaded Python")
    assert output(version, PACKAGE.parent) == "True\n"


def build_with(version, *defines):
    asking = "import sysconfig; print(sysconfig.get_path('include'), end='')"
    include = subprocess.check_output([python(version), "-c", asking], text=True)
    shutil.copytree(PACKAGE, "pyprof", ignore=shutil.ignore_patterns("*.so"))
    native = Path(__file__).parents[2] / "src/pyprof/native"
    flags = ["-shared", "-fPIC", "-Wall", "-Werror", f"-I{include}", f"-I{native}", "-Ipyprof/include"]
    subprocess.run(["gcc", *flags, *defines, *native.glob("spans/*.c"), "-o", "pyprof/_spans.so"], check=True)


def test_a_build_by_a_later_python_keeps_the_count_of_none():
    build_with("3.12", "-DPy_LIMITED_API=0x030B0000")
    source = """
        for _ in range(20_000):
            with pyprof.scope("scope"): pyprof.start("inner"); pyprof.stop()
    """
    subprocess.run([python("3.11"), "-B", script(source)[1]], env={"PYTHONPATH": "."}, check=True)


def test_a_free_threaded_build_leaves_the_gil_off():
    build_with("3.14t")
    assert output("3.14t", ".") == "False\n"
