/* The chunks of glibc's malloc. Each starts with two words: the size of the one before, if that is free, and its own
 * size with three flags. Chunks in a thread's cache or a fast bin look as if they were in use. */
#include "sampler/resident/resident.h"

#define THREAD_HEAP_BYTES (64ull << 20)
#define CONVINCING_CHUNKS 8

enum { PREVIOUS_IN_USE = 1, IS_MAPPED = 2, FLAGS = 7, CHUNK_SIZE = 8, ALIGNMENT = 16 };
enum { HEAP_ARENA = 0, HEAP_SIZE = 16, HEAP_PROTECTED_SIZE = 24, HEAP_HEADER_BYTES = 32 };

/* 0 unless a chunk could start there. */
static uint64_t chunk_size(struct resident *resident, uint64_t chunk, uint64_t end) {
    uint64_t word = resident_word(resident, chunk + CHUNK_SIZE), size = word & ~(uint64_t)FLAGS;
    return word & IS_MAPPED || size % ALIGNMENT || size > end - chunk ? 0 : size;
}

/* The last chunk of a heap is what has not been given out yet. */
static bool is_last(struct resident *resident, uint64_t chunk, uint64_t size, uint64_t end) {
    return end - (chunk + size) < resident->pagemap.page_bytes && !chunk_size(resident, chunk + size, end);
}

static bool starts_chain(struct resident *resident, uint64_t chunk, uint64_t end) {
    for (int count = 0; count < CONVINCING_CHUNKS; count++) {
        uint64_t size = chunk_size(resident, chunk, end);
        if (!size || is_last(resident, chunk, size, end)) return size;
        chunk += size;
        bool was_free = !(resident_word(resident, chunk + CHUNK_SIZE) & PREVIOUS_IN_USE);
        if (was_free && resident_word(resident, chunk) != size) return false;
    }
    return true;
}

/* Past a heap's header, or past chunks that were split or joined while they were read. */
static uint64_t next_chain(struct resident *resident, uint64_t at, uint64_t end) {
    heap_refresh(&resident->heap);
    while (at < end && !starts_chain(resident, at, end)) {
        bool is_there = is_anonymous(pagemap_state(&resident->pagemap, at));
        at = is_there ? at + ALIGNMENT : (at | (PAGE_BYTES - 1)) + 1;
    }
    return MIN(at, end);
}

void glibc_chunks(struct resident *resident, uint64_t start, uint64_t end) {
    for (uint64_t chunk = start, next; chunk < end; chunk = next) {
        uint64_t size = chunk == start && !starts_chain(resident, chunk, end) ? 0 : chunk_size(resident, chunk, end);
        next = size ? chunk + size : next_chain(resident, chunk + ALIGNMENT, end);
        bool is_used = size && !is_last(resident, chunk, size, end) &&
                       resident_word(resident, next + CHUNK_SIZE) & PREVIOUS_IN_USE;
        resident_add(resident, !size ? USE_OTHER : is_used ? USE_MALLOC : USE_MALLOC_FREE, chunk, next);
    }
}

uint64_t glibc_thread_heap(struct resident *resident, uint64_t address, uint64_t limit) {
    if (address % THREAD_HEAP_BYTES) return 0;
    /* Its arena lies just after the header of this heap, or of an earlier one. */
    uint64_t arena_offset = resident_word(resident, address + HEAP_ARENA) % THREAD_HEAP_BYTES;
    uint64_t size = resident_word(resident, address + HEAP_SIZE);
    uint64_t protected_size = resident_word(resident, address + HEAP_PROTECTED_SIZE);
    if (arena_offset < HEAP_HEADER_BYTES || arena_offset > 2 * HEAP_HEADER_BYTES || !size || size % PAGE_BYTES ||
        protected_size % PAGE_BYTES || size > protected_size ||
        protected_size > MIN(THREAD_HEAP_BYTES, limit - address))
        return 0;
    glibc_chunks(resident, address, address + size);
    resident_add(resident, USE_MALLOC_FREE, address + size, address + protected_size);
    return address + protected_size;
}

uint64_t glibc_mapped_chunk(struct resident *resident, uint64_t address, uint64_t limit) {
    uint64_t size = resident_word(resident, address + CHUNK_SIZE) - IS_MAPPED;
    if (!size || size % PAGE_BYTES || size > limit - address || resident_word(resident, address)) return 0;
    resident_add(resident, USE_MALLOC, address, address + size);
    return address + size;
}
