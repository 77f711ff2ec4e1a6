import os
from pathlib import Path

import pytest

from pyprof.analysis.hprof import read_hprof
from pyprof.analysis.wherehot import WhereHot
from pyprof.errors import PyprofError
from support.running import PYPROF, pyprof
from support.shop import SHOWN, shop

HPROF = """\
JAVA PROFILE 1.0.1, created Thu Jan  2 03:04:05 2025

TRACE           is explained here, and so is
CPU SAMPLES     which is not the section.
--------
TRACE 1:
\tshop.Disk.read(Disk.java:Native method)
\tshop.Cart.load(Cart.java:20)
\tshop.Cart.load(Cart.java:10)
\tshop.Main.process(Main.java:5)
THREAD START (obj=1, id = 2, name="worker", group="main")
TRACE 2: (thread=2)
\tshop.Cart.load(Cart.java:10)
\tshop.Main.reload(Main.java:7)
TRACE 3:
\tshop.Other.load(<Unknown Source>:12)
\tshop.Main.process(Main.java:Unknown line)
TRACE 4:
\t<empty>
CPU SAMPLES BEGIN (total = 20) Thu Jan  2 03:04:09 2025
rank   self  accum   count trace method
   1 40,00% 40,00%       8     1 shop.Disk.read
   2 20,00% 60,00%       4     2 shop.Cart.load
   3 20,00% 80,00%       4     3 shop.Other.load
   4 10,00% 90,00%       2     4 <empty>
CPU SAMPLES END
"""
LOAD = [("Cart.java:20 in shop.Cart.load", 8), ("Cart.java:10 in shop.Cart.load", 4)]
OTHER = ("Unknown in shop.Other.load", 4)


def saved(content=HPROF, name="java hprof.txt"):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return Path(name)


def rows(method, limit=None, content=HPROF):
    found = WhereHot(method, limit)
    found.add_hprof(read_hprof(saved(content)))
    return found.rows()


@pytest.mark.parametrize(
    ("method", "limit", "expected"),
    [
        ("load", None, [*LOAD, OTHER]),
        ("-load", None, [("Cart.java:10 in shop.Cart.load", 12), OTHER]),
        (r"^Cart\.load|nothing", None, LOAD),
        ("oad", None, []),
        ("Load", None, []),
        ("read", None, []),
        ("load", "process", [LOAD[0], OTHER]),
        ("load", "Main.java:[67]", [LOAD[1]]),
        ("load", "ain.java:7", []),
    ],
)
def test_matching(method, limit, expected):
    assert rows(method, limit) == expected


@pytest.mark.parametrize(
    "content",
    [
        HPROF.replace("\n", "\r\n"),
        "\ufeff" + HPROF,
        "\n" + HPROF.replace("\n", "\n\n"),
        HPROF.replace("\t", "    ").rstrip(),
        HPROF.encode("utf-16"),
        HPROF.replace("worker", "w\xf6rker").encode("latin-1"),
    ],
    ids=["crlf", "bom", "blank-lines", "spaces", "utf-16", "latin-1"],
)
def test_files_as_they_are_saved(content):
    assert rows("load", content=content) == [*LOAD, OTHER]


def test_a_cut_at_any_point_is_reported():
    for length in range(len("JAVA PROFILE"), len(HPROF.rstrip())):
        try:
            [message] = read_hprof(saved(HPROF[:length])).notes
        except PyprofError as error:
            message = str(error)
        assert "cut short" in message


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"JAVA PROFILE 1.0.2\0\0\0\0\x08", "binary HPROF heap dump"),
        ("hello\n", "neither a bundle nor HPROF"),
        ("", "is empty"),
        (HPROF.replace("   2 20,00%", "oops"), "line 23"),
    ],
)
def test_other_files(content, message):
    with pytest.raises(PyprofError, match=message):
        read_hprof(saved(content))


def test_files_and_bundles_sum_with_trace_numbers_per_file():
    saved(name="a.txt")
    saved(HPROF.replace("TRACE 1:", "TRACE 9:").replace("TRACE 2:", "TRACE 1:"), "b.txt")
    saved(HPROF.replace("CPU SAMPLES", "CPU TIME (ms)"), "c.txt")
    done = pyprof("wherehot", "-load", "*.txt", shop())
    assert done.stdout == (
        "140\tTotal Samples\n25\tapp.py:33 in load\n20\tCart.java:10 in shop.Cart.load\n"
        "10\tapp.py:31 in load\n8\tUnknown in shop.Other.load\n"
    )
    assert "c.txt adds nothing" in done.stderr
    assert "cpu=times" in done.stderr
    assert "b.txt has no TRACE record for 4" in done.stderr


@pytest.mark.parametrize("method", ["-process", "-thread|process", "-l|process"])
def test_a_method_is_never_a_flag(method):
    assert "8\tMain.java:5 in shop.Main.process" in pyprof("wherehot", method, saved()).stdout


def test_only_a_last_dash_h_asks_for_help():
    assert pyprof("wherehot", "-h", saved()).stdout == "20\tTotal Samples\n"
    assert pyprof("wherehot", "-h").stdout.startswith("Usage")


def test_a_bundle():
    path = shop()
    assert pyprof("wherehot", "total", path).stdout == (
        "100\tTotal Samples\n50\tapp.py:21 in Cart.total\n20\tapp.py:22 in Cart.total\n"
    )
    done = pyprof("wherehot", "-l", "app.py:1[23]", "load|=.*\\n.*", path)
    assert done.stdout == f"100\tTotal Samples\n10\tapp.py:32 in load\n5\t(1) odd.py:2 in {SHOWN}\n"


def test_a_terminal_gets_shares_and_source(on_terminal):
    seen = on_terminal(PYPROF, "wherehot", "total", shop()).read_until("app.py:22")
    assert " 50   50.0%  app.py:21 in Cart.total\r\n" in seen
    assert "return sum(prices)" in seen


def test_progress_shows_while_the_input_is_awaited(on_terminal):
    os.mkfifo("slow")
    terminal = on_terminal(PYPROF, "wherehot", "load", "slow")
    terminal.read_until(r"\d s")
    saved(name="slow")
    assert "\r\x1b[K20 " in terminal.read_until("Total Samples")


def test_near_names():
    done = pyprof("wherehot", "Proces", saved())
    assert done.stdout == "20\tTotal Samples\n"
    assert "Near names:\n  shop.Main.process" in done.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [(["load("], "not a regular expression"), (["--to=1", "load"], "--to works only on bundles")],
)
def test_mistakes(words, message):
    assert message in pyprof("wherehot", *words, saved(), status=2).stderr
