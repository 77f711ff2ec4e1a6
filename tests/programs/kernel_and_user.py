"""Works in Python and in the kernel by turns, and prints the CPU seconds of each by its own clock."""

import json
import os
import time

seconds = {"in_python": 0, "in_kernel": 0}
noise = os.open("/dev/urandom", os.O_RDONLY)


def until(end):
    """Seldom reads the CPU clock: that can end a time slice before the tick at which the timer samples."""
    while time.thread_time() < end:
        next_reading = time.monotonic() + 0.05
        while time.monotonic() < next_reading:
            yield


def in_python(end):
    for _ in until(end):
        sum(range(20_000))


def in_kernel(end):
    for _ in until(end):
        assert len(os.read(noise, 300_000)) == 300_000


for _ in range(4):
    for function, length in ((in_python, 0.24), (in_kernel, 0.36)):
        began = time.thread_time()
        function(began + length)
        seconds[function.__name__] += time.thread_time() - began
print(json.dumps(seconds))
