"""A signal that a stop sends to another thread still ends the wait of Python's first thread."""

import sys

import pytest

from support.interpreters import WALKED, python
from support.running import PROGRAMS, pyprof


def output_of(program, argument, *flags, interpreter=sys.executable):
    command = [interpreter, "-S", PROGRAMS / program, argument]
    return pyprof("-o", "out", "--trigger", "ptrace", "-timeprofiler", *flags, *command).stdout.strip()


def scene(name, *flags, **options):
    return output_of("strays_to_a_thread.py", name, *flags, **options)


@pytest.mark.parametrize("flags", [[], ["-systemtrace"]], ids=["sampled", "traced"])
def test_every_ctrl_c_ends_a_wait_beside_a_thread_that_works(flags):
    assert output_of("waits_beside_work.py", 300, *flags) == "0"


@pytest.mark.parametrize("version", ["3.8", "3.9", "3.10", *WALKED])
def test_each_kind_of_wait_ends_after_another_thread_took_the_signal(version):
    assert scene("every_wait", interpreter=python(version)) == "ended"


@pytest.mark.timed
def test_a_pause_ends_too():
    assert scene("long_pause") == "ended"


@pytest.mark.timed
def test_a_wait_that_the_tracer_has_made_again_ends_too():
    assert scene("epoll_after_an_ignored_signal", "-systemtrace") == "ended"


def test_a_call_that_is_not_pythons_own_is_left_alone():
    assert scene("in_a_library") == "whole"


def test_a_signal_that_was_handled_ends_no_pause():
    assert scene("pause_just_after_ctrl_c") == "whole"


def test_a_signal_that_was_handled_does_not_keep_a_timeout_from_ending():
    assert scene("timeout_just_after_ctrl_c") == "timed out"
