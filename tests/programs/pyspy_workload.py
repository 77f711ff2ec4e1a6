# -*- coding: utf-8 -*-
"""Workloads for every Python from 2.7 on. Arguments: a scenario's name, and its own arguments.

It prints a line when ready and starts at a line of input. Its last line is JSON: the CPU seconds of
each function by its own clock, and whatever else the scenario noted.
"""

import ctypes
import hashlib
import json
import os
import signal
import sys
import threading
import time

MONOTONIC, THREAD_CPU = 1, 3
libc = ctypes.PyDLL(None)  # keeps the GIL
notes = {}


def clock(which):
    parts = (ctypes.c_long * 2)()
    libc.clock_gettime(which, parts)
    return parts[0] + parts[1] / 1e9


def burn(name, seconds, step=lambda: sum(range(3000))):
    start = clock(THREAD_CPU)
    while clock(THREAD_CPU) - start < seconds:
        step()
    notes[name] = notes.get(name, 0) + clock(THREAD_CPU) - start


def heavy(seconds):
    burn("heavy", seconds)


def light(seconds):
    burn("light", seconds)


def outside_gil(seconds, block=b"x" * 1000000):
    burn("outside_gil", seconds, lambda: hashlib.md5(block))


def nap(seconds):
    time.sleep(seconds)


def sleeper():
    time.sleep(1000)


def in_thread(function, name, *arguments):
    thread = threading.Thread(target=function, name=name, args=arguments)
    thread.daemon = True
    thread.start()
    return thread


def busy(seconds):
    in_thread(sleeper, "sleeper")
    for _ in range(int(float(seconds) / 0.02)):
        heavy(0.015)
        light(0.005)


def napping(seconds):
    in_thread(sleeper, "sleeper")
    for _ in range(int(float(seconds) / 0.01)):
        heavy(0.005)
        nap(0.005)


def hashing(seconds):
    outside_gil(float(seconds))


def contending(seconds):
    other = in_thread(light, "other", float(seconds) / 2)
    heavy(float(seconds) / 2)
    other.join()


def phases(seconds):
    heavy(float(seconds))
    notes["nap_start"] = clock(MONOTONIC)
    nap(float(seconds))
    notes["nap_end"] = clock(MONOTONIC)
    light(float(seconds))


def deep(seconds, depth=5000):
    sys.setrecursionlimit(6000)
    return deep(seconds, depth - 1) if depth else heavy(float(seconds))


def named(seconds, *names):
    for name in names:
        code = compile("burn('named', seconds)", "/%s.py" % name, "exec").replace(co_name=name)
        in_thread(eval, name, code, {"burn": burn, "seconds": float(seconds)}).join()


def replaced(seconds, *command):
    light(float(seconds))
    os.execv(command[0], command)


def echoing(number):
    """Busy until the signal comes, and answers each with a line. Exits with 7 at SIGTERM."""
    signal.signal(int(number), lambda *_: os.write(1, b"caught\n"))
    signal.signal(signal.SIGTERM, lambda *_: os._exit(7))
    os.write(1, b"listening\n")
    heavy(1000)


if __name__ == "__main__":
    os.write(1, b"ready\n")
    os.read(0, 1)
    globals()[sys.argv[1]](*sys.argv[2:])
    print(json.dumps(notes))
