"""Handles a signal that it sends itself, and then puts back the default action.
A signal that came any later would end it."""

import hashlib
import os
import signal
import sys
import threading
import time

SECONDS = 1.5


def work(block=bytes(1 << 24)):
    while True:
        hashlib.md5(block)


sys.unraisablehook = lambda _: None  # Python reports a signal whose handler has gone.
for _ in range(2):
    threading.Thread(target=work, daemon=True).start()
pid = os.getpid()
while time.thread_time() < SECONDS:
    signal.signal(signal.SIGUSR1, lambda *_: None)
    os.kill(pid, signal.SIGUSR1)
    signal.signal(signal.SIGUSR1, signal.SIG_DFL)
print("unharmed", flush=True)
os._exit(0)
