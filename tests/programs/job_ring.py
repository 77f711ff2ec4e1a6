"""Rank 1 computes for half a second before a barrier. Rank 0 prints how long that barrier took."""

import time

from mpi4py import MPI


def dawdle():
    end = time.monotonic() + 0.5
    while time.monotonic() < end:
        sum(range(1000))


def main():
    world = MPI.COMM_WORLD
    world.allreduce(world.rank)
    if world.rank == 1:
        dawdle()
    start = time.monotonic()
    world.Barrier()
    if world.rank == 0:
        print("waited", time.monotonic() - start)


main()
