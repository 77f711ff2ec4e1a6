"""mpi_loop.c's blocking round, through mpi4py. Usage: mpi_loop.py ROUNDS"""

import statistics
import sys
import time
from array import array

from mpi4py import MPI

BATCHES = 21


def batch_ns(rounds: int) -> float:
    sent, received, world = array("d", [0] * 8), array("d", [0] * 8), MPI.COMM_WORLD
    start_ns = time.thread_time_ns()
    for _ in range(rounds):
        world.Sendrecv(sent, 0, 0, received, 0, 0)
    return (time.thread_time_ns() - start_ns) / rounds


print(statistics.median(batch_ns(int(sys.argv[1]) // BATCHES + 1) for _ in range(BATCHES)))
