/* Jacobi's method on a strip of a grid per rank, with a halo exchange and an all-reduce in every step.
 * Rank 0 prints the seconds that the steps took, and then its parent's memory and CPU time in that while.
 * Usage: mpi_jacobi STEPS */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { ROWS = 256, COLUMNS = 512 };

static double grids[2][ROWS + 2][COLUMNS];

static double parent_seconds(void) {
    clockid_t clock;
    struct timespec used = {0};
    if (!clock_getcpuclockid(getppid(), &clock)) clock_gettime(clock, &used);
    return used.tv_sec + used.tv_nsec / 1e9;
}

static long parent_kilobytes(const char *format) {
    char line[256];
    long size = 0;
    sprintf(line, "/proc/%d/smaps_rollup", getppid());
    FILE *file = fopen(line, "r");
    while (file && fgets(line, sizeof line, file)) sscanf(line, format, &size);
    if (file) fclose(file);
    return size;
}

int main(int argc, char **argv) {
    int rank, size, steps = atoi(argv[1]);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int up = (rank + 1) % size, down = (rank + size - 1) % size;
    for (int row = 0; row < ROWS + 2; row++)
        for (int column = 0; column < COLUMNS; column++) grids[0][row][column] = grids[1][row][column] = column ? 1 : 2;

    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime(), parent_start = parent_seconds();
    for (int step = 0; step < steps; step++) {
        double(*old)[COLUMNS] = grids[step % 2], (*new)[COLUMNS] = grids[1 - step % 2], change = 0;
        MPI_Request requests[4];
        MPI_Irecv(old[0], COLUMNS, MPI_DOUBLE, down, 0, MPI_COMM_WORLD, &requests[0]);
        MPI_Irecv(old[ROWS + 1], COLUMNS, MPI_DOUBLE, up, 1, MPI_COMM_WORLD, &requests[1]);
        MPI_Isend(old[ROWS], COLUMNS, MPI_DOUBLE, up, 0, MPI_COMM_WORLD, &requests[2]);
        MPI_Isend(old[1], COLUMNS, MPI_DOUBLE, down, 1, MPI_COMM_WORLD, &requests[3]);
        MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
        for (int row = 1; row <= ROWS; row++) {
            for (int column = 1; column < COLUMNS - 1; column++) {
                new[row][column] = (old[row - 1][column] + old[row + 1][column] + old[row][column - 1] + old[row][column + 1]) / 4;
                change += (new[row][column] - old[row][column]) * (new[row][column] - old[row][column]);
            }
        }
        MPI_Allreduce(MPI_IN_PLACE, &change, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    }
    double seconds = MPI_Wtime() - start, parent_used = parent_seconds() - parent_start;
    if (rank == 0)
        printf("%f %f %ld %ld\n", seconds, parent_used, parent_kilobytes("Rss: %ld"), parent_kilobytes("Private_Dirty: %ld"));
    return MPI_Finalize();
}
