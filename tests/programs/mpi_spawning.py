"""One rank spawns a process, and exchanges a message with it."""

import sys

from mpi4py import MPI

other = MPI.Comm.Get_parent()
if other == MPI.COMM_NULL:
    other = MPI.COMM_SELF.Spawn(sys.executable, [__file__])
other.Sendrecv(bytes(12), 0, recvbuf=bytearray(99))
other.Disconnect()
