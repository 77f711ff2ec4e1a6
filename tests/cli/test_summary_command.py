import os
import re
from pathlib import Path

from support.running import pyprof


def printed_ids(*arguments):
    return [int(id) for id in re.findall(r"^pyprof summary: process (\d+)", pyprof(*arguments).stdout, re.M)]


def test_a_file_is_printed_as_it_is(write_summaries):
    write_summaries({0: 500, 1: 501}, "out")
    assert pyprof("--summary=1", "-d", "out").stdout == Path("out/pyprof_1.summary").read_text()


def test_all_is_in_numeric_order(write_summaries):
    write_summaries({10: 510, 2: 502, 0: 500})
    assert printed_ids("--summary=all") == [0, 2, 10]


def test_an_id_comes_before_a_pid(write_summaries):
    write_summaries({0: 2, 1: 77, 2: 78})
    assert printed_ids("--summary=2") == [2]
    assert printed_ids("--summary=77") == [1]


def test_a_missing_summary_names_the_others_and_the_bundle(write_summaries, make_bundle):
    write_summaries({0: 500, 3: 503})
    make_bundle()
    message = pyprof("--summary=1", status=1).stderr
    assert re.findall(r"^  (\d+) +pid (\d+)", message, re.M) == [("0", "500"), ("3", "503")]
    assert "pyprof --summary=1 run.dtps" in message


def test_nothing_to_print():
    assert "Record first" in pyprof("--summary=all", status=1).stderr
    assert "absent: No such file" in pyprof("--summary=all", "-d", "absent", status=1).stderr


def test_a_file_cannot_drive_the_terminal():
    Path("pyprof_0.summary").write_bytes(b"\x1b[2J\xff\n")
    assert pyprof("--summary=0").stdout == "\\x1b[2J\ufffd\n"


def test_from_a_bundle(make_bundle):
    bundle = make_bundle(processes=40)
    assert printed_ids("--summary=all", bundle) == list(range(40))
    assert printed_ids("--summary=507", bundle) == [7]
    assert "pid 539" in pyprof("--summary=99", bundle, status=1).stderr
    assert "-d PATH or BUNDLE" in pyprof("--summary=0", bundle, "-d", ".", status=2).stderr


def test_the_whole_of_the_newest_bundle_is_the_default(make_bundle):
    assert "no bundle in this directory" in pyprof("summary", status=1).stderr
    old = make_bundle("old", processes=2)
    os.utime(old / "manifest.json", (0, 0))
    make_bundle("new", processes=3)
    assert pyprof("summary").stdout.startswith("pyprof summary: new.dtps, 3 processes\n")
    assert pyprof("summary", old).stdout.startswith("pyprof summary: old.dtps, 2 processes\n")
    assert pyprof("summary", "--process", "501").stdout == pyprof("--summary=1", "new.dtps").stdout


def test_several_processes_of_many(make_bundle):
    text = pyprof("summary", make_bundle(processes=4), "--process", "1", "--process", "3").stdout
    assert set(re.findall(r"work_\d", text)) == {"work_1", "work_3"}
    assert "Filtered by --process 1 --process 3" in text
