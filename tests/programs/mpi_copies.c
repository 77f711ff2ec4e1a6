/* On one rank, spends 0.4 s of CPU time in MPI, and prints how long its calls took by its own clock. */
#include <mpi.h>
#include <stdio.h>
#include <time.h>

static char out[1 << 20], in[1 << 20];

static double seconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

__attribute__((noinline)) static double exchange(void) {
    double start = seconds(CLOCK_MONOTONIC);
    MPI_Sendrecv(out, sizeof out, MPI_CHAR, 0, 0, in, sizeof in, MPI_CHAR, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return seconds(CLOCK_MONOTONIC) - start;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    double total = 0, until = seconds(CLOCK_THREAD_CPUTIME_ID) + 0.4;
    while (seconds(CLOCK_THREAD_CPUTIME_ID) < until) total += exchange();
    printf("%f\n", total);
    return MPI_Finalize();
}
