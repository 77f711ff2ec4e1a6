/* -allocations and -leaks inside the target. The hooks' fast paths take no lock and touch no shared memory. */
#pragma once

#include <errno.h>

#include "agent/agent.h"
#include "scan/site_totals.h"

#define HIDDEN __attribute__((visibility("hidden")))
#define SLOW __attribute__((noinline))
#define CALLER __builtin_return_address(0)
#define FILTER_SLOTS (1u << 20)
#define ARENA_BYTES (1u << 20) /* pymalloc's */

enum { KIND_SITE_TOTALS = KINDS_HEAP, KIND_SITES, KIND_TABLE, KIND_LOST, KIND_SURVEY, KIND_SPAN_LOG };

/* These change only at the start of a recording. */
extern HIDDEN struct heap_settings {
    uint64_t detour[2]; /* by allocator: all ones if no allocation may take the fast path */
    uint8_t *filter;    /* by the hash of an address, how many live blocks have it */
    bool is_exact[2], finds_leaks, scans_before_sigterm, logs_for_spans;
    uint32_t step_bytes;
    const struct library *other_malloc; /* NULL for glibc's */
} heap;

/* Tells Python's hook whether the block that it sampled came from malloc. */
struct heap_watch {
    uint32_t until;
    uint64_t start, size;
};

/* The bytes that a thread takes from one allocator are cut into steps, and one byte of each is picked at random.
 * So every byte has the same chance, whatever the pattern, and a long run is measured almost exactly. */
extern HIDDEN PER_THREAD struct heap_thread {
    uint32_t until[2]; /* by allocator: the next picked byte, counting from 1 */
    uint32_t rest[2];  /* the bytes of its step that follow it */
    struct heap_watch *watch;
    uint32_t recording;
    bool in_site_totals, is_watched, in_hooked_pool;
} heap_thread;

/* True for an allocation that needs no more attention. */
static inline bool heap_passes(enum allocator allocator, size_t size) {
    uint32_t until = heap_thread.until[allocator];
    if (UNLIKELY((size | heap.detour[allocator]) >= until)) return false;
    heap_thread.until[allocator] = until - size;
    return true;
}

/* Blocks that are neighbours have slots that are, so the filter takes little of the cache. */
static inline uint8_t *heap_slot(uint64_t address) { return &heap.filter[(address >> 7 ^ address >> 27) % FILTER_SLOTS]; }

/* False for nearly every block that was not sampled. */
static inline bool heap_may_know(const void *block) { return __atomic_load_n(heap_slot((uint64_t)block), __ATOMIC_RELAXED); }

static inline bool heap_is_in(const struct library *library, const void *address) {
    return library && (uint64_t)address - library->start < library->end - library->start;
}

/* sampling.c. These may be called outside agent_enter. */

/* The hooks outlast a recording, and the next one may be for other instruments. */
bool heap_is_on(void);

struct heap_sample {
    uint32_t recording; /* 0 if the allocation is not to be recorded */
    uint32_t samples, stack;
    size_t size;
};

/* The first two fields of a sample. It comes back in a register: copying a sample that was just written stalls. */
struct heap_pick {
    uint32_t recording, samples;
};

struct heap_pick heap_pick(enum allocator allocator, size_t size);

static inline struct heap_sample heap_draw(enum allocator allocator, size_t size) {
    struct heap_pick pick = heap_pick(allocator, size);
    return (struct heap_sample){.recording = pick.recording, .samples = pick.samples, .size = size};
}

/* Inline, as each frame of the agent has to be unwound too. */
static inline __attribute__((always_inline)) void heap_trace(struct heap_sample *sample) {
    if (!sample->recording) return;
    if (!agent_enter()) {
        sample->recording = 0;
        return;
    }
    agent_check();
    if (heap.finds_leaks && !heap_thread.is_watched) {
        heap_thread.is_watched = true;
        agent_watch_thread();
    }
    sample->stack = stack_here();
    agent_leave();
}

/* site_totals.c. Those down to site_totals_enter may be called outside agent_enter. */
void site_totals_add(const struct heap_sample *sample, enum allocator allocator, const void *address);
/* Counts a block as freed. Call it before the allocator can give the address out again. `hidden` is 0 in the
 * answer for a block that is not known. */
struct block site_totals_take(const void *address, enum allocator allocator);
/* After a realloc that failed. */
void site_totals_put_back(struct block block, uint32_t recording);
/* The same as site_totals_take, but a small block is held back. Then `*due` is an older one to free now, or nothing. */
bool site_totals_hold_back(const void *address, struct block *taken, struct block *due);
bool site_totals_enter(bool *was_inside);
void site_totals_leave(bool was_inside);
/* These need site_totals_enter. A mapping has no slot in the table. */
bool site_totals_count(struct block *block, uint32_t stack);
void site_totals_release(const struct block *block, bool is_whole);
bool site_totals_start(void);
extern HIDDEN struct site_totals *site_totals;

/* blocks.c, the table of live blocks. It needs site_totals_enter. */
void blocks_start(void);
bool blocks_make_room(void);
struct block *blocks_find(uint64_t address);
void blocks_add(const struct block *block);
void blocks_remove(struct block *slot);

/* span_log.c. The second needs site_totals_enter, and that this thread's last stack was the block's. */
void span_log_start(void);
void span_log_add(const struct block *block, uint32_t stack, uint64_t bytes);

/* malloc.c, mappings.c and python.c */
void heap_hook_malloc(void);
void heap_hook_mappings(void);
void heap_python_ready(void);
void heap_python_loaded(const struct library *library);
void heap_python_unloaded(const struct library *library);
void heap_python_start(void);
bool heap_python_is_ending(void);
bool heap_is_python_arena(const void *caller, int flags);

/* pools.c. The owner of an anonymous mapping, by who asks for it. It may be called outside agent_enter. */
uint64_t heap_owner_of_mapping(const void *caller, size_t size, int protection, int flags);

/* arrow.c */
void heap_hook_arrow(void);

/* last_survey.c. It needs site_totals_enter. */
void heap_survey_at_end(void);

/* wiping.c, for -leaks */
void heap_wipe(void *block, size_t size);
void heap_wipe_stack(void);
void heap_wipe_ended_thread(void);

/* sigterm.c, for -leaks */
void heap_hook_sigterm(void);

/* exit_scan.c */
void heap_scan_at_exit(bool ran_handlers);
