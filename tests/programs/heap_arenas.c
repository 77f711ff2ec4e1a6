/* Libraries that take large blocks from malloc or mmap, and whose names tell nothing. `fill` takes memory of some size.
 * -DKIND chooses: the first group are allocators, and the second only look like them. */
#define _GNU_SOURCE
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define CHUNK_BYTES (96ul << 20)
#define MIB (1ul << 20)
#define APART __attribute__((noinline))
#define UNUSED __attribute__((unused))

static inline void *map(size_t size) {
    void *block = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (block == MAP_FAILED) abort();
    return block;
}

struct chunk {
    struct chunk *next;
    size_t used, size;
    char bytes[];
};

struct state {
    char *start, *next, *end;
    struct chunk *chunks;
    size_t used, size, count;
    char *blocks[4096];
} the_state = {.size = CHUNK_BYTES}, *state = &the_state;

/* One region, and an offset into it. */
static UNUSED void *region(size_t size) {
    static char *start;
    static size_t used;
    if (!start) start = map(CHUNK_BYTES);
    return start + (used += size) - size;
}

static UNUSED void *cursor(size_t size) {
    size = (size + 15) & ~15ul;
    if (size > (size_t)(state->end - state->next)) {
        size_t more = size > CHUNK_BYTES ? size : CHUNK_BYTES;
        if (!(state->next = malloc(more))) return NULL;
        state->end = state->next + more;
    }
    state->next += size;
    return state->next - size;
}

APART void step_one(size_t size) {
    struct chunk *chunk = calloc(1, sizeof *chunk + size);
    *chunk = (struct chunk){state->chunks, 0, size};
    state->chunks = chunk;
}

/* The size is a setting, and each chunk has a header. */
APART void *chained(size_t size) {
    if (!state->chunks || state->chunks->used + size > state->chunks->size)
        step_one(size > state->size ? size : state->size);
    void *piece = state->chunks->bytes + state->chunks->used;
    state->chunks->used += size;
    return piece;
}

static UNUSED void *doubling(size_t size) {
    if (!state->count || state->used + size > state->size) {
        state->size = state->count ? 2 * state->size : 16 * MIB;
        while (state->size < size)
            state->size *= 2;
        void *block;
        if (posix_memalign(&block, 4096, state->size)) abort();
        state->blocks[state->count++] = block, state->used = 0;
    }
    state->used += size;
    return state->blocks[state->count - 1] + state->used - size;
}

/* Cells of one size, in a free list. */
static UNUSED APART void *cell(void) {
    if (!state->chunks) {
        char *slab = aligned_alloc(4096, CHUNK_BYTES);
        for (size_t at = 0; at < CHUNK_BYTES; at += MIB) {
            ((struct chunk *)(slab + at))->next = state->chunks;
            state->chunks = (struct chunk *)(slab + at);
        }
    }
    struct chunk *taken = state->chunks;
    state->chunks = taken->next;
    return taken;
}

APART void *step_two(size_t size) {
    for (size_t at = 0; at < state->count; at++) {
        struct chunk *chunk = (struct chunk *)state->blocks[at];
        if (chunk->size >= size) return chunk->bytes + (chunk->size -= size);
    }
    return NULL;
}

/* It searches, grows, and searches again. */
static UNUSED void *searching(size_t size) {
    void *piece;
    while (!(piece = step_two(size))) {
        struct chunk *chunk = map(CHUNK_BYTES);
        chunk->size = CHUNK_BYTES - sizeof *chunk;
        state->blocks[state->count++] = (char *)chunk;
    }
    return piece;
}

static APART void *step_three(size_t size) {
    char *block = malloc(CHUNK_BYTES);
    state->next = block + size, state->end = block + CHUNK_BYTES;
    return block;
}

/* When it is optimised it jumps to the function that grows, and so is in no stack. */
APART void *jumping(size_t size) {
    if (size > (size_t)(state->end - state->next)) return step_three(size);
    return (state->next += size) - size;
}

static UNUSED void *buffer(size_t size) { return state->start = map(size); }

/* Blocks of one size, which are kept for ever. */
static UNUSED void *listed(void) {
    if (state->count < 4096) state->blocks[state->count++] = malloc(MIB);
    return state->blocks[state->count - 1];
}

static UNUSED void *linked(void) {
    struct chunk *chunk = malloc(MIB);
    chunk->next = state->chunks;
    state->chunks = chunk, state->used += MIB;
    return chunk;
}

/* Whole blocks are used again, if any have come back. */
static UNUSED void *cached(void) {
    struct chunk *chunk = state->chunks;
    if (!chunk) return malloc(MIB);
    state->chunks = chunk->next;
    return chunk;
}

static UNUSED void *reallocated(size_t size) {
    if (!state->start || state->used + size > state->size) {
        for (state->size = MIB; state->size < state->used + size;)
            state->size *= 2;
        state->start = realloc(state->start, state->size);
    }
    return state->start + (state->used += size) - size;
}

static UNUSED void *copied(size_t size) {
    if (size > (size_t)(state->end - state->next)) {
        size_t used = state->next - state->start, room = used ? 2 * used : MIB;
        if (room < used + size) room = used + size;
        char *block = memcpy(malloc(room), state->start, used);
        free(state->start);
        state->start = block, state->next = block + used, state->end = block + room;
    }
    return (state->next += size) - size;
}

#ifdef BY_THE_MIB
void fill(size_t size) {
    for (size_t done = 0; done < size; done += MIB)
        memset((char *)KIND() + 64, 1, MIB - 64);
}
#else
void fill(size_t size) { memset(KIND(size), 1, size); }
#endif
