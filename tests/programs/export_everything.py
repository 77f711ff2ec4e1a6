"""Gives every instrument something to record, inside one span."""

import asyncio
import ctypes
import os
import time

from mpi4py import MPI

import pyprof

malloc = ctypes.CDLL(None).malloc


def work():
    end = time.thread_time() + 0.05
    while time.thread_time() < end:
        sum(range(1000))
    for _ in range(7):
        os.getppid()
        malloc(1 << 20)
    MPI.COMM_WORLD.Barrier()
    asyncio.run(asyncio.sleep(0.4))
    return b"x" * (8 << 20)


with pyprof.scope("whole"):
    kept = work()
