import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pyprof.symbols import perf_map
from pyprof.symbols.perf_map import PerfMap
from pyprof.symbols.view import ProcessView
from support.interpreters import python


@pytest.fixture
def path():
    path = Path(f"/tmp/perf-{os.getpid()}.map")
    yield path
    path.unlink(missing_ok=True)


def own_map():
    return PerfMap(ProcessView.of(os.getpid()), os.getpid())


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(entries=st.lists(st.tuples(st.integers(0, 40), st.integers(0, 15)), max_size=12))
def test_later_entries_override_earlier_ones(path, entries):
    path.write_text("")
    names, expected = own_map(), {}
    for number, (start, size) in enumerate(entries):
        with path.open("a") as file:
            file.write(f"{start:x} {size:x} JS:*work {number}\n")
        expected |= dict.fromkeys(range(start, start + size), f"JS:*work {number}")
        assert [names.name(address) for address in range(60)] == list(map(expected.get, range(60)))


def test_a_map_that_comes_late_and_in_pieces(path):
    names = own_map()
    assert names.name(0x10) is None
    with path.open("wb", buffering=0) as file:
        file.write(b"x" * 100_000 + b" 1 1 junk\n0x10 0x8 fir")
        assert names.name(0x10) is None
        file.write(b"st\n")
        assert (names.name(0x10), names.name(1)) == ("first", None)
    path.write_text("20 8 anew\n")
    assert (names.name(0x10), names.name(0x20)) == (None, "anew")


def test_the_oldest_entries_give_way(path, monkeypatch):
    monkeypatch.setattr(perf_map, "MAX_RANGES", 100)
    path.write_text("".join(f"{start:x} 1 code {start}\n" for start in range(10_000)))
    names = own_map()
    assert (names.name(0), names.name(9999)) == (None, "code 9999")


def test_the_map_of_an_earlier_process_is_ignored(path):
    path.write_text("10 8 old\n")
    os.utime(path, (1, 1))
    assert own_map().name(0x10) is None


def test_cpythons_trampolines(start):
    process = start(
        python("3.12"), "-Xperf", "-c", "def work(): print(flush=True); input()\nwork()", ready=True
    )
    path = Path(f"/tmp/perf-{process.pid}.map")
    try:
        (row,) = (row for row in path.read_text().splitlines() if "py::work:" in row)
        names = PerfMap(ProcessView.of(process.pid), process.pid)
        assert names.name(int(row.split()[0], 16) + 1) == "py::work:<string>"
    finally:
        path.unlink()
