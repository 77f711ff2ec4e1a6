"""Correct programs whose use of the loader, fork and exec the agent's hooks could upset."""

import subprocess

import pytest

from pyprof.recording import access
from support import puppets
from support.running import count, folded, pyprof

BLOCK = 50 << 20


@pytest.fixture
def same(build):
    """Runs a scene of programs/awkward.c without pyprof and with, and returns what both printed."""

    def same(flags, *scene, **options):
        command = [build("awkward.c", "-ldl"), *scene]
        alone = subprocess.run(command, capture_output=True, text=True, check=True, **options)
        assert pyprof("-T", 0, "-o", "out", *flags, *command, **options).stdout == alone.stdout
        return alone.stdout

    return same


def plugins(build, *versions):
    flags = ["-shared", "-fPIC", "-O0"]
    return [build("awkward_plugin.c", *flags, f"-DVERSION={each}", output=f"{each}.so") for each in versions]


def test_dlsym_and_dlclose_do_not_wait_for_a_thread_that_lists_libraries(same):
    assert same(["-allocations"], "listing") == "found: 1\nclosed: 0\n"


def test_a_fork_after_libc_has_unloaded_a_library(same):
    assert same(["-calls"], "converters") == "the child's status is 0\n"


def test_a_library_is_rebuilt_and_loaded_again_in_the_same_place(same, build):
    assert same(["-allocations"], "rebuilding", *plugins(build, 1, 2)) == "first 1\nsecond 1\n"
    assert count(folded("out.dtps", "--metric", "allocated"), "after_the_edit") == BLOCK


def test_lazily_bound_libraries_keep_their_own_allocator_and_runtime(same, build):
    printed = same(["-allocations", "-calls"], "self_contained", *plugins(build, 3, 4, 5))
    assert printed == "from its own pool: 1\ncaught by runtime 4\ncaught by runtime 5\n"


def test_a_program_defines_one_form_of_exec_by_another(same, build):
    assert "allocated" in same(["-allocations"], "own_exec", build("brief_allocator.c"))
    assert count(folded("out.dtps", "--metric", "allocated"), "allocate") == BLOCK


def test_the_room_for_a_process_title_is_the_same(same):
    assert same([], "title") != "room for 0 more bytes\n"


def test_a_bare_launch_hides_its_variables_from_a_runtime_that_ignores_environ(same):
    assert "PATH=" in same([], "behind_arguments")


@pytest.mark.skipif(bool(access.stopping_threads()), reason="this machine does not allow ptrace")
def test_after_an_attach_a_fork_handler_may_wait_for_a_thread_that_loads_a_library(start, build):
    target = start(build("awkward.c", "-ldl"), "fork_handlers", ready=True)
    recorder = puppets.attach(start, target.pid, "-allocations")
    assert (target.communicate("\n")[0], target.returncode) == ("the child's status is 0\n", 0)
    puppets.finish(recorder)
