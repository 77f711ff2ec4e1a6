"""periodic_bursts.py PERIOD_NS: wakes at each multiple of that, works 1 ms in `first` and 4 in `rest`."""

import sys
import time

period_ns = int(sys.argv[1])


def first(end_ns):
    while time.monotonic_ns() < end_ns:
        pass


def rest(end_ns):
    while time.monotonic_ns() < end_ns:
        pass


while time.process_time() < 3:
    time.sleep((period_ns - time.monotonic_ns() % period_ns) / 1e9)
    woke_ns = time.monotonic_ns()
    first(woke_ns + 1_000_000)
    rest(woke_ns + 5_000_000)
