"""The first thread waits, and another works. A signal that the worker took would leave the wait unbroken.
It prints how many of the waits needed a second one."""

import hashlib
import os
import select
import signal
import threading
import time
from pathlib import Path

WAITS = 300
PATIENCE_SECONDS = 1
READ = {"x86_64": "0", "aarch64": "63"}[os.uname().machine]
never, _kept_open = os.pipe()
ended, ending = os.pipe()
first = os.getpid()


def is_waiting():
    return Path(f"/proc/{first}/syscall").read_text().split()[:2] == [READ, hex(never)]


def interrupt_each_wait():
    missed = 0
    for _ in range(WAITS):
        while not is_waiting():
            time.sleep(0.0002)
        os.kill(first, signal.SIGINT)
        while not select.select([ended], [], [], PATIENCE_SECONDS)[0]:
            if is_waiting() and not select.select([ended], [], [], 0)[0]:
                missed += 1
                os.kill(first, signal.SIGINT)
        os.read(ended, 1)
    print(missed, flush=True)


def work(block=bytes(1 << 24)):
    while True:
        hashlib.md5(block)


signal.signal(signal.SIGINT, signal.default_int_handler)
if not (sender := os.fork()):
    interrupt_each_wait()
    os._exit(0)
threading.Thread(target=work, daemon=True).start()
for _ in range(WAITS):
    try:
        os.read(never, 1)
    except KeyboardInterrupt:
        os.write(ending, b".")
os.waitpid(sender, 0)
os._exit(0)
