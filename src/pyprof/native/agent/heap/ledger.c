/* Keeps the totals of each site, in place in shared memory. Any thread, under one lock, which is never held
 * while a stack is walked or an allocator runs. A fork's child starts with an empty ledger. */
#include "agent/heap/heap.h"
#include "base/table.h"

#define FIRST_SITES 256
#define TICK_SHIFT 14 /* a block's age is right for 19 hours, and then begins again */
#define SHORT_LIVED_NS (100 * MS)
#define HELD_BACK 256
#define LARGEST_HELD_BACK 4096

struct ledger *ledger;

static struct books {
    struct lock lock;
    struct table numbers;   /* of sites, plus one */
    struct site *sites[16]; /* each twice the size of the last */
    uint64_t held_back[HELD_BACK];
    size_t frees;
} books;
BRIEF_LOCK(books, books.lock);

bool ledger_start(void) {
    if (agent.beginning != BEGAN_BY_FORK) table_clear(&books.numbers, NULL);
    memset(&books, 0, sizeof books);
    blocks_start();
    if (!(ledger = piece_open(KIND_LEDGER, sizeof *ledger))) return false;
    ledger->step_bytes = heap.step_bytes;
    ledger->recording = (uint64_t)&agent.recording;
    ledger->magic = LEDGER_MAGIC;
    return true;
}

/* Python that the agent itself calls can free the program's blocks, so being inside is no reason to refuse. */
bool ledger_enter(bool *was_inside) {
    *was_inside = agent_thread.inside;
    if (heap_thread.in_ledger || !(*was_inside ? agent_live() : agent_enter())) return false;
    if (!heap_is_on()) {
        if (!*was_inside) agent_leave();
        return false;
    }
    heap_thread.in_ledger = true;
    atomic_signal_fence(memory_order_seq_cst);
    lock_take(&books.lock);
    return true;
}

void ledger_leave(bool was_inside) {
    lock_release(&books.lock);
    atomic_signal_fence(memory_order_seq_cst);
    heap_thread.in_ledger = false;
    if (!was_inside) agent_leave();
}

static unsigned piece_of(uint32_t number) { return 31 - __builtin_clz(number / FIRST_SITES + 1); }

static struct site *site_numbered(uint32_t number) {
    unsigned piece = piece_of(number);
    return &books.sites[piece][number + FIRST_SITES - (FIRST_SITES << piece)];
}

static bool find_site(struct block *block, uint32_t stack) {
    uint64_t kind = block->allocator << 1 | !!block->samples, known = table_get(&books.numbers, stack, kind);
    uint32_t number = block->site = known ? known - 1 : ledger->site_count;
    if (known) return true;
    if (number >= MOST_SITES) return false;
    struct site **piece = &books.sites[piece_of(number)];
    if (!*piece && !(*piece = piece_open(KIND_SITES, sizeof **piece * FIRST_SITES << piece_of(number)))) return false;
    *site_numbered(number) = (struct site){.stack = stack, block->allocator, !!block->samples};
    table_put(&books.numbers, stack, kind, number + 1);
    __atomic_store_n(&ledger->site_count, number + 1, __ATOMIC_RELEASE);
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

static void change_held(struct site *site, struct amount change) {
    if (site->peaks != ledger->peaks) {
        site->at_peak = site->held;
        __atomic_store_n(&site->peaks, ledger->peaks, __ATOMIC_RELEASE);
    }
    add(&site->held, change);
    uint64_t held = ledger->held_bytes += change.bytes;
    if (held > ledger->highest_bytes) ledger->highest_bytes = held;
    if (held > ledger->peak_bytes) ledger->peak_bytes = held, ledger->peak_ns = now_ns(), ledger->peaks++;
}

bool ledger_count(struct block *block, uint32_t stack) {
    if (!find_site(block, stack)) return ledger->missed_blocks++, false;
    struct site *site = site_numbered(block->site);
    struct amount weight = weight_of(block);
    block->born = now_in_ticks();
    add(&site->allocated, weight);
    ledger->allocated_bytes += weight.bytes;
    change_held(site, weight);
    return true;
}

/* On its way out Python frees nearly everything. What the program held at its end is what it held before that. */
static void note_end(void) {
    for (uint32_t number = 0; number < ledger->site_count; number++)
        site_numbered(number)->at_end = site_numbered(number)->held;
    __atomic_store_n(&ledger->end_ns, now_ns(), __ATOMIC_RELEASE);
}

void ledger_release(const struct block *block, bool is_whole) {
    struct site *site = site_numbered(block->site);
    struct amount weight = weight_of(block);
    if (!is_whole) weight.blocks = 0;
    if (!ledger->end_ns && heap_python_is_ending()) note_end();
    bool is_young = now_in_ticks() - block->born < SHORT_LIVED_NS >> TICK_SHIFT;
    if (is_young && !ledger->end_ns) add(&site->short_lived, weight);
    change_held(site, (struct amount){-weight.bytes, -weight.blocks});
}

static struct block take(struct block *slot) {
    struct block block = *slot;
    blocks_remove(slot);
    if (block.allocator != BY_NOBODY) ledger_release(&block, true);
    return block;
}

void ledger_add(const struct heap_sample *sample, enum allocator allocator, const void *address) {
    bool was_inside;
    if (!sample->recording || !address || !ledger_enter(&was_inside)) return;
    if (sample->recording == agent.recording) {
        struct block block = {~(uint64_t)address, sample->size, allocator, sample->samples, 0, 0};
        struct block *freed_unseen = blocks_find((uint64_t)address);
        if (freed_unseen) take(freed_unseen);
        if (!blocks_make_room()) ledger->missed_blocks++;
        else if (ledger_count(&block, sample->stack)) blocks_add(block);
    }
    ledger_leave(was_inside);
}

struct block ledger_take(const void *address, enum allocator allocator) {
    struct block taken = {0};
    bool was_inside;
    if (!heap_may_know(address) || !ledger_enter(&was_inside)) return taken;
    struct block *slot = blocks_find((uint64_t)address);
    if (slot && (slot->allocator == BY_PYTHON) == (allocator == BY_PYTHON)) taken = take(slot);
    ledger_leave(was_inside);
    return taken;
}

void ledger_put_back(struct block block, uint32_t recording) {
    bool was_inside;
    if (!block.hidden || block.allocator == BY_NOBODY || !ledger_enter(&was_inside)) return;
    if (recording == agent.recording && blocks_make_room()) {
        change_held(site_numbered(block.site), weight_of(&block));
        blocks_add(block);
    }
    ledger_leave(was_inside);
}

bool ledger_hold_back(const void *address, struct block *taken, struct block *due) {
    bool was_inside;
    *taken = *due = (struct block){0};
    if (!ledger_enter(&was_inside)) return false;
    struct block *slot = blocks_find((uint64_t)address);
    bool holds = slot && slot->allocator == BY_MALLOC && slot->size <= LARGEST_HELD_BACK;
    if (holds) {
        ledger_release(slot, true);
        slot->allocator = BY_NOBODY;
        uint64_t *turn = &books.held_back[books.frees++ % HELD_BACK], oldest = *turn;
        *turn = slot->hidden;
        if (oldest && (slot = blocks_find(~oldest)) && slot->allocator == BY_NOBODY) *due = take(slot);
    } else if (slot && slot->allocator != BY_PYTHON) {
        *taken = take(slot);
    }
    ledger_leave(was_inside);
    return holds;
}
