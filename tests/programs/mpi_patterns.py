"""The calls of mpi_patterns.c, through mpi4py, which loads MPI late and privately."""

from array import array

from mpi4py import MPI

LAPS, TOKEN, STEPS, EDGE, SUMS = 20, 25, 10, 16, 30

world = MPI.COMM_WORLD
rank, size = world.rank, world.size

token = array("i", [0] * 4 * TOKEN)
for _ in range(LAPS):
    for turn in range(2):
        if turn == (rank > 0):
            world.Send([token, TOKEN, MPI.INT], (rank + 1) % size, 7)  # ring
        else:
            world.Recv(token, MPI.ANY_SOURCE, 7)

line = world.Split(0, -rank)
column = MPI.DOUBLE.Create_vector(EDGE, 1, EDGE).Commit()
grid = memoryview(array("d", [0] * EDGE * EDGE))
beside = [line.rank - 1 if line.rank > 0 else MPI.PROC_NULL, line.rank + 1 if rank > 0 else MPI.PROC_NULL]
for _ in range(STEPS):
    requests = []
    for side in range(2):
        requests.append(line.Irecv([grid[side * (EDGE - 1) :], 1, column], beside[side], 0))
        requests.append(line.Isend([grid[1 + side :], 1, column], beside[side], 0))  # halo
    MPI.Request.Waitall(requests)

terms, sums = array("d", [1, 2, 3]), array("d", [0] * 3)
for _ in range(SUMS):
    world.Allreduce(terms, sums)  # sum
world.Barrier()
if rank == 0:
    print(int(sums[2]))
