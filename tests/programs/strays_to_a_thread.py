"""Leaves Python as a stop can: a working thread has taken a signal, and the first thread waits on.
With the argument `library`, it waits in a call that ctypes has made."""

import ctypes
import hashlib
import os
import select
import signal
import sys
import threading
import time

never, _kept_open = os.pipe()
lock = threading.Lock()
lock.acquire()
WAYS = [
    lambda: os.read(never, 1),
    lambda: time.sleep(1000),
    lambda: select.select([never], [], []),
    lambda: select.epoll().poll(1000),
    lambda: lock.acquire(timeout=1000),
    lock.acquire,
    signal.pause,
]
is_ready = False


def is_first_asleep():
    with open(f"/proc/self/task/{os.getpid()}/stat") as stat:
        return stat.read().rpartition(")")[2].split()[0] == "S"


def work(block=bytes(1 << 23)):
    global is_ready
    while True:
        was_ready = is_ready
        hashlib.md5(block)
        if was_ready and is_first_asleep():
            is_ready = False
            signal.pthread_kill(threading.get_ident(), signal.SIGINT)


signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=work, daemon=True).start()
if "library" in sys.argv:
    signal.signal(signal.SIGINT, lambda *_: None)
    usleep = ctypes.CDLL(None).usleep
    is_ready = True
    print("whole" if usleep(500_000) == 0 else "cut", flush=True)
    os._exit(0)
for wait in WAYS:
    try:
        is_ready = True
        wait()
        time.sleep(1000)
    except KeyboardInterrupt:
        pass
print("ended", flush=True)
os._exit(0)
