/* Finds the asynchronous span that owns what a thread or a task is running. Pure, but for the reader that it is given.
 *
 * The extension pyprof._spans keeps the innermost such span in a context variable. Python copies contexts to new
 * tasks and to executors' threads, and greenlets have one each, so nothing is hooked. A context is an immutable hash
 * trie (CPython's Python/hamt.c). The extension describes it in a guide, which it checks against itself first. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define OWNER_GUIDE_SYMBOL "pyprof_owner_guide_1"

struct owner_guide {
    uint64_t variable; /* written last; 0 until the process makes an asynchronous span */
    uint64_t bitmap_node_type, owner_type;
    uint32_t hash;          /* the variable's, as the trie folds it */
    uint32_t header_bytes;  /* of any object, which end with its type */
    uint32_t state_context; /* the offset of the running context in a thread state */
    uint32_t unused;
};

/* Gives 0 for what cannot be read. */
typedef uint64_t word_reader(void *source, uint64_t address);

/* The span's serial number, or 0. */
static inline uint32_t owner_in_context(const struct owner_guide *guide, uint64_t context, word_reader *word_at,
                                        void *source) {
    uint64_t fields = guide->header_bytes, type = fields - 8;
    uint64_t trie = context ? word_at(source, context + fields + 8) : 0;
    uint64_t node = trie ? word_at(source, trie + fields) : 0;
    for (unsigned shift = 0; node && shift < 32; shift += 5) {
        uint32_t index = guide->hash >> shift & 31;
        if (word_at(source, node + type) != guide->bitmap_node_type) { /* an array of 32 nodes */
            node = word_at(source, node + fields + 8 * index);
            continue;
        }
        uint32_t bitmap = (uint32_t)word_at(source, node + fields + 8), bit = 1u << index;
        if (!(bitmap & bit)) return 0;
        uint64_t entry = node + fields + 16 + 16 * (uint64_t)__builtin_popcount(bitmap & (bit - 1));
        uint64_t key = word_at(source, entry), value = word_at(source, entry + 8);
        if (!key) node = value;
        else if (key != guide->variable || word_at(source, value + type) != guide->owner_type) return 0;
        else return (uint32_t)word_at(source, value + fields);
    }
    return 0;
}
