"""crowd.py SHAPE COUNT: so many threads or processes alive at once, or so many rounds of work.

Each thread, process or round does the same work. "paced" rounds come every 10 ms.
"""

import os
import sys
import threading
import time

LINGER_SECONDS = 2


def work():
    rows = [{"key": str(number), "padding": bytes(600)} for number in range(3000)]
    return len(rows)


def threads(count):
    done, leave = threading.Semaphore(0), threading.Event()
    for _ in range(count):
        threading.Thread(target=lambda: (work(), done.release(), leave.wait())).start()
        done.acquire()
    time.sleep(LINGER_SECONDS)
    leave.set()


def processes(count):
    done, leave = os.pipe(), os.pipe()
    for _ in range(count):
        if not os.fork():
            os.close(leave[1])
            work()
            os.write(done[1], b"x")
            os.read(leave[0], 1)
            os._exit(0)
        os.read(done[0], 1)
    time.sleep(LINGER_SECONDS)
    os.close(leave[1])
    for _ in range(count):
        os.wait()


def busy(count):
    for _ in range(count):
        work()


def paced(count):
    start = time.monotonic()
    for number in range(count):
        work()
        time.sleep(max(start + number / 100 - time.monotonic(), 0))


globals()[sys.argv[1]](int(sys.argv[2]))
