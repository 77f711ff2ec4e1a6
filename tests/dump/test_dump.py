"""What `pyprof dump` shows of threads, and that it leaves the program alone."""

import contextlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import sysconfig
import uuid
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from pyprof.dump.capture import Dump
from pyprof.dump.waits import Waits
from pyprof.proc import status_of
from pyprof.remote.layout import ThreadLook
from pyprof.remote.values import MOST_CHARACTERS
from support.dumps import activity, dumped, python_frames, started, threads_of
from support.interpreters import LEGACY, WALKED, python
from support.optional import optional
from support.running import PROGRAMS, pyprof, wait_until

DUMPED, VARIABLES = PROGRAMS / "dumped.py", PROGRAMS / "variables.py"


def locals_by_function(document):
    frames = (frame for thread in threads_of(document).values() for frame in python_frames(thread))
    return {frame["function"].rpartition(".")[2]: frame["locals"] for frame in frames}


@pytest.mark.parametrize("version", [*LEGACY, *WALKED, "system"])
def test_values_are_what_the_program_says_they_are(version):
    with started(python(version), "-S", VARIABLES) as child:
        expected, found = json.loads(child.said), locals_by_function(dumped(child.pid, with_locals=True))
    assert found["literals"].pop("inner").startswith("<function at 0x") and expected.pop("inner")
    if version == "2.7":  # It spells these otherwise.
        expected |= {"latin": "u'café'", "wide": "u'日本'", "astral": "u'a\U0001f600'", "large": str(3**50)}
        expected |= {
            "members": "{3}",
            "empty": "set()",
            "frozen": "frozenset({4})",
            "kind": "<class 'float'>",
        }
    assert found["literals"] == expected
    assert found["inner"]["number"] == "42"

    awkward = found["awkward"]
    assert all(len(value) <= MOST_CHARACTERS for value in awkward.values())
    assert awkward["huge"].startswith("[0, 1, 2, ") and awkward["huge"].endswith("...")
    assert awkward["long_text"] == "'" + "x" * (MOST_CHARACTERS - 4) + "..."
    assert (awkward["cyclic"], awkward["deep"]) == ("[[...]]", "[[[[[...]]]]]")
    assert awkward["plain"].startswith("<Plain at 0x") and awkward["giant"].startswith("<int of over")
    assert awkward["counts"] == "defaultdict({'a': 1})"


@pytest.mark.parametrize("version", ["3.8", "3.11", "3.13"])
def test_frames_and_locals_equal_py_spys(version):
    py_spy = optional(shutil.which("py-spy", path=sysconfig.get_path("scripts")), "py-spy")
    with started(python(version), "-S", VARIABLES) as child:
        ours = threads_of(dumped(child.pid, with_locals=True))
        theirs = json.loads(subprocess.check_output([py_spy, "dump", "-l", "-j", "-p", str(child.pid)]))
    assert ours.keys() == {thread["os_thread_id"] for thread in theirs}
    compared = set()
    for thread in theirs:
        frames = python_frames(ours[thread["os_thread_id"]])[::-1]
        assert ours[thread["os_thread_id"]]["name"] == thread["thread_name"]
        for frame, other in zip(frames, thread["frames"], strict=True):
            assert (frame["file"], frame["line"]) == (other["filename"], other["line"])
            # Before 3.11 it has no qualified names.
            assert other["name"] == (
                frame["function"].split(".")[-1] if version == "3.8" else frame["function"]
            )
            for variable in other["locals"]:
                # It shows a cell, and not what is inside; and it quotes a str otherwise.
                if variable["name"] in ("text", "nothing", "yes", "negative", "single", "named", "timeout"):
                    assert frame["locals"][variable["name"]] == variable["repr"].replace('"', "'").replace(
                        "(1)", "(1,)"
                    )
                    compared.add(variable["name"])
                assert variable["name"] in frame["locals"]
    assert len(compared) == 7


def test_text_has_no_escapes_and_no_values_unless_asked():
    with started(sys.executable, "-S", VARIABLES) as child:
        plain, with_values = (pyprof("dump", child.pid, *flags).stdout for flags in ([], ["--locals"]))
        document = json.loads(pyprof("dump", child.pid, "--format", "JSON").stdout)
    assert "\x1b" not in plain + with_values and r"evil\x1b[31m (tid" in plain
    assert r"escape = '\x1b[2J\x07'" in with_values and "number = 42" in with_values
    assert "42" not in [word for line in plain.splitlines() for word in line.split()]
    assert not any("locals" in frame for each in threads_of(document).values() for frame in each["frames"])
    assert "        os.read(0, 1)\n" in plain and plain.endswith("No deadlock was found.\n")


def test_equal_stacks_are_grouped_no_sleeper_is_woken_and_no_file_is_left(tmp_path):
    script = shutil.copy(DUMPED, name := f"crowd{uuid.uuid4().hex}.py")
    with started(sys.executable, "-S", script, "crowd") as child:
        before = activity(child.pid)
        places = dict.fromkeys(("HOME", "TMPDIR", "XDG_CACHE_HOME"), os.getcwd())
        text = pyprof("dump", name, env=os.environ | places).stdout
        threads = threads_of(dumped(child.pid, with_locals=True))
        assert activity(child.pid) == before
    assert os.listdir() == [name]
    assert text.count("time.sleep(1000)") == 1 and "Each of 20 threads sleeps" in text
    reasons = {thread["name"]: thread["reason"] for thread in threads.values()}
    assert reasons == {"MainThread": "pipe", "listener": "sleep"} | {f"idler-{n}": "sleep" for n in range(20)}
    assert not any(thread["holds_gil"] for thread in threads.values())


@pytest.mark.parametrize("version", ["3.8", "3.11", "3.14"])
def test_a_running_thread_holds_the_gil_and_has_values_of_one_moment(version):
    with started(python(version), DUMPED, "spin", at_rest=False) as child:
        wait_until(lambda: activity(child.pid)[str(child.pid)][0] == b"R")

        def in_the_loop():
            [thread] = threads_of(dumped(child.pid, with_locals=True)).values()
            values = python_frames(thread)[-1].get("locals", {})
            return values.get("count", "").isdigit() and int(values["count"]) > 0 and (thread, values)

        thread, values = wait_until(in_the_loop)
        assert wait_until(lambda: activity(child.pid)[str(child.pid)][0] == b"R")
    assert (thread["reason"], thread["holds_gil"]) == ("running", True)
    assert abs(int(values["double"]) - 2 * int(values["count"])) <= 2


@pytest.mark.parametrize("hold_ns, ending", [(10**12, signal.SIGKILL), (10**7, signal.SIGSTOP)])
def test_a_held_thread_runs_on_when_pyprof_is_killed_or_suspended(hold_ns, ending):
    script = f"""if True:
        import os, sys
        from pyprof.remote import processes, snapshot
        [listed], taking = processes.tree(int(sys.argv[1])), snapshot.Snapshot()
        taking.open(listed, listed.pid)
        while taking.look(listed.pid, listed.pid, {hold_ns}).how != snapshot.ThreadLook.STOPPED:
            pass
        print("ready", flush=True)
        os.killpg(0, {ending:d})
    """
    with (
        started(sys.executable, DUMPED, "spin", at_rest=False) as child,
        started(sys.executable, "-c", script, child.pid, at_rest=False),
    ):
        wait_until(lambda: status_of(child.pid)["TracerPid"] == "0")
        assert status_of(child.pid)["State"].startswith("R")


@pytest.mark.parametrize("deny", [None, "ptrace"])
def test_an_ordinary_user_reads_a_running_thread(nobody, deny):
    with started(
        *nobody.prefix, nobody.python, nobody.home / "programs/dumped.py", "spin", at_rest=False
    ) as child:
        text = nobody.pyprof("dump", child.pid, deny=deny).stdout
    assert "    spin (" in text and ("[missing native frames]" in text) == bool(deny)


def test_a_stopped_program_is_read_and_stays_stopped():
    with started(sys.executable, DUMPED, "spin", at_rest=False) as child:
        child.send_signal(signal.SIGSTOP)
        os.waitpid(child.pid, os.WUNTRACED)
        [thread] = threads_of(dumped(child.pid)).values()
        assert activity(child.pid)[str(child.pid)][0] == b"T"
    assert thread["reason"] == "stopped" and "spin" in [frame["function"] for frame in thread["frames"]]


@pytest.mark.parametrize("version", ["3.8", "3.12", "3.14"])
def test_suspended_tasks(version):
    with started(python(version), DUMPED, "tasks") as child:
        tasks = dumped(child.pid)["processes"][0]["tasks"]
    chains = {
        task["name"]: [each["function"].rpartition(".")[2] for each in task["frames"]] for task in tasks
    }
    assert chains == {"Task-1": ["main"]} | {f"client-{n}": ["serve", "leaf", "sleep"] for n in range(3)}


@pytest.mark.parametrize("version", ["3.8", "3.10", *WALKED])
def test_the_variables_of_suspended_tasks(version):
    with started(python(version), DUMPED, "tasks") as child:
        tasks = dumped(child.pid, with_locals=True)["processes"][0]["tasks"]
    frames = {task["name"]: task["frames"] for task in tasks}
    for number in range(3):
        serve, _, sleep = frames[f"client-{number}"]
        assert (serve["locals"]["client"], sleep["locals"]["delay"]) == (f"[{number}]", "1000")


def test_the_variables_of_suspended_greenlets():
    with started(sys.executable, DUMPED, "greenlets") as child:
        text = pyprof("dump", "--locals", child.pid).stdout
    assert [text.count(f" number = {number}\n") for number in range(3)] == [1, 1, 1]


def test_tasks_at_a_lock_are_not_said_to_be_free_of_deadlocks():
    with started(sys.executable, DUMPED, "task_locks") as child:
        assert "No deadlock of threads was found. 1 task waits for a lock" in pyprof("dump", child.pid).stdout


def test_suspended_greenlets():
    with started(sys.executable, DUMPED, "greenlets") as child:
        text = pyprof("dump", child.pid).stdout
    assert "3 tasks or greenlets are suspended" in text and text.count("gevent.sleep(1000)") == 1


def test_an_ordinary_user_dumps_their_own_program_and_is_told_of_others(nobody):
    with started(*nobody.prefix, nobody.python, nobody.home / "programs/hanging.py", "two_locks") as child:
        assert "Deadlock: left at hanging.py" in nobody.pyprof("dump", child.pid).stdout
    if os.geteuid() == 0:
        with started(sys.executable, "-S", VARIABLES) as child:
            assert "it belongs to another user" in nobody.pyprof("dump", child.pid, status=1).stderr


def test_a_thread_that_changes_between_two_readings_crashes_nothing(start):
    """A recording looks for hangs in this way, without a stop. Between greenlets it has no frames."""
    busy = "import gevent\nprint(flush=True)\nwhile True: gevent.spawn(int).join()"
    looks = """
import sys
from pyprof.dump.capture import Dump
pid = int(sys.argv[1])
snapshot = Dump(pid, may_stop=False)._snapshot
print(sum(bool(snapshot.look(pid, pid, 0).python_state) for _ in range(400)))
"""
    target = start(sys.executable, "-c", busy, ready=True)
    assert int(subprocess.check_output([sys.executable, "-c", looks, str(target.pid)])) > 0


def test_a_process_that_does_not_exist():
    assert "there is no process with pid 99999999" in pyprof("dump", 99999999, status=1).stderr


@pytest.mark.slow
def test_200_dumps_change_no_reply_of_a_busy_forking_server():
    def look(pid, with_locals):
        """All that touches the program. Naming native frames takes far longer."""
        with contextlib.closing(Dump(pid, with_locals)) as dump:
            dump.read_tasks()
            stopped = sum(thread.look.how == ThreadLook.STOPPED for thread in dump.threads.values())
            return len(Waits(dump).hangs), len(dump.processes), stopped

    def ask(port, is_done):
        count = 0
        while not is_done:
            line = b"%09d\n" % (count := count + 1)
            with socket.create_connection(("127.0.0.1", port)) as connection:
                connection.sendall(line)
                assert connection.makefile("rb").read() == b"%d " % zlib.crc32(line * 6000) + line * 100_000
        return count

    with started(sys.executable, DUMPED, "server", at_rest=False) as child, ThreadPoolExecutor() as pool:
        asking = pool.submit(ask, int(child.said), is_done := [])
        try:
            looks = [look(child.pid, with_locals=number % 2 == 0) for number in range(200)]
        finally:
            is_done.append(True)
        assert asking.result() > 20 and child.poll() is None
    hangs, processes, stopped = map(sum, zip(*looks, strict=True))
    assert hangs == 0 and processes > 200 and stopped > 20
