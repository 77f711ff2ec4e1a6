/* Reading another process's memory, in as few system calls as can be: the target waits meanwhile.
 * A `struct memory` belongs to one thread. */
#pragma once

#include <sys/uio.h>

#include "base/base.h"

#define PAGE_BYTES 4096ull /* the smallest page of any supported machine */

/* One range to read. `read` says afterwards whether all of it came. */
struct transfer {
    uint64_t address;
    size_t size;
    void *into;
    bool read;
};

/* Returns how many bytes, from the start, could be read. */
size_t remote_read_some(pid_t tid, uint64_t address, void *into, size_t size);
void remote_read_all(pid_t tid, struct transfer *transfers, size_t count);

static inline bool remote_read(pid_t tid, uint64_t address, void *into, size_t size) {
    return remote_read_some(tid, address, into, size) == size;
}

/* The word at an address, or 0 if it cannot be read. */
static inline uint64_t remote_word(pid_t tid, uint64_t address) {
    uint64_t word;
    return remote_read(tid, address, &word, sizeof word) ? word : 0;
}

/* A copy of part of the target's memory. */
struct window {
    uint64_t address;
    size_t size;
    const uint8_t *bytes;
};

static inline const uint8_t *window_at(const struct window *window, uint64_t address, size_t size) {
    uint64_t offset = address - window->address;
    return offset < window->size && size <= window->size - offset ? window->bytes + offset : NULL;
}

/* The ranges that one walk used. The thread's next walk fetches them all at once. */
struct forecast {
    struct range {
        uint64_t start, end;
    } ranges[24];
    size_t count;
};

/* All that was copied of a thread at one moment, in the order that a walk wants it. Its code objects were recognised
 * then: there is one for each frame that has code. */
struct thread_copy {
    const struct window *copies;
    size_t count, last_used;
    const struct given_code {
        struct python_code *code;
        uint64_t bytecode; /* its address */
    } *codes;
    size_t code_count;
};

/* The copies made during one walk. */
struct memory {
    pid_t tid;
    struct thread_copy *snapshot; /* if set, the thread has moved on, and only this is read */
    struct window windows[32];
    size_t count;
    struct forecast used;
    uint8_t pages[32][2 * PAGE_BYTES];
};

/* Starts a walk: fetches what was forecast, and `also` if given, in one call. */
void memory_begin(struct memory *memory, pid_t tid, const struct forecast *forecast, struct transfer *also);
/* At most PAGE_BYTES at an address, or NULL. The pointer holds until the next call. */
const uint8_t *memory_at(struct memory *memory, uint64_t address, size_t size);
/* The same for an object whose neighbours on both sides may be wanted next. */
const uint8_t *memory_in_heap(struct memory *memory, uint64_t address, size_t size);
