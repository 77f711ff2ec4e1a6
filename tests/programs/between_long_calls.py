"""Computes for a few milliseconds between reads that take about as long. Prints the share of `compute`."""

import os
import random
import time


def compute(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        pass


noise, computed = os.open("/dev/urandom", os.O_RDONLY), 0
random.seed(1)
while time.thread_time() < 9:
    computed -= time.thread_time()
    compute(random.uniform(0.001, 0.003))
    computed += time.thread_time()
    os.read(noise, 1_500_000)
print(computed / time.thread_time())
