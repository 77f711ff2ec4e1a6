"""The parts of the RSS, against a program that builds each to a known size."""

import psutil
import pytest

from pyprof.remote.resident import resident_of
from pyprof.rss_parts import Part
from support.dumps import started
from support.interpreters import python
from support.running import PROGRAMS

MIB = 1 << 20
OWN_MIB = 9
"""The most that the interpreter adds to any part."""


def mebibytes(version):
    with started(python(version), "-S", PROGRAMS / "resident_parts.py") as child:
        before = psutil.Process(child.pid).memory_info().rss
        found = resident_of(child.pid, is_free_threaded=version.endswith("t"))
        assert found.rss_bytes == before == psutil.Process(child.pid).memory_info().rss
    assert found.parts.total() == pytest.approx(found.rss_bytes, rel=0.02)
    assert found.untouched_bytes >= 1000 * MIB
    assert found.copy_on_write_bytes < 2 * MIB
    return {part: found.parts[part] / MIB for part in Part}


@pytest.mark.parametrize("version", ["3.8", "system", "3.15"])
def test_each_part_has_what_was_built(version, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = mebibytes(version)
    built = {
        Part.PYTHON: 48 / 8,
        Part.PYTHON_SLACK: 48 * 7 / 8,
        Part.MALLOC: 64 / 8 + 40,
        Part.MALLOC_SLACK: 64 * 7 / 8,
        Part.POOLS: 30,
        Part.STACKS: 0,
        Part.FILES: 20,
        Part.SHARED: 10,
    }
    assert all(-1 <= found[part] - size <= OWN_MIB for part, size in built.items()), found
    assert found[Part.STACKS] > 0


def test_a_free_threaded_build_has_it_all_in_its_own_arenas(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = mebibytes("3.14t")
    assert 0 <= found[Part.PYTHON] - (48 / 8 + 64 / 8 + 40) <= OWN_MIB, found
    assert found[Part.PYTHON_SLACK] >= 48 * 7 / 8
    assert 0 <= found[Part.POOLS] - 30 <= OWN_MIB
