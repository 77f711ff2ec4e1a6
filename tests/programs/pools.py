"""Makes short-lived pools by one start method, and prints the pids of the workers that did the work."""

import multiprocessing
import os
import sys
import time


def work(_):
    end = time.process_time() + 0.03
    while time.process_time() < end:
        pass
    return os.getpid()


if __name__ == "__main__":
    for _ in range(3):
        with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
            print(*pool.map(work, range(2)))
