"""Computes on a CPU that it shares with a loop, and with senders whose wakings take that CPU away at any
instruction. Each signal is sent once the last has come. Prints how many another thread took."""

import ctypes
import os
import signal
import threading
import time
from pathlib import Path

PR_SET_TIMERSLACK = 29

os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
came, telling = os.pipe2(os.O_NONBLOCK)
signal.signal(signal.SIGUSR1, lambda *_: os.write(telling, b"-"))
signal.set_wakeup_fd(os.open(os.devnull, os.O_WRONLY | os.O_NONBLOCK))
parent = os.getpid()
for child in range(4):
    if os.fork():
        continue
    ctypes.CDLL(None).prctl(PR_SET_TIMERSLACK, 1, 0, 0, 0)
    while os.getppid() == parent:
        if child:
            time.sleep(40e-6 * child)
            try:
                os.read(came, 1)
                os.kill(parent, signal.SIGUSR1)
            except OSError:
                pass
    os._exit(0)

waiter = threading.Thread(target=threading.Event().wait, daemon=True)
waiter.start()
os.write(telling, b"-")
while time.process_time() < 1:
    for _ in range(1_000_000):
        pass
# Python's handler writes to the wakeup descriptor, in the thread that took the signal.
counts = Path(f"/proc/self/task/{waiter.native_id}/io").read_text()
print(dict(line.split(": ") for line in counts.splitlines())["syscw"])
signal.signal(signal.SIGUSR1, signal.SIG_IGN)
