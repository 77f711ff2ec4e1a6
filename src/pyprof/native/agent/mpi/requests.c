/* The requests that are under way, so that a wait knows what it has completed.
 *
 * MPI may give a handle to another thread before the wait that freed it has returned here. So a wait notes
 * how many requests had been made when it began, and a newer request stands in front of an older one with
 * the same handle. Sends that are done at once may all have one handle: nothing is left to count of those. */
#include "agent/mpi/state.h"

struct request {
    struct request *older;
    uint64_t number;
    bool persistent, active;
    struct transfer transfer;
};

enum { LARGEST_MALLOC = 1 << 16 };

static void recycle(struct request *request) {
    mpi.status_wanted -= request->transfer.by_status;
    request->older = mpi.spare_requests;
    mpi.spare_requests = request;
}

void mpi_keep_request(word handle, const struct transfer *transfer, bool persistent) {
    struct request *older = table_find(&mpi.requests, handle, 0);
    if (older && !(mpi_thread.locked && older->transfer.by_status && !older->persistent)) {
        struct request *replaced = older;
        older = older->older;
        recycle(replaced);
    }
    struct request *request = mpi.spare_requests;
    if (request) mpi.spare_requests = request->older;
    else request = NEW(struct request);
    *request = (struct request){older, ++mpi.requests_made, persistent, !persistent, *transfer};
    mpi.status_wanted += transfer->by_status;
    table_keep(&mpi.requests, handle, 0, request);
}

/* The newest of those that had been made, and the one in front of it. */
static struct request *find(word handle, uint64_t made, struct request **newer) {
    struct request *request = table_find(&mpi.requests, handle, 0);
    for (*newer = NULL; request && request->number > made; request = request->older) *newer = request;
    return request;
}

static void drop(word handle, struct request *request, struct request *newer) {
    if (newer) newer->older = request->older;
    else if (request->older) table_keep(&mpi.requests, handle, 0, request->older);
    else table_remove(&mpi.requests, handle, 0);
    recycle(request);
}

void mpi_discard_request(word handle) {
    struct request *request = table_find(&mpi.requests, handle, 0);
    if (request) drop(handle, request, NULL);
}

void mpi_start_requests(struct visit *visit) {
    int count = HAS(visit, n) ? INT(visit, n) : 1;
    for (int index = 0; index < count; index++) {
        struct request *request = table_find(&mpi.requests, mpi_handle_at(POINTER(visit, requests), index), 0);
        if (!request || !request->persistent) continue;
        request->active = true;
        request->transfer.site = visit->site;
        request->transfer.sequence = 0; /* Members may start them in any order. */
        mpi_count_start(&request->transfer, visit);
        if (count == 1) visit->header.peer = request->transfer.dest != NOBODY ? request->transfer.dest : request->transfer.source;
    }
}

/* For a hung job: the first of a few requests that has something to receive, or else the first. */
static void name_awaited(struct visit *visit) {
    struct header *header = &visit->header;
    for (int index = 0; index < MIN(visit->count, FEW_REQUESTS); index++) {
        const struct request *request = table_find(&mpi.requests, mpi_handle_at(visit->handles, index), 0);
        if (!request || !request->active) continue;
        const struct transfer *it = &request->transfer;
        bool receives = it->source != NOBODY || it->sequence;
        if (receives || header->peer == NOBODY) header->peer = receives ? it->source : it->dest, header->tag = it->tag;
        if (it->sequence) header->key = it->key, header->sequence = it->sequence;
        if (receives) return;
    }
}

void mpi_before_completion(struct visit *visit) {
    const void *handles = HAS(visit, request) ? &WORD(visit, request) : POINTER(visit, requests);
    int count = HAS(visit, n) ? INT(visit, n) : 1;
    if (!handles || count <= 0 || !mpi.requests.count) return;
    word *statuses = HAS(visit, status) ? &WORD(visit, status) : &WORD(visit, statuses);
    bool lends = mpi.status_wanted && *statuses == mpi_library.no_status;
    size_t size = count * sizeof(word) + (!lends ? 0 : HAS(visit, status) ? 1 : count) * (size_t)LARGEST_STATUS;
    word *room = visit->room;
    if (size > sizeof visit->room) {
        if (!(room = visit->scratch = size > LARGEST_MALLOC ? own_map(size) : must(malloc(size)))) return;
        visit->scratch_size = size;
    }
    if (count == 1) room[0] = mpi_handle_at(handles, 0);
    else memcpy(room, handles, count * (mpi_library.narrow ? sizeof(uint32_t) : sizeof(word)));
    if (lends) *statuses = (word)memset(room + count, 0, size - count * sizeof(word));
    visit->handles = room, visit->count = count, visit->requests_made = mpi.requests_made;
    if (visit->call->kind == KIND_WAIT) name_awaited(visit);
}

static void complete(struct visit *visit, int index, const char *status, bool failed) {
    if (index < 0 || index >= visit->count) return;
    word handle = mpi_handle_at(visit->handles, index);
    struct request *newer, *request = find(handle, visit->requests_made, &newer);
    if (!request) return;
    struct transfer transfer = request->transfer;
    bool was_active = request->active;
    request->active = false;
    if (visit->call->action == COMPLETE && (failed || !request->persistent)) drop(handle, request, newer);
    if (!was_active || failed) return;
    visit->bytes += transfer.sort == OF_COLLECTIVE ? MAX(transfer.sent, transfer.received) : transfer.sent;
    mpi_count_end(&transfer, status, visit);
}

void mpi_after_completion(struct visit *visit, int error) {
    if (!error && HAS(visit, done)) visit->found_nothing = *(int *)POINTER(visit, done) <= 0;
    if (!visit->count || visit->found_nothing) return;
    word given = HAS(visit, status) ? WORD(visit, status) : WORD(visit, statuses);
    const char *statuses = given == mpi_library.no_status ? NULL : (const char *)given;
    size_t step = statuses ? mpi_library.status_size : 0;
    visit->header.sequence = 0;
    if (visit->count > 1) visit->header.peer = NOBODY;
    if (error) {
        /* Those whose handles have changed are over. Of MPI_Waitall's and MPI_Testall's, some may have succeeded. */
        bool has_each = statuses && HAS(visit, statuses) && !HAS(visit, done);
        for (int index = 0; index < visit->count && visit->call->action == COMPLETE; index++) {
            const char *status = has_each ? statuses + index * step : NULL;
            if (mpi_handle_at(POINTER(visit, requests), index) != mpi_handle_at(visit->handles, index))
                complete(visit, index, status, !status || mpi_status_error(status));
        }
    } else if (HAS(visit, index)) {
        complete(visit, *(int *)POINTER(visit, index), statuses, false);
    } else {
        const int *indices = HAS(visit, indices) ? POINTER(visit, indices) : NULL;
        int done = indices ? *(int *)POINTER(visit, done) : visit->count;
        for (int at = 0; at < done; at++) complete(visit, indices ? indices[at] : at, statuses + at * step, false);
    }
}

void mpi_release_scratch(struct visit *visit) {
    if (visit->scratch_size > LARGEST_MALLOC) own_unmap(visit->scratch, visit->scratch_size);
    else free(visit->scratch);
}

static void release_chain(void *newest) {
    for (struct request *request = newest, *older; request; request = older) {
        older = request->older;
        free(request);
    }
}

void mpi_forget_requests(void) {
    table_clear(&mpi.requests, release_chain);
    release_chain(mpi.spare_requests);
}
