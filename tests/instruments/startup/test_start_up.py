"""Real programs whose imports burn a known amount of CPU time."""

import os
from pathlib import Path

import pytest

from support.interpreters import python
from support.running import count, exported, flat, folded, pyprof

BURN = """\
import time
def burn(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end:
        sum(range(500))
"""


def run(source, version="system"):
    """heavy takes 0.1 s itself, 0.1 s in heavy.core and 0.2 s in tables, which heavy.core.frame imports."""
    packages = Path("site-packages").absolute()
    for name, text in {
        "heavy/__init__.py": "burn(0.1)\nimport heavy.core",
        "heavy/core/__init__.py": "burn(0.1)\nimport heavy.core.frame",
        "heavy/core/frame.py": "import tables",
        "tables.py": "burn(0.2)",
    }.items():
        (packages / name).parent.mkdir(parents=True, exist_ok=True)
        (packages / name).write_text(f"{BURN}{text}\n")
    Path("own.py").write_text(f"{BURN}burn(0.3)\n")
    Path("app.py").write_text(source)
    environment = {**os.environ, "PYTHONPATH": str(packages)}
    said = pyprof("-timeprofiler", "-o", "out", python(version), "app.py", env=environment).stderr
    recording = exported("out.dtps")
    # A busy machine brings this one on.
    recording["findings"] = [each for each in recording["findings"] if each["rule"] != "mostly-waiting"]
    return recording, said


def rules(recording):
    return [finding["rule"] for finding in recording["findings"]]


@pytest.mark.counts_samples
@pytest.mark.parametrize("version", ["system", "3.8", "3.14"])
def test_an_unused_import_comes_first_with_its_tree(version):
    recording, said = run("import sys\nimport heavy as h\n", version)
    first = recording["findings"][0]
    assert (first["rule"], first["line"], first["source"]) == ("importing", 2, "import heavy as h")
    assert first["text"].endswith("goes to importing heavy")
    assert "no sample shows it in use" in flat(said)
    assert first["text"] in said
    node = recording["processes"][0]["start_up"]["imports"][0]
    for module, seconds in [("heavy", 0.4), ("heavy.core", 0.3), ("heavy.core.frame", 0.2), ("tables", 0.2)]:
        node = node["modules"][0]
        assert (node["module"], node["seconds"]) == (module, pytest.approx(seconds, rel=0.25))
    section = pyprof("--summary=0", "out.dtps").stdout.partition("START-UP AND SHUTDOWN")[2].splitlines()
    assert [line.partition(" ms  ")[2] for line in section[1:5]] == [
        "app.py:2  import heavy as h",
        "  heavy",
        "    heavy.core",
        "      tables",
    ]


def test_a_package_that_is_used_is_not_called_unused():
    [finding] = [
        each for each in run("import heavy\nheavy.burn(0.1)\n")[0]["findings"] if each["rule"] == "importing"
    ]
    assert "no sample" not in finding["detail"].lower()


def test_what_the_programs_own_module_computes_is_no_import():
    recording, _ = run("import own\n")
    assert not {"importing", "shutting-down"} & {*rules(recording)}
    assert recording["findings"][0]["function"] == "burn"


@pytest.mark.parametrize("version", ["system", "3.14"])
def test_the_interpreters_start_and_end_have_names(version):
    slow_exit = "import atexit, tables\natexit.register(tables.burn, 0.4)\n"
    recording, _ = run(slow_exit, version)
    assert rules(recording)[0] == "shutting-down"
    assert recording["processes"][0]["start_up"]["shutdown_seconds"] == pytest.approx(0.4, rel=0.3)
    stacks = folded("out.dtps")
    assert count(stacks, "[interpreter start-up]")
    assert count(stacks, "[interpreter shutdown]", "burn")
    assert not count(stacks, "[interpreter shutdown]", "<module>", "burn")
