"""Finding the process that -a names, and recording all processes."""

import fcntl
import os
import shutil
import subprocess
import sys
import uuid
from pathlib import Path

import pytest

from support.puppets import PUPPET, TRIGGERS, Puppet, flags, needs, processes, puppet_command, rows
from support.running import PYPROF, pyprof, wait_until

BRIEFLY = ("-T", "50ms", "-activitymonitor")


@pytest.fixture
def name():
    """No other process has it. It is longer than the 15 bytes that the kernel keeps."""
    return "t" + uuid.uuid4().hex[:20]


def found(word):
    pyprof(*BRIEFLY, "-o", "out", "-a", word)
    return next(iter(processes()))


def sleeper(start, name):
    os.symlink(shutil.which("sh"), name)
    return start(f"./{name}", "-c", "echo; read line", ready=True)


def test_a_pid_names_the_bundle(start):
    puppet = Puppet(start(*puppet_command()))
    pyprof(*BRIEFLY, "-a", puppet.pid)
    assert list(processes(f"{puppet.pid}.dtps")) == [puppet.pid]


def test_the_recording_has_begun_before_it_is_announced(start):
    def has_begun():
        return rows("SELECT 1 FROM recording WHERE start_ns > 0")

    target = start(sys.executable, "-c", "print(flush=True)\nwhile True: pass", ready=True)
    reading, writing = os.pipe()
    with open(reading, "rb"), open(writing, "wb", buffering=0) as full:
        full.write(bytes(fcntl.fcntl(full, fcntl.F_GETPIPE_SZ)))
        start(PYPROF, "-o", "out", "-timeprofiler", "-a", target.pid, stderr=full)
        wait_until(has_begun)


def test_a_thread_id_stands_for_its_process(start):
    puppet = Puppet(start(*puppet_command()))
    thread = puppet.ask("in_thread(signal.pause) or threading.enumerate()[-1].native_id")
    assert found(thread) == puppet.pid != thread


def test_a_prefix_finds_a_process_whose_whole_name_names_the_bundle(start, name):
    process = sleeper(start, name)
    pyprof(*BRIEFLY, "-a", name[:12])
    assert processes(f"{name}.dtps")[process.pid].name == name
    assert found(name) == process.pid
    assert found(name.upper()) == process.pid


@pytest.mark.parametrize(
    ("words", "asked"),
    [
        ("-X utf8 -uW ignore ./{}.py", "{}"),
        ("{}.py", "./{}.py"),
        ("-Sm {}", "{}"),
    ],
)
def test_a_python_process_is_found_by_its_script_or_module(start, name, words, asked):
    shutil.copy(PUPPET, f"{name}.py")
    start(sys.executable, "-c", "print(flush=True); input()", f"{name}.py", ready=True)
    puppet = Puppet(start(sys.executable, *words.format(name).split()))
    assert found(asked.format(name)) == puppet.pid


def test_the_ancestor_of_all_other_matches_is_chosen(start, name):
    shutil.copy(PUPPET, f"{name}.py")
    puppet = Puppet(start(sys.executable, f"{name}.py"))
    workers = puppet.ask("fork(), fork()")
    assert found(name) == puppet.pid
    assert set(processes()) == {puppet.pid, *workers}


def test_unrelated_matches_are_listed_and_refused(start, name):
    pids = [sleeper(start, name + letter).pid for letter in "ab"]
    said = pyprof(*BRIEFLY, "-a", name, status=2).stderr
    assert sorted(int(line.split()[-6]) for line in said.splitlines()[1:]) == sorted(pids)
    assert not list(Path().glob("*.dtps"))


@pytest.mark.parametrize("word", ["0", "4194305", "9" * 30, "no-process-has-this-name"])
def test_no_such_process(word):
    [line] = pyprof(*BRIEFLY, "-a", word, status=1).stderr.splitlines()
    assert "no process" in line
    assert word in line
    assert not os.listdir()


def test_a_zombie_is_refused(start):
    process = start("true")
    wait_until(lambda: os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT))
    assert "has ended" in pyprof(*BRIEFLY, "-a", process.pid, status=1).stderr


def alone(script):
    """Runs a shell script in which $0 is pyprof, and which sees no other process."""
    prefix = needs("unshare", "--pid", "--fork", "--mount-proc", "--kill-child")
    return subprocess.run([*prefix, "sh", "-c", script, PYPROF], capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize("word", ["py", "$$"])
def test_pyprof_never_finds_itself(word):
    done = alone(f'exec "$0" -T 50ms -activitymonitor -a {word}')
    assert done.returncode in (1, 2)
    assert "no process" in done.stderr or "pyprof itself" in done.stderr


@pytest.mark.parametrize("way", TRIGGERS)
def test_without_a_target_all_processes_are_recorded(way):
    options = " ".join(flags(way))
    done = alone(f'yes > /dev/null & echo $!; "$0" -T 500ms -timeprofiler -activitymonitor {options}; exit')
    assert done.returncode == 0, done.stderr
    recorded = processes("all.dtps")
    assert [process.name for process in recorded.values()] == ["sh", "yes"]
    assert recorded[int(done.stdout)].samples > 20
