/* Works out from a call's arguments what it moves. It reads only the arguments that MPI says are significant
 * in this process: the others may be anything. A collective's bytes are those that the process puts in and
 * takes out, not those on the network, which depend on the library's algorithm. */
#include "agent/mpi/state.h"

/* The sending or the receiving arguments of a collective, by the role of their buffer. */
enum side { SENDING = ARG_buf, RECEIVING = ARG_rbuf };

#define AT(visit, side, role) ((visit)->call->at[(side) + ARG_##role - ARG_buf])

static uint64_t block(const struct visit *visit, enum side side, int index) {
    const word *words = visit->words;
    int64_t count;
    if (AT(visit, side, count) >= 0) {
        word value = words[AT(visit, side, count)];
        count = visit->large ? (int64_t)value : (int)value;
    } else {
        const void *counts = (const void *)words[AT(visit, side, counts)];
        count = visit->large ? ((const int64_t *)counts)[index] : ((const int *)counts)[index];
    }
    if (count <= 0) return 0;
    bool has_one = AT(visit, side, type) >= 0;
    return mpi_bytes(count, has_one ? words[AT(visit, side, type)] : mpi_handle_at((void *)words[AT(visit, side, types)], index));
}

static uint64_t blocks(const struct visit *visit, enum side side, int count, uint64_t absent) {
    if (AT(visit, side, count) >= 0) return count ? block(visit, side, 0) * (count - __builtin_popcountll(absent)) : 0;
    const void *counts = (const void *)visit->words[AT(visit, side, counts)];
    bool has_one = AT(visit, side, type) >= 0;
    uint64_t sum = 0;
    for (int index = 0; index < count; index++) {
        if (index < 64 && absent >> index & 1) continue;
        sum += !has_one ? (int64_t)block(visit, side, index) : visit->large ? ((const int64_t *)counts)[index] : ((const int *)counts)[index];
    }
    return has_one ? mpi_bytes(sum, visit->words[AT(visit, side, type)]) : sum;
}

static void measure_collective(const struct visit *visit, struct transfer *it) {
    const struct comm *comm = &visit->comm;
    enum action action = visit->call->action;
    if (!comm->size || action == SYNCHRONISE) return;
    bool along = visit->call->flags & NEIGHBOURS, in_place = !along && WORD(visit, buf) == mpi_library.in_place;
    int sources = along ? comm->sources : comm->peer_count, destinations = along ? comm->destinations : comm->peer_count;
    uint64_t absent = along ? comm->absent : 0;
    /* Between two groups, the root's own group has no other part in it. */
    int root = HAS(visit, root) ? INT(visit, root) : 0;
    bool is_root = root == (comm->inter ? mpi_library.root : comm->rank), takes_part = root >= 0;
    switch (action) {
    case BROADCAST:
        if (is_root || takes_part) *(is_root ? &it->sent : &it->received) = block(visit, SENDING, 0);
        break;
    case REDUCE:
        if (takes_part) it->sent = block(visit, SENDING, 0);
        if (is_root) it->received = block(visit, SENDING, 0);
        break;
    case ALLREDUCE:
        it->sent = block(visit, SENDING, 0);
        if (comm->rank || !(visit->call->flags & EXCLUSIVE)) it->received = it->sent;
        break;
    case GATHER:
        if (takes_part) it->sent = block(visit, is_root && in_place ? RECEIVING : SENDING, comm->rank);
        if (is_root) it->received = blocks(visit, RECEIVING, sources, 0);
        break;
    case SCATTER:
        in_place = is_root && WORD(visit, rbuf) == mpi_library.in_place;
        if (takes_part) it->received = block(visit, in_place ? SENDING : RECEIVING, comm->rank);
        if (is_root) it->sent = blocks(visit, SENDING, destinations, 0);
        break;
    case ALLGATHER:
        if (destinations > __builtin_popcountll(absent)) it->sent = block(visit, in_place ? RECEIVING : SENDING, comm->rank);
        it->received = blocks(visit, RECEIVING, sources, absent);
        break;
    case ALLTOALL:
        it->received = blocks(visit, RECEIVING, sources, absent);
        it->sent = in_place ? it->received : blocks(visit, SENDING, destinations, absent);
        break;
    default:
        it->sent = blocks(visit, SENDING, comm->size, 0);
        it->received = block(visit, SENDING, comm->rank);
    }
}

static void measure_message(const struct visit *visit, struct transfer *it) {
    bool in_parts = HAS(visit, parts); /* Then the count is always large, and both ends agree on the size. */
    if (HAS(visit, dest) && (it->dest = visit->dest) != NOBODY) {
        int64_t count = in_parts ? INT(visit, parts) * (int64_t)WORD(visit, count) : COUNT(visit, count);
        it->sent = mpi_bytes(count, WORD(visit, type));
        it->buffer = WORD(visit, buf);
        it->synchronous = visit->call->flags & SYNCHRONOUS;
    }
    if ((it->source = visit->source) == NOBODY) return;
    /* MPICH leaves the status of an MPI_Isendrecv as it finds it, so the buffer's size has to do. */
    if (mpi_library.is_mpich && HAS(visit, dest) && HAS(visit, request)) {
        it->received = block(visit, HAS(visit, rcount) ? RECEIVING : SENDING, 0);
        if (it->source == ANYONE) it->source = OUTSIDE;
        return;
    }
    it->by_status = !in_parts;
    if (in_parts) it->received = mpi_bytes(INT(visit, parts) * (int64_t)WORD(visit, rcount), WORD(visit, rtype));
}

static void measure_remote(const struct visit *visit, struct transfer *it) {
    if ((it->dest = visit->dest) == NOBODY) return;
    bool is_single = !HAS(visit, count) && !HAS(visit, rcount);
    bool only_fetches = HAS(visit, op) && HANDLE(visit, op) == mpi_library.no_op;
    if (HAS(visit, type) && !only_fetches) it->sent = mpi_bytes(is_single ? 1 : COUNT(visit, count), WORD(visit, type));
    if (is_single) it->received = mpi_bytes(1, WORD(visit, type));
    if (HAS(visit, rcount)) it->received = mpi_bytes(COUNT(visit, rcount), WORD(visit, rtype));
}

void mpi_measure(const struct visit *visit, struct transfer *it) {
    const struct header *header = &visit->header;
    *it = (struct transfer){.dest = NOBODY, .source = NOBODY, .tag = header->tag, .key = header->key,
                            .sequence = header->sequence, .peers = visit->comm.peers, .site = visit->site};
    switch (visit->call->action) {
    case MESSAGE: it->sort = OF_MESSAGES, measure_message(visit, it); break;
    case REMOTE: it->sort = OF_WINDOW, measure_remote(visit, it); break;
    case READ: it->sort = OF_FILE, it->by_status = HAS(visit, status) || HAS(visit, request); break;
    case WRITE: it->sort = OF_FILE, it->sent = HAS(visit, count) ? mpi_bytes(COUNT(visit, count), WORD(visit, type)) : 0; break;
    default: it->sort = OF_COLLECTIVE, measure_collective(visit, it);
    }
}
