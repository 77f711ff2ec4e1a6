"""The first thread waits in one way after another, while a second thread works. Each wait gets one Ctrl-C,
from another process. It prints how many waits needed a second one."""

import hashlib
import os
import select
import signal
import sys
import threading
import time

WAITS = int(sys.argv[1])
PATIENCE_SECONDS = 10
never, _kept_open = os.pipe()
news, telling = os.pipe()
first = os.getpid()
lock = threading.Lock()
lock.acquire()
WAYS = [
    lambda: os.read(never, 1),
    lambda: time.sleep(1000),
    lambda: select.select([never], [], []),
    lambda: select.epoll().poll(1000),
    lambda: lock.acquire(timeout=1000),
    lock.acquire,
]


def is_waiting():
    with open(f"/proc/{first}/task/{first}/stat") as stat:
        return stat.read().rpartition(")")[2].split()[0] == "S"


def interrupt_each_wait():
    missed = 0
    for _ in range(WAITS):
        os.read(news, 1)
        while not is_waiting():
            time.sleep(0.0002)
        time.sleep(0.001)
        os.kill(first, signal.SIGINT)
        while not select.select([news], [], [], PATIENCE_SECONDS)[0]:
            missed += 1
            os.kill(first, signal.SIGINT)
    print(missed, flush=True)


def work(block=bytes(1 << 24)):
    while True:
        hashlib.md5(block)


signal.signal(signal.SIGINT, signal.default_int_handler)
sender = os.fork()
if not sender:
    interrupt_each_wait()
    os._exit(0)
threading.Thread(target=work, daemon=True).start()
for number in range(WAITS):
    try:
        os.write(telling, b".")
        WAYS[number % len(WAYS)]()
    except KeyboardInterrupt:
        pass
os.write(telling, b".")
os.waitpid(sender, 0)
os._exit(0)
