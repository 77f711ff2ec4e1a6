"""Works in Python and in the kernel by turns, and prints the CPU seconds of each by its own clock."""

import json
import os
import time

seconds = {"in_python": 0, "in_kernel": 0}
noise = os.open("/dev/urandom", os.O_RDONLY)


def in_python(end):
    while time.thread_time() < end:
        sum(range(20_000))


def in_kernel(end):
    while time.thread_time() < end:
        assert len(os.read(noise, 300_000)) == 300_000


for _ in range(4):
    for function, length in ((in_python, 0.24), (in_kernel, 0.36)):
        began = time.thread_time()
        function(began + length)
        seconds[function.__name__] += time.thread_time() - began
print(json.dumps(seconds))
