"""Each open works in the kernel for long enough that ticks fall in it, and then waits for a signal. Another
thread could take that signal. It prints how many of the 300 waits needed a second one."""

import os
import signal
import threading
import time
from pathlib import Path

PATIENCE_SECONDS = 1
OPENAT = {"x86_64": "257", "aarch64": "56"}[os.uname().machine]
ended, missed = threading.Semaphore(0), []


def is_waiting():
    return Path(f"/proc/self/task/{os.getpid()}/syscall").read_text().split()[0] == OPENAT


def interrupt_each_wait():
    while True:
        while not is_waiting():
            time.sleep(0.0002)
        os.kill(os.getpid(), signal.SIGINT)
        while not ended.acquire(timeout=PATIENCE_SECONDS):
            if is_waiting():
                missed.append(True)
                os.kill(os.getpid(), signal.SIGINT)


os.mkfifo(target := f"fifo{os.getpid()}")
for number in range(20):
    os.symlink("./" * 1900 + target, target := f"link{os.getpid()}-{number}")
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=interrupt_each_wait, daemon=True).start()
for _ in range(300):
    try:
        os.open(target, os.O_RDONLY)
    except KeyboardInterrupt:
        ended.release()
print(len(missed))
