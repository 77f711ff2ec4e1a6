/* A segment starts with a descriptor for each of its slices, and a page is a run of slices. Offsets are from
 * Include/internal/mimalloc/mimalloc/types.h, and are the same in 3.13 to 3.15. */
#include "sampler/resident/resident.h"

#define SLICE_BYTES (64ull << 10)
/* Under -X dev a block starts with its size, a letter for its allocator, and guard bytes. */
#define DEBUG_GUARD (0xfdfdfdfdfdfdfd00 | 'o')
#define DEBUG_HEADER_BYTES 16
#define MANAGED_BYTES 16

enum { SEGMENT_SIZE = 32, SEGMENT_COOKIE = 216, SEGMENT_SLICES = 224, SEGMENT_KIND = 240, SEGMENT_ENTRIES = 248 };
enum { SEGMENT_DESCRIPTORS = 264, DESCRIPTOR_BYTES = 96, KIND_HUGE = 1 };
enum { PAGE_SLICES = 0, PAGE_FLAGS = 8, PAGE_CAPACITY = 10, PAGE_USED = 24, PAGE_BLOCK_SIZE = 28, TAG_SHIFT = 3 };

/* Small blocks start a little way in. */
static uint64_t first_block_offset(uint64_t block_bytes) {
    return block_bytes <= 64 ? 3 * block_bytes : block_bytes <= 512 ? block_bytes : 0;
}

static void read_blocks(const uint8_t *descriptor, bool is_huge, struct mimalloc_page *page) {
    uint64_t block_bytes = is_huge ? page->end - page->start : load32(descriptor + PAGE_BLOCK_SIZE);
    if (!load32(descriptor + PAGE_BLOCK_SIZE) || block_bytes < sizeof(uint64_t)) return;
    page->block_bytes = block_bytes;
    page->first_block = page->start + first_block_offset(block_bytes);
    page->blocks = MIN(load32(descriptor + PAGE_CAPACITY) & 0xffff, (page->end - page->first_block) / block_bytes);
    page->used_blocks = MIN(load32(descriptor + PAGE_USED), page->blocks);
    page->heap = descriptor[PAGE_FLAGS] >> TAG_SHIFT & 15;
    page->fingerprint = hash_bytes(0, descriptor, DESCRIPTOR_BYTES) | 1;
}

uint64_t mimalloc_segment(struct heap *heap, uint64_t address, uint64_t limit,
                          void (*visit)(void *context, const struct mimalloc_page *), void *context) {
    if (address % SEGMENT_BYTES) return 0;
    uint64_t size = heap_word(heap, address + SEGMENT_SIZE), entries = heap_word(heap, address + SEGMENT_ENTRIES);
    uint32_t kind = heap_word(heap, address + SEGMENT_KIND);
    if (!entries || entries > SEGMENT_BYTES / SLICE_BYTES || kind > KIND_HUGE || size < entries * SLICE_BYTES ||
        size > limit - address || size % SLICE_BYTES ||
        heap_word(heap, address + SEGMENT_SLICES) != size / SLICE_BYTES || !heap_word(heap, address + SEGMENT_COOKIE))
        return 0;
    for (uint64_t slice = 0, count; slice < size / SLICE_BYTES; slice += count) {
        uint8_t descriptor[DESCRIPTOR_BYTES] = {0};
        if (slice < entries)
            heap_read(heap, address + SEGMENT_DESCRIPTORS + slice * DESCRIPTOR_BYTES, descriptor, sizeof descriptor);
        uint64_t claimed = load32(descriptor + PAGE_SLICES);
        count = MIN(MAX(claimed, 1), size / SLICE_BYTES - slice);
        struct mimalloc_page page = {.start = address + slice * SLICE_BYTES};
        page.end = page.start + count * SLICE_BYTES;
        if (slice && claimed) read_blocks(descriptor, kind == KIND_HUGE, &page);
        visit(context, &page);
    }
    return address + size;
}

uint64_t mimalloc_container(struct heap *heap, const struct mimalloc_page *page, uint64_t block) {
    uint64_t start = page->first_block + block * page->block_bytes;
    uint64_t object = start + (page->heap == HEAP_OF_CONTAINERS_WITH_PREFIX ? MANAGED_BYTES : 0);
    if (heap_word(heap, start + 8) == DEBUG_GUARD) object += DEBUG_HEADER_BYTES;
    return object % 8 == 0 && is_tracked_without_gil(heap, object) ? object : 0;
}
