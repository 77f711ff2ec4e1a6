/* Hooks on mmap. Any thread, also from inside an allocator that holds its own locks: nothing here calls one.
 * Anonymous mappings are few, and can be unmapped in part, so each is recorded, in a sorted list under the site
 * totals' lock. Those that an allocator makes for itself are listed as its pool, and charged to no line. A fork's
 * child starts with an empty list. */
#include <stdarg.h>
#include <sys/mman.h>
#include <unistd.h>

#include "agent/heap/heap.h"


typedef void *map_function(void *, size_t, int, int, int, off_t);

static void *real_mmap, *real_mmap64, *real_munmap, *real_mremap;
static struct mapping_list mappings;

static uint64_t start_of(const struct owned_mapping *mapping) { return ~mapping->block.hidden; }
static uint64_t end_of(const struct owned_mapping *mapping) { return start_of(mapping) + mapping->block.size; }
static size_t in_pages(size_t size) { return (size + getpagesize() - 1) & -(size_t)getpagesize(); }

static struct owned_mapping *mapping_at(size_t index) {
    return &mappings.items[index < mappings.gap_at ? index : index + mappings.capacity - mappings.count];
}

/* Before and after a change, for the recorder, which reads the list without the lock. */
static void mark_change(void) { __atomic_add_fetch(&mappings.changes, 1, __ATOMIC_SEQ_CST); }

static void move_gap(size_t to) {
    struct owned_mapping *items = mappings.items;
    size_t width = mappings.capacity - mappings.count, from = mappings.gap_at;
    if (to < from) memmove(items + to + width, items + to, (from - to) * sizeof *items);
    if (to > from) memmove(items + from, items + from + width, (to - from) * sizeof *items);
    mappings.gap_at = to;
}

/* The kernel gives out addresses downwards, so the list runs that way too. */
static size_t first_below(uint64_t address) {
    size_t low = 0;
    for (size_t high = mappings.count; low < high;) {
        size_t middle = (low + high) / 2;
        if (start_of(mapping_at(middle)) < address) high = middle;
        else low = middle + 1;
    }
    return low;
}

static void insert(struct owned_mapping mapping) {
    size_t at = first_below(start_of(&mapping));
    mark_change();
    if (mappings.count == mappings.capacity) mappings.gap_at = mappings.count;
    RESERVE(&mappings, mappings.count + 1);
    move_gap(at);
    mappings.items[mappings.gap_at++] = mapping;
    mappings.count++;
    mark_change();
}

static void remove_at(size_t at) {
    mark_change();
    move_gap(at);
    mappings.count--;
    mark_change();
}

/* What remains at either side stays. Of two halves only the first counts as a block. Returns whose the range was. */
static uint64_t cut_out(uint64_t start, uint64_t end) {
    uint64_t owner = OWNER_NONE;
    for (size_t at; (at = first_below(end)) < mappings.count && end_of(mapping_at(at)) > start;) {
        struct owned_mapping whole = *mapping_at(at), before = whole, after = whole;
        struct block cut = whole.block;
        before.block.size = start - MIN(start_of(&whole), start);
        after.block.size = MAX(end_of(&whole), end) - end;
        after.block.hidden = ~end;
        if (before.block.size) after.block.allocator = BY_NOBODY;
        cut.size -= before.block.size + after.block.size;
        if ((owner = whole.owner) == OWNER_PROGRAM)
            site_totals_release(&cut, cut.size == whole.block.size && cut.allocator == BY_MMAP);
        remove_at(at);
        if (before.block.size) insert(before);
        if (after.block.size) insert(after);
    }
    return owner;
}

/* A collector maps memory while it holds other threads still, wherever they were. */
static bool may_note(void) {
    struct site_totals *current = site_totals;
    if (!current || !heap_is_on() || heap_thread.in_site_totals) return false;
    if (!locks_are_stuck()) return true;
    __atomic_add_fetch(&current->missed_mappings, 1, __ATOMIC_RELAXED);
    return false;
}

static uint64_t forget(const void *address, size_t size) {
    bool was_inside;
    uint64_t start = (uint64_t)address, end = start + in_pages(size);
    if (!mappings.count || start % getpagesize() || end <= start || !may_note() || !site_totals_enter(&was_inside))
        return OWNER_NONE;
    uint64_t owner = cut_out(start, end);
    site_totals_leave(was_inside);
    return owner;
}

static void record(const void *address, size_t size, uint64_t owner) {
    bool is_pool = owner != OWNER_PROGRAM, was_inside;
    struct heap_sample sample = {.recording = (is_pool || !agent_thread.inside) && may_note() ? agent.recording : 0};
    struct owned_mapping mapping = {{.hidden = ~(uint64_t)address, .size = in_pages(size), .allocator = BY_MMAP}, owner};
    if (!is_pool) heap_trace(&sample);
    if (!sample.recording || !site_totals_enter(&was_inside)) return;
    cut_out(start_of(&mapping), end_of(&mapping));
    if (sample.recording == agent.recording && (is_pool || site_totals_count(&mapping.block, sample.stack))) insert(mapping);
    site_totals_leave(was_inside);
}

static void *after_mmap(void *address, size_t size, int protection, int flags, const void *caller) {
    if (address == MAP_FAILED || !agent_live()) return address;
    uint64_t owner = flags & MAP_ANONYMOUS && may_note() ? heap_owner_of_mapping(caller, size, protection, flags) : OWNER_NONE;
    if (owner != OWNER_NONE) record(address, size, owner);
    else if (flags & MAP_FIXED) forget(address, size);
    return address;
}

PASSES_ON static void *on_mmap(void *hint, size_t size, int protection, int flags, int file, off_t offset) {
    return after_mmap(((map_function *)real_mmap)(hint, size, protection, flags, file, offset), size, protection, flags, CALLER);
}

PASSES_ON static void *on_mmap64(void *hint, size_t size, int protection, int flags, int file, off_t offset) {
    return after_mmap(((map_function *)real_mmap64)(hint, size, protection, flags, file, offset), size, protection, flags, CALLER);
}

/* On its way out Python frees its ints, and unmaps the arenas that are then empty. The scan that follows needs them. */
static bool is_arena_to_scan(size_t size, const void *caller) {
    return size == ARENA_BYTES && heap.finds_leaks && heap_is_on() && heap_is_python_arena(caller, MAP_PRIVATE) &&
           heap_python_is_ending();
}

PASSES_ON static int on_munmap(void *address, size_t size) {
    if (forget(address, size) != OWNER_PROGRAM && is_arena_to_scan(size, CALLER)) return 0;
    return ((int (*)(void *, size_t))real_munmap)(address, size);
}

PASSES_ON static void *on_mremap(void *address, size_t old_size, size_t size, int flags, ...) {
    va_list more;
    va_start(more, flags);
    void *wanted = va_arg(more, void *);
    va_end(more);
    uint64_t owner = forget(address, old_size);
    void *moved = ((void *(*)(void *, size_t, size_t, int, ...))real_mremap)(address, old_size, size, flags, wanted);
    if (owner != OWNER_NONE) record(moved == MAP_FAILED ? address : moved, moved == MAP_FAILED ? old_size : size, owner);
    else if (moved != MAP_FAILED && flags & MREMAP_FIXED) forget(moved, size);
    return moved;
}

void heap_hook_mappings(void) {
    static const struct hook hooks[] = {
        {"munmap", on_munmap, &real_munmap, HOOK_PUBLISH},
        {"mremap", on_mremap, &real_mremap, HOOK_PUBLISH},
        {"mmap", on_mmap, &real_mmap, HOOK_PUBLISH},
        {"mmap64", on_mmap64, &real_mmap64, HOOK_PUBLISH},
    };
    if (agent.beginning != BEGAN_BY_FORK) free(mappings.items);
    memset(&mappings, 0, sizeof mappings);
    site_totals->mappings = (uint64_t)&mappings;
    hooks_bind(hooks, COUNT_OF(hooks));
}
