"""Samples whose Python frames and native stack cannot be joined. Each function spins for a known CPU time."""

import pytest

from support.interpreters import python
from support.running import select
from support.stacks import Recorded

pytestmark = pytest.mark.counts_samples

ON_A_FIBER = """
import ctypes, sys, time
def inside():
    end = time.process_time() + 0.25
    while time.process_time() < end:
        sum(range(10000))
def outside():
    ctypes.CDLL(sys.argv[1]).on_fiber(ctypes.CFUNCTYPE(None)(inside))
outside()
"""
CALLS_C_ON_A_FIBER = """
import ctypes, sys
library = ctypes.CDLL(sys.argv[1])
def inside():
    library.spin_in_c()
def outside():
    library[sys.argv[2]](ctypes.CFUNCTYPE(None)(inside))
outside()
"""
# In 3.13 the current frame is the tenth word of a thread state.
BROKEN = """
import ctypes, sys
ctypes.pythonapi.PyThreadState_Get.restype = ctypes.c_void_p
ctypes.PyDLL(sys.argv[1]).spin_with_broken_frames(ctypes.c_void_p(ctypes.pythonapi.PyThreadState_Get() + 72))
"""


@pytest.fixture
def library(build):
    return build("walk_fiber.c", "-shared", "-fPIC")


def warning():
    rows = select("SELECT message FROM warnings WHERE code = 'unreadable-stacks'", "stacks.dtps")
    return rows[0][0] if rows else ""


@pytest.mark.parametrize("version", ["3.10", "3.11", "3.13"])
def test_python_frames_are_kept_across_a_switch_of_stacks(version, library):
    recorded = Recorded(python(version), "-c", ON_A_FIBER, library)
    assert recorded.count("<module>", "outside", "inside") >= 0.8 * 250
    assert recorded.count("[missing native frames]", "inside") + recorded.count(
        "inside", "[missing native frames]"
    ) == recorded.count("inside")


@pytest.mark.parametrize("version", ["3.11", "3.12", "3.13"])
@pytest.mark.parametrize("way", ["on_fiber", "on_whole_fiber"])
def test_a_fiber_has_all_its_python_frames_and_what_the_innermost_called(way, version, library):
    recorded = Recorded(python(version), "-c", CALLS_C_ON_A_FIBER, library, way)
    assert recorded.count("spin_in_c") >= 0.8 * 250
    whole = recorded.count("<module>", "outside", "[missing native frames]", "inside", "spin_in_c")
    assert whole == recorded.count("spin_in_c"), recorded.holding("spin_in_c")


def test_native_frames_are_kept_where_the_python_ones_are_broken(library):
    recorded = Recorded(python("3.13"), "-c", BROKEN, library)
    stacks = recorded.holding("spin_with_broken_frames")
    assert stacks.total() >= 0.8 * 250
    assert {stack[0] for stack in stacks} <= {"[stack not read]", "<module>"}
    assert recorded.count("[stack not read]", "spin_with_broken_frames") >= 0.8 * 250
    assert "did not add up" in warning()


def test_an_ordinary_program_has_no_warning():
    Recorded(python("3.13"), "-c", "import json, decimal; sum(range(5_000_000))")
    assert not warning()
