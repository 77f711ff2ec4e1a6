/* Keeps the totals of each allocation site in shared memory. Any thread, under one lock, which is never held
 * while a stack is walked or an allocator runs. A fork's child starts with no totals. */
#include "agent/heap/heap.h"
#include "base/table.h"

#define FIRST_SITES 256
#define TICK_SHIFT 14 /* a block's age is right for 19 hours, and then begins again */
#define SHORT_LIVED_NS (100 * MS)
#define HELD_BACK 256
#define LARGEST_HELD_BACK 4096

struct site_totals *site_totals;

static struct state {
    struct lock lock;
    struct table numbers;   /* of sites, plus one */
    struct site *sites[16]; /* each twice the size of the last */
    uint64_t held_back[HELD_BACK];
    size_t frees;
} state;
BRIEF_LOCK(state, state.lock);

bool site_totals_start(void) {
    if (agent.beginning != BEGAN_BY_FORK) table_clear(&state.numbers, NULL);
    memset(&state, 0, sizeof state);
    blocks_start();
    span_log_start();
    if (!(site_totals = piece_open(KIND_SITE_TOTALS, sizeof *site_totals))) return false;
    site_totals->step_bytes = heap.step_bytes;
    site_totals->recording = (uint64_t)&agent.recording;
    site_totals->magic = SITE_TOTALS_MAGIC;
    return true;
}

/* Python that the agent itself calls can free the program's blocks, so being inside is no reason to refuse. */
inline __attribute__((always_inline)) bool site_totals_enter(bool *was_inside) {
    *was_inside = agent_thread.inside;
    if (heap_thread.in_site_totals || !(*was_inside ? agent_live() : agent_enter())) return false;
    if ((!heap_thread.recording || heap_thread.recording != agent.recording) && !heap_is_on()) {
        if (!*was_inside) agent_leave();
        return false;
    }
    heap_thread.in_site_totals = true;
    atomic_signal_fence(memory_order_seq_cst);
    lock_take(&state.lock);
    return true;
}

inline __attribute__((always_inline)) void site_totals_leave(bool was_inside) {
    lock_release(&state.lock);
    atomic_signal_fence(memory_order_seq_cst);
    heap_thread.in_site_totals = false;
    if (!was_inside) agent_leave();
}

static unsigned piece_of(uint32_t number) { return 31 - __builtin_clz(number / FIRST_SITES + 1); }

static struct site *site_numbered(uint32_t number) {
    unsigned piece = piece_of(number);
    return &state.sites[piece][number + FIRST_SITES - (FIRST_SITES << piece)];
}

static bool find_site(struct block *block, uint32_t stack) {
    uint64_t kind = block->allocator << 1 | !!block->samples, known = table_get(&state.numbers, stack, kind);
    uint32_t number = block->site = known ? known - 1 : site_totals->site_count;
    if (known) return true;
    if (number >= MOST_SITES) return false;
    struct site **piece = &state.sites[piece_of(number)];
    if (!*piece && !(*piece = piece_open(KIND_SITES, sizeof **piece * FIRST_SITES << piece_of(number)))) return false;
    *site_numbered(number) = (struct site){.stack = stack, block->allocator, !!block->samples};
    table_put(&state.numbers, stack, kind, number + 1);
    __atomic_store_n(&site_totals->site_count, number + 1, __ATOMIC_RELEASE);
    return true;
}

static struct amount weight_of(const struct block *block) {
    if (!block->samples) return (struct amount){block->size, BLOCK_UNITS};
    uint64_t bytes = (uint64_t)block->samples * heap.step_bytes, size = block->size;
    return (struct amount){bytes, (bytes * BLOCK_UNITS + size / 2) / size};
}

/* Ages need no more than the kernel's last tick, which is several times cheaper to read. */
static uint32_t now_in_ticks(void) { return clock_ns(CLOCK_MONOTONIC_COARSE) >> TICK_SHIFT; }

static void add(struct amount *total, struct amount more) { total->bytes += more.bytes, total->blocks += more.blocks; }

static inline void change_held(struct site *site, struct amount change) {
    if (site->peaks != site_totals->peaks) {
        site->at_peak = site->held;
        __atomic_store_n(&site->peaks, site_totals->peaks, __ATOMIC_RELEASE);
    }
    add(&site->held, change);
    uint64_t held = site_totals->held_bytes += change.bytes;
    if (held > site_totals->highest_bytes) site_totals->highest_bytes = held;
    if (held > site_totals->peak_bytes)
        site_totals->peak_bytes = held, site_totals->peak_ns = now_ns(), site_totals->peaks++;
}

bool site_totals_count(struct block *block, uint32_t stack) {
    if (!find_site(block, stack)) return site_totals->missed_blocks++, false;
    struct site *site = site_numbered(block->site);
    struct amount weight = weight_of(block);
    block->born = now_in_ticks();
    add(&site->allocated, weight);
    site_totals->allocated_bytes += weight.bytes;
    change_held(site, weight);
    if (heap.logs_for_spans && process_makes_spans) span_log_add(block, stack, weight.bytes);
    return true;
}

/* On its way out Python frees nearly everything. What the program held at its end is what it held before that. */
static void note_end(void) {
    for (uint32_t number = 0; number < site_totals->site_count; number++)
        site_numbered(number)->at_end = site_numbered(number)->held;
    __atomic_store_n(&site_totals->end_ns, now_ns(), __ATOMIC_RELEASE);
    heap_survey_at_end();
}

void site_totals_release(const struct block *block, bool is_whole) {
    struct site *site = site_numbered(block->site);
    struct amount weight = weight_of(block);
    if (!is_whole) weight.blocks = 0;
    if (!site_totals->end_ns && heap_python_is_ending()) note_end();
    bool is_young = now_in_ticks() - block->born < SHORT_LIVED_NS >> TICK_SHIFT;
    if (is_young && !site_totals->end_ns) add(&site->short_lived, weight);
    change_held(site, (struct amount){-weight.bytes, -weight.blocks});
}

static inline struct block take(struct block *slot) {
    struct block block = *slot;
    if (block.allocator != BY_NOBODY) site_totals_release(&block, true);
    blocks_remove(slot);
    return block;
}

void site_totals_add(const struct heap_sample *sample, enum allocator allocator, const void *address) {
    bool was_inside;
    if (!sample->recording || !address || !site_totals_enter(&was_inside)) return;
    if (sample->recording == agent.recording) {
        struct block block = {~(uint64_t)address, sample->size, allocator, sample->samples, 0, 0};
        struct block *freed_unseen = heap_may_know(address) ? blocks_find((uint64_t)address) : NULL;
        if (freed_unseen) take(freed_unseen);
        if (!blocks_make_room()) site_totals->missed_blocks++;
        else if (site_totals_count(&block, sample->stack)) blocks_add(&block);
    }
    site_totals_leave(was_inside);
}

struct block site_totals_take(const void *address, enum allocator allocator) {
    struct block taken = {0};
    bool was_inside;
    if (!heap_may_know(address) || !site_totals_enter(&was_inside)) return taken;
    struct block *slot = blocks_find((uint64_t)address);
    if (slot && (slot->allocator == BY_PYTHON) == (allocator == BY_PYTHON)) taken = take(slot);
    site_totals_leave(was_inside);
    return taken;
}

void site_totals_put_back(struct block block, uint32_t recording) {
    bool was_inside;
    if (!block.hidden || block.allocator == BY_NOBODY || !site_totals_enter(&was_inside)) return;
    if (recording == agent.recording && blocks_make_room()) {
        change_held(site_numbered(block.site), weight_of(&block));
        blocks_add(&block);
    }
    site_totals_leave(was_inside);
}

bool site_totals_hold_back(const void *address, struct block *taken, struct block *due) {
    bool was_inside;
    *taken = *due = (struct block){0};
    if (!site_totals_enter(&was_inside)) return false;
    struct block *slot = blocks_find((uint64_t)address);
    bool holds = slot && slot->allocator == BY_MALLOC && slot->size <= LARGEST_HELD_BACK;
    if (holds) {
        site_totals_release(slot, true);
        slot->allocator = BY_NOBODY;
        uint64_t *turn = &state.held_back[state.frees++ % HELD_BACK], oldest = *turn;
        *turn = slot->hidden;
        if (oldest && (slot = blocks_find(~oldest)) && slot->allocator == BY_NOBODY) *due = take(slot);
    } else if (slot && slot->allocator != BY_PYTHON) {
        *taken = take(slot);
    }
    site_totals_leave(was_inside);
    return holds;
}
