"""A child that is started in an unusual way runs as it would, and is recorded or else named in a warning."""

import os
import platform
import shutil
import sys
from pathlib import Path

import pytest

from support.heap import MB, recorded
from support.puppets import TRIGGERS, flags

ON_X86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="this machine is not x86-64")


@pytest.fixture
def program(build):
    return build("runs_oddly.c", "-Wl,-z,lazy")


def test_an_exec_through_syscall_hands_the_agent_on(program):
    heap = recorded("-allocations", program, "syscall", program)
    assert heap.bytes("allocated", "in_new_program") == 5 * MB
    assert "agent-not-heard" not in heap.warnings


@pytest.mark.parametrize("trigger", TRIGGERS)
@pytest.mark.parametrize("start", ["os.system(':')", "subprocess.run(['bash', '-c', '(sleep .01; :); :'])"])
def test_two_shells_in_a_row_and_a_quick_fork_are_not_taken_for_missed_programs(trigger, start):
    script = f"import os, subprocess\nfor _ in range(60): {start}"
    heap = recorded("-allocations", *flags(trigger), sys.executable, "-S", "-c", script)
    assert "agent-not-heard" not in heap.warnings


def test_a_spawned_program_is_looked_for_in_the_folder_that_it_changes_to(program):
    os.mkdir("elsewhere")
    shutil.copy(program, "elsewhere/only_there")
    heap = recorded("-allocations", program, "chdir", "elsewhere", "./only_there")
    assert heap.bytes("allocated", "in_new_program") == 5 * MB


@ON_X86
def test_an_older_version_of_a_function_keeps_its_behaviour(program):
    Path("script").write_text("echo ran\n")
    Path("script").chmod(0o755)
    assert recorded(program, "old", "./script").run.stdout == "ran\n"


@pytest.mark.parametrize("how", [pytest.param("inline", marks=ON_X86), "clone"])
def test_a_child_that_no_hook_saw_is_named(program, how):
    heap = recorded("-allocations", program, how, program)
    assert "agent-not-heard" in heap.warnings


@ON_X86
def test_a_program_that_no_hook_saw_is_named_without_perf_events_too(program):
    heap = recorded("-allocations", *flags("ptrace"), program, "inline", shutil.which("sleep"), "3")
    assert "agent-not-heard" in heap.warnings
