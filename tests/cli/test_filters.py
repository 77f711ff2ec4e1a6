import pytest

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


def test_one_trace_of_several_may_lack_the_thread(make_bundle):
    done = pyprof("wherehot", "--thread", "worker", "load", make_bundle(), shop())
    assert done.stdout == "103\tTotal Samples\n25\tapp.py:33 in load\n"


def test_pprof_is_not_written_to_a_terminal(on_terminal):
    assert "binary" in on_terminal(PYPROF, "export", shop(), "--format=pprof").read_until("-o FILE")
