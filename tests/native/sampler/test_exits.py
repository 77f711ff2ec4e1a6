"""Exit statuses. The parent prints what wait(2) told it, which also shows that pyprof reaped nothing."""

import json
import os
import re
import subprocess
import sys

import pytest

from support.puppets import TRIGGERS, flags
from support.running import PYPROF, exported, pyprof, select

# A child ends once pyprof has it in the bundle.
PARENT = """
import json, os, resource, signal, sqlite3, sys, time
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
def is_recorded(pid):
    try:
        db = sqlite3.connect("file:out.dtps/recorder-0.sqlite?mode=ro", uri=True)
        return db.execute("SELECT 1 FROM processes WHERE pid = ?", (pid,)).fetchall()
    except sqlite3.Error:
        return False
children = []
for ending in map(int, sys.argv[2:]):
    if not (pid := os.fork()):
        while not is_recorded(os.getpid()):
            time.sleep(0.02)
        os._exit(ending) if ending >= 0 else os.kill(os.getpid(), -ending)
    children.append(pid)
if sys.argv[1] == "reap":
    codes = [os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in children]
else:
    ends = [os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT) for pid in children]
    codes = [end.si_status if end.si_code == os.CLD_EXITED else -end.si_status for end in ends]
    db = sqlite3.connect("file:out.dtps/recorder-0.sqlite?mode=ro", uri=True)
    while db.execute("SELECT count(end_ns) FROM processes").fetchall()[0][0] < len(children):
        time.sleep(0.02)
print(json.dumps({pid: code if code >= 0 else 128 - code for pid, code in zip(children, codes)}))
"""


def parent(how, *endings):
    release = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    if how == "reap" and release < (6, 15):
        pytest.skip("this kernel is older than Linux 6.15")
    return [sys.executable, "-c", PARENT, how, *map(str, endings)]


def failures_after_checking(told):
    document = exported("out.dtps")
    statuses = {str(process["pid"]): process["exit_status"] for process in document["processes"][1:]}
    assert statuses == json.loads(told)
    return [re.sub(r".*\) ", "", each["text"]) for each in document["findings"] if each["rule"] == "failed"]


@pytest.mark.parametrize("trigger", TRIGGERS)
@pytest.mark.parametrize("how", ["reap", "leave"])
def test_children_of_a_launch(trigger, how):
    done = pyprof("-timeprofiler", *flags(trigger), "-o", "out", *parent(how, -11, 3, 0, -9, -15, 139))
    assert sorted(failures_after_checking(done.stdout)) == [
        "crashed with SIGSEGV",
        "ended with exit status 3",
        "was killed by SIGKILL",
    ]


def test_children_that_end_well_or_are_told_to_stop_are_no_finding():
    done = pyprof("-timeprofiler", "-o", "out", *parent("leave", 0, -15))
    assert failures_after_checking(done.stdout) == []


def test_an_attached_process_and_its_children():
    with subprocess.Popen(parent("reap", -6, 0), stdout=subprocess.PIPE) as target:
        subprocess.run([PYPROF, "-timeprofiler", "-T", "0", "-o", "out", "-a", str(target.pid)], check=True)
        assert failures_after_checking(target.stdout.read()) == ["crashed with SIGABRT"]
    assert exported("out.dtps")["processes"][0]["exit_status"] == 0


def test_as_an_ordinary_user(nobody):
    done = nobody.pyprof("-o", "out", nobody.python, *parent("leave", -11, 0)[1:])
    assert failures_after_checking(done.stdout) == ["crashed with SIGSEGV"]
    assert ("MainThread",) in select("SELECT name FROM threads", "out.dtps")
