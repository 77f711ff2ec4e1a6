/* On two ranks, earns each warning. Given a file's name, rank 1 waits for that file before MPI_Finalize. */
#include <mpi.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank, cells[40] = {0};
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 0) {
        for (int part = 0; part < 4; part++) MPI_Send(cells + 5 * part, 5, MPI_INT, 1, 7, MPI_COMM_WORLD); /* parts */
        MPI_Send(cells + 21, 5, MPI_INT, 1, 7, MPI_COMM_WORLD);
    } else {
        for (int part = 0; part < 5; part++) MPI_Recv(cells, 9, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Sendrecv(cells, 1, MPI_DOUBLE, 0, 3, cells + 2, 2, MPI_DOUBLE, 0, 3, MPI_COMM_SELF, MPI_STATUS_IGNORE);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    while (rank == 1 && argc > 1 && access(argv[1], F_OK)) usleep(10000);
    return MPI_Finalize();
}
