/* Allocates nothing and takes no lock. */
#include "walk/memory.h"

#define BATCH 64 /* the agent may be on a small stack */
/* A frame that is pushed lies just above its caller, so a forecast reaches a little further. */
#define HEADROOM_BYTES 768

size_t remote_read_some(pid_t tid, uint64_t address, void *into, size_t size) {
    struct iovec local = {into, size}, remote = {(void *)address, size};
    ssize_t done = process_vm_readv(tid, &local, 1, &remote, 1, 0);
    return MAX(done, 0);
}

void remote_read_all(pid_t tid, struct transfer *transfers, size_t count) {
    while (count) {
        struct iovec local[BATCH], remote[BATCH];
        size_t batch = MIN(count, BATCH), at = 0;
        for (size_t i = 0; i < batch; i++) {
            local[i] = (struct iovec){transfers[i].into, transfers[i].size};
            remote[i] = (struct iovec){(void *)transfers[i].address, transfers[i].size};
        }
        ssize_t done = process_vm_readv(tid, local, batch, remote, batch, 0);
        for (; at < batch && done >= (ssize_t)transfers[at].size; at++) {
            transfers[at].read = true;
            done -= transfers[at].size;
        }
        if (at < batch) transfers[at++].read = false; /* the kernel stops at the first that fails */
        transfers += at;
        count -= at;
    }
}

static uint64_t page_start(uint64_t address) { return address & ~(PAGE_BYTES - 1); }

static uint64_t with_headroom(uint64_t end) {
    return MIN(end + HEADROOM_BYTES, page_start(end - 1) + PAGE_BYTES);
}

void memory_begin(struct memory *memory, pid_t tid, const struct forecast *forecast, struct transfer *also) {
    struct transfer transfers[COUNT_OF(forecast->ranges) + 1];
    size_t count = forecast->count;
    for (size_t i = 0; i < count; i++) {
        struct range range = forecast->ranges[i];
        transfers[i] = (struct transfer){range.start, with_headroom(range.end) - range.start, memory->pages[i], 0};
    }
    if (also) transfers[count] = *also;
    remote_read_all(tid, transfers, count + (also != NULL));
    if (also) *also = transfers[count];
    for (size_t i = 0; i < count; i++)
        memory->windows[i] =
            (struct window){transfers[i].address, transfers[i].read ? transfers[i].size : 0, memory->pages[i]};
    memory->tid = tid;
    memory->count = count;
    memory->used.count = 0;
}

/* A range never grows past the page after the one that it starts in, so it fits an entry of `pages`. */
static void note_use(struct forecast *used, uint64_t start, uint64_t end) {
    for (size_t i = used->count; i--;) {
        struct range *range = &used->ranges[i];
        if (page_start(range->start) == page_start(start)) {
            *range = (struct range){MIN(range->start, start), MAX(range->end, end)};
            return;
        }
    }
    if (used->count < COUNT_OF(used->ranges)) used->ranges[used->count++] = (struct range){start, end};
}

static const uint8_t *snapshot_at(struct thread_copy *snapshot, uint64_t address, size_t size) {
    for (size_t tried = 0; tried < snapshot->count; tried++) {
        const uint8_t *bytes = window_at(&snapshot->copies[snapshot->last_used], address, size);
        if (bytes) return bytes;
        if (++snapshot->last_used == snapshot->count) snapshot->last_used = 0;
    }
    return NULL;
}

/* If it has no copy yet, it reads on to `end`. */
static const uint8_t *copy_of(struct memory *memory, uint64_t address, size_t size, uint64_t end) {
    if (memory->snapshot) return snapshot_at(memory->snapshot, address, size);
    if (address < PAGE_BYTES || address >> 62 || size > PAGE_BYTES) return NULL;
    const uint8_t *bytes = NULL;
    for (size_t i = memory->count; i-- && !bytes;) bytes = window_at(&memory->windows[i], address, size);
    if (!bytes) {
        /* Callers lie below their callee, so take the page from its start. */
        if (memory->count == COUNT_OF(memory->windows)) memory->count--;
        uint8_t *page = memory->pages[memory->count];
        struct window window = {page_start(address), end - page_start(address), page};
        if (!remote_read(memory->tid, window.address, page, window.size)) return NULL;
        memory->windows[memory->count++] = window;
        bytes = window_at(&window, address, size);
    }
    note_use(&memory->used, address, address + size);
    return bytes;
}

const uint8_t *memory_at(struct memory *memory, uint64_t address, size_t size) {
    return copy_of(memory, address, size, address + size);
}

const uint8_t *memory_in_heap(struct memory *memory, uint64_t address, size_t size) {
    return copy_of(memory, address, size, page_start(address + size - 1) + PAGE_BYTES);
}
