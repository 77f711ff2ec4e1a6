"""known_shares.py CASE SECONDS: runs `first` and `second` by turns, and prints their CPU seconds as JSON.

Those of the whole process follow. The thread's own clock gives the first, so the program reads it
every few milliseconds.
"""

import json
import os
import sys
import threading
import time
from collections.abc import Callable

case, wanted_s = sys.argv[1], float(sys.argv[2])
spent_s = {"first": 0.0, "second": 0.0}
noise = os.open("/dev/urandom", os.O_RDONLY)


def compute(turns: int) -> None:
    while turns:
        turns -= 1


def first() -> None:
    compute(150_000)


def second() -> None:
    if case == "kernel":
        os.read(noise, 1_500_000)
    else:
        compute(12_000 if case == "threads" else 70_000)


def measure(function: Callable[[], None]) -> None:
    spent_s[function.__name__] -= time.thread_time()
    function()
    spent_s[function.__name__] += time.thread_time()


while sum(spent_s.values()) < wanted_s:
    measure(first)
    if case == "sleeps":
        time.sleep(0.001)
    if case != "threads":
        measure(second)
        continue
    for _ in range(10):
        worker = threading.Thread(target=measure, args=[second])
        worker.start()
        worker.join()
print(json.dumps([spent_s, time.process_time()]))
