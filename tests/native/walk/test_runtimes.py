"""Stacks in greenlets, on thread states that record another thread's id, and in the JIT's code.

Each function spins for a known CPU time, so a busy machine changes no count.
"""

import importlib.util
import sys

import pytest

from support.interpreters import python
from support.optional import optional
from support.puppets import TRIGGERS, flags
from support.running import PROGRAMS, count, folded, names, pyprof
from support.stacks import Recorded

pytestmark = pytest.mark.counts_samples


@pytest.fixture
def greenlets():
    optional(importlib.util.find_spec("gevent"), "gevent")
    return sys.executable, PROGRAMS / "walk_greenlets.py"


def assert_only_in_greenlet(stacks, name):
    inside = [names(stack) for stack in stacks if name in names(stack)]
    assert inside
    for stack in inside:
        assert not {"<module>", "creator", "_start", "[missing native frames]"} & set(stack)


@pytest.mark.parametrize("trigger", ["bpf", *TRIGGERS])
def test_a_greenlet_has_its_own_stack_and_none_of_its_creators(greenlets, trigger):
    recorded = Recorded(*flags(trigger), *greenlets)
    recorded.assert_whole("inside", "resumed", at_least=10)
    recorded.assert_whole("<module>", "outside", at_least=10)
    assert_only_in_greenlet(recorded.stacks, "inside")


def test_a_function_that_the_greenlet_module_calls_keeps_its_callers(greenlets):
    recorded = Recorded(*greenlets, "trace")
    recorded.assert_whole("<module>", "creator", "on_switch", at_least=10)


def test_gevent_waits_in_its_hub(greenlets):
    pyprof("-allthreadstates", "-o", "waits", *greenlets, "wait")
    assert_only_in_greenlet(folded("waits.dtps", "--metric", "wall"), "Hub.run")


def test_an_allocation_in_a_greenlet(greenlets):
    pyprof("-allocations", "-o", "heap", *greenlets)
    stacks = folded("heap.dtps", "--metric", "allocated")
    assert count(stacks, "inside") >= 32 << 20
    assert_only_in_greenlet(stacks, "inside")


@pytest.mark.parametrize("version", ["3.11", "3.13"])
@pytest.mark.parametrize("how", ["fork", "thread"])
def test_a_state_that_records_another_threads_id(how, version, build):
    argument = how if how == "fork" else build("walk_lent_state.c", "-shared", "-fPIC")
    recorded = Recorded(python(version), PROGRAMS / "walk_states.py", argument)
    recorded.assert_whole("<module>", "in_creator", at_least=10)
    recorded.assert_whole("<module>" if how == "fork" else "work", "in_worker", at_least=10)


@pytest.mark.parametrize("version", ["3.14", "3.15"])
def test_the_jits_time_is_the_python_functions(version):
    recorded = Recorded("env", "PYTHON_JIT=1", python(version), PROGRAMS / "walk_jit.py")
    optional(recorded.told, f"Python {version} with a JIT")
    recorded.assert_whole("<module>", "outer", "spin", at_least=10)
    assert recorded.count("[generated code]") <= 0.05 * recorded.count("spin")
