"""The first seeds of each of scripts/fuzz.py's subjects, and what longer runs have found in bundles."""

import json
import os
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from support.bundles import building, exported_text, py
from support.fuzz.specimen import editing, specimen
from support.mpi import MPICH
from support.running import PROGRAMS

FUZZ = PROGRAMS.parent.parent / "scripts/fuzz.py"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("subject", "trials"),
    [("bundles", 20), ("hprof", 60), ("shared_memory", 12), ("mpi_memory", 4), ("objects", 3), ("census", 3)],
)
def test_nothing_is_found(subject, trials):
    if subject == "mpi_memory":
        MPICH.tool("mpicc")
    command = [sys.executable, FUZZ, subject, "--seed", "1", "--trials", str(trials)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PYTHONHASHSEED": "0"})
    assert done.stdout == f"{subject}: {trials} trials from seed 1, 0 findings\n", done.stdout + done.stderr


def test_a_flame_graph_with_a_tiny_share_is_still_xml():
    with building() as made:
        made.sample(2999, py("main"), py("work"))
        made.sample(1, py("main"))
    titles = ElementTree.fromstring(exported_text(made.path, "svg")).iterfind(".//{*}title")
    assert [title for title in titles if title.text.startswith("main") and "<0.1%" in title.text]


def test_polls_that_are_ages_apart_merge_into_one():
    bundle = specimen(Path("app.dtps"))
    with editing(bundle / "recorder-0.sqlite") as db:
        db.execute("UPDATE activity SET time_ns = 1 << 60, pss_bytes = 1 << 40 WHERE rowid = 2")
    assert json.loads(exported_text(bundle, "json"))["processes"][0]["peak_pss_bytes"] == 1 << 40
