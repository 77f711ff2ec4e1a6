/* The table of the MPI calls that are measured. A call's large-count, profiling and Fortran names follow
 * from its row. The rows hold no pointer, so a program without MPI never touches their pages. */
#include "agent/mpi/calls.h"

struct row {
    char name[32];
    uint8_t kind, action, flags;
    char arguments[93]; /* a role for each, or a dash */
};

/* A collective's blocking, non-blocking and persistent forms. */
#define COLLECTIVE(name, immediate, kind, action, flags, arguments)   \
    {name, kind, action, TOGETHER | flags, arguments},                \
    {immediate, kind, action, TOGETHER | flags, arguments " request"}, \
    {name "_init", KIND_MANAGEMENT, action, TOGETHER | PERSISTENT | flags, arguments " - request"}

#define SEND(name, immediate, flags)                                                \
    {name, KIND_SEND, MESSAGE, flags, "buf count type dest tag comm"},              \
    {immediate, KIND_SEND, MESSAGE, flags, "buf count type dest tag comm request"}, \
    {name "_init", KIND_MANAGEMENT, MESSAGE, PERSISTENT | flags, "buf count type dest tag comm request"}

#define ACCESS(verb, action, data)                                                     \
    {"File_" verb, KIND_IO, action, 0, "file " data " status"},                        \
    {"File_" verb "_at", KIND_IO, action, 0, "file - " data " status"},                \
    {"File_" verb "_shared", KIND_IO, action, 0, "file " data " status"},              \
    {"File_" verb "_all", KIND_IO, action, TOGETHER, "file " data " status"},          \
    {"File_" verb "_at_all", KIND_IO, action, TOGETHER, "file - " data " status"},     \
    {"File_" verb "_ordered", KIND_IO, action, TOGETHER, "file " data " status"},      \
    {"File_i" verb, KIND_IO, action, 0, "file " data " request"},                      \
    {"File_i" verb "_at", KIND_IO, action, 0, "file - " data " request"},              \
    {"File_i" verb "_shared", KIND_IO, action, 0, "file " data " request"},            \
    {"File_i" verb "_all", KIND_IO, action, TOGETHER, "file " data " request"},        \
    {"File_i" verb "_at_all", KIND_IO, action, TOGETHER, "file - " data " request"},   \
    {"File_" verb "_all_begin", KIND_IO, action, TOGETHER, "file " data},              \
    {"File_" verb "_at_all_begin", KIND_IO, action, TOGETHER, "file - " data},         \
    {"File_" verb "_ordered_begin", KIND_IO, action, TOGETHER, "file " data},          \
    {"File_" verb "_all_end", KIND_IO, action, 0, "file - status"},                    \
    {"File_" verb "_at_all_end", KIND_IO, action, 0, "file - status"},                 \
    {"File_" verb "_ordered_end", KIND_IO, action, 0, "file - status"}

#define BLOCKS "buf count type rbuf rcount rtype"
#define GATHERED "buf count type rbuf rcounts - rtype"
#define VARIED "buf counts - type rbuf rcounts - rtype"
#define MIXED "buf counts - types rbuf rcounts - rtypes"

static const struct row rows[] = {
    {"Init", KIND_INIT, INIT, 0, "- -"},
    {"Init_thread", KIND_INIT, INIT, 0, "- - - -"},
    {"Finalize", KIND_FINALIZE, FINALIZE, 0, ""},
    {"Session_init", KIND_INIT, OPEN_SESSION, 0, "- - made"},
    {"Session_finalize", KIND_FINALIZE, CLOSE_SESSION, 0, "freed"},
    {"Abort", KIND_ABORT, ABORT, 0, "- tag"},

    SEND("Send", "Isend", 0),
    SEND("Bsend", "Ibsend", 0),
    SEND("Rsend", "Irsend", 0),
    SEND("Ssend", "Issend", SYNCHRONOUS),
    {"Recv", KIND_RECEIVE, MESSAGE, 0, "rbuf rcount rtype source rtag comm status"},
    {"Irecv", KIND_RECEIVE, MESSAGE, 0, "rbuf rcount rtype source rtag comm request"},
    {"Recv_init", KIND_MANAGEMENT, MESSAGE, PERSISTENT, "rbuf rcount rtype source rtag comm request"},
    {"Mrecv", KIND_RECEIVE, MESSAGE, 0, "rbuf rcount rtype message status"},
    {"Imrecv", KIND_RECEIVE, MESSAGE, 0, "rbuf rcount rtype message request"},
    {"Sendrecv", KIND_SENDRECV, MESSAGE, 0, "buf count type dest tag rbuf rcount rtype source rtag comm status"},
    {"Isendrecv", KIND_SENDRECV, MESSAGE, 0, "buf count type dest tag rbuf rcount rtype source rtag comm request"},
    {"Sendrecv_replace", KIND_SENDRECV, MESSAGE, 0, "buf count type dest tag source rtag comm status"},
    {"Isendrecv_replace", KIND_SENDRECV, MESSAGE, 0, "buf count type dest tag source rtag comm request"},
    {"Psend_init", KIND_MANAGEMENT, MESSAGE, PERSISTENT, "buf parts count type dest tag comm - request"},
    {"Precv_init", KIND_MANAGEMENT, MESSAGE, PERSISTENT, "rbuf parts rcount rtype source rtag comm - request"},
    {"Pready", KIND_START, NOTHING, 0, "- -"},
    {"Pready_range", KIND_START, NOTHING, 0, "- - -"},
    {"Pready_list", KIND_START, NOTHING, 0, "- - -"},
    {"Parrived", KIND_TEST, NOTHING, 0, "- - flag"},
    {"Buffer_detach", KIND_WAIT, NOTHING, 0, "- -"},
    {"Buffer_flush", KIND_WAIT, NOTHING, 0, ""},
    {"Comm_detach_buffer", KIND_WAIT, NOTHING, 0, "- - -"},
    {"Comm_flush_buffer", KIND_WAIT, NOTHING, 0, "-"},
    {"Session_detach_buffer", KIND_WAIT, NOTHING, 0, "- - -"},
    {"Session_flush_buffer", KIND_WAIT, NOTHING, 0, "-"},

    {"Start", KIND_START, START, 0, "requests"},
    {"Startall", KIND_START, START, 0, "n requests"},
    {"Wait", KIND_WAIT, COMPLETE, 0, "requests status"},
    {"Waitall", KIND_WAIT, COMPLETE, 0, "n requests statuses"},
    {"Waitany", KIND_WAIT, COMPLETE, 0, "n requests index status"},
    {"Waitsome", KIND_WAIT, COMPLETE, 0, "n requests done indices statuses"},
    {"Test", KIND_TEST, COMPLETE, 0, "requests flag status"},
    {"Testall", KIND_TEST, COMPLETE, 0, "n requests flag statuses"},
    {"Testany", KIND_TEST, COMPLETE, 0, "n requests index flag status"},
    {"Testsome", KIND_TEST, COMPLETE, 0, "n requests done indices statuses"},
    {"Request_get_status", KIND_TEST, PEEK, 0, "request flag status"},
    {"Request_get_status_all", KIND_TEST, PEEK, 0, "n requests flag statuses"},
    {"Request_get_status_any", KIND_TEST, PEEK, 0, "n requests index flag status"},
    {"Request_get_status_some", KIND_TEST, PEEK, 0, "n requests done indices statuses"},
    {"Request_free", KIND_MANAGEMENT, DISCARD, 0, "freed"},
    {"Cancel", KIND_MANAGEMENT, NOTHING, 0, "-"},
    {"Probe", KIND_PROBE, PROBE, 0, "source rtag comm status"},
    {"Iprobe", KIND_PROBE, PROBE, 0, "source rtag comm flag status"},
    {"Mprobe", KIND_PROBE, PROBE, 0, "source rtag comm made status"},
    {"Improbe", KIND_PROBE, PROBE, 0, "source rtag comm flag made status"},

    COLLECTIVE("Barrier", "Ibarrier", KIND_BARRIER, SYNCHRONISE, 0, "comm"),
    COLLECTIVE("Bcast", "Ibcast", KIND_COLLECTIVE, BROADCAST, 0, "buf count type root comm"),
    COLLECTIVE("Reduce", "Ireduce", KIND_COLLECTIVE, REDUCE, 0, "buf rbuf count type - root comm"),
    COLLECTIVE("Allreduce", "Iallreduce", KIND_COLLECTIVE, ALLREDUCE, 0, "buf rbuf count type - comm"),
    COLLECTIVE("Scan", "Iscan", KIND_COLLECTIVE, ALLREDUCE, 0, "buf rbuf count type - comm"),
    COLLECTIVE("Exscan", "Iexscan", KIND_COLLECTIVE, ALLREDUCE, EXCLUSIVE, "buf rbuf count type - comm"),
    COLLECTIVE("Gather", "Igather", KIND_COLLECTIVE, GATHER, 0, BLOCKS " root comm"),
    COLLECTIVE("Gatherv", "Igatherv", KIND_COLLECTIVE, GATHER, 0, GATHERED " root comm"),
    COLLECTIVE("Scatter", "Iscatter", KIND_COLLECTIVE, SCATTER, 0, BLOCKS " root comm"),
    COLLECTIVE("Scatterv", "Iscatterv", KIND_COLLECTIVE, SCATTER, 0, "buf counts - type rbuf rcount rtype root comm"),
    COLLECTIVE("Allgather", "Iallgather", KIND_COLLECTIVE, ALLGATHER, 0, BLOCKS " comm"),
    COLLECTIVE("Allgatherv", "Iallgatherv", KIND_COLLECTIVE, ALLGATHER, 0, GATHERED " comm"),
    COLLECTIVE("Alltoall", "Ialltoall", KIND_COLLECTIVE, ALLTOALL, 0, BLOCKS " comm"),
    COLLECTIVE("Alltoallv", "Ialltoallv", KIND_COLLECTIVE, ALLTOALL, 0, VARIED " comm"),
    COLLECTIVE("Alltoallw", "Ialltoallw", KIND_COLLECTIVE, ALLTOALL, 0, MIXED " comm"),
    COLLECTIVE("Reduce_scatter", "Ireduce_scatter", KIND_COLLECTIVE, REDUCE_SCATTER, 0, "buf rbuf counts type - comm"),
    COLLECTIVE("Reduce_scatter_block", "Ireduce_scatter_block", KIND_COLLECTIVE, REDUCE_SCATTER, 0,
               "buf rbuf count type - comm"),
    COLLECTIVE("Neighbor_allgather", "Ineighbor_allgather", KIND_COLLECTIVE, ALLGATHER, NEIGHBOURS, BLOCKS " comm"),
    COLLECTIVE("Neighbor_allgatherv", "Ineighbor_allgatherv", KIND_COLLECTIVE, ALLGATHER, NEIGHBOURS, GATHERED " comm"),
    COLLECTIVE("Neighbor_alltoall", "Ineighbor_alltoall", KIND_COLLECTIVE, ALLTOALL, NEIGHBOURS, BLOCKS " comm"),
    COLLECTIVE("Neighbor_alltoallv", "Ineighbor_alltoallv", KIND_COLLECTIVE, ALLTOALL, NEIGHBOURS, VARIED " comm"),
    COLLECTIVE("Neighbor_alltoallw", "Ineighbor_alltoallw", KIND_COLLECTIVE, ALLTOALL, NEIGHBOURS, MIXED " comm"),

    {"Comm_dup", KIND_MANAGEMENT, DUPLICATE, TOGETHER, "comm made"},
    {"Comm_dup_with_info", KIND_MANAGEMENT, DUPLICATE, TOGETHER, "comm - made"},
    {"Comm_idup", KIND_MANAGEMENT, DUPLICATE, TOGETHER, "comm made -"},
    {"Comm_idup_with_info", KIND_MANAGEMENT, DUPLICATE, TOGETHER, "comm - made -"},
    {"Comm_create", KIND_MANAGEMENT, DERIVE, TOGETHER, "comm - made"},
    {"Comm_split", KIND_MANAGEMENT, DERIVE, TOGETHER, "comm - - made"},
    {"Comm_split_type", KIND_MANAGEMENT, DERIVE, TOGETHER, "comm - - - made"},
    {"Cart_create", KIND_MANAGEMENT, DERIVE, TOGETHER, "comm - - - - made"},
    {"Cart_sub", KIND_MANAGEMENT, DERIVE, TOGETHER, "comm - made"},
    {"Graph_create", KIND_MANAGEMENT, DERIVE, TOGETHER, "comm - - - - made"},
    {"Dist_graph_create", KIND_MANAGEMENT, DERIVE, TOGETHER, "comm - - - - - - - made"},
    {"Dist_graph_create_adjacent", KIND_MANAGEMENT, DERIVE, TOGETHER, "comm - - - - - - - - made"},
    {"Intercomm_merge", KIND_MANAGEMENT, DERIVE, TOGETHER, "comm - made"},
    {"Intercomm_create", KIND_MANAGEMENT, CONNECT, TOGETHER, "comm - - - - made"},
    {"Comm_create_group", KIND_MANAGEMENT, CONNECT, 0, "- - - made"},
    {"Comm_create_from_group", KIND_MANAGEMENT, CONNECT, 0, "- - - - made"},
    {"Intercomm_create_from_groups", KIND_MANAGEMENT, CONNECT, 0, "- - - - - - - made"},
    {"Comm_accept", KIND_MANAGEMENT, CONNECT, TOGETHER, "- - - comm made"},
    {"Comm_connect", KIND_MANAGEMENT, CONNECT, TOGETHER, "- - - comm made"},
    {"Comm_spawn", KIND_MANAGEMENT, CONNECT, TOGETHER, "- - - - - comm made -"},
    {"Comm_spawn_multiple", KIND_MANAGEMENT, CONNECT, TOGETHER, "- - - - - - comm made -"},
    {"Comm_join", KIND_MANAGEMENT, CONNECT, 0, "- made"},
    {"Comm_free", KIND_MANAGEMENT, FREE_COMM, 0, "freed"},
    {"Comm_disconnect", KIND_MANAGEMENT, FREE_COMM, 0, "freed"},

    {"Win_create", KIND_MANAGEMENT, OPEN_WINDOW, TOGETHER, "- - - - comm made"},
    {"Win_create_dynamic", KIND_MANAGEMENT, OPEN_WINDOW, TOGETHER, "- comm made"},
    {"Win_allocate", KIND_MANAGEMENT, OPEN_WINDOW, TOGETHER, "- - - comm - made"},
    {"Win_allocate_shared", KIND_MANAGEMENT, OPEN_WINDOW, TOGETHER, "- - - comm - made"},
    {"Win_free", KIND_MANAGEMENT, FREE_WINDOW, TOGETHER, "freed"},
    {"Put", KIND_ONE_SIDED, REMOTE, 0, "- count type dest - - - win"},
    {"Rput", KIND_ONE_SIDED, REMOTE, 0, "- count type dest - - - win request"},
    {"Get", KIND_ONE_SIDED, REMOTE, 0, "- rcount rtype dest - - - win"},
    {"Rget", KIND_ONE_SIDED, REMOTE, 0, "- rcount rtype dest - - - win request"},
    {"Accumulate", KIND_ONE_SIDED, REMOTE, 0, "- count type dest - - - op win"},
    {"Raccumulate", KIND_ONE_SIDED, REMOTE, 0, "- count type dest - - - op win request"},
    {"Get_accumulate", KIND_ONE_SIDED, REMOTE, 0, "- count type - rcount rtype dest - - - op win"},
    {"Rget_accumulate", KIND_ONE_SIDED, REMOTE, 0, "- count type - rcount rtype dest - - - op win request"},
    {"Fetch_and_op", KIND_ONE_SIDED, REMOTE, 0, "- - type dest - op win"},
    {"Compare_and_swap", KIND_ONE_SIDED, REMOTE, 0, "- - - type dest - win"},
    {"Win_fence", KIND_ONE_SIDED, NOTHING, TOGETHER, "- win"},
    {"Win_post", KIND_ONE_SIDED, NOTHING, 0, "- - win"},
    {"Win_start", KIND_ONE_SIDED, NOTHING, 0, "- - win"},
    {"Win_complete", KIND_ONE_SIDED, NOTHING, 0, "win"},
    {"Win_wait", KIND_ONE_SIDED, NOTHING, 0, "win"},
    {"Win_test", KIND_ONE_SIDED, NOTHING, 0, "win flag"},
    {"Win_lock", KIND_ONE_SIDED, NOTHING, 0, "- dest - win"},
    {"Win_unlock", KIND_ONE_SIDED, NOTHING, 0, "dest win"},
    {"Win_lock_all", KIND_ONE_SIDED, NOTHING, 0, "- win"},
    {"Win_unlock_all", KIND_ONE_SIDED, NOTHING, 0, "win"},
    {"Win_flush", KIND_ONE_SIDED, NOTHING, 0, "dest win"},
    {"Win_flush_all", KIND_ONE_SIDED, NOTHING, 0, "win"},
    {"Win_flush_local", KIND_ONE_SIDED, NOTHING, 0, "dest win"},
    {"Win_flush_local_all", KIND_ONE_SIDED, NOTHING, 0, "win"},
    {"Win_sync", KIND_ONE_SIDED, NOTHING, 0, "win"},

    {"File_open", KIND_IO, OPEN_FILE, TOGETHER, "comm - - - made"},
    {"File_close", KIND_IO, FREE_FILE, TOGETHER, "freed"},
    {"File_delete", KIND_IO, NOTHING, 0, "- -"},
    {"File_set_view", KIND_IO, NOTHING, TOGETHER, "file - - - - -"},
    {"File_set_size", KIND_IO, NOTHING, TOGETHER, "file -"},
    {"File_set_info", KIND_IO, NOTHING, TOGETHER, "file -"},
    {"File_set_atomicity", KIND_IO, NOTHING, TOGETHER, "file -"},
    {"File_preallocate", KIND_IO, NOTHING, TOGETHER, "file -"},
    {"File_sync", KIND_IO, NOTHING, TOGETHER, "file"},
    {"File_seek", KIND_IO, NOTHING, 0, "file - -"},
    {"File_seek_shared", KIND_IO, NOTHING, TOGETHER, "file - -"},
    ACCESS("read", READ, "- rcount rtype"),
    ACCESS("write", WRITE, "- count type"),
};

_Static_assert(COUNT_OF(rows) < MOST_CALLS, "the recorder is told of no more");

static void read_row(const struct row *row, struct call *call) {
#define AS_NAME(name) #name,
    static const char roles[][12] = {ROLES(AS_NAME)};
    *call = (struct call){row->name, row->kind, row->action, row->flags, .number = row - rows + 1};
    memset(call->at, -1, sizeof call->at);
    for (const char *at = row->arguments; *at; call->words++) {
        size_t length = strcspn(at, " ");
        for (int role = 0; role < ROLE_COUNT; role++)
            if (strlen(roles[role]) == length && !memcmp(roles[role], at, length)) call->at[role] = call->words;
        at += length + (at[length] == ' ');
    }
}

const struct call *mpi_calls(size_t *count) {
    static struct call calls[COUNT_OF(rows)];
    for (size_t at = 0; at < COUNT_OF(rows); at++)
        if (!calls[at].name) read_row(&rows[at], &calls[at]);
    *count = COUNT_OF(rows);
    return calls;
}
