/* An MPI job of one rank, with a known number of calls. */
#include <mpi.h>

int main(int count, char **arguments) {
    MPI_Init(&count, &arguments);
    for (int turn = 0; turn < 10; turn++)
        MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Finalize();
}
