/* resident.h has the rules. The kernel joins neighbouring mappings, so an allocator's are found by their headers. */
#include "sampler/resident/resident.h"

/* pymalloc's pool_header. A pool has 16 KiB from 3.10, and 4 KiB before. */
enum { POOL_USED = 0, POOL_SIZE_CLASS = 36, POOL_NEXT_OFFSET = 40, POOL_LAST_OFFSET = 44, POOL_HEADER_BYTES = 48 };
enum { SMALL_POOL_BYTES = 4 << 10, POOL_BYTES = 16 << 10, LARGEST_SMALL_BLOCK = 512 };

struct resident *pyprof_resident_new(pid_t tid) {
    struct resident *resident = NEW(struct resident);
    if (pagemap_open(&resident->pagemap, tid) && heap_open(&resident->heap, tid)) return resident;
    pyprof_resident_free(resident);
    return NULL;
}

void pyprof_resident_free(struct resident *resident) {
    pagemap_close(&resident->pagemap);
    heap_close(&resident->heap);
    free(resident);
}

uint64_t resident_word(struct resident *resident, uint64_t address) {
    return is_anonymous(pagemap_state(&resident->pagemap, address)) ? heap_word(&resident->heap, address) : 0;
}

/* Which blocks are in use is not known, only how many. They are taken to be the first, as those are touched first. */
static void add_pythons(struct resident *resident, uint64_t start, uint64_t end, uint64_t used_bytes) {
    resident_add(resident, USE_PYTHON, start, start + used_bytes);
    resident_add(resident, USE_PYTHON_FREE, start + used_bytes, end);
}

static void add_mimalloc_page(void *resident, const struct mimalloc_page *page) {
    add_pythons(resident, page->start, page->end, page->used_blocks * page->block_bytes);
}

static uint64_t pymalloc_pool(struct resident *resident, uint64_t address, uint64_t limit) {
    uint8_t header[POOL_HEADER_BYTES];
    if (!heap_read(&resident->heap, address, header, sizeof header)) return 0;
    uint64_t last_offset = load32(header + POOL_LAST_OFFSET), next_offset = load32(header + POOL_NEXT_OFFSET);
    uint64_t pool_bytes = last_offset < SMALL_POOL_BYTES ? SMALL_POOL_BYTES : POOL_BYTES;
    uint64_t block_bytes = pool_bytes - last_offset, classes = load32(header + POOL_SIZE_CLASS) + 1ull;
    uint64_t used_bytes = load32(header + POOL_USED) * block_bytes;
    bool is_pool = block_bytes <= LARGEST_SMALL_BLOCK && (block_bytes == 16 * classes || block_bytes == 8 * classes) &&
                   next_offset > POOL_HEADER_BYTES && next_offset <= pool_bytes && used_bytes < next_offset &&
                   (next_offset - POOL_HEADER_BYTES) % block_bytes == 0;
    if (!is_pool || address % pool_bytes || pool_bytes > limit - address) return 0;
    add_pythons(resident, address, address + pool_bytes, used_bytes);
    return address + pool_bytes;
}

static uint64_t count_block(struct resident *resident, uint64_t address, uint64_t limit, unsigned look_for) {
    if (!is_anonymous(pagemap_state(&resident->pagemap, address))) return 0;
    uint64_t end = pymalloc_pool(resident, address, limit);
    if (!end) end = glibc_mapped_chunk(resident, address, limit);
    if (!end) end = glibc_thread_heap(resident, address, limit);
    if (!end && look_for & FOR_MIMALLOC)
        end = mimalloc_segment(&resident->heap, address, limit, add_mimalloc_page, resident);
    return end;
}

uint64_t pyprof_resident_count(struct resident *resident, uint64_t start, uint64_t end, uint64_t limit,
                               unsigned look_for, uint64_t bytes[PAGE_USES][PAGE_STATES]) {
    resident->bytes = bytes;
    heap_refresh(&resident->heap);
    if (look_for & FOR_BRK_HEAP) return glibc_chunks(resident, start, limit), limit;
    if (!look_for) return resident_add(resident, USE_OTHER, start, end), end;
    while (start < end) {
        uint64_t next = count_block(resident, start, limit, look_for);
        if (!next) resident_add(resident, USE_OTHER, start, next = start + PAGE_BYTES);
        start = next;
    }
    return start;
}
