"""All processes, always inside a PID namespace of the test's own; containers; short-lived children."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import pyprof as package
from support.puppets import (
    BUNDLE,
    PUPPET,
    TRIGGERS,
    Puppet,
    attach,
    await_samples,
    finish,
    flags,
    needs,
    processes,
    puppet_command,
    rows,
)
from support.running import PYPROF, count, folded
from support.waiters import WAITER, record_waiter, under

by_trigger = pytest.mark.parametrize("way", TRIGGERS)


def own_namespaces():
    return needs("unshare", "--pid", "--fork", "--kill-child", "--mount-proc")


def with_frames_of(function):
    """The pids that have samples in a function."""
    query = f"""SELECT DISTINCT pid FROM samples JOIN threads t ON t.id = thread
                JOIN processes p ON p.id = t.process WHERE stack IN ({under(function)})"""
    return {row.pid for row in rows(query)}


def shell_line(*words):
    return shlex.join(map(str, words))


@pytest.mark.slow
@by_trigger
def test_all_processes_are_those_of_the_namespace_late_ones_too(start, way):
    outsider = Puppet(start(*puppet_command()))
    outsider.ask("in_thread(lambda: [subprocess.list2cmdline('x' * 999) for _ in iter(int, 1)])")
    recording = shell_line(PYPROF, "-T", 0, "-o", "out", "-timeprofiler", "-activitymonitor", *flags(way))
    late = shell_line(sys.executable, "-S", WAITER, "mixed")
    script = f"""
        mkfifo idle
        {shell_line(*puppet_command("busy"))} <>idle &
        read go
        {recording} & recorder=$!
        read go
        {late} >/dev/null & echo "= $!"; wait $!
        for each in 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15; do sleep 0.1 & sleeper=$!; done; wait $sleeper
        kill $recorder; wait $recorder
    """
    shell = start(*own_namespaces(), "sh", "-c", script, stderr=subprocess.PIPE)
    early = Puppet(shell)
    early.tell("go")
    assert "recording" in shell.stderr.readline()
    await_samples()
    late_pid = early.ask("go")
    said = finish(shell)

    assert with_frames_of("spin") == {early.pid, late_pid}
    assert with_frames_of("key") == {late_pid}
    assert not count(folded(BUNDLE), "list2cmdline")
    assert {each.name for each in processes().values()} <= {"sh", "sleep", "python", "python3"}
    assert not any("pyprof" in each.command and each.name != "sh" for each in processes().values())
    table = said[said.index(" busiest of ") :].splitlines()
    assert {int(line.split()[1]) for line in table[2:4]} == {early.pid, late_pid}
    assert len(rows("SELECT DISTINCT process FROM activity")) >= 3


@by_trigger
def test_a_container_with_its_own_python_and_libraries(start, tmp_path, way):
    """Inside, Python, the C library and the program are at paths where the outside has other things."""
    python = os.path.realpath("/usr/bin/python3")
    if not os.path.exists(python):
        pytest.skip("this machine has no /usr/bin/python3")
    os.mkdir("app")
    (tmp_path / "app" / "main.py").write_text("outside = True\n" * 200)
    script = f"""
        set -e
        mount -t tmpfs none app
        cp {python} app/python3
        cp $(ldd {python} | grep -o '/.*/libc.so.6') app/
        cp {shell_line(PUPPET)} app/main.py
        LD_LIBRARY_PATH=$PWD/app exec {shell_line(*own_namespaces())} app/python3 -S $PWD/app/main.py busy
    """
    inside = Puppet(start(*needs("unshare", "--mount"), "sh", "-c", script))
    [target] = psutil.Process(inside.process.pid).children()
    assert inside.pid == 1
    recorder = attach(start, target.pid, "-timeprofiler", "-allthreadstates", *flags(way))
    child = inside.ask("os.waitpid(fork(lambda: spin(0.1)), 0)")[0]
    inside.ask("spin(0.2)")
    await_samples()
    recorder.terminate()
    finish(recorder)

    stacks = folded(BUNDLE, "--interpreter-frames")
    assert count(stacks, "Thread.run", "spin") > 20
    assert count(stacks, "__libc_start_main", "Py_BytesMain", "<module>", "spin") > 50
    assert {f"{tmp_path}/app/python3", f"{tmp_path}/app/libc.so.6"} <= {
        row.path for row in rows("SELECT path FROM images")
    }
    lines = {row.text.strip() for row in rows("SELECT text FROM sources")}
    assert "sum(range(2000))" in lines
    assert "outside = True" not in lines
    assert len(with_frames_of("spin") - {child}) == 2  # By the pids that they have outside.
    assert rows(f"SELECT 1 FROM waits WHERE reason = 'child' AND stack IN ({under('<module>')})")


@pytest.mark.timed
@by_trigger
def test_children_that_work_for_ten_milliseconds_have_python_frames(way):
    record_waiter("brood", *flags(way))
    assert len(with_frames_of("spin")) >= 195


def test_the_agent_asks_for_nothing_that_glibc_2_28_lacks():
    """So a copy that was built here loads into a container with an older distribution."""
    agent = Path(package.__path__[0], "native", "libagent.so")
    versions = re.findall(r"GLIBC_2\.(\d+)", subprocess.check_output(["objdump", "-T", agent], text=True))
    assert 0 < max(map(int, versions)) <= 28
