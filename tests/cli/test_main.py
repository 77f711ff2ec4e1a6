import subprocess
import sys
from pathlib import Path

import pytest

from pyprof import __version__
from pyprof.cli import table
from pyprof.instruments.catalog import INSTRUMENTS
from support.running import PYPROF, pyprof

MANUAL = Path(__file__).parents[2] / "docs" / "commands.md"


@pytest.mark.parametrize("flag", ["-v", "--version"])
def test_version(flag):
    assert pyprof(flag).stdout == f"pyprof {__version__}\n"


def test_the_instruments_a_name_a_line():
    assert pyprof("-l").stdout.splitlines() == [entry.name for entry in INSTRUMENTS]


def test_the_instruments_in_detail():
    for entry, line in zip(INSTRUMENTS, pyprof("-L").stdout.splitlines(), strict=True):
        assert line.startswith(entry.name) and entry.description in line and "available" in line


@pytest.mark.parametrize("command", [table.RECORD, *table.MODES, *table.SUBCOMMANDS], ids=lambda c: c.module)
def test_the_help_and_the_manual_have_every_flag(command):
    page = pyprof(*[command.module] * (command in table.SUBCOMMANDS), "--help=all").stdout
    assert f"pyprof {command.usage}" in page
    for flag in table.flags_of(command):
        assert f" {flag.name}" in page
        assert f"`{flag.name}" in MANUAL.read_text()


def test_a_usage_error_is_one_line_on_stderr():
    done = pyprof("-T", "abc", "true", status=2)
    assert (done.stdout, done.stderr.count("\n")) == ("", 1)


@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full"])
def test_the_status_does_not_depend_on_stderr(redirection):
    done = subprocess.run(["sh", "-c", f'"$0" -T abc true {redirection}', PYPROF], capture_output=True)
    assert (done.returncode, done.stdout) == (2, b"")


@pytest.mark.parametrize("redirection", [">&-", ">/dev/full"])
def test_output_that_is_lost_is_a_failure(redirection):
    done = subprocess.run(["sh", "-c", f'"$0" -l {redirection}', PYPROF], capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.startswith("pyprof: cannot write to stdout")


def test_starting_loads_nothing_heavy():
    script = "import sys, pyprof.cli.main, pyprof.cli.commands.record; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"click", "rich", "psutil", "symbolic", "pyprof.bundle.reader"} & set(loaded)
