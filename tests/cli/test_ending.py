import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from pyprof.bundle.housekeeping import replace_summaries
from pyprof.cli.ending import conclude
from support.running import PYPROF


def test_the_previous_summaries_are_replaced(make_bundle, write_summaries):
    write_summaries({0: 1, 5: 6})
    Path("pyprof_5.out").touch()
    Path("victim").write_text("precious")
    Path("pyprof_1.summary").symlink_to("victim")
    conclude(make_bundle())
    assert set(os.listdir()) == {"pyprof_0.summary", "pyprof_1.summary", "pyprof_5.out", "run.dtps", "victim"}
    assert Path("victim").read_text() == "precious"
    assert Path("pyprof_1.summary").read_text().startswith("pyprof summary: process 1, pid 501, app\n")
    assert Path("pyprof_1.summary").lstat().st_mode == 0o100600


@pytest.mark.parametrize("folder", [".", "it's $HOME", "-dash", "new\nline"])
def test_the_next_command_works_as_printed(make_bundle, capfd, folder):
    conclude(make_bundle(folder=folder))
    command = capfd.readouterr().err.rpartition("Next: ")[2]
    printed = subprocess.check_output(["bash", "-c", command.replace("pyprof", '"$0"', 1), PYPROF], text=True)
    assert printed.startswith("pyprof summary: run.dtps, 2 processes\n")
    assert printed.index("work_1") < printed.index("work_0")


def test_losing_the_files_is_a_warning(make_bundle, capfd):
    Path("pyprof_0.summary").mkdir()
    conclude(make_bundle())
    assert "warning: cannot write the summary files" in capfd.readouterr().err
    assert set(os.listdir()) == {"pyprof_0.summary", "run.dtps"}


def test_recordings_that_end_together_do_not_mix():
    def finish(files):
        replace_summaries(Path(), dict.fromkeys(range(files), str(files)))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(finish, range(25, 33)))
    files = list(Path().iterdir())
    assert {file.read_text() for file in files} == {str(len(files))}
