"""Spins in known functions on any Python from 2.7, once its input has ended.

Usage: stacks_any_python.py CPU_SECONDS [LIBRARY_TO_LOAD]
"""

import os
import sys
import threading


def inner():
    while sum(os.times()[:2]) < end:
        for _ in range(20000):
            pass


def outer():
    inner()


def in_thread():
    inner()


if sys.argv[2:]:
    __import__("ctypes").CDLL(sys.argv[2])
threads = [threading.Thread(target=in_thread) for _ in range(2)]
print("ready")
sys.stdout.flush()
sys.stdin.read()
end = sum(os.times()[:2]) + float(sys.argv[1])
for thread in threads:
    thread.start()
outer()
for thread in threads:
    thread.join()
