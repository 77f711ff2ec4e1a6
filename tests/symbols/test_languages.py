"""Cython, Numba and Go, by the names that their authors wrote."""

import os
import platform
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from pyprof.bundle.reader import Bundle
from pyprof.symbols import cython
from support.optional import tool
from support.running import count, folded, pyprof, select

PYX = """cdef double decay(long turns) noexcept:
    cdef double level = 1
    cdef long turn
    for turn in range(turns): level = level * 0.5 + 1
    return level

cdef class Tank:
    def drain_all(self, long turns):
        return decay(turns)

def levels(long turns):
    yield Tank().drain_all(turns)
"""


@pytest.mark.slow
def test_cython_is_at_the_lines_of_its_pyx_file():
    Path("tanks.pyx").write_text(PYX)
    build = [sys.executable, "-m", "Cython.Build.Cythonize", "-3", "-i", "tanks.pyx"]
    subprocess.run(build, check=True, env={**os.environ, "CFLAGS": "-g -Og"})
    pyprof("-o", "b", sys.executable, "-c", "import tanks; list(tanks.levels(10**8))")
    pyx = os.path.abspath("tanks.pyx")
    frames = [frame for frame in folded("b.dtps").most_common(1)[0][0] if pyx in frame]
    assert frames[0] == f"levels ({pyx}:12)"
    assert frames[-2:] == [f"Tank.drain_all ({pyx}:9)", f"decay ({pyx}:4)"]
    assert "decay" in pyprof("summary", "b.dtps").stdout.partition("FINDINGS")[2].partition("YOUR CODE")[0]
    assert (PYX.splitlines()[3],) in select("SELECT text FROM sources", "b.dtps")


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("__pyx_f_3pkg_3mod_helper", "helper"),
        ("__pyx_f_3pkg_5other_helper", "pkg.other.helper"),
        ("__pyx_pw_3mod_3get_value", "get_value"),
        ("__pyx_pf_3mod_4load_data", "load_data"),
        ("__pyx_pf_3mod_4save_nested", "save.nested"),
        ("__pyx_pf_3mod_3Box_4size___get__", "Box.size.__get__"),
        ("__pyx_fuse_0_1__pyx_pf_3mod_14scale", "scale"),
        ("__pyx_pymod_exec_mod", "<module>"),
        ("__pyx_tp_new_3mod_Box", "__pyx_tp_new_3mod_Box"),
    ],
)
def test_cythons_symbols(symbol, name):
    assert cython.name_of(symbol, "mod", {"__pyx_pw_3mod_4save_1nested"}) == name


NUMBA = """import numba, time
from shop.kernels import make
@numba.njit
def decay(turns):
    level = 1.0
    for _ in range(turns): level = level * 0.5 + 1
    return level
for function in decay, make():
    function(1)
    end = time.thread_time() + 0.3
    while time.thread_time() < end: function(10**6)
time.sleep(2)  # A module's file is read from the live process, and a busy machine delays that.
"""
KERNELS = """import numba
@numba.njit
def deep(turns, depth):
    if depth: return deep(turns, depth - 1) * 0.5 + deep(1, 0)
    level = 1.0
    for _ in range(turns): level = level * 0.25 + 1
    return level
def make():
    @numba.njit
    def nested(turns):
        return deep(turns, 3) + 1
    return nested
"""


def record_numba():
    Path("shop").mkdir()
    Path("shop/kernels.py").write_text(KERNELS)
    Path("app.py").write_text(NUMBA)
    time.sleep(0.05)  # A file of the same moment as the process may have changed since its start.
    return pyprof("-o", "b", sys.executable, "app.py")


def frames_of(name):
    with Bundle(Path("b.dtps")) as bundle:
        frames = (frame for frames in bundle.stacks.locations.values() for frame in frames)
        return {frame for frame in frames if frame.function.name == name}


@pytest.mark.slow
def test_numbas_functions_have_names_places_and_callers_with_no_change_to_the_program():
    run = record_numba()
    stacks, nested, deep = folded("b.dtps"), "shop.kernels.make.<locals>.nested", "shop.kernels.deep"
    # Each has 300 samples, less those that a loaded machine drops.
    assert min(count(stacks, "<module>", name) for name in ("decay", deep)) > 100
    assert count(stacks, "[generated code]") == 0
    if platform.machine() == "x86_64":
        assert count(stacks, "<module>", "Dispatcher_call", "decay") == count(stacks, "decay")
        assert count(stacks, "<module>", "Dispatcher_call", nested, deep) == count(stacks, deep)
    places = {(each.function.file, each.function.first_line, each.line) for each in frames_of(deep)}
    assert places == {(os.path.abspath("shop/kernels.py"), 3, None)}
    assert re.search(r"decay +app\.py:4", run.stderr), "it is a row of the program's own code"


@pytest.mark.slow
def test_numbas_lines_are_read_where_it_makes_them(monkeypatch):
    monkeypatch.setenv("NUMBA_DEBUGINFO", "1")
    run = record_numba()
    assert 6 in {each.line for each in frames_of("decay")} <= {None, 4, 5, 6, 7}
    assert re.search(r"decay +app\.py:6", run.stderr)


GO = """package main

func stir(x uint64) uint64 { return x*31 + x>>7 }

//go:noinline
func spin(turns int) (x uint64) {
	for i := 0; i < turns; i++ {
		x = stir(x + 1)
	}
	return x
}

func main() { println(spin(10)) }
"""


@pytest.mark.slow
@pytest.mark.parametrize("linking", ["-linkmode=internal", "-linkmode=external"])
def test_stripped_go_has_the_frames_that_its_dwarf_had(recorder, binutils, linking):
    Path("main.go").write_text(GO)
    build = [tool("go"), "build", f"-ldflags={linking} -compressdwarf=false", "-o", "whole", "main.go"]
    subprocess.run(build, check=True)
    subprocess.run(["strip", shutil.copy("whole", "app")], check=True)
    image, addresses = recorder.image(Path("app").absolute()), binutils.functions("whole")["main.spin"]
    found = [recorder.frames(recorder.locate(image, address)) for address in addresses]
    source = os.path.abspath("main.go")
    assert [("main.spin", source, 8), ("main.stir", source, 3)] in found
    lines = [frames[-1][2] for frames in binutils.frames("whole", addresses)]
    assert [frames[-1][2] for frames in found] == lines
