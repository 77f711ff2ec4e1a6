"""Does half of its work in threads much shorter than a tick, and prints the CPU seconds of that half."""

import threading
import time

seconds = []


def brief():
    began = time.thread_time()
    sum(range(30_000))
    seconds.append(time.thread_time() - began)


while sum(seconds) < 1:
    sum(range(300_000))
    for _ in range(10):
        thread = threading.Thread(target=brief)
        thread.start()
        thread.join()
print(sum(seconds))
