"""Shares one CPU with two loops, and keeps reading its CPU clock. A reading ends a time slice that is
used up, so the kernel's tick seldom finds it running. Prints the CPU seconds of `work`."""

import os
import signal
import time


def work(end):
    while time.process_time() < end:
        sum(range(10_000))


os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
rivals = []
for _ in range(2):
    rivals.append(os.fork())
    while not rivals[-1]:
        pass
began = time.process_time()
work(began + 2)
print(time.process_time() - began)
for rival in rivals:
    os.kill(rival, signal.SIGKILL)
    os.waitpid(rival, 0)
