"""A bundle that any release wrote opens, whole, in every later one. Never rewrite a fixture: add one."""

import json
from pathlib import Path

import pytest

from pyprof.bundle.model import FORMAT_VERSION
from support.running import count, exported, folded, pyprof

FIXTURES = Path(__file__).parent / "fixtures"
FIRST = FIXTURES / "version-1.dtps"


def test_the_current_version_has_a_fixture():
    manifest = json.loads((FIXTURES / f"version-{FORMAT_VERSION}.dtps" / "manifest.json").read_text())
    assert manifest["format_version"] == FORMAT_VERSION


def test_version_1_has_what_its_program_did():
    recording = exported(FIRST)
    parent, child = recording["processes"]
    assert (recording["complete"], parent["exit_status"], child["parent"]) == (True, 7, 0)
    assert parent["syscalls"]["getppid"]["calls"] == 25 + 1  # The first span makes one too.
    assert count(folded(FIRST, "--process", 1), "<module>", "spin") == pytest.approx(100, abs=10)
    assert count(folded(FIRST, "--span", "work"), "<module>", "spin") == pytest.approx(200, abs=20)
    assert count(folded(FIRST, "--metric", "tasks"), "doze") == pytest.approx(300, abs=60)
    assert "sum(range(20000))" in pyprof("--summary=0", FIRST).stdout


@pytest.mark.parametrize(("metric", "total"), [("cpu", 436), ("syscalls", 2379), ("events", 3608)])
def test_version_1_keeps_every_total(metric, total):
    """The totals were taken from the file's own tables, with SQL."""
    assert folded(FIRST, "--metric", metric).total() == total


@pytest.mark.parametrize("format", ["chrome", "pprof", "speedscope", "svg"])
def test_version_1_exports(format):
    pyprof("export", FIRST, "--format", format, "-o", "exported")
    assert Path("exported").stat().st_size > 1000
