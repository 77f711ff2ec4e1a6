/* Open addressing with linear probing. The caller does the locking. */
#include "base/table.h"

static size_t home(const struct table *table, uint64_t a, uint64_t b) {
    uint64_t hash = (a * 0x9e3779b97f4a7c15 ^ b) * 0xd6e8feb86659fd93;
    return (hash ^ hash >> 32) & (table->capacity - 1);
}

static struct slot *probe(const struct table *table, uint64_t a, uint64_t b) {
    size_t at = home(table, a, b);
    while (table->slots[at].value && (table->slots[at].a != a || table->slots[at].b != b))
        at = (at + 1) & (table->capacity - 1);
    return &table->slots[at];
}

uint64_t table_get(const struct table *table, uint64_t a, uint64_t b) {
    return table->capacity ? probe(table, a, b)->value : 0;
}

static void grow(struct table *table) {
    struct table old = *table;
    table->capacity = old.capacity ? 2 * old.capacity : 16;
    table->slots = must(calloc(table->capacity, sizeof *table->slots));
    for (struct slot *slot = old.slots; old.slots && slot < old.slots + old.capacity; slot++)
        if (slot->value) *probe(table, slot->a, slot->b) = *slot;
    free(old.slots);
}

void table_put(struct table *table, uint64_t a, uint64_t b, uint64_t value) {
    if (4 * (table->count + 1) > 3 * table->capacity) grow(table);
    struct slot *slot = probe(table, a, b);
    table->count += !slot->value;
    *slot = (struct slot){a, b, value};
}

uint64_t table_remove(struct table *table, uint64_t a, uint64_t b) {
    if (!table->capacity) return 0;
    size_t mask = table->capacity - 1, hole = probe(table, a, b) - table->slots;
    uint64_t removed = table->slots[hole].value;
    if (!removed) return 0;
    for (size_t at = (hole + 1) & mask; table->slots[at].value; at = (at + 1) & mask) {
        size_t wanted = home(table, table->slots[at].a, table->slots[at].b);
        if (((at - wanted) & mask) >= ((at - hole) & mask)) {
            table->slots[hole] = table->slots[at];
            hole = at;
        }
    }
    table->slots[hole].value = 0;
    table->count--;
    return removed;
}

void table_clear(struct table *table, void (*release)(void *)) {
    if (release) FOR_EACH(void, value, table) release(value);
    free(table->slots);
    *table = (struct table){0};
}
