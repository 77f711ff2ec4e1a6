/* A hash table from two words to one word that is never zero. It does no locking. All zero is empty. */
#pragma once

#include "base/base.h"

struct slot {
    uint64_t a, b, value;
};

struct table {
    struct slot *slots;
    size_t count, capacity;
};

uint64_t table_get(const struct table *table, uint64_t a, uint64_t b);
void table_put(struct table *table, uint64_t a, uint64_t b, uint64_t value);
/* Returns the value that was there, or zero. */
uint64_t table_remove(struct table *table, uint64_t a, uint64_t b);
/* Empties it and frees its memory. `release`, if given, is called on each value. */
void table_clear(struct table *table, void (*release)(void *));

static inline void *table_find(const struct table *table, uint64_t a, uint64_t b) {
    return (void *)table_get(table, a, b);
}

static inline void table_keep(struct table *table, uint64_t a, uint64_t b, void *pointer) {
    table_put(table, a, b, (uint64_t)pointer);
}

/* The loop's body may remove the entry that it is given; another may then be passed over. */
#define FOR_EACH(type, name, table)                           \
    for (size_t at_ = 0; at_ < (table)->capacity; at_++)      \
        for (type *name = (type *)(table)->slots[at_].value; name; name = NULL)
