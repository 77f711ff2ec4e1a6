/* The part of the scan for which the process stands still: one pass over its memory, in order, that keeps
 * only the words that could point to a block. */
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "scan/scan.h"

#define CHUNK_BYTES (256u << 10)
#define STRETCH_WORDS 64
#define STATES_AT_ONCE 4096
#define MOST_TABLE_BITS 31
#define PAGE_PRESENT (1ull << 63)
#define PAGE_SWAPPED (1ull << 62)
#define PAGE_OF_FILE (1ull << 61)
#define PAGE_EXCLUSIVE (1ull << 56)
#define PAGE_GUARD (1ull << 58)
#define VAST_BYTES (1ull << 30)
#define MOST_VAST_BYTES (2ull << 40) /* to go through page by page, which takes seconds */

/* The argument of PAGEMAP_SCAN, from linux/fs.h of 6.7. */
struct page_query {
    uint64_t size, flags, start, end, walk_end, regions, most_regions, most_pages, inverted, all_of, any_of, returned;
};

#define FIND_PAGES _IOWR('f', 16, struct page_query)
#define IS_PRESENT_OR_SWAPPED (1 << 3 | 1 << 4)

struct copier {
    struct scan *scan;
    int memory_file, states_file;
    size_t stripe, stripe_count; /* a stripe is STATES_AT_ONCE pages in every so many */
    uint64_t vast_bytes;
    struct room {
        uint64_t chunk[CHUNK_BYTES / 8], states[STATES_AT_ONCE];
    } *room;
};

/* The file is slower, but reads pages that are protected too. */
static bool fetch(const struct copier *copier, uint64_t address, void *into, size_t size) {
    struct iovec local = {into, size}, remote = {(void *)address, size};
    return syscall(SYS_process_vm_readv, copier->scan->tid, &local, 1L, &remote, 1L, 0L) == (long)size ||
           syscall(SYS_pread64, copier->memory_file, into, size, address) == (long)size;
}

#define NEAR_SHIFT 20

static void mark_near(struct scan *scan, uint64_t start, uint64_t size) {
    uint64_t first = start >> NEAR_SHIFT, count = MIN(((start + size) >> NEAR_SHIFT) - first + 1, NEAR_BITS);
    for (uint64_t at = first; at < first + count; at++) scan->near_blocks[at % NEAR_BITS / 64] |= 1ull << at % 64;
}

/* The range alone would let through most text, which reads as an address between the heap and the mappings. */
static uint64_t is_near(const struct scan *scan, uint64_t word) {
    uint64_t at = word >> NEAR_SHIFT;
    return (word - scan->lowest <= scan->highest - scan->lowest) & scan->near_blocks[at % NEAR_BITS / 64] >> at % 64;
}

static enum scan_result copy_table(struct copier *copier, uint64_t table) {
    struct scan *scan = copier->scan;
    const struct block *slots = (const void *)copier->room->chunk;
    if ((table & 63) > MOST_TABLE_BITS) return SCAN_UNREADABLE;
    scan->lowest = UINT64_MAX;
    for (size_t at = 0, capacity = 1ull << (table & 63), count; table && at < capacity; at += count) {
        count = MIN(capacity - at, CHUNK_BYTES / sizeof *slots);
        if (!fetch(copier, (table & -64) + at * sizeof *slots, copier->room->chunk, count * sizeof *slots))
            return SCAN_UNREADABLE;
        struct scanned_block *kept = mapped_array_reserve(&scan->blocks, count, sizeof *kept);
        if (!kept) return SCAN_NO_MEMORY;
        for (const struct block *slot = slots; slot < slots + count; slot++) {
            if (!slot->hidden || slot->allocator == BY_PYTHON || slot->site >= scan->site_count) continue;
            uint64_t start = untagged(~slot->hidden);
            *kept++ = (struct scanned_block){start, slot->size, 0, slot->site, slot->allocator == BY_NOBODY ? FREED : UNREACHED};
            scan->blocks.count++;
            mark_near(scan, start, slot->size);
            scan->lowest = MIN(scan->lowest, start - 8); /* the start itself would be a root */
            scan->highest = MAX(scan->highest, start + slot->size);
        }
    }
    return SCAN_DONE;
}

/* Freeing puts a link, or 0, in place of an object's count of references. A free-threaded build has two counts. */
static bool is_freed_int(const uint64_t *words, size_t at) {
    if (at < 4) return false;
    int64_t count = (int64_t)words[at - 3];
    return count > UINT32_MAX || (!count && (words[at - 4] >> 32) - 1 >= UINT16_MAX);
}

/* ctypes holds a pointer as a Python int: a size, which from Python 3.12 is shifted by 3, and two digits of 30 bits in
 * one word. A freed one counts only if Python may have ended, and so freed them all. Returns 0 for any other word. */
static uint64_t value_of_python_int(const struct scan *scan, const uint64_t *words, size_t at) {
    if (!at || (words[at - 1] != 2 && words[at - 1] != 2 << 3)) return 0;
    if (!scan->follows_python && is_freed_int(words, at)) return 0;
    return words[at] & 0xc0000000c0000000 ? 0 : (uint32_t)words[at] | words[at] >> 32 << 30;
}

static bool keep_pointers(struct scan *scan, uint64_t address, const uint64_t *words, size_t count) {
    uint64_t *pointer = mapped_array_reserve(&scan->pointers, count + 1, sizeof *pointer);
    struct stretch *stretch = mapped_array_reserve(&scan->stretches, count / STRETCH_WORDS + 1, sizeof *stretch);
    if (!pointer || !stretch) return false;
    for (size_t first = 0; first < count; first += STRETCH_WORDS) {
        uint64_t found = 0;
        for (size_t i = 0, end = MIN(count - first, STRETCH_WORDS); i < end; i++) {
            uint64_t word = untagged(words[first + i]), number = value_of_python_int(scan, words, first + i);
            if (number && is_near(scan, number) && !is_near(scan, word)) word = number;
            uint64_t is_kept = is_near(scan, word);
            *pointer = word;
            pointer += is_kept;
            found |= is_kept << i;
        }
        if (found) *stretch++ = (struct stretch){address + 8 * first, found};
    }
    scan->pointers.count = pointer - (uint64_t *)scan->pointers.items;
    scan->stretches.count = stretch - (struct stretch *)scan->stretches.items;
    return true;
}

/* process_vm_readv pins a page, for which the kernel first copies one that is shared since a fork. The file does not. */
static bool fetch_chunk(const struct copier *copier, uint64_t address, size_t size, bool has_forked_page) {
    if (has_forked_page && syscall(SYS_pread64, copier->memory_file, copier->room->chunk, size, address) == (long)size)
        return true;
    return fetch(copier, address, copier->room->chunk, size);
}

static enum scan_result copy_range(struct copier *copier, uint64_t start, uint64_t end, bool is_shared, bool has_forked_page) {
    for (size_t size; start < end; start += size) {
        size = MIN(end - start, CHUNK_BYTES);
        if (!fetch_chunk(copier, start, size, has_forked_page)) {
            if (!is_shared) return SCAN_UNREADABLE;
        } else if (!keep_pointers(copier->scan, start, copier->room->chunk, size / 8)) {
            return SCAN_NO_MEMORY;
        }
    }
    return SCAN_DONE;
}

/* Below its stack pointer, a thread's stack is stale. But a mapping can hold many stacks, or other data,
 * so it is taken for one stack only if the kernel or the C library made it so. */
static uint64_t first_in_use(const struct scan *scan, const struct scanned_mapping *mapping) {
    uint64_t start = mapping->first_page << 12, size = (mapping->end_page << 12) - start, first = UINT64_MAX;
    const struct scanned_thread *threads = scan->threads.items;
    for (const struct scanned_thread *thread = threads; thread < threads + scan->threads.count; thread++) {
        bool has_sp = thread->sp - start < size, has_tp = thread->tp - start < size;
        if (!has_sp && !has_tp) continue;
        if (!has_sp || !(mapping->is_stack || (mapping->is_guarded && has_tp && thread->tp > thread->sp))) return start;
        first = MIN(first, thread->sp & -8);
    }
    return first == UINT64_MAX ? start : first;
}

static bool was_written(uint64_t state, bool is_shared) {
    return state & (PAGE_PRESENT | PAGE_SWAPPED) && !(state & PAGE_GUARD) && (is_shared || !(state & PAGE_OF_FILE));
}

/* Moves on to the next page that is in use, or to the end. False if the kernel cannot tell. */
static bool skip_hole(const struct copier *copier, uint64_t *page, uint64_t end_page) {
    uint64_t page_bytes = getpagesize(), region[3] = {0};
    struct page_query query = {sizeof query, .start = *page * page_bytes, .end = end_page * page_bytes,
                               .regions = (uint64_t)region, .most_regions = 1, .most_pages = 1,
                               .any_of = IS_PRESENT_OR_SWAPPED, .returned = IS_PRESENT_OR_SWAPPED};
    long found = syscall(SYS_ioctl, copier->states_file, FIND_PAGES, &query);
    if (found >= 0) *page = found ? region[0] / page_bytes : end_page;
    return found >= 0;
}

/* Reading a page that was never touched would make the kernel map it. */
static enum scan_result copy_mapping(struct copier *copier, const struct scanned_mapping *mapping) {
    uint64_t page_bytes = getpagesize(), *states = copier->room->states;
    uint64_t first = first_in_use(copier->scan, mapping), end_page = (mapping->end_page << 12) / page_bytes;
    enum scan_result result = SCAN_DONE;
    uint64_t size = end_page * page_bytes - first;
    bool skips = size >= VAST_BYTES;
    for (uint64_t page = first / page_bytes, count; page < end_page && result == SCAN_DONE; page += count) {
        if (skips && !(skips = skip_hole(copier, &page, end_page)) && (copier->vast_bytes += size) > MOST_VAST_BYTES)
            return SCAN_TOO_VAST;
        count = MIN(end_page - page, STATES_AT_ONCE - page % STATES_AT_ONCE);
        if (page / STATES_AT_ONCE % copier->stripe_count != copier->stripe) continue;
        if (syscall(SYS_pread64, copier->states_file, states, 8 * count, 8 * page) != (long)(8 * count))
            for (size_t i = 0; i < count; i++) states[i] = PAGE_PRESENT;
        for (size_t from = 0, to; from < count && result == SCAN_DONE; from = to + 1) {
            uint64_t of_all = UINT64_MAX;
            for (to = from; to < count && was_written(states[to], mapping->is_shared); to++) of_all &= states[to];
            result = copy_range(copier, MAX((page + from) * page_bytes, first), (page + to) * page_bytes, mapping->is_shared,
                                !mapping->is_shared && !(of_all & PAGE_EXCLUSIVE));
        }
    }
    return result;
}

static bool has_live_block(const struct scan *scan) {
    const struct scanned_block *blocks = scan->blocks.items;
    for (size_t i = 0; i < scan->blocks.count; i++)
        if (blocks[i].state != FREED) return true;
    return false;
}

static enum scan_result copy_site_totals(struct copier *copier, uint64_t totals_address) {
    struct scan *scan = copier->scan;
    const struct site_totals *site_totals = (const void *)copier->room->chunk;
    uint32_t recording = 0;
    if (!fetch(copier, totals_address, copier->room->chunk, sizeof *site_totals)) return SCAN_UNREADABLE;
    /* Once the agent is quiet it misses frees, and a block that was freed would look lost. */
    if (site_totals->magic != SITE_TOTALS_MAGIC ||
        !fetch(copier, site_totals->recording, &recording, sizeof recording) || !recording)
        return SCAN_QUIET;
    scan->follows_python |= site_totals->end_ns != 0;
    scan->site_count = MIN(site_totals->site_count, MOST_SITES);
    return copy_table(copier, site_totals->table);
}

/* Its room is NULL if there is no memory for that. */
static struct copier copier_open(struct scan *scan, struct mapped_array *room) {
    char memory[32], states[32];
    snprintf(memory, sizeof memory, "task/%d/mem", scan->tid);
    snprintf(states, sizeof states, "task/%d/pagemap", scan->tid);
    return (struct copier){scan, scan_open(scan, memory), scan_open(scan, states),
                           .room = mapped_array_reserve(room, 1, sizeof(struct room))};
}

static void copier_close(struct copier *copier, struct mapped_array *room) {
    if (copier->memory_file >= 0) syscall(SYS_close, copier->memory_file);
    if (copier->states_file >= 0) syscall(SYS_close, copier->states_file);
    mapped_array_free(room);
}

static enum scan_result copy_blocks(struct scan *scan, uint64_t totals_address) {
    struct mapped_array room = {0};
    struct copier copier = copier_open(scan, &room);
    enum scan_result result = copier.room ? copy_site_totals(&copier, totals_address) : SCAN_NO_MEMORY;
    copier_close(&copier, &room);
    return result;
}

bool scan_has_blocks(struct scan *scan, uint64_t totals_address) {
    bool may_have = copy_blocks(scan, totals_address) != SCAN_DONE || has_live_block(scan);
    scan_discard_copy(scan);
    return may_have;
}

enum scan_result scan_copy_blocks(struct scan *scan, uint64_t totals_address) {
    enum scan_result result = scan_list_mappings(scan, &scan->mappings);
    if (result == SCAN_DONE) result = copy_blocks(scan, totals_address);
    if (result == SCAN_DONE) scan_list_kernel_roots(scan);
    return result;
}

enum scan_result scan_copy_stripe(struct scan *scan, size_t stripe, size_t stripe_count) {
    struct mapped_array room = {0};
    struct copier copier = copier_open(scan, &room);
    copier.stripe = stripe;
    copier.stripe_count = stripe_count;
    enum scan_result result = copier.room ? SCAN_DONE : SCAN_NO_MEMORY;
    for (size_t i = 0; i < scan->mappings.count && scan->blocks.count && result == SCAN_DONE; i++)
        result = copy_mapping(&copier, (const struct scanned_mapping *)scan->mappings.items + i);
    copier_close(&copier, &room);
    return result;
}

enum scan_result scan_copy(struct scan *scan, uint64_t totals_address) {
    enum scan_result result = scan_copy_blocks(scan, totals_address);
    return result == SCAN_DONE ? scan_copy_stripe(scan, 0, 1) : result;
}
