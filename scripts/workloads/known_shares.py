"""known_shares.py CASE SECONDS: runs `first` and `second` by turns, and prints their CPU seconds as JSON.

Those of the whole process follow. The thread's own clock gives the first, so the program reads it
every few milliseconds. In the cases that are in step, `second` has the same quarter of each kernel tick.
"""

import json
import os
import random
import sys
import threading
import time
from collections.abc import Callable

case, wanted_s = sys.argv[1], float(sys.argv[2])
spent_s = {"first": 0.0, "second": 0.0}
noise = os.open("/dev/urandom", os.O_RDONLY)
COARSE_CLOCK = 6
tick_ns = round(1e9 * time.clock_getres(COARSE_CLOCK))
origin_ns = random.randrange(tick_ns)


def quarter() -> int:
    return 4 * (time.monotonic_ns() - origin_ns) // tick_ns % 4


def compute(turns: int) -> None:
    while turns:
        turns -= 1


def first() -> None:
    if case.endswith("in step"):
        while quarter():
            compute(100)
    else:
        compute(150_000)


def second() -> None:
    if case == "kernel":
        os.read(noise, 1_500_000)
    elif case == "kernel in step":
        while not quarter():
            os.read(noise, 60_000)
    elif case == "in step":
        while not quarter():
            compute(100)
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
