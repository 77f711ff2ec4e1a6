"""The program that is profiled: subject.py sampled PATH|counted|serve|spin|register

It prints what it knows of itself, as a dict. It imports little, since emulation makes that slow.
"""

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
    """Outlasts pyprof's own start. Emulated CPUs take turns, so work on one makes samples late on another."""
    start = time.monotonic()
    time.sleep(1.5)
    return time.monotonic() - start


def remember() -> None:
    kept.append(bytes(TURN_BYTES))


def touch() -> None:
    with mmap.mmap(-1, TURN_PAGES * mmap.PAGESIZE) as pages:
        pages[:: mmap.PAGESIZE] = bytes(TURN_PAGES)


def lose() -> None:
    import _ctypes

    _ctypes.call_function(_ctypes.dlsym(_ctypes.dlopen("libc.so.6"), "malloc"), (TURN_BYTES,))


def sampled() -> dict[str, float]:
    sys.path.append(sys.argv[2])
    import pyprof

    for _ in range(TURNS):
        with pyprof.scope("turn"):
            remember()
    known = {"rest": rest(), "work": work(0.15)}
    return known | {"peak_rss": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024}


def counted() -> dict[str, float]:
    for _ in range(TURNS):
        remember()
        touch()
        lose()
        os.getsid(0)
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return {"faults": usage.ru_minflt + usage.ru_majflt}


def spin() -> dict[str, float]:
    return {"rest": rest(), "work": work(0.15)}


def spin_for_long() -> dict[str, float]:
    return {"work": work(1.5)}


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
    print(globals()[sys.argv[1]]())
