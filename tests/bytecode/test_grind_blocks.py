"""grind's blocks of sampled Python, against `dis` on the interpreter that was sampled."""

import csv
import io
import pickle
import sqlite3
import subprocess
from collections import Counter
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import pytest

from support.interpreters import python
from support.once import once
from support.running import PROGRAMS, pyprof

PROGRAM = PROGRAMS / "grind_blocks.py"


def recorded(version, *arguments):
    command = ["-timeprofiler", "-o", "run", python(version), "-S", PROGRAM, *arguments]
    return once(command, lambda folder: pyprof(*command, cwd=folder)) / "run.dtps"


def grind(*words, status=0):
    return pyprof("grind", "--mode=sample", "--image", PROGRAM.name, *words, status=status)


def table(done):
    return list(csv.DictReader(io.StringIO(done.stdout)))


def heat_by_function(rows):
    heat = Counter()
    for row in rows:
        heat[row["Function"]] += Decimal(row["Heat"])
    return heat


@pytest.mark.parametrize("version", ["3.11", "3.12", "3.13", "3.14t", "3.15"])
def test_blocks_are_those_of_dis_and_add_up_to_functions(version):
    bundle = recorded(version)
    subprocess.run([python(version), PROGRAMS / "bytecode_by_dis.py", "facts", PROGRAM], check=True)
    codes = pickle.loads(Path("facts").read_bytes())[2]
    rows = table(done := grind(bundle))
    assert "has no row" not in done.stderr and "several blocks" not in done.stderr
    assert heat_by_function(rows) == heat_by_function(table(grind(bundle, "--aggregation-level=function")))

    def blocks_of(function):
        return [(int(row["RVA"], 16), int(row["Size"])) for row in rows if row["Function"] == function]

    def expected(function):
        return [[(at, end - at) for at, end, *_ in each[-1]] for each in codes if each[0] == function]

    assert [blocks_of("hot")] == expected("hot")
    on_one_line = {row["Function"] for row in rows if row["Function"].startswith("pairs.<locals>.<genexpr")}
    assert sorted(map(blocks_of, on_one_line)) == sorted(expected("pairs.<locals>.<genexpr>"))

    # The arm that runs is the longest block, and the one before it never runs.
    of_hot = [row for row in rows if row["Function"] == "hot"]
    hottest = max(of_hot, key=lambda row: float(row["Heat"]))
    assert hottest is max(of_hot, key=lambda row: int(row["Size"]))
    assert of_hot[of_hot.index(hottest) - 1]["Heat"] == "0.000000000"

    with closing(sqlite3.connect(f"file:{bundle}/recorder-0.sqlite?immutable=1", uri=True)) as db:
        stored = set(db.execute("SELECT code, exception_table FROM bytecodes"))
    assert {(code, handlers) for name, _, code, handlers, _ in codes if name == "hot"} <= stored


def test_versions_of_python_never_mix():
    assert "Python 3.11 and 3.13" in grind(recorded("3.11"), recorded("3.13"), status=1).stderr


def test_instructions_that_line_events_hide_are_told_and_lose_no_heat():
    bundle = recorded("3.13", "lines")
    done = grind(bundle)
    assert "may span several blocks" in done.stderr
    assert heat_by_function(table(done)) == heat_by_function(
        table(grind(bundle, "--aggregation-level=function"))
    )
