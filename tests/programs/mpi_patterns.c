/* A ring, a halo exchange and an all-reduce. mpi_patterns.f90 and mpi_patterns.py make the same calls. */
#include <mpi.h>
#include <stdio.h>

enum { LAPS = 20, TOKEN = 25, STEPS = 10, EDGE = 16, SUMS = 30, TERMS = 3 };

int main(int argc, char **argv) {
    int rank, size, token[4 * TOKEN] = {0};
    static double grid[EDGE][EDGE], terms[TERMS] = {1, 2, 3}, sums[TERMS];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);

    for (int lap = 0; lap < LAPS; lap++) {
        for (int turn = 0; turn < 2; turn++) {
            if (turn == (rank > 0))
                MPI_Send(token, TOKEN, MPI_INT, (rank + 1) % size, 7, MPI_COMM_WORLD); /* ring */
            else
                MPI_Recv(token, 4 * TOKEN, MPI_INT, MPI_ANY_SOURCE, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
    }

    /* The ranks in reverse, in a line with two ends. */
    MPI_Comm line;
    MPI_Datatype column;
    MPI_Request requests[4];
    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &line);
    MPI_Type_vector(EDGE, 1, EDGE, MPI_DOUBLE, &column);
    MPI_Type_commit(&column);
    int place = size - 1 - rank;
    int beside[] = {place > 0 ? place - 1 : MPI_PROC_NULL, rank > 0 ? place + 1 : MPI_PROC_NULL};
    for (int step = 0; step < STEPS; step++) {
        for (int side = 0; side < 2; side++) {
            MPI_Irecv(&grid[0][side * (EDGE - 1)], 1, column, beside[side], 0, line, &requests[side]);
            MPI_Isend(&grid[0][1 + side], 1, column, beside[side], 0, line, &requests[2 + side]); /* halo */
        }
        MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
    }

    for (int sum = 0; sum < SUMS; sum++)
        MPI_Allreduce(terms, sums, TERMS, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD); /* sum */
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) printf("%d\n", (int)sums[2]);
    return MPI_Finalize();
}
