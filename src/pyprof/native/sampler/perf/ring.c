/* A perf ring buffer, as perf_event_open(2) describes it. */
#include <errno.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "sampler/perf/perf.h"

int perf_open(struct perf_event_attr *attributes, pid_t tid, int cpu) {
    attributes->size = PERF_ATTR_SIZE_VER5;
    attributes->use_clockid = 1;
    attributes->clockid = CLOCK_MONOTONIC;
    return (int)syscall(SYS_perf_event_open, attributes, tid, cpu, -1, PERF_FLAG_FD_CLOEXEC);
}

int ring_open(struct ring *ring, int cpu, size_t size, bool wake_on_any_record) {
    struct perf_event_attr attributes = {.type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_DUMMY, .disabled = 1,
                                         .exclude_kernel = 1, .exclude_hv = 1, .watermark = wake_on_any_record,
                                         .wakeup_watermark = wake_on_any_record};
    *ring = (struct ring){.file = perf_open(&attributes, 0, cpu), .size = size};
    if (ring->file < 0) return errno;
    void *page = mmap(NULL, getpagesize() + size, PROT_READ | PROT_WRITE, MAP_SHARED, ring->file, 0);
    if (page == MAP_FAILED) {
        close(ring->file);
        return ENOMEM; /* the kernel says EPERM when the limit on locked memory is the cause */
    }
    ring->page = page;
    return 0;
}

uint64_t ring_written(const struct ring *ring) { return __atomic_load_n(&ring->page->data_head, __ATOMIC_ACQUIRE); }

size_t ring_unread(const struct ring *ring) {
    if (!ring->page) return 0;
    return MAX((int64_t)(ring_written(ring) - __atomic_load_n(&ring->page->data_tail, __ATOMIC_RELAXED)), 0);
}

/* Where two CPUs have written at once, the head can go back, and cover bytes that are no record. */
const struct perf_event_header *ring_peek(struct ring *ring) {
    size_t unread = ring_unread(ring);
    if (!unread) return NULL;
    if (unread > ring->size - ring->size / 4) ring->was_full = true;
    const uint8_t *data = (const uint8_t *)ring->page + ring->page->data_offset;
    size_t at = ring->page->data_tail & (ring->size - 1), before_end = ring->size - at;
    const struct perf_event_header *record = (const void *)(data + at);
    if (record->size < sizeof *record + sizeof(struct record_identity) || record->size % 8 || record->size > unread) {
        ring->is_damaged = true;
        __atomic_store_n(&ring->page->data_tail, ring->page->data_tail + unread, __ATOMIC_RELEASE);
        return NULL;
    }
    if (record->size <= before_end) return record;
    ring->joined.count = 0;
    APPEND(&ring->joined, data + at, before_end);
    APPEND(&ring->joined, data, record->size - before_end);
    return (const void *)ring->joined.items;
}

void ring_consume(struct ring *ring, const struct perf_event_header *record) {
    __atomic_store_n(&ring->page->data_tail, ring->page->data_tail + record->size, __ATOMIC_RELEASE);
}

void ring_close(struct ring *ring) {
    if (!ring->page) return;
    munmap(ring->page, getpagesize() + ring->size);
    close(ring->file);
    free(ring->joined.items);
    *ring = (struct ring){0};
}
