"""Holders and types, against sys.getsizeof and gc.get_objects() in the program itself."""

import json
import random
import sys
from collections import Counter

import pytest

from support.dumps import started
from support.heaps import heaps_of, holders_of
from support.interpreters import WALKED, python, python_with
from support.running import PROGRAMS

MIB = 1 << 20
WAIT = "\nimport os; print('ready', globals().get('said', ''), flush=True); os.read(0, 1)"


def census_of(script, executable=sys.executable):
    with started(executable, "-c", script + WAIT) as child:
        [process] = heaps_of(child.pid)
    return process, child.said


@pytest.mark.parametrize(
    ("version", "allocator"),
    [*((version, "default") for version in ("system", *WALKED[1:])), ("3.12", "malloc"), ("3.14t", "debug")],
)
def test_a_quiet_process(version, allocator, monkeypatch):
    monkeypatch.setenv("PYTHONMALLOC", allocator)
    with started(python(version), "-S", PROGRAMS / "holding.py") as child:
        [process] = heaps_of(child.pid)
    said, holders = json.loads(child.said), holders_of(process)
    large = {path: size for path, size in holders.items() if size > MIB // 2 or path in said["built"]}
    assert large == pytest.approx(said["built"], rel=0.04), json.dumps(process["holders"])
    shared = process["shared"][0]
    assert (shared["paths"], shared["bytes"]) == (["holding.BY_AGE", "holding.BY_NAME"], said["shared"])

    tracked = Counter()
    for row in process["types"]:
        tracked[row["type"].rpartition(".")[2]] += row["tracked"]
    assert +tracked == said["tracked"]
    assert {"type": "Link", "module": "holding", "count": 200}.items() <= next(
        row for row in process["types"] if row["type"] == "Link"
    ).items()

    assert not any(count for key, count in process["changed"].items() if key != "rechecked")
    assert sum(process["rss"].values()) == pytest.approx(process["rss_bytes"], rel=0.02)
    assert "secret" not in json.dumps(process)


def test_numpy_buffers_count_once_and_untouched_ones_are_told():
    process, _ = census_of("""
import numpy
FULL = numpy.ones((1024, 2048), order="F")
VIEW = numpy.ones(1 << 20)[::4096]
TEXTS = numpy.array([str(number) * 1000 for number in range(1000, 2000)], dtype=object)
UNTOUCHED = numpy.zeros(1 << 25)
""")
    holders = {holder["path"]: holder for holder in process["holders"]}
    built = {"FULL": 16 * MIB, "VIEW": 8 * MIB, "TEXTS": 4_050_000, "UNTOUCHED": 256 * MIB}
    assert {name: holders[f"__main__.{name}"]["bytes"] for name in built} == pytest.approx(built, rel=0.01)
    assert holders["__main__.UNTOUCHED"]["untouched_bytes"] > 250 * MIB
    assert holders["__main__.FULL"]["untouched_bytes"] == 0
    assert 28 * MIB < process["rss"]["objects_bytes"] < 45 * MIB


@pytest.mark.parametrize("which", ["own", "free-threaded"])
def test_the_locals_of_a_suspended_greenlet(which):
    script = """
import greenlet
def handle():
    body = b"x" * (8 << 20)
    pause()
def pause():
    greenlet.getcurrent().parent.switch()
(worker := greenlet.greenlet(handle)).switch()
"""
    process, _ = census_of(script, sys.executable if which == "own" else python_with("3.14t", "greenlet"))
    assert process["holders"][0]["path"] == "__main__.handle.<locals>.body"


def test_a_chain_whose_items_are_also_in_a_list():
    """It is far deeper than any stack, and takes a simpler search for dominators quadratic time."""
    process, _ = census_of("""
ITEMS = [float(number) for number in range(200_000)]
CHAIN = None
for item in ITEMS:
    CHAIN = [CHAIN, item]
""")
    assert holders_of(process)["__main__.CHAIN"] == 200_000 * sys.getsizeof([None, None])
    assert process["shared"][0]["bytes"] == pytest.approx(200_000 * sys.getsizeof(0.0), rel=0.001)


def reachable(edges, roots, without=None):
    found, waiting = set(), list(roots)
    while waiting:
        if (node := waiting.pop()) != without and node not in found:
            found.add(node)
            waiting += edges[node]
    return found


def test_bytes_are_those_that_would_be_lost_without_the_holder():
    dice, count, unit = random.Random(7), 600, 20_000
    edges = [[dice.randrange(count) if dice.random() < 0.15 else min(node + dice.randint(1, 4), count - 1)
              for _ in range(dice.choice([1, 1, 1, 2]))] for node in range(count)]  # fmt: skip
    roots = dice.sample(range(count), 40)
    process, _ = census_of(f"""
def build():
    nodes = [[b"%{unit}d" % node] for node in range({count})]
    for node, targets in zip(nodes, {edges}):
        node += [nodes[target] for target in targets]
    globals().update({{f"root_{{root}}": nodes[root] for root in {roots}}})
build()
""")
    alive, holders = reachable(edges, roots), holders_of(process)
    lost = {root: len(alive - reachable(edges, roots, root)) for root in roots}
    assert max(lost.values()) > 5
    assert {root: holders[f"__main__.root_{root}"] // unit for root in roots} == lost


def test_stale_words_in_a_generator_are_no_references():
    """Two words before its frame are left as the allocator gave them. Here they are set on purpose."""
    process, _ = census_of("""
import ctypes, sys
class Box: pass
box = Box()
box.rows = [b"x" * (4 << 20)]
idle = (each for each in ())
offset = object.__basicsize__ + (48 if sys.version_info < (3, 12) else 40)
ctypes.c_uint64.from_address(id(idle) + offset).value = id(box.rows[0])
""")
    assert holders_of(process)["__main__.box.rows"] > 4 * MIB
