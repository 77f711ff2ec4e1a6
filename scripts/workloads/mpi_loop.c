/* Prints the CPU time of one MPI call in nanoseconds, on one rank that talks to itself, so that nothing waits.
 * Usage: mpi_loop blocking|nonblocking|allreduce|test single|multiple ROUNDS */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { BATCHES = 21 };

static double cpu_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

/* Returns how many calls it made. */
static int one_round(char what, MPI_Request *pending) {
    static double out[8], in[8];
    MPI_Request requests[2];
    int flag;
    switch (what) {
    case 'b':
        MPI_Sendrecv(out, 8, MPI_DOUBLE, 0, 0, in, 8, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        return 1;
    case 'n':
        MPI_Irecv(in, 8, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, &requests[0]);
        MPI_Isend(out, 8, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, &requests[1]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
        return 3;
    case 'a': MPI_Allreduce(out, in, 8, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD); return 1;
    default: MPI_Test(pending, &flag, MPI_STATUS_IGNORE); return 1;
    }
}

static int ascending(const void *a, const void *b) { return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b); }

int main(int argc, char **argv) {
    int provided, never, rounds = atoi(argv[3]) / BATCHES + 1;
    double costs[BATCHES];
    MPI_Request pending;
    MPI_Init_thread(&argc, &argv, strcmp(argv[2], "multiple") ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE, &provided);
    MPI_Irecv(&never, 1, MPI_INT, 0, 1, MPI_COMM_WORLD, &pending);
    for (int batch = 0; batch < BATCHES; batch++) {
        double start = cpu_ns(), calls = 0;
        for (int round = 0; round < rounds; round++) calls += one_round(argv[1][0], &pending);
        costs[batch] = (cpu_ns() - start) / calls;
    }
    MPI_Cancel(&pending);
    MPI_Wait(&pending, MPI_STATUS_IGNORE);
    qsort(costs, BATCHES, sizeof *costs, ascending);
    printf("%.1f\n", costs[BATCHES / 2]);
    return MPI_Finalize();
}
