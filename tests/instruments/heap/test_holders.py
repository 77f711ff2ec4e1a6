"""A growing line is given the variable that keeps its objects."""

import re
import sqlite3
import sys
import time
from contextlib import closing
from pathlib import Path

import pytest

from support.dumps import started
from support.heap import attached, recorded
from support.interpreters import python
from support.running import PROGRAMS, pyprof

PROGRAM = PROGRAMS / "kept_by.py"
KEPT_BY = {
    "parse": "kept_by.SEEN",
    "describe": "kept_by.audit.entries",
    "pack": "kept_by.serve.<locals>.backlog",
}


def kept_by(heap):
    lines = heap.process["leaks"]["growing"]
    found = {line["function"].partition(".")[0]: [each["path"] for each in line["holders"]] for line in lines}
    return {function: found.get(function) for function in KEPT_BY}


@pytest.mark.timed
@pytest.mark.parametrize("version", ["system", "3.14t"])
def test_a_launched_program_that_ends_by_itself(version):
    heap = recorded("-leaks", "-samplebytes", "8k", python(version), "-S", PROGRAM, 3)
    assert kept_by(heap) == {function: [path] for function, path in KEPT_BY.items()}
    assert "kept by kept_by.SEEN (dict)" in heap.summary
    finding = next(each for each in heap.document["findings"] if each["rule"] == "growing")
    function, path = re.match(r"(\w+)\S* grows by [^,]*, kept by (\S+)$", finding["text"]).groups()
    assert path == KEPT_BY[function]

    for file in Path(heap.path).glob("*.sqlite"):
        with closing(sqlite3.connect(file)) as db:
            db.execute("DROP TABLE heap_holders")
    assert "kept by" not in pyprof("--summary=0", heap.path).stdout  # As in a bundle of an older release.


@pytest.mark.timed
def test_an_attach():
    with started(sys.executable, "-S", PROGRAM, 600, at_rest=False) as target:
        with attached(target, "-leaks", "-samplebytes", "8k") as heap:
            time.sleep(2)
        assert target.poll() is None
    assert kept_by(heap) == {function: [path] for function, path in KEPT_BY.items()}


@pytest.mark.timed
def test_what_a_line_keeps_only_at_first_does_not_hold_its_growth():
    Path("grows.py").write_text("""if True:
        import ctypes, time
        CACHE, libc = [], ctypes.CDLL(None)
        def grow(number):
            libc.malloc(100_000), number < 20 and CACHE.append(bytes(20_000))
        time.sleep(0.3)
        for number in range(200):
            grow(number)
            time.sleep(0.01)""")
    heap = recorded("-leaks", "-samplebytes", "8k", sys.executable, "-S", "grows.py")
    (line,) = heap.process["leaks"]["growing"]
    assert (line["function"], line["holders"]) == ("grow", [])
