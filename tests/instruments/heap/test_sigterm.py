"""A process that SIGTERM ends is scanned first, if the signal comes from a recorded process."""

import os
import signal
import subprocess
import sys
import time

import pytest

from support.heap import Heap, recorded
from support.puppets import needs
from support.running import PYPROF

LOSER = """\
import ctypes, multiprocessing, os, signal, sys, time
malloc = ctypes.CDLL(None).malloc
malloc.restype = None
def lose():
    for _ in range(20):
        malloc(50_000)
def work(done):
    lose()
    done.release()
    while True:
        time.sleep(60)
"""
PARENT = (
    LOSER
    + """
if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[1])
    done = context.Semaphore(0)
    workers = [context.Process(target=work, args=(done,)) for _ in range(3)]
    for worker in workers:
        worker.start()
    for worker in workers:
        done.acquire()
    for worker in workers:
        worker.terminate()
    for worker in workers:
        worker.join()
        print(worker.exitcode)
"""
)


def terminated(heap):
    return [each for each in heap.document["processes"] if each["exit_status"] == 128 + signal.SIGTERM]


def assert_lost(heap, losers):
    most = 20 * 50_000 * losers
    assert 0.9 * most <= heap.bytes("lost", "lose") <= most, "a stale word may keep one or two"
    assert [each["leaks"]["scan"] for each in terminated(heap)] == ["running"] * losers


@pytest.fixture
def parent(tmp_path):
    (tmp_path / "parent.py").write_text(PARENT)
    return [sys.executable, "-S", tmp_path / "parent.py"]


@pytest.mark.parametrize("method", ["fork", "forkserver"])
def test_terminated_workers_are_scanned_and_still_die_of_the_signal(parent, method):
    heap = recorded("-leaks", *parent, method)
    assert heap.run.stdout.split()[:3] == [str(-signal.SIGTERM)] * 3
    assert_lost(heap, 3)


def test_the_pid_is_that_of_the_senders_namespace(parent):
    assert_lost(recorded("-leaks", *needs("unshare", "--pid", "--fork", "--mount-proc"), *parent, "fork"), 3)


@pytest.mark.parametrize("end", ["signal.raise_signal(15)", "os.kill(os.getpid(), 15)"])
def test_a_process_that_ends_itself_is_scanned(end):
    heap = recorded(
        "-leaks", sys.executable, "-S", "-c", f"{LOSER}lose()\n{end}", status=128 + signal.SIGTERM
    )
    assert_lost(heap, 1)


def test_a_process_that_handles_the_signal_is_not_stopped_for_it():
    script = f"{LOSER}signal.signal(15, lambda *_: lose())\nos.kill(os.getpid(), 15)\nos.kill(os.getpid(), 9)"
    heap = recorded("-leaks", sys.executable, "-S", "-c", script, status=128 + signal.SIGKILL)
    assert heap.bytes("held", "lose") == 20 * 50_000
    assert heap.process["leaks"]["scan"] is None


def test_nonblocking_stops_nothing_and_says_what_ended_the_workers(parent):
    heap = recorded("-leaks", "--nonblocking", *parent, "fork")
    assert [each["leaks"]["scan"] for each in terminated(heap)] == [None] * 3
    assert "SIGTERM ended the process" in " ".join(heap.run.stderr.split())


@pytest.mark.slow
def test_a_recorder_that_does_not_answer_delays_only_the_first_signal():
    script = """\
import os, signal, time
signal.signal(15, lambda *_: print("got", flush=True))
print("ready", flush=True)
input()
for _ in range(20):
    os.kill(os.getpid(), 15)
"""
    command = [PYPROF, "-o", "heap", "-leaks", sys.executable, "-S", "-c", script]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as recorder:
        assert recorder.stdout.readline() == "ready\n"
        recorder.send_signal(signal.SIGSTOP)
        try:
            began = time.monotonic()
            print(file=recorder.stdin, flush=True)
            assert [recorder.stdout.readline() for _ in range(20)] == ["got\n"] * 20
            assert time.monotonic() - began < 50, "each would wait for 5 s"
        finally:
            recorder.send_signal(signal.SIGCONT)
    assert recorder.returncode == 0
    assert Heap(os.path.abspath("heap.dtps")).process["exit_status"] == 0
