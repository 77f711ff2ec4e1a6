/* Recognises a native stack that has been unwound before. One walker owns a `struct trails`. */
#pragma once

#include "walk/unwind.h"

#define TRAIL_SETS 64
#define TRAIL_WAYS 16 /* many stacks reach an allocator from one caller, at one depth */

/* Every word that decided how a stack unwound. While they are the same, so are its frames. Addresses and values are
 * inverted, so that the leak scan takes none for a pointer. */
struct trail {
    uint64_t hash; /* stands for the frames, and for where on the stack they are */
    uint64_t stack_pointer, stack_size;
    uint64_t frame_pointer; /* 0 if the innermost frames do not depend on it */
    uint32_t count;
    bool runs_python;
    struct trail_word {
        uint64_t offset, value;
    } words[];
};

struct trails {
    struct trail *sets[TRAIL_SETS][TRAIL_WAYS];
    struct trail *draft;
    uint64_t misses;
};

/* Where a walk begins. `caller` only spreads trails over the sets. */
struct trailhead {
    const struct registers *registers;
    const struct window *stack;
    const void *caller;
};

const struct trail *trail_find(const struct trails *trails, const struct trailhead *head);
/* After `unwind` has given UNWOUND_WHOLE. NULL if no trail is kept, this time or for such a stack. */
const struct trail *trail_keep(struct trails *trails, const struct trailhead *head, const struct unwinder *unwinder);
/* Call it when a library has come or gone. */
void trails_clear(struct trails *trails);
