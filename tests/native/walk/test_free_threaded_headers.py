"""A version's headers describe its free-threaded build too, whether or not this machine has one."""

import subprocess

import pytest

from support.fuzz import walker
from support.interpreters import python, setting

pytestmark = pytest.mark.parametrize("version", ["3.14", "3.15"])
WITHOUT_GIL = "-DPy_GIL_DISABLED"


def headers(version):
    [include] = setting(python(version), "INCLUDEPY")
    return [f"-I{include}{folder}" for folder in ("", "/internal", "/internal/mimalloc")]


def rows(program):
    return [line.split() for line in subprocess.check_output([program], text=True).splitlines()]


def test_the_walker_takes_the_right_published_offsets(version, build):
    ours = [f"-I{walker.NATIVE}", *sorted(walker.harness("walk_harness").parent.glob("*.o"))]
    found = rows(build("published_offsets.c", *headers(version), WITHOUT_GIL, *ours, *walker.SANITIZED))
    assert len(found) == 30
    assert {name: taken for name, taken, _ in found} == {name: true for name, _, true in found}


def test_other_fields_move_only_with_the_header_of_their_object(version, build):
    """So the offsets that the tests prove on a build with a GIL hold without one."""
    usual = dict(rows(build("free_threaded_offsets.c", *headers(version))))
    assert len(usual) > 50
    assert dict(rows(build("free_threaded_offsets.c", *headers(version), WITHOUT_GIL))) == usual
