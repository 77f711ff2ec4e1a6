/* On two ranks, several threads call MPI at once. Thread T's messages have T + 1 ints. */
#include <assert.h>
#include <mpi.h>
#include <pthread.h>

enum { THREADS = 4, TO_SELF = 5000, ACROSS = 10 };

static MPI_Comm comms[THREADS];
static int rank;

static void *work(void *argument) {
    int thread = (long)argument, out[THREADS] = {0}, in[THREADS];
    for (int round = 0; round < TO_SELF + ACROSS; round++) {
        MPI_Request requests[2];
        MPI_Irecv(in, THREADS, MPI_INT, round < TO_SELF ? rank : MPI_ANY_SOURCE, 2 * thread + (round < TO_SELF), MPI_COMM_WORLD, &requests[0]);
        MPI_Isend(out, thread + 1, MPI_INT, round < TO_SELF ? rank : 1 - rank, 2 * thread + (round < TO_SELF), MPI_COMM_WORLD, &requests[1]);
        MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
    }
    MPI_Comm made;
    MPI_Comm_split(comms[thread], 0, -rank, &made);
    MPI_Allreduce(out, in, thread + 1, MPI_INT, MPI_SUM, made);
    MPI_Comm_free(&made);
    return NULL;
}

int main(int argc, char **argv) {
    int provided;
    pthread_t threads[THREADS];
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    assert(provided == MPI_THREAD_MULTIPLE);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (long at = 0; at < THREADS; at++) MPI_Comm_dup(MPI_COMM_WORLD, &comms[at]);
    for (long at = 0; at < THREADS; at++) pthread_create(&threads[at], NULL, work, (void *)at);
    for (long at = 0; at < THREADS; at++) pthread_join(threads[at], NULL);
    return MPI_Finalize();
}
