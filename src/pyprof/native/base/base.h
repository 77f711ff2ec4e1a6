/* Small tools that every file uses. Any thread may call them. Running out of memory aborts pyprof,
 * which leaves the target running and the bundle readable. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>
#include <time.h>

#define COUNT_OF(array) (sizeof(array) / sizeof(array)[0])
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define US 1000ull
#define MS 1000000ull
#define SECOND 1000000000ull

static inline uint64_t clock_ns(clockid_t clock) {
    struct timespec now;
    return clock_gettime(clock, &now) ? 0 : now.tv_sec * SECOND + now.tv_nsec;
}

static inline uint64_t now_ns(void) { return clock_ns(CLOCK_MONOTONIC); }

static inline struct timespec to_timespec(uint64_t ns) {
    return (struct timespec){(time_t)(ns / SECOND), (long)(ns % SECOND)};
}

static inline void *must(void *allocated) {
    if (!allocated) abort();
    return allocated;
}

#define NEW(type) ((type *)must(calloc(1, sizeof(type))))

static inline uint64_t load64(const void *bytes) {
    uint64_t value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

static inline uint32_t load32(const void *bytes) {
    uint32_t value;
    memcpy(&value, bytes, sizeof value);
    return value;
}

static inline uint64_t hash_mix(uint64_t value) {
    value = (value ^ value >> 32) * 0xd6e8feb86659fd93;
    value = (value ^ value >> 32) * 0xd6e8feb86659fd93;
    return value ^ value >> 32;
}

/* Strong enough that equal hashes are taken for equal bytes: the seed and each word are mixed in full. */
static inline uint64_t hash_bytes(uint64_t seed, const void *bytes, size_t size) {
    uint64_t hash = hash_mix(hash_mix(seed + 1) ^ size);
    for (size_t at = 0; at < size; at += 8) {
        uint64_t word = 0;
        memcpy(&word, (const uint8_t *)bytes + at, MIN(size - at, 8));
        hash = hash_mix(hash ^ word);
    }
    return hash;
}

/* A growable array. All zero is empty. */
#define VECTOR(...)             \
    struct {                    \
        __VA_ARGS__ *items;     \
        size_t count, capacity; \
    }

#define RESERVE(vector, wanted)                                                                           \
    do {                                                                                                  \
        if ((wanted) > (vector)->capacity) {                                                              \
            (vector)->capacity = MAX((size_t)(wanted), 2 * (vector)->capacity + 8);                       \
            (vector)->items = must(realloc((vector)->items, (vector)->capacity * sizeof *(vector)->items)); \
        }                                                                                                 \
    } while (0)

#define PUSH(vector, ...)                                 \
    do {                                                  \
        RESERVE(vector, (vector)->count + 1);             \
        (vector)->items[(vector)->count++] = __VA_ARGS__; \
    } while (0)

#define APPEND(vector, more, how_many)                                                               \
    do {                                                                                             \
        RESERVE(vector, (vector)->count + (how_many));                                               \
        if ((how_many) > 0)                                                                          \
            memcpy((vector)->items + (vector)->count, more, (how_many) * sizeof *(vector)->items);   \
        (vector)->count += (how_many);                                                               \
    } while (0)

typedef VECTOR(uint8_t) byte_vector;
