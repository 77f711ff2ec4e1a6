"""Under -calls, threads that have nothing to do are not the answer."""

import sys

from support.running import exported, flat, pyprof

POOLS = """
import time
started = time.monotonic()
import concurrent.futures, multiprocessing, queue, select, threading

def heartbeat():
    while True:
        time.sleep(60)

with multiprocessing.get_context("fork").Pool(2), concurrent.futures.ThreadPoolExecutor(4) as threads:
    for target in heartbeat, queue.Queue().get, threading.Event().wait:
        threading.Thread(target=target, daemon=True).start()
    list(threads.map(time.sleep, [0.001] * 4))
    select.select([], [], [], 2 * (time.monotonic() - started))
"""


def counted_time():
    return [each["text"] for each in exported("out.dtps")["findings"] if each["rule"] == "counted-time"]


def test_pools_and_heartbeats_are_set_aside():
    said = pyprof("-calls", "-o", "out", sys.executable, "-c", POOLS).stderr
    [text] = counted_time()
    assert "of the time is select.select itself" in text
    assert "SimpleQueue.get" not in said
    assert "in which threads waited for work or for each other" in flat(pyprof("--summary=0").stdout)


def test_a_lone_thread_that_waits_is_the_answer():
    pyprof("-calls", "-o", "out", sys.executable, "-c", "import threading; threading.Event().wait(0.5)")
    [text] = counted_time()
    assert "lock.acquire itself" in text
