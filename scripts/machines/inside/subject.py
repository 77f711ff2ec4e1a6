"""The program that is profiled: subject.py batch|serve|spin|register

It prints what it knows of itself, as JSON. `spin` runs on any Python 3.
"""

import json
import mmap
import os
import resource
import select
import sys
import time
import zlib

TURNS, TURN_BYTES, TURN_PAGES = 10, 1_000_000, 200
kept: list[bytes] = []


def work(seconds: float) -> float:
    """Half in Python, and half in native code. Gives the CPU time that it took."""
    start = time.thread_time()
    while time.thread_time() < start + seconds / 2:
        sum(number * number for number in range(1000))
    while time.thread_time() < start + seconds:
        pack()
    return time.thread_time() - start


def pack() -> None:
    zlib.crc32(bytes(200_000))


def rest() -> float:
    start = time.monotonic()
    time.sleep(0.2)
    return time.monotonic() - start


def remember() -> None:
    kept.append(bytes(TURN_BYTES))


def touch() -> None:
    with mmap.mmap(-1, TURN_PAGES * mmap.PAGESIZE) as pages:
        pages[:: mmap.PAGESIZE] = bytes(TURN_PAGES)


def lose() -> None:
    import ctypes

    ctypes.CDLL(None).malloc(TURN_BYTES)


def batch(seconds: float) -> dict[str, float]:
    import pyprof

    for _ in range(TURNS):
        with pyprof.scope("turn"):
            remember()
            touch()
            lose()
            os.getsid(0)
    known = {"work": work(seconds), "rest": rest()}
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return known | {"faults": usage.ru_minflt + usage.ru_majflt, "peak_rss": usage.ru_maxrss * 1024}


def serve() -> dict[str, float]:
    """Until its input ends."""
    for _ in range(TURNS):
        remember()
    print("ready", flush=True)
    while not select.select([sys.stdin], [], [], 0.1)[0]:
        work(0.01)
        remember()
        kept.pop()
    return {}


def register() -> dict[str, float]:
    """Gives io_uring a buffer of a quarter of the limit on locked memory."""
    import ctypes

    io_uring_setup, io_uring_register, register_buffers = 425, 427, 0
    libc = ctypes.CDLL(None, use_errno=True)
    buffer = ctypes.create_string_buffer(resource.getrlimit(resource.RLIMIT_MEMLOCK)[0] // 4)
    vector = (ctypes.c_size_t * 2)(ctypes.addressof(buffer), len(buffer))
    ring = libc.syscall(io_uring_setup, 1, ctypes.create_string_buffer(120))
    failed = ring < 0 or libc.syscall(io_uring_register, ring, register_buffers, vector, 1)
    return {"errno": ctypes.get_errno() if failed else 0}


if __name__ == "__main__":
    if sys.argv[1] == "batch":
        print(json.dumps(batch(float(sys.argv[2]))))
    elif sys.argv[1] == "spin":
        print(json.dumps({"work": work(0.2)}))
    else:
        print(json.dumps({"serve": serve, "register": register}[sys.argv[1]]()))
