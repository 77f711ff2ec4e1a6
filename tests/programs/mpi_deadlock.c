/* Rank 0 waits for rank 1 to send, and that waits for it in a barrier. With an argument, rank 1 is only slow. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int count, char **arguments) {
    int rank, value;
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 0) MPI_Recv(&value, 1, MPI_INT, 1, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE); /* at receive */
    if (count > 1) sleep(1000);
    MPI_Barrier(MPI_COMM_WORLD); /* at barrier */
    return MPI_Finalize();
}
