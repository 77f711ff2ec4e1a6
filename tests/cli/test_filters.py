import pytest

from support.bundles import building, py
from support.running import PYPROF, folded, pyprof
from support.shop import shop


@pytest.mark.parametrize(
    ("options", "total"),
    [
        ("--thread 200 --thread 101", 30),
        ("--thread main --process 0", 70),
        ("--from 21ms --to 31MS", 15),
        ("--metric wall --thread worker --from 0.1", 25),
        ("--metric wall --to 30ms", 29 + 25 + 5 + 5),
    ],
)
def test_what_is_kept(options, total):
    assert folded(shop(waits=True), *options.split()).total() == total


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("--format=svg --thread nobody", 1, "200     worker"),
        ("--format=svg --thread worker --process 1", 1, "no thread with tid or name worker"),
        ("--format=svg --module nothing", 1, "has the module or path nothing"),
        ("--format=svg --from 2", 1, "lasts 1.00 s"),
        ("--format=svg --from 2 --to 1", 2, "range is empty"),
        ("--format=json --to 1", 2, "whole processes"),
        ("--format=chrome --metric wall", 1, "-allthreadstates"),
    ],
)
def test_mistakes(options, status, message):
    done = pyprof("export", shop(), *options.split(), status=status)
    assert message in done.stderr
    assert done.stdout == ""


@pytest.mark.parametrize(
    ("options", "total"),
    [
        ("--module json", 2),
        ("--module pandas.io", 4),
        ("--module json --module pandas", 6),
        ("--path /srv/shop", 7),
        ("--path shop/views.py --function parse", 2),
        ("--function Reader.parse", 2),
    ],
)
def test_stacks_are_kept_by_their_code(options, total):
    view = py("view", 3, "/srv/shop/views.py")
    with building() as made:
        made.sample(1, view)
        made.sample(2, view, py("Reader.parse", 1, "/usr/lib/python3.12/json/decoder.py"))
        made.sample(4, view, py("read", 1, "/env/site-packages/pandas/io/json.py"))
        made.sample(8, py("reparse", 1, "/srv/shopping/cart.py"))
    assert folded(made.path, *options.split()).total() == total
    for format in ("chrome", "speedscope", "svg"):
        assert "reparse" not in pyprof("export", made.path, "--format", format, *options.split()).stdout


def test_one_trace_of_several_may_lack_the_thread(make_bundle):
    done = pyprof("wherehot", "--thread", "worker", "load", make_bundle(), shop())
    assert done.stdout == "103\tTotal Samples\n25\tapp.py:33 in load\n"


def test_pprof_is_not_written_to_a_terminal(on_terminal):
    assert "binary" in on_terminal(PYPROF, "export", shop(), "--format=pprof").read_until("-o FILE")
