/* On three ranks, makes most of the calls that pyprof measures. With each it writes to expected.RANK the
 * bytes that it sends and receives, which follow from its arguments. It checks what MPI gives it, too. */
#include <assert.h>
#include <mpi.h>
#include <stdio.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE
#define EXPECT(name, sent, received) fprintf(expected, "%s %d %d\n", name, (int)(sent), (int)(received))
#define DO(sent, received, name, ...) (EXPECT(#name, sent, received), assert(name(__VA_ARGS__) == MPI_SUCCESS))
#define NONE(...) DO(0, 0, __VA_ARGS__)
#define WAIT() NONE(MPI_Wait, &request, IGNORE)
#define AT(which, bytes) (rank == (which) ? (bytes) : 0)
/* An argument that MPI may not look at. */
#define WILD_TYPE MPI_DATATYPE_NULL

enum { RANKS = 3, MANY = 3000 };

static FILE *expected;
static int rank, next, previous, out[4096], in[4096], flag;
static MPI_Request request, requests[2 * MANY];
static MPI_Status status, statuses[4];
static const int counts[] = {1, 2, 3}, offsets[] = {0, 100, 200}, byte_offsets[] = {0, 400, 800};

static void messages(void) {
    static char room[1000];
    int index, done, indices[4];
    void *detached;
    MPI_Buffer_attach(room, sizeof room);
    DO(8, 0, MPI_Bsend, out, 2, MPI_INT, next, 1, WORLD);
    NONE(MPI_Probe, previous, 1, WORLD, IGNORE);
    NONE(MPI_Iprobe, MPI_ANY_SOURCE, 99, WORLD, &flag, IGNORE);
    DO(0, 8, MPI_Recv, in, 50, MPI_INT, MPI_ANY_SOURCE, 1, WORLD, &status);
    assert(status.MPI_SOURCE == previous && status.MPI_TAG == 1);
    NONE(MPI_Buffer_detach, &detached, &done);
    DO(12, 12, MPI_Sendrecv, out, 3, MPI_INT, next, 2, in, 9, MPI_INT, previous, 2, WORLD, IGNORE);
    DO(16, 16, MPI_Sendrecv_replace, in, 4, MPI_INT, next, 3, MPI_ANY_SOURCE, 3, WORLD, IGNORE);
    NONE(MPI_Send, out, 5, MPI_INT, MPI_PROC_NULL, 0, WORLD);
    NONE(MPI_Recv, in, 5, MPI_INT, MPI_PROC_NULL, 0, WORLD, IGNORE);

    DO(0, 20, MPI_Irecv, in, 9, MPI_INT, previous, 4, WORLD, &request);
    NONE(MPI_Barrier, WORLD);
    DO(20, 0, MPI_Rsend, out, 5, MPI_INT, next, 4, WORLD);
    do NONE(MPI_Test, &request, &flag, IGNORE);
    while (!flag);

    MPI_Message message;
    DO(24, 0, MPI_Issend, out, 6, MPI_INT, next, 5, WORLD, &request);
    NONE(MPI_Mprobe, MPI_ANY_SOURCE, 5, WORLD, &message, IGNORE);
    DO(0, 24, MPI_Mrecv, in, 9, MPI_INT, &message, IGNORE);
    WAIT();

    /* Each way to complete requests, with a null one among them. */
    for (int way = 0; way < 5; way++) {
        requests[0] = MPI_REQUEST_NULL;
        DO(0, 4 * way, MPI_Irecv, in, 9, MPI_INT, MPI_ANY_SOURCE, 10 + way, WORLD, &requests[1]);
        DO(0, 400, MPI_Irecv, in + 9, 200, MPI_INT, previous, 20 + way, WORLD, &requests[2]);
        DO(400, 0, MPI_Send, out, 100, MPI_INT, next, 20 + way, WORLD);
        DO(4 * way, 0, MPI_Isend, out, way, MPI_INT, next, 10 + way, WORLD, &requests[3]);
        while (requests[1] != MPI_REQUEST_NULL || requests[2] != MPI_REQUEST_NULL || requests[3] != MPI_REQUEST_NULL) {
            if (way == 0) NONE(MPI_Waitany, 4, requests, &index, IGNORE);
            if (way == 1) NONE(MPI_Waitsome, 4, requests, &done, indices, MPI_STATUSES_IGNORE);
            if (way == 2) NONE(MPI_Testany, 4, requests, &index, &flag, &status);
            if (way == 3) NONE(MPI_Testsome, 4, requests, &done, indices, statuses);
            if (way == 4) NONE(MPI_Testall, 4, requests, &flag, MPI_STATUSES_IGNORE);
        }
    }
    for (int at = 0; at < MANY; at++) DO(0, 4, MPI_Irecv, in + at, 1, MPI_INT, previous, 6, WORLD, &requests[at]);
    for (int at = 0; at < MANY; at++) DO(4, 0, MPI_Isend, out, 1, MPI_INT, next, 6, WORLD, &requests[MANY + at]);
    NONE(MPI_Waitall, 2 * MANY, requests, MPI_STATUSES_IGNORE);

    NONE(MPI_Irecv, in, 9, MPI_INT, previous, 98, WORLD, &request);
    NONE(MPI_Cancel, &request);
    WAIT();

    DO(0, 28, MPI_Irecv, in, 9, MPI_INT, previous, 7, WORLD, &request);
    DO(28, 0, MPI_Ssend, out, 7, MPI_INT, next, 7, WORLD);
    do NONE(MPI_Request_get_status, request, &flag, IGNORE);
    while (!flag);
    WAIT();

    NONE(MPI_Recv_init, in, 50, MPI_INT, MPI_ANY_SOURCE, 8, WORLD, &requests[0]);
    NONE(MPI_Send_init, out, 8, MPI_INT, next, 8, WORLD, &requests[1]);
    for (int turn = 0; turn < 3; turn++) {
        DO(32, 32, MPI_Startall, 2, requests);
        NONE(MPI_Waitall, 2, requests, MPI_STATUSES_IGNORE);
        NONE(MPI_Waitall, 2, requests, statuses);
    }
    NONE(MPI_Request_free, &requests[0]);
    NONE(MPI_Request_free, &requests[1]);
}

static void collectives(void) {
    int own = 4 * counts[rank], same[] = {counts[rank], counts[rank], counts[rank]};
    MPI_Datatype types[] = {MPI_INT, MPI_INT, MPI_INT};
    DO(AT(1, 40), 40 - AT(1, 40), MPI_Bcast, out, 10, MPI_INT, 1, WORLD);
    DO(8, AT(2, 8), MPI_Reduce, out, in, 2, MPI_INT, MPI_SUM, 2, WORLD);
    DO(8, 8, MPI_Allreduce, MPI_IN_PLACE, in, 2, MPI_INT, MPI_SUM, WORLD);
    DO(4, 4, MPI_Scan, out, in, 1, MPI_INT, MPI_SUM, WORLD);
    DO(8, AT(0, 24), MPI_Gather, rank ? out : MPI_IN_PLACE, rank ? 2 : 77, rank ? MPI_INT : WILD_TYPE, in, rank ? 77 : 2,
       rank ? WILD_TYPE : MPI_INT, 0, WORLD);
    DO(own, AT(0, 24), MPI_Gatherv, out, counts[rank], MPI_INT, in, rank ? NULL : counts, rank ? NULL : offsets, MPI_INT, 0, WORLD);
    DO(AT(0, 24), 8, MPI_Scatter, out, 2, MPI_INT, rank ? in : MPI_IN_PLACE, rank ? 2 : 77, MPI_INT, 0, WORLD);
    DO(AT(0, 24), own, MPI_Scatterv, out, rank ? NULL : counts, rank ? NULL : offsets, MPI_INT, in, counts[rank], MPI_INT, 0, WORLD);
    DO(8, 24, MPI_Allgather, out, 2, MPI_INT, in, 2, MPI_INT, WORLD);
    DO(own, 24, MPI_Allgatherv, MPI_IN_PLACE, 77, WILD_TYPE, in, counts, offsets, MPI_INT, WORLD);
    DO(24, 24, MPI_Alltoall, MPI_IN_PLACE, 77, WILD_TYPE, in, 2, MPI_INT, WORLD);
    DO(24, 3 * own, MPI_Alltoallv, out, counts, offsets, MPI_INT, in, same, offsets, MPI_INT, WORLD);
    DO(24, 3 * own, MPI_Alltoallw, out, counts, byte_offsets, types, in, same, byte_offsets, types, WORLD);
    DO(24, own, MPI_Reduce_scatter, out, in, counts, MPI_INT, MPI_SUM, WORLD);
    DO(24, 8, MPI_Reduce_scatter_block, out, in, 2, MPI_INT, MPI_SUM, WORLD);
    NONE(MPI_Ibarrier, WORLD, &request), WAIT();
    DO(12, 12, MPI_Iallreduce, out, in, 3, MPI_INT, MPI_MAX, WORLD, &request), WAIT();
    DO(24, 3 * own, MPI_Ialltoallv, out, counts, offsets, MPI_INT, in, same, offsets, MPI_INT, WORLD, &request), WAIT();

    MPI_Comm line, half, across;
    int neighbours = rank == 1 ? 2 : 1;
    NONE(MPI_Cart_create, WORLD, 1, (int[]){RANKS}, (int[]){0}, 0, &line);
    DO(8 * neighbours, 8 * neighbours, MPI_Neighbor_alltoall, out, 2, MPI_INT, in, 2, MPI_INT, line);
    DO(8, 8 * neighbours, MPI_Neighbor_allgather, out, 2, MPI_INT, in, 2, MPI_INT, line);
    NONE(MPI_Comm_free, &line);

    /* Ranks 0 and 2 on one side, and rank 1 on the other. */
    NONE(MPI_Comm_split, WORLD, rank % 2, 0, &half);
    NONE(MPI_Intercomm_create, half, 0, WORLD, 1 - rank % 2, 50, &across);
    DO(AT(2, 12), AT(1, 12), MPI_Bcast, out, 3, MPI_INT, rank == 2 ? MPI_ROOT : rank == 0 ? MPI_PROC_NULL : 1, across);
    if (rank == 1) DO(4000, 0, MPI_Send, out, 1000, MPI_INT, 1, 0, across);
    if (rank == 2) DO(0, 4000, MPI_Recv, in, 1000, MPI_INT, MPI_ANY_SOURCE, 0, across, IGNORE);
    NONE(MPI_Comm_free, &across);
    NONE(MPI_Comm_free, &half);
}

static void one_sided(void) {
    MPI_Win window;
    int *memory;
    NONE(MPI_Win_allocate, 400, 4, MPI_INFO_NULL, WORLD, &memory, &window);
    NONE(MPI_Win_fence, 0, window);
    DO(40, 0, MPI_Put, out, 10, MPI_INT, next, 0, 10, MPI_INT, window);
    DO(0, 20, MPI_Get, in, 5, MPI_INT, next, 10, 5, MPI_INT, window);
    DO(8, 0, MPI_Accumulate, out, 2, MPI_INT, next, 20, 2, MPI_INT, MPI_SUM, window);
    NONE(MPI_Win_fence, MPI_MODE_NOSUCCEED, window);
    NONE(MPI_Win_lock, MPI_LOCK_SHARED, next, 0, window);
    DO(4, 4, MPI_Fetch_and_op, out, in, MPI_INT, next, 30, MPI_SUM, window);
    DO(0, 8, MPI_Get_accumulate, out, 2, MPI_INT, in + 1, 2, MPI_INT, next, 40, 2, MPI_INT, MPI_NO_OP, window);
    DO(0, 12, MPI_Rget, in + 3, 3, MPI_INT, next, 50, 3, MPI_INT, window, &request), WAIT();
    NONE(MPI_Win_unlock, next, window);
    NONE(MPI_Win_free, &window);
}

static void files(void) {
    MPI_File file;
    NONE(MPI_File_open, WORLD, "data", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
    DO(40, 0, MPI_File_write_at_all, file, 40 * rank, out, 10, MPI_INT, IGNORE);
    DO(8, 0, MPI_File_iwrite_at, file, 40 * rank, out, 2, MPI_INT, &request), WAIT();
    NONE(MPI_File_sync, file);
    NONE(MPI_Barrier, WORLD);
    DO(0, 20, MPI_File_read_at, file, 100, in, 500, MPI_INT, IGNORE); /* The file ends first. */
    DO(0, 16, MPI_File_iread_at, file, 0, in, 4, MPI_INT, &request), WAIT();
    NONE(MPI_File_read_all_begin, file, in, 6, MPI_INT);
    DO(0, 24, MPI_File_read_all_end, file, in, IGNORE);
    NONE(MPI_File_close, &file);
}

#if MPI_VERSION >= 4
static void newer(void) {
    EXPECT("MPI_Sendrecv", 12, 12);
    MPI_Sendrecv_c(out, 3, MPI_INT, next, 2, in, 1ll << 33, MPI_INT, previous, 2, WORLD, IGNORE);
    EXPECT("MPI_Allgatherv", 4 * counts[rank], 24);
    MPI_Allgatherv_c(out, counts[rank], MPI_INT, in, (MPI_Count[]){1, 2, 3}, (MPI_Aint[]){0, 9, 18}, MPI_INT, WORLD);
    NONE(MPI_Allreduce_init, out, in, 5, MPI_INT, MPI_SUM, WORLD, MPI_INFO_NULL, &request);
    for (int turn = 0; turn < 2; turn++) DO(20, 20, MPI_Start, &request), WAIT();
    NONE(MPI_Request_free, &request);
    DO(8, 8, MPI_Isendrecv, out, 2, MPI_INT, next, 2, in, 2, MPI_INT, previous, 2, WORLD, &request), WAIT();
    NONE(MPI_Psend_init, out, 2, 3, MPI_INT, next, 9, WORLD, MPI_INFO_NULL, &requests[0]);
    NONE(MPI_Precv_init, in, 2, 3, MPI_INT, previous, 9, WORLD, MPI_INFO_NULL, &requests[1]);
    DO(24, 24, MPI_Startall, 2, requests);
    NONE(MPI_Pready_range, 0, 1, requests[0]);
    NONE(MPI_Waitall, 2, requests, MPI_STATUSES_IGNORE);
    NONE(MPI_Request_free, &requests[0]);
    NONE(MPI_Request_free, &requests[1]);
}
#endif

/* Calls that fail are counted, move nothing, and fail as they would without pyprof. */
static void mistakes(void) {
    MPI_Comm copy;
    NONE(MPI_Comm_dup, WORLD, &copy);
    MPI_Comm_set_errhandler(copy, MPI_ERRORS_RETURN);
    EXPECT("MPI_Send", 0, 0), assert(MPI_Send(out, 1, MPI_DATATYPE_NULL, next, 0, copy) != MPI_SUCCESS);
    EXPECT("MPI_Send", 0, 0), assert(MPI_Send(out, 1, MPI_INT, 1000, 0, copy) != MPI_SUCCESS);
    EXPECT("MPI_Bcast", 0, 0), assert(MPI_Bcast(out, -1, MPI_INT, 0, copy) != MPI_SUCCESS);
    NONE(MPI_Comm_free, &copy);
}

int main(int argc, char **argv) {
    char name[32];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    next = (rank + 1) % RANKS, previous = (rank + RANKS - 1) % RANKS;
    sprintf(name, "expected.%d", rank);
    expected = fopen(name, "w");
    EXPECT("MPI_Init", 0, 0);
    messages(), collectives(), one_sided(), files(), mistakes();
#if MPI_VERSION >= 4
    newer();
#endif
    NONE(MPI_Finalize);
    return fclose(expected);
}
