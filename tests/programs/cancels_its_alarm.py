"""Cancels timeouts just as they fall due. It prints how many alarms came after that."""

import hashlib
import os
import select
import signal
import threading

ROUNDS = 1000
WAIT_SECONDS = 0.0005


def work(block=bytes(1 << 24)):
    while True:
        hashlib.md5(block)


is_cancelled, late = True, []
signal.signal(signal.SIGALRM, lambda *_: late.append(is_cancelled))
threading.Thread(target=work, daemon=True).start()
for _ in range(ROUNDS):
    is_cancelled = False
    signal.setitimer(signal.ITIMER_REAL, WAIT_SECONDS)
    select.select([], [], [], WAIT_SECONDS)
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.pthread_sigmask(signal.SIG_BLOCK, [])  # It runs the handlers that are due.
    is_cancelled = True
    select.select([], [], [], WAIT_SECONDS / 5)
print(sum(late), flush=True)
os._exit(0)
