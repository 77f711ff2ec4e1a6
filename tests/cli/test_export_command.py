import json
import os
import subprocess
from pathlib import Path

import pytest

from support.bundles import building, py
from support.running import PYPROF, folded, pyprof

FOLDED = ("--format", "folded")


def test_values_in_any_case(make_bundle):
    done = pyprof("export", "--format=JSON", make_bundle(), "--metric", "Cpu")
    assert [process["pid"] for process in json.loads(done.stdout)["processes"]] == [500, 501]
    assert done.stderr == ""


def test_processes_by_id_or_pid(make_bundle):
    bundle = make_bundle(processes=4)
    assert sorted(folded(bundle, "--process", 1, "--process", 503).values()) == [2, 4]
    assert "pid 503" in pyprof("export", bundle, *FOLDED, "--process", 9, status=1).stderr


def test_a_file_is_replaced_and_keeps_its_mode(make_bundle):
    out = Path("out")
    out.touch(0o640)
    assert pyprof("export", make_bundle(), *FOLDED, "-o", out).stdout == ""
    assert "work_1" in out.read_text()
    assert out.stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("file", ["absent/out", ".", "link"])
def test_an_unwritable_file_fails_before_the_bundle_is_read(file):
    Path("link").symlink_to("victim")
    assert f"cannot write {file}:" in pyprof("export", "none.dtps", *FOLDED, "-o", file, status=1).stderr
    assert os.listdir() == ["link"]


def test_a_failure_leaves_the_file_as_it_was():
    Path("out").write_text("precious")
    assert "none.dtps" in pyprof("export", "none.dtps", *FOLDED, "-o", "out", status=1).stderr
    assert (os.listdir(), Path("out").read_text()) == (["out"], "precious")


def test_dev_stdout_appends_where_the_shell_asked(make_bundle):
    Path("log").write_text("before\n")
    with open("log", "a") as log:
        subprocess.run(
            [PYPROF, "export", make_bundle(), *FOLDED, "-o", "/dev/stdout"], stdout=log, check=True
        )
    assert Path("log").read_text() == "before\n" + pyprof("export", "run.dtps", *FOLDED).stdout


def test_a_fifo(make_bundle, start):
    os.mkfifo("fifo")
    reader = start("cat", "fifo")
    pyprof("export", make_bundle(), *FOLDED, "-o", "fifo")
    assert "work_0" in reader.stdout.read()


@pytest.mark.parametrize("format", ["folded", "speedscope", "chrome"])
def test_a_terminal_shows_how_much_is_written(on_terminal, format):
    """The pipe holds a part of the output, so the export stands still until that is read."""
    with building() as builder:
        for number in range(3000):
            builder.sample(1, *[py(f"level{depth}") for depth in range(60)], py(f"leaf{number}"))
    whole = pyprof("export", builder.path, "--format", format).stdout.encode()
    os.mkfifo("pipe")
    terminal = on_terminal(PYPROF, "export", builder.path, "--format", format, "-o", "pipe")
    with open("pipe", "rb") as pipe:
        half = pipe.read(len(whole) // 2)
        terminal.read_until(r"writing +[2-9]\d%")
        assert half + pipe.read() == whole
    terminal.read_until(r"\r\x1b\[K")


def test_a_closed_pipe_ends_quietly(make_bundle):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as pipe:
        done = subprocess.run([PYPROF, "export", make_bundle(), *FOLDED], stdout=pipe, stderr=subprocess.PIPE)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.parametrize("flaw", [{"complete": False}, {"dropped": 7}])
def test_a_flawed_recording_gets_a_note(make_bundle, flaw):
    done = pyprof("export", make_bundle(**flaw), *FOLDED)
    assert done.stderr.startswith("pyprof: note: ")
    assert len(done.stdout.splitlines()) == 2
