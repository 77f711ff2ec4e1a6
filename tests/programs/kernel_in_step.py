"""kernel_in_step.py PERIOD_NS PHASE: spends a quarter of each tick in the kernel, from that part of it on.

It prints the CPU seconds of `reads` and of `computes`.
"""

import json
import os
import sys
import time

COARSE_CLOCK = 6
period_ns, phase = int(sys.argv[1]), float(sys.argv[2])
noise = os.open("/dev/urandom", os.O_RDONLY)


def next_tick_ns():
    before = time.clock_gettime_ns(COARSE_CLOCK)
    while time.clock_gettime_ns(COARSE_CLOCK) == before:
        pass
    return time.monotonic_ns()


def reads(end_ns):
    while time.monotonic_ns() < end_ns:
        os.read(noise, 60_000)


def computes(end_ns):
    while time.monotonic_ns() < end_ns:
        pass


origin_ns = sorted(next_tick_ns() % period_ns for _ in range(15))[7] + int(phase * period_ns)
spent = {"reads": 0, "computes": 0}
while sum(spent.values()) < 2:
    start_ns = time.monotonic_ns() - (time.monotonic_ns() - origin_ns) % period_ns
    for function, length_ns in (reads, period_ns // 4), (computes, period_ns):
        spent[function.__name__] -= time.thread_time()
        function(start_ns + length_ns)
        spent[function.__name__] += time.thread_time()
print(json.dumps(spent))
