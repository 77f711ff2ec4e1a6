"""Adds a toy instrument to a copy of the package: one folder, one line in the catalog, and its table."""

import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import pyprof
from pyprof.bundle.schema import schema
from pyprof.cli.table import RECORDING_FLAGS
from pyprof.descriptor import Part
from pyprof.instruments.catalog import DESCRIPTORS
from support.consumers import chromium, opened
from support.pages import visit
from support.running import PROGRAMS

TABLE = "CREATE TABLE ticks (time_ns INTEGER NOT NULL, process INTEGER NOT NULL, stack INTEGER NOT NULL);\n"
LINE = '    "ticks:TICKS",\n'
# It ends once the recorder has ticked ten times, however slow the machine is.
WAIT_FOR_TICKS = "import os, time\nwhile not os.path.exists('enough'): time.sleep(0.02)"
SHARED_TABLES = {
    *(
        "recording",
        "setups",
        "speeds",
        "ranks",
        "warnings",
        "processes",
        "span_sightings",
        "process_details",
        "threads",
        "samples",
        "sample_counts",
        "dropped",
    ),
    *("images", "files", "functions", "locations", "stacks"),
    *("sources", "machine_code", "bytecodes", "bytecode_locations"),
}


@pytest.fixture(scope="module")
def copy(tmp_path_factory):
    package = tmp_path_factory.mktemp("copy") / "pyprof"
    shutil.copytree(Path(pyprof.__file__).parent, package, ignore=shutil.ignore_patterns("*.c", "*.h"))
    shutil.copytree(PROGRAMS / "ticks", package / "instruments" / "ticks")
    catalog, tables = package / "instruments" / "catalog.py", package / "bundle" / "schema.sql"
    catalog.write_text(catalog.read_text().replace("_LISTED = (\n", f"_LISTED = (\n{LINE}"))
    tables.write_text(tables.read_text() + TABLE)
    return package.parent


def run(copy, *arguments):
    command, environment = (
        [sys.executable, "-m", "pyprof", *arguments],
        {**os.environ, "PYTHONPATH": str(copy)},
    )
    done = subprocess.run(command, env=environment, cwd=copy, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def record(copy, name, *flags):
    """Gives the start of the recording, and the times of the ticks in it."""
    (copy / "enough").unlink(missing_ok=True)
    run(copy, "-ticks", *flags, "-o", name, sys.executable, "-c", WAIT_FOR_TICKS)
    with closing(sqlite3.connect(copy / f"{name}.dtps" / "recorder-0.sqlite")) as db:
        [(start_ns,)] = db.execute("SELECT start_ns FROM recording")
        return start_ns, [time_ns for (time_ns,) in db.execute("SELECT time_ns FROM ticks")]


@pytest.fixture(scope="module")
def ticks(copy):
    return len(record(copy, "whole")[1])


def test_it_is_listed_described_and_completed(copy):
    assert "ticks" in run(copy, "-l").splitlines()
    assert "A tick at each drain" in run(copy, "--help=all")
    assert "-ticks" in run(copy, "__complete", "fish", "-tic")
    assert "ticked" in run(copy, "export", "--help")


def test_it_is_in_the_summary_and_the_exports(copy, ticks):
    assert ticks >= 10
    assert f"TICKS  {ticks}\n" in run(copy, "--summary=0", "whole.dtps")
    [process] = json.loads(run(copy, "export", "whole.dtps", "--format", "json"))["processes"]
    assert process["ticks"] == ticks
    assert run(copy, "export", "whole.dtps", "--format", "folded", "--metric", "ticked") == f"tick {ticks}\n"


def test_it_is_in_the_report(copy, ticks):
    run(copy, "report", "whole.dtps")
    with chromium() as browser, opened(browser, copy / "whole.html") as page:
        page.wait_for_selector("body[data-ready]", state="attached")
        assert f"It ticked {ticks} times" in page.locator(".finding strong").all_inner_texts()
        assert visit(page, "Ticks").inner_text("#view") == f"{ticks} ticks"
        assert visit(page, "Functions").locator("#metric option").all_text_contents() == ["Ticks"]


def test_a_window_cuts_its_table_and_keeps_its_stacks(copy):
    start_ns, times_ns = record(copy, "last", "-window", "0.5")
    assert start_ns > 0
    assert [time_ns for time_ns in times_ns if time_ns < start_ns] == []
    folded = run(copy, "export", "last.dtps", "--format", "folded", "--metric", "ticked")
    assert folded == (f"tick {len(times_ns)}\n" if times_ns else "")


def test_every_table_is_shared_or_an_instruments():
    owned = {table for descriptor in DESCRIPTORS for table in descriptor.tables}
    assert owned == schema().keys() - SHARED_TABLES


@pytest.mark.parametrize("package", ["recording", "bundle", "analysis", "formats", "report"])
def test_the_core_uses_no_instruments_table_or_page_data(package):
    root = Path(pyprof.__file__).parent
    tables = "|".join(table for descriptor in DESCRIPTORS for table in descriptor.tables)
    pages = "".join(page.read_text() for page in root.glob("instruments/*/page.py"))
    keys = re.findall(r'draft\.data\["(\w+)"\]', pages)
    assert "heap" in keys
    in_sql = rf'(?:(?:FROM|JOIN|INTO|UPDATE) |\.(?:add|select|_rows)\(")(?:{tables})\b'
    use = re.compile(rf"{in_sql}|\bdata\.(?:{'|'.join(keys)})\b")
    files = [file for file in (root / package).rglob("*") if file.suffix in (".py", ".js")]
    assert {file.name: found for file in files if (found := use.findall(file.read_text()))} == {}


@pytest.mark.parametrize("descriptor", DESCRIPTORS, ids=lambda descriptor: descriptor.name)
def test_all_that_a_descriptor_names_exists(descriptor):
    parts = [*descriptor, *(metric.reader for metric in descriptor.metrics)]
    assert all(part.load() for part in parts if isinstance(part, Part))
    assert set(descriptor.flags) <= {flag.key for flag in RECORDING_FLAGS}


def test_the_catalog_loads_only_descriptors():
    script = "import sys, pyprof.instruments.catalog; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    ours = {name for name in loaded if name.startswith("pyprof.") and name.count(".") != 2}
    assert ours == {"pyprof._spans", "pyprof.descriptor", "pyprof.instruments"}
