/* The table of live blocks: open addressing, with no marks left by removals. Under the site totals' lock. */
#include "agent/heap/heap.h"

#define FIRST_BITS 12 /* the blocks that -leaks holds back then seldom collide */
#define MOST_BITS 31

static struct live {
    struct block *slots;
    size_t count, mask;
    unsigned bits;
} live;

void blocks_start(void) { live = (struct live){0}; }

static size_t home(uint64_t hidden, unsigned bits) { return hidden * 0x9e3779b97f4a7c15 >> (64 - bits); }

static void write_slot(struct block *slot, const struct block *block) {
    slot->hidden = 0;
    atomic_signal_fence(memory_order_seq_cst);
    memcpy(&slot->hidden + 1, &block->hidden + 1, sizeof(uint64_t)); /* the bit fields */
    slot->site = block->site;
    atomic_signal_fence(memory_order_seq_cst); /* one wide load of the two would wait for both stores */
    slot->born = block->born;
    atomic_signal_fence(memory_order_seq_cst);
    slot->hidden = block->hidden;
}

static inline void insert(struct live *table, const struct block *block) {
    size_t at = home(block->hidden, table->bits);
    while (table->slots[at].hidden) at = (at + 1) & table->mask;
    write_slot(&table->slots[at], block);
    table->count++;
}

bool blocks_make_room(void) {
    if (4 * live.count < 3 * live.mask) return true;
    unsigned bits = live.bits ? live.bits + 1 : FIRST_BITS;
    struct live old = live, larger = {NULL, 0, (1ull << bits) - 1, bits};
    if (bits > MOST_BITS || !(larger.slots = piece_open(KIND_TABLE, sizeof(struct block) << bits))) return false;
    for (size_t at = 0; old.slots && at <= old.mask; at++)
        if (old.slots[at].hidden) insert(&larger, &old.slots[at]);
    live = larger;
    atomic_signal_fence(memory_order_seq_cst);
    site_totals->table = (uint64_t)live.slots + bits;
    if (old.slots) piece_clear(old.slots, sizeof(struct block) << old.bits);
    return true;
}

struct block *blocks_find(uint64_t address) {
    if (!live.slots) return NULL;
    for (size_t at = home(~address, live.bits); live.slots[at].hidden; at = (at + 1) & live.mask)
        if (live.slots[at].hidden == ~address) return &live.slots[at];
    return NULL;
}

/* A count that has reached its limit stays there. */
static void count_in_filter(uint64_t hidden, int change) {
    uint8_t *slot = heap_slot(~hidden);
    if (*slot < UINT8_MAX) __atomic_store_n(slot, *slot + change, __ATOMIC_RELAXED);
}

void blocks_add(const struct block *block) {
    insert(&live, block);
    count_in_filter(block->hidden, 1);
}

void blocks_remove(struct block *slot) {
    count_in_filter(slot->hidden, -1);
    size_t gap = slot - live.slots;
    for (size_t at = (gap + 1) & live.mask; live.slots[at].hidden; at = (at + 1) & live.mask) {
        if (((at - home(live.slots[at].hidden, live.bits)) & live.mask) < ((at - gap) & live.mask)) continue;
        write_slot(&live.slots[gap], &live.slots[at]);
        gap = at;
    }
    live.slots[gap].hidden = 0;
    live.count--;
}
