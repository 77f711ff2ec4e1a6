"""Stacks are kept as columns, and their frames are made on demand."""

import sqlite3
from contextlib import closing

import pytest

from pyprof.analysis.functions import function_tree
from pyprof.analysis.lines import line_index
from pyprof.analysis.profile import profile_of
from pyprof.analysis.selection import WHOLE
from pyprof.bundle.model import Frame, Function, Kind, Marker
from pyprof.instruments.catalog import open_bundle
from support.bundles import CPYTHON, LIBC, building, exported_text, native, py


def test_a_function_that_is_stored_twice_is_one_among_more_than_are_kept_at_hand():
    made_up = 17_000
    with building() as made:
        made.sample(30, py("main"), py("again", 5))
        for number in range(made_up):
            made.sample(1, py("main"), py(f"made_{number}", file=f"<made {number}>"))
        made.writer.put_location(2, [py("again", 5)], None)
        made.writer.add_samples([(0, 1, made.writer.extend(made.writer.stack([py("main")]), 2))] * 12)
        assert [*made.writer.db.execute("SELECT count(*) FROM functions WHERE name = 'again'")] == [(2,)]
    with open_bundle(made.path) as bundle:
        profile = profile_of(bundle, WHOLE)
        costs = {cost.function.name: (cost.own, cost.total) for cost in function_tree(bundle).costs(profile)}
        [line] = line_index(bundle).hottest(profile, 1)
    rare = {f"made_{number}": (1, 1) for number in range(made_up)}
    assert costs == rare | {"again": (42, 42), "main": (0, made_up + 42)}
    assert (line.function.name, line.line, line.value) == ("again", 5, 42)


def test_namesakes_of_another_kind_or_image_stay_apart():
    frames = [
        native("read", LIBC),
        native("read"),
        native("read", CPYTHON),
        Frame(Function(Kind.KERNEL, "read")),
    ]
    with building() as made:
        made.sample(1, *frames)
    with open_bundle(made.path) as bundle:
        assert list(bundle.stacks.locations.values()) == [(frame,) for frame in frames]


def test_small_costs_are_left_out_but_for_markers_and_the_first():
    with building() as made:
        for name in "cab":
            made.sample(2, py("main"), py(name))
        made.sample(1, Frame(Function(Kind.MARKER, Marker.TRUNCATED.value)), py("d"))
    with open_bundle(made.path) as bundle:
        costs = function_tree(bundle).costs(profile_of(bundle, WHOLE), least=3)
    assert [(cost.function.name, cost.total) for cost in costs] == [("a", 2), ("main", 6), ("[truncated]", 1)]


@pytest.mark.parametrize("factor", [1, 2**40])
def test_ids_may_be_far_apart_as_after_a_long_window(factor):
    with building() as made:
        made.sample(3, py("main"), py("parse"))
        made.sample(4, py("main"), py("parse"), native("scan"))
    with closing(sqlite3.connect(made.writer.path)) as db, db:
        for table, columns in {
            "functions": "id",
            "locations": "id function",
            "stacks": "id parent location",
            "samples": "stack",
        }.items():
            db.execute(f"UPDATE {table} SET " + ", ".join(f"{n} = {n} * {factor}" for n in columns.split()))
    parse = "main (/app/app.py:1);parse (/app/app.py:1)"
    assert exported_text(made.path, "folded").splitlines() == [f"{parse} 3", f"{parse};scan 4"]
