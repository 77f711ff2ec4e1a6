"""A signal that a stop sends to another thread still ends the wait of Python's first thread."""

import sys

import pytest

from support.interpreters import WALKED, python
from support.running import PROGRAMS, pyprof

INSTRUMENTS = [["-timeprofiler"], ["-timeprofiler", "-systemtrace"]]


def output_of(*command, flags=("-timeprofiler",)):
    return pyprof("-o", "out", "--trigger", "ptrace", *flags, *command).stdout


@pytest.mark.parametrize("flags", INSTRUMENTS, ids=" ".join)
def test_every_ctrl_c_ends_a_wait_beside_a_thread_that_is_sampled(flags):
    assert output_of(sys.executable, "-S", PROGRAMS / "waits_beside_work.py", 300, flags=flags) == "0\n"


@pytest.mark.parametrize("version", ["3.8", "3.9", "3.10", *WALKED])
def test_each_kind_of_wait_ends_after_another_thread_took_the_signal(version):
    assert output_of(python(version), "-S", PROGRAMS / "strays_to_a_thread.py") == "ended\n"


def test_a_call_that_is_not_pythons_own_is_left_alone():
    assert output_of(sys.executable, "-S", PROGRAMS / "strays_to_a_thread.py", "library") == "whole\n"
