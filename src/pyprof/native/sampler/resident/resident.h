/* Tells what the pages of a running process are used for, by its page tables and its allocators' headers. The process
 * is never stopped, and only pages that are resident already are read. Every header is untrusted, and may be half
 * written. A `struct resident` belongs to one thread. After changing a type, run scripts/generate_layouts.py. */
#pragma once

#include "sampler/api.h"
#include "walk/python_objects.h"

#define PAGEMAP_ENTRIES 2048

enum page_state {
    PAGE_OWN,
    PAGE_COPY_ON_WRITE, /* anonymous, and shared with a fork; or the kernel's page of zeros, which looks the same */
    PAGE_OF_FILE,       /* or of shared memory */
    PAGE_SWAPPED,
    PAGE_ABSENT,
};
#define PAGE_STATES (PAGE_ABSENT + 1)

/* pages.c: a window on /proc/PID/pagemap. */
struct pagemap {
    int file;
    uint64_t page_bytes, first, count;
    uint64_t entries[PAGEMAP_ENTRIES];
};

/* If this fails, every page is absent. */
bool pagemap_open(struct pagemap *pagemap, pid_t tid);
enum page_state pagemap_state(struct pagemap *pagemap, uint64_t address);
/* Adds each byte of a range to the count of its page's state. */
void pagemap_count(struct pagemap *pagemap, uint64_t start, uint64_t end, uint64_t bytes[PAGE_STATES]);
void pagemap_close(struct pagemap *pagemap);

static inline bool is_anonymous(enum page_state state) { return state <= PAGE_COPY_ON_WRITE; }

enum page_use { USE_OTHER, USE_PYTHON, USE_PYTHON_FREE, USE_MALLOC, USE_MALLOC_FREE };
#define PAGE_USES (USE_MALLOC_FREE + 1)

/* What to look for in a range. */
enum look_for { FOR_BRK_HEAP = 1, FOR_MAPPED_BLOCKS = 2, FOR_MIMALLOC = 4 };

struct resident {
    struct pagemap pagemap;
    struct heap heap;
    uint64_t (*bytes)[PAGE_STATES]; /* by use */
};

/* NULL if the page tables cannot be read. */
EXPORTED struct resident *pyprof_resident_new(pid_t tid);
/* Adds a range to `bytes`. A block that starts in it may go on as far as `limit`. Returns where the last one ends. */
EXPORTED uint64_t pyprof_resident_count(struct resident *resident, uint64_t start, uint64_t end, uint64_t limit,
                                        unsigned look_for, uint64_t bytes[PAGE_USES][PAGE_STATES]);
EXPORTED void pyprof_resident_free(struct resident *resident);

/* 0 for one that is not resident. */
uint64_t resident_word(struct resident *resident, uint64_t address);

static inline void resident_add(struct resident *resident, enum page_use use, uint64_t start, uint64_t end) {
    pagemap_count(&resident->pagemap, start, end, resident->bytes[use]);
}

/* glibc.c. The last two count what starts at an address, and return its end; or 0, if there is no such thing. */
void glibc_chunks(struct resident *resident, uint64_t start, uint64_t end);
uint64_t glibc_thread_heap(struct resident *resident, uint64_t address, uint64_t limit);
uint64_t glibc_mapped_chunk(struct resident *resident, uint64_t address, uint64_t limit);

/* mimalloc.c: the copy of it in a free-threaded CPython. */
#define SEGMENT_BYTES (32ull << 20)

enum mimalloc_heap { HEAP_OF_BUFFERS, HEAP_OF_OBJECTS, HEAP_OF_CONTAINERS, HEAP_OF_CONTAINERS_WITH_PREFIX };

struct mimalloc_page {
    uint64_t start, end;
    uint64_t first_block, block_bytes, blocks, used_blocks; /* all zero for a span that is free */
    enum mimalloc_heap heap;
    uint64_t fingerprint; /* of its descriptor, which has its lists of free blocks; not zero if it has blocks */
};

/* Calls `visit` for each page of the segment at an address, in order. Returns its end, or 0 if none is there. */
uint64_t mimalloc_segment(struct heap *heap, uint64_t address, uint64_t limit,
                          void (*visit)(void *context, const struct mimalloc_page *), void *context);
/* The object in a block of a page that has containers, if the garbage collector tracks it; else 0. */
uint64_t mimalloc_container(struct heap *heap, const struct mimalloc_page *page, uint64_t block);

static inline bool mimalloc_has_containers(const struct mimalloc_page *page) {
    return page->used_blocks && (page->heap == HEAP_OF_CONTAINERS || page->heap == HEAP_OF_CONTAINERS_WITH_PREFIX);
}

/* By the collector's bits in the object's header. */
static inline bool is_tracked_without_gil(struct heap *heap, uint64_t object) {
    return heap_word(heap, object + 11) & 1;
}
