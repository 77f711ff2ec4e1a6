/* On three ranks, makes each call that pyprof measures and the library has, but for those that join other jobs.
 * With each it writes to expected.RANK the bytes that it sends and receives, which follow from its arguments.
 * With -DLARGE it uses the large-count forms. */
#include <assert.h>
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif

#include "mpi_polite.h"

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE
#define EXPECT(name, sent, received) fprintf(expected, "%s %d %d\n", name, (int)(sent), (int)(received))
#define DO(sent, received, name, ...) (EXPECT(#name, sent, received), assert(name(__VA_ARGS__) == MPI_SUCCESS))
#ifdef LARGE
#define BIG(sent, received, name, ...) (EXPECT(#name, sent, received), assert(name##_c(__VA_ARGS__) == MPI_SUCCESS))
typedef MPI_Count count;
typedef MPI_Aint offset;
#else
#define BIG DO
typedef int count, offset;
#endif
#define HAS_MPI_4 (MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5)
#if HAS_MPI_4
#define PREPARE(name, ...) BIG(0, 0, MPI_##name##_init, __VA_ARGS__, MPI_INFO_NULL, &request)
#else
#define PREPARE(name, ...) (EXPECT("MPI_" #name "_init", 0, 0), assert(!MPIX_##name##_init(__VA_ARGS__, MPI_INFO_NULL, &request)))
#endif
#define START(sent, received) (DO(sent, received, MPI_Start, &request), WAIT(), NONE(MPI_Request_free, &request))
/* Blocking, non-blocking and persistent. */
#define THRICE(sent, received, name, immediate, ...)                                                                 \
    (BIG(sent, received, MPI_##name, __VA_ARGS__), BIG(sent, received, MPI_##immediate, __VA_ARGS__, &request), WAIT(), \
     PREPARE(name, __VA_ARGS__), START(sent, received))
#define NONE(...) DO(0, 0, __VA_ARGS__)
#define WAIT() NONE(MPI_Wait, &request, IGNORE)
#define AT(which, bytes) (rank == (which) ? (bytes) : 0)
/* An argument that MPI may not look at. */
#define WILD_TYPE MPI_DATATYPE_NULL

enum { RANKS = 3, MANY = 2100 };

static FILE *expected;
static int rank, next, previous, out[4096], in[4096], flag;
static MPI_Request request, requests[2 * MANY];
static MPI_Status status, statuses[4];
static const count counts[] = {1, 2, 3};
static const offset offsets[] = {0, 100, 200}, byte_offsets[] = {0, 400, 800};

static void messages(void) {
    static char room[1000];
    int index, done, indices[4];
    void *detached;
    MPI_Buffer_attach(room, sizeof room);
    BIG(8, 0, MPI_Bsend, out, 2, MPI_INT, next, 1, WORLD);
    NONE(MPI_Probe, previous, 1, WORLD, IGNORE);
    NONE(MPI_Iprobe, MPI_ANY_SOURCE, 99, WORLD, &flag, IGNORE);
    BIG(0, 8, MPI_Recv, in, 50, MPI_INT, MPI_ANY_SOURCE, 1, WORLD, &status);
    assert(status.MPI_SOURCE == previous && status.MPI_TAG == 1);
    NONE(MPI_Buffer_detach, &detached, &done);
    BIG(12, 12, MPI_Sendrecv, out, 3, MPI_INT, next, 2, in, 9, MPI_INT, previous, 2, WORLD, IGNORE);
    BIG(16, 16, MPI_Sendrecv_replace, in, 4, MPI_INT, next, 3, MPI_ANY_SOURCE, 3, WORLD, IGNORE);
    NONE(MPI_Send, out, 5, MPI_INT, MPI_PROC_NULL, 0, WORLD);
    NONE(MPI_Recv, in, 5, MPI_INT, MPI_PROC_NULL, 0, WORLD, IGNORE);

    BIG(0, 20, MPI_Irecv, in, 9, MPI_INT, previous, 4, WORLD, &request);
    NONE(MPI_Barrier, WORLD);
    BIG(20, 0, MPI_Rsend, out, 5, MPI_INT, next, 4, WORLD);
    do NONE(MPI_Test, &request, &flag, IGNORE);
    while (!flag);

    MPI_Message message;
    BIG(24, 0, MPI_Issend, out, 6, MPI_INT, next, 5, WORLD, &request);
    NONE(MPI_Mprobe, MPI_ANY_SOURCE, 5, WORLD, &message, IGNORE);
    BIG(0, 24, MPI_Mrecv, in, 9, MPI_INT, &message, IGNORE);
    WAIT();

    /* Each way to complete requests, with a null one among them. */
    for (int way = 0; way < 5; way++) {
        requests[0] = MPI_REQUEST_NULL;
        BIG(0, 4 * way, MPI_Irecv, in, 9, MPI_INT, MPI_ANY_SOURCE, 10 + way, WORLD, &requests[1]);
        BIG(0, 400, MPI_Irecv, in + 9, 200, MPI_INT, previous, 20 + way, WORLD, &requests[2]);
        BIG(400, 0, MPI_Send, out, 100, MPI_INT, next, 20 + way, WORLD);
        BIG(4 * way, 0, MPI_Isend, out, way, MPI_INT, next, 10 + way, WORLD, &requests[3]);
        while (requests[1] != MPI_REQUEST_NULL || requests[2] != MPI_REQUEST_NULL || requests[3] != MPI_REQUEST_NULL) {
            if (way == 0) NONE(MPI_Waitany, 4, requests, &index, IGNORE);
            if (way == 1) NONE(MPI_Waitsome, 4, requests, &done, indices, MPI_STATUSES_IGNORE);
            if (way == 2) NONE(MPI_Testany, 4, requests, &index, &flag, &status);
            if (way == 3) NONE(MPI_Testsome, 4, requests, &done, indices, statuses);
            if (way == 4) NONE(MPI_Testall, 4, requests, &flag, MPI_STATUSES_IGNORE);
        }
    }
    for (int at = 0; at < MANY; at++) BIG(0, 4, MPI_Irecv, in + at, 1, MPI_INT, previous, 6, WORLD, &requests[at]);
    for (int at = 0; at < MANY; at++) BIG(4, 0, MPI_Isend, out, 1, MPI_INT, next, 6, WORLD, &requests[MANY + at]);
    NONE(MPI_Waitall, 2 * MANY, requests, MPI_STATUSES_IGNORE);

    NONE(MPI_Irecv, in, 9, MPI_INT, previous, 98, WORLD, &request);
    NONE(MPI_Cancel, &request);
    WAIT();

    BIG(0, 28, MPI_Irecv, in, 9, MPI_INT, previous, 7, WORLD, &request);
    BIG(28, 0, MPI_Ssend, out, 7, MPI_INT, next, 7, WORLD);
    do NONE(MPI_Request_get_status, request, &flag, IGNORE);
    while (!flag);
    WAIT();

    BIG(0, 0, MPI_Recv_init, in, 50, MPI_INT, MPI_ANY_SOURCE, 8, WORLD, &requests[0]);
    BIG(0, 0, MPI_Send_init, out, 8, MPI_INT, next, 8, WORLD, &requests[1]);
    for (int turn = 0; turn < 3; turn++) {
        DO(32, 32, MPI_Startall, 2, requests);
        NONE(MPI_Waitall, 2, requests, MPI_STATUSES_IGNORE);
        NONE(MPI_Waitall, 2, requests, statuses);
    }
    NONE(MPI_Request_free, &requests[0]);
    NONE(MPI_Request_free, &requests[1]);
}

static void other_sends(void) {
    static char room[1000];
    void *detached;
    int size;
    MPI_Message message;
    MPI_Buffer_attach(room, sizeof room);
    for (int at = 0; at < 5; at++) BIG(0, 4 + 4 * at, MPI_Irecv, in + 9 * at, 9, MPI_INT, previous, at, WORLD, &requests[at]);
    NONE(MPI_Barrier, WORLD);
    BIG(4, 0, MPI_Ibsend, out, 1, MPI_INT, next, 0, WORLD, &request), WAIT();
    BIG(8, 0, MPI_Irsend, out, 2, MPI_INT, next, 1, WORLD, &request), WAIT();
    BIG(0, 0, MPI_Bsend_init, out, 3, MPI_INT, next, 2, WORLD, &request), START(12, 0);
    BIG(0, 0, MPI_Rsend_init, out, 4, MPI_INT, next, 3, WORLD, &request), START(16, 0);
    BIG(0, 0, MPI_Ssend_init, out, 5, MPI_INT, next, 4, WORLD, &request), START(20, 0);
    NONE(MPI_Waitall, 5, requests, MPI_STATUSES_IGNORE);
    BIG(24, 0, MPI_Bsend, out, 6, MPI_INT, next, 5, WORLD);
    do NONE(MPI_Improbe, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &flag, &message, IGNORE);
    while (!flag);
    BIG(0, 24, MPI_Imrecv, in, 9, MPI_INT, &message, &request), WAIT();
    NONE(MPI_Buffer_detach, &detached, &size);
}

static void collectives(void) {
    int own = 4 * counts[rank];
    count same[] = {counts[rank], counts[rank], counts[rank]};
    MPI_Datatype types[] = {MPI_INT, MPI_INT, MPI_INT};
    THRICE(AT(1, 40), 40 - AT(1, 40), Bcast, Ibcast, out, 10, MPI_INT, 1, WORLD);
    THRICE(8, AT(2, 8), Reduce, Ireduce, out, in, 2, MPI_INT, MPI_SUM, 2, WORLD);
    THRICE(8, 8, Allreduce, Iallreduce, MPI_IN_PLACE, in, 2, MPI_INT, MPI_SUM, WORLD);
    THRICE(4, 4, Scan, Iscan, out, in, 1, MPI_INT, MPI_SUM, WORLD);
    THRICE(4, 4 - AT(0, 4), Exscan, Iexscan, out, in, 1, MPI_INT, MPI_SUM, WORLD);
    BIG(8, AT(0, 24), MPI_Gather, rank ? out : MPI_IN_PLACE, rank ? 2 : 77, rank ? MPI_INT : WILD_TYPE, in, rank ? 77 : 2,
        rank ? WILD_TYPE : MPI_INT, 0, WORLD);
    BIG(own, AT(0, 24), MPI_Gatherv, out, counts[rank], MPI_INT, in, rank ? NULL : counts, rank ? NULL : offsets, MPI_INT, 0, WORLD);
    BIG(AT(0, 24), 8, MPI_Scatter, out, 2, MPI_INT, rank ? in : MPI_IN_PLACE, rank ? 2 : 77, MPI_INT, 0, WORLD);
    BIG(AT(0, 24), own, MPI_Scatterv, out, rank ? NULL : counts, rank ? NULL : offsets, MPI_INT, in, counts[rank], MPI_INT, 0, WORLD);
    BIG(own, 24, MPI_Allgatherv, MPI_IN_PLACE, 77, WILD_TYPE, in, counts, offsets, MPI_INT, WORLD);
    BIG(24, 24, MPI_Alltoall, MPI_IN_PLACE, 77, WILD_TYPE, in, 2, MPI_INT, WORLD);
    THRICE(8, AT(1, 24), Gather, Igather, out, 2, MPI_INT, in, 2, MPI_INT, 1, WORLD);
    THRICE(own, AT(1, 24), Gatherv, Igatherv, out, counts[rank], MPI_INT, in, counts, offsets, MPI_INT, 1, WORLD);
    THRICE(AT(1, 24), 8, Scatter, Iscatter, out, 2, MPI_INT, in, 2, MPI_INT, 1, WORLD);
    THRICE(AT(1, 24), own, Scatterv, Iscatterv, out, counts, offsets, MPI_INT, in, counts[rank], MPI_INT, 1, WORLD);
    THRICE(8, 24, Allgather, Iallgather, out, 2, MPI_INT, in, 2, MPI_INT, WORLD);
    THRICE(own, 24, Allgatherv, Iallgatherv, out, counts[rank], MPI_INT, in, counts, offsets, MPI_INT, WORLD);
    THRICE(24, 24, Alltoall, Ialltoall, out, 2, MPI_INT, in, 2, MPI_INT, WORLD);
    THRICE(24, 3 * own, Alltoallv, Ialltoallv, out, counts, offsets, MPI_INT, in, same, offsets, MPI_INT, WORLD);
    THRICE(24, 3 * own, Alltoallw, Ialltoallw, out, counts, byte_offsets, types, in, same, byte_offsets, types, WORLD);
    THRICE(24, own, Reduce_scatter, Ireduce_scatter, out, in, counts, MPI_INT, MPI_SUM, WORLD);
    THRICE(24, 8, Reduce_scatter_block, Ireduce_scatter_block, out, in, 2, MPI_INT, MPI_SUM, WORLD);
    NONE(MPI_Ibarrier, WORLD, &request), WAIT();
#if HAS_MPI_4
    NONE(MPI_Barrier_init, WORLD, MPI_INFO_NULL, &request), START(0, 0);
#endif
}

/* In a line, the two ends have one neighbour each. */
static void neighbours(MPI_Comm line, int all) {
    int bytes = rank == 1 ? 16 : 8;
    count twos[] = {2, 2};
    MPI_Aint places[] = {0, 400};
    MPI_Datatype types[] = {MPI_INT, MPI_INT};
    BIG(bytes, bytes, MPI_Neighbor_alltoall, out, 2, MPI_INT, in, 2, MPI_INT, line);
    if (all) {
        THRICE(8, bytes, Neighbor_allgather, Ineighbor_allgather, out, 2, MPI_INT, in, 2, MPI_INT, line);
        THRICE(8, bytes, Neighbor_allgatherv, Ineighbor_allgatherv, out, 2, MPI_INT, in, twos, offsets, MPI_INT, line);
        THRICE(bytes, bytes, Neighbor_alltoall, Ineighbor_alltoall, out, 2, MPI_INT, in, 2, MPI_INT, line);
        THRICE(bytes, bytes, Neighbor_alltoallv, Ineighbor_alltoallv, out, twos, offsets, MPI_INT, in, twos, offsets, MPI_INT, line);
        THRICE(bytes, bytes, Neighbor_alltoallw, Ineighbor_alltoallw, out, twos, places, types, in, twos, places, types, line);
    }
    NONE(MPI_Comm_free, &line);
}

static void topologies(void) {
    MPI_Comm grid, line;
    int degree = rank == 1 ? 2 : 1, beside[] = {rank == 1 ? 0 : 1, 2};
    NONE(MPI_Cart_create, WORLD, 2, (int[]){RANKS, 1}, (int[]){0, 0}, 0, &grid);
    NONE(MPI_Cart_sub, grid, (int[]){1, 0}, &line), neighbours(line, 1);
    neighbours(grid, 0);
    NONE(MPI_Graph_create, WORLD, RANKS, (int[]){1, 3, 4}, (int[]){1, 0, 2, 1}, 0, &line), neighbours(line, 0);
    NONE(MPI_Dist_graph_create_adjacent, WORLD, degree, beside, MPI_UNWEIGHTED, degree, beside, MPI_UNWEIGHTED, MPI_INFO_NULL, 0, &line);
    neighbours(line, 0);
    NONE(MPI_Dist_graph_create, WORLD, 1, &rank, &degree, beside, MPI_UNWEIGHTED, MPI_INFO_NULL, 0, &line), neighbours(line, 0);
}

/* Passes a message to the next world rank, in a communicator that has the ranks backwards. */
static void backwards(MPI_Comm comm) {
    BIG(4, 4, MPI_Sendrecv, out, 1, MPI_INT, RANKS - 1 - next, 0, in, 9, MPI_INT, MPI_ANY_SOURCE, 0, comm, IGNORE);
    NONE(MPI_Comm_free, &comm);
}

static void communicators(void) {
    MPI_Comm reversed, made, half, across;
    MPI_Group all, group;
    NONE(MPI_Comm_split_type, WORLD, MPI_COMM_TYPE_SHARED, -rank, MPI_INFO_NULL, &reversed);
    MPI_Comm_group(WORLD, &all);
    MPI_Group_incl(all, RANKS, (int[]){2, 1, 0}, &group);
    NONE(MPI_Comm_dup_with_info, reversed, MPI_INFO_NULL, &made), backwards(made);
    NONE(MPI_Comm_idup, reversed, &made, &request), WAIT(), backwards(made);
#if HAS_MPI_4
    NONE(MPI_Comm_idup_with_info, reversed, MPI_INFO_NULL, &made, &request), WAIT(), backwards(made);
#endif
    NONE(MPI_Comm_create, WORLD, group, &made), backwards(made);
    NONE(MPI_Comm_create_group, WORLD, group, 0, &made), backwards(made);
    MPI_Group_free(&all), MPI_Group_free(&group);
    NONE(MPI_Comm_disconnect, &reversed);

    /* Ranks 0 and 2 on one side, and rank 1 on the other. */
    NONE(MPI_Comm_split, WORLD, rank % 2, 0, &half);
    NONE(MPI_Intercomm_create, half, 0, WORLD, 1 - rank % 2, 50, &across);
    BIG(AT(2, 12), AT(1, 12), MPI_Bcast, out, 3, MPI_INT, rank == 2 ? MPI_ROOT : rank == 0 ? MPI_PROC_NULL : 1, across);
    BIG(8, rank == 1 ? 16 : 8, MPI_Allgather, out, 2, MPI_INT, in, 2, MPI_INT, across);
    if (rank == 1) BIG(4000, 0, MPI_Send, out, 1000, MPI_INT, 1, 0, across);
    if (rank == 2) BIG(0, 4000, MPI_Recv, in, 1000, MPI_INT, MPI_ANY_SOURCE, 0, across, IGNORE);
    NONE(MPI_Intercomm_merge, across, rank % 2, &made);
    NONE(MPI_Comm_free, &made);
    NONE(MPI_Comm_free, &across);
    NONE(MPI_Comm_free, &half);
}

static void one_sided(void) {
    MPI_Win window;
    MPI_Comm reversed;
    MPI_Group all, origin, target;
    int *memory, there = RANKS - 1 - next;
    NONE(MPI_Comm_split, WORLD, 0, -rank, &reversed);
    BIG(0, 0, MPI_Win_allocate, 400, 4, MPI_INFO_NULL, reversed, &memory, &window);
    NONE(MPI_Comm_free, &reversed);
    NONE(MPI_Win_fence, 0, window);
    BIG(40, 0, MPI_Put, out, 10, MPI_INT, there, 0, 10, MPI_INT, window);
    BIG(0, 20, MPI_Get, in, 5, MPI_INT, there, 10, 5, MPI_INT, window);
    BIG(8, 0, MPI_Accumulate, out, 2, MPI_INT, there, 20, 2, MPI_INT, MPI_SUM, window);
    NONE(MPI_Win_fence, MPI_MODE_NOSUCCEED, window);
    NONE(MPI_Win_lock, MPI_LOCK_SHARED, there, 0, window);
    DO(4, 4, MPI_Fetch_and_op, out, in, MPI_INT, there, 30, MPI_SUM, window);
    BIG(0, 8, MPI_Get_accumulate, out, 2, MPI_INT, in + 1, 2, MPI_INT, there, 40, 2, MPI_INT, MPI_NO_OP, window);
    BIG(0, 12, MPI_Rget, in + 3, 3, MPI_INT, there, 50, 3, MPI_INT, window, &request), WAIT();
    NONE(MPI_Win_flush, there, window);
    NONE(MPI_Win_flush_local, there, window);
    NONE(MPI_Win_unlock, there, window);
    NONE(MPI_Win_lock_all, 0, window);
    DO(4, 4, MPI_Compare_and_swap, out, out + 1, in, MPI_INT, there, 60, window);
    BIG(12, 0, MPI_Rput, out, 3, MPI_INT, there, 70, 3, MPI_INT, window, &request), WAIT();
    BIG(16, 0, MPI_Raccumulate, out, 4, MPI_INT, there, 80, 4, MPI_INT, MPI_SUM, window, &request), WAIT();
    BIG(8, 8, MPI_Rget_accumulate, out, 2, MPI_INT, in + 1, 2, MPI_INT, there, 90, 2, MPI_INT, MPI_SUM, window, &request), WAIT();
    NONE(MPI_Win_flush_all, window);
    NONE(MPI_Win_flush_local_all, window);
    NONE(MPI_Win_sync, window);
    NONE(MPI_Win_unlock_all, window);
    NONE(MPI_Barrier, WORLD);

    MPI_Comm_group(WORLD, &all);
    MPI_Group_incl(all, 1, &previous, &origin);
    MPI_Group_incl(all, 1, &next, &target);
    for (int turn = 0; turn < 2; turn++) {
        NONE(MPI_Win_post, origin, 0, window);
        NONE(MPI_Win_start, target, 0, window);
        NONE(MPI_Win_complete, window);
        if (turn) NONE(MPI_Win_wait, window);
        for (flag = turn; !flag;) NONE(MPI_Win_test, window, &flag);
        NONE(MPI_Barrier, WORLD);
    }
    MPI_Group_free(&all), MPI_Group_free(&origin), MPI_Group_free(&target);
    NONE(MPI_Win_free, &window);
    BIG(0, 0, MPI_Win_create, in, 400, 4, MPI_INFO_NULL, WORLD, &window), NONE(MPI_Win_free, &window);
    BIG(0, 0, MPI_Win_allocate_shared, 400, 4, MPI_INFO_NULL, WORLD, &memory, &window), NONE(MPI_Win_free, &window);
    NONE(MPI_Win_create_dynamic, MPI_INFO_NULL, WORLD, &window), NONE(MPI_Win_free, &window);
}

/* Every way to move 8 bytes. A split write counts where it begins, and a split read where it ends. */
#define SPLIT(sent, received, name, data, ...) \
    (BIG(sent, 0, name##_begin, __VA_ARGS__, data, 2, MPI_INT), DO(0, received, name##_end, file, data, IGNORE))
#define ACCESS(sent, received, verb, data)                                                            \
    NONE(MPI_File_seek, file, 40 * rank, MPI_SEEK_SET);                                               \
    NONE(MPI_File_seek_shared, file, 0, MPI_SEEK_SET);                                                \
    BIG(sent, received, MPI_File_##verb, file, data, 2, MPI_INT, IGNORE);                             \
    BIG(sent, received, MPI_File_##verb##_at, file, 40 * rank, data, 2, MPI_INT, &status);            \
    BIG(sent, received, MPI_File_##verb##_shared, file, data, 2, MPI_INT, IGNORE);                    \
    BIG(sent, received, MPI_File_##verb##_all, file, data, 2, MPI_INT, IGNORE);                       \
    BIG(sent, received, MPI_File_##verb##_at_all, file, 40 * rank, data, 2, MPI_INT, IGNORE);         \
    BIG(sent, received, MPI_File_##verb##_ordered, file, data, 2, MPI_INT, IGNORE);                   \
    BIG(sent, received, MPI_File_i##verb, file, data, 2, MPI_INT, &request), WAIT();                  \
    BIG(sent, received, MPI_File_i##verb##_at, file, 40 * rank, data, 2, MPI_INT, &request), WAIT();  \
    BIG(sent, received, MPI_File_i##verb##_shared, file, data, 2, MPI_INT, &request), WAIT();         \
    BIG(sent, received, MPI_File_i##verb##_all, file, data, 2, MPI_INT, &request), WAIT();            \
    BIG(sent, received, MPI_File_i##verb##_at_all, file, 40 * rank, data, 2, MPI_INT, &request), WAIT(); \
    SPLIT(sent, received, MPI_File_##verb##_all, data, file);                                         \
    SPLIT(sent, received, MPI_File_##verb##_at_all, data, file, 40 * rank);                           \
    SPLIT(sent, received, MPI_File_##verb##_ordered, data, file)

static void files(void) {
    MPI_File file;
    MPI_Info info;
    MPI_Info_create(&info);
    NONE(MPI_File_open, WORLD, "data", MPI_MODE_CREATE | MPI_MODE_RDWR, MPI_INFO_NULL, &file);
    NONE(MPI_File_set_info, file, info);
    NONE(MPI_File_set_atomicity, file, 0);
    NONE(MPI_File_preallocate, file, 100);
    NONE(MPI_File_set_size, file, 200);
    NONE(MPI_File_set_view, file, 0, MPI_BYTE, MPI_BYTE, "native", MPI_INFO_NULL);
    ACCESS(8, 0, write, out);
    NONE(MPI_File_sync, file);
    NONE(MPI_Barrier, WORLD);
    ACCESS(0, 8, read, in);
    BIG(0, 20, MPI_File_read_at, file, 180, in, 500, MPI_INT, IGNORE); /* The file ends first. */
    NONE(MPI_File_close, &file);
    NONE(MPI_Barrier, WORLD);
    if (!rank) NONE(MPI_File_delete, "data", MPI_INFO_NULL);
    MPI_Info_free(&info);
}

#if HAS_MPI_4
static void of_mpi_4(void) {
#ifdef LARGE
    BIG(12, 12, MPI_Sendrecv, out, 3, MPI_INT, next, 2, in, 1ll << 33, MPI_INT, previous, 2, WORLD, IGNORE);
#endif
    BIG(8, 8, MPI_Isendrecv, out, 2, MPI_INT, next, 2, in, 2, MPI_INT, previous, 2, WORLD, &request), WAIT();
    BIG(8, 8, MPI_Isendrecv_replace, in, 2, MPI_INT, next, 2, previous, 2, WORLD, &request), WAIT();
    NONE(MPI_Psend_init, out, 3, 2, MPI_INT, next, 9, WORLD, MPI_INFO_NULL, &requests[0]);
    NONE(MPI_Precv_init, in, 3, 2, MPI_INT, previous, 9, WORLD, MPI_INFO_NULL, &requests[1]);
    DO(24, 24, MPI_Startall, 2, requests);
    NONE(MPI_Pready, 0, requests[0]);
    NONE(MPI_Pready_range, 1, 1, requests[0]);
    NONE(MPI_Pready_list, 1, (int[]){2}, requests[0]);
    NONE(MPI_Parrived, requests[1], 0, &flag);
    NONE(MPI_Waitall, 2, requests, MPI_STATUSES_IGNORE);
    NONE(MPI_Request_free, &requests[0]);
    NONE(MPI_Request_free, &requests[1]);
}
#endif

#if MPI_VERSION >= 5
static void of_mpi_5(void) {
    static char room[1000];
    int index, size;
    void *detached;
    for (int way = 0; way < 3; way++) {
        BIG(0, 4, MPI_Irecv, in, 9, MPI_INT, MPI_ANY_SOURCE, 30, WORLD, &request);
        BIG(4, 0, MPI_Send, out, 1, MPI_INT, next, 30, WORLD);
        for (flag = 0; !flag;) {
            if (way == 0) NONE(MPI_Request_get_status_all, 1, &request, &flag, MPI_STATUSES_IGNORE);
            if (way == 1) NONE(MPI_Request_get_status_any, 1, &request, &index, &flag, IGNORE);
            if (way == 2) NONE(MPI_Request_get_status_some, 1, &request, &flag, &index, statuses);
        }
        NONE(MPI_Request_free, &request);
    }
    MPI_Buffer_attach(room, sizeof room), NONE(MPI_Buffer_flush), NONE(MPI_Buffer_detach, &detached, &size);
    MPI_Comm_attach_buffer(WORLD, room, sizeof room);
    NONE(MPI_Comm_flush_buffer, WORLD), NONE(MPI_Comm_detach_buffer, WORLD, &detached, &size);

    MPI_Session session;
    MPI_Group all, reversed, halves[2];
    MPI_Comm made;
    NONE(MPI_Session_init, MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Session_attach_buffer(session, room, sizeof room);
    NONE(MPI_Session_flush_buffer, session), NONE(MPI_Session_detach_buffer, session, &detached, &size);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &all);
    MPI_Group_incl(all, RANKS, (int[]){2, 1, 0}, &reversed);
    MPI_Group_incl(all, 2, (int[]){0, 2}, &halves[0]);
    MPI_Group_incl(all, 1, (int[]){1}, &halves[1]);
    NONE(MPI_Comm_create_from_group, reversed, "one", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &made), backwards(made);
    NONE(MPI_Intercomm_create_from_groups, halves[rank % 2], 0, halves[1 - rank % 2], 0, "two", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &made);
    NONE(MPI_Comm_free, &made);
    MPI_Group_free(&all), MPI_Group_free(&reversed), MPI_Group_free(&halves[0]), MPI_Group_free(&halves[1]);
    NONE(MPI_Session_finalize, &session);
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
    setvbuf(expected, NULL, _IOLBF, 0);
    EXPECT("MPI_Init", 0, 0);
    be_polite();
    messages(), other_sends(), collectives(), topologies(), communicators(), one_sided(), files(), mistakes();
#if HAS_MPI_4
    of_mpi_4();
#endif
#if MPI_VERSION >= 5
    of_mpi_5();
#endif
    timer_delete(polite_timer);
    NONE(MPI_Finalize);
    return fclose(expected);
}
