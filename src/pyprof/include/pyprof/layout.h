/* The memory that holds a process's spans: a header, the open spans, then a ring of chunks of finished ones.
 *
 * Rules: only the process itself writes it, the same way with or without a recorder. Readers (a snapshot, any
 * number of recorders) write nothing, so no reader can hold up or harm the program. A reader copies, then checks
 * that what it copied did not change. Any change to these structures, or to pyprof_core_t_, needs a new version.
 */
#ifndef PYPROF_LAYOUT_H
#define PYPROF_LAYOUT_H

#include <stddef.h>
#include <stdint.h>

#define PYPROF_VERSION_ 1
#define PYPROF_MAGIC_ 0x736e617073797000ull

#define PYPROF_LOAD_(at) __atomic_load_n((at), __ATOMIC_ACQUIRE)
#define PYPROF_STORE_(at, value) __atomic_store_n((at), (value), __ATOMIC_RELEASE)
#define PYPROF_ADD_(at, value) __atomic_fetch_add((at), (value), __ATOMIC_ACQ_REL)
#define PYPROF_SWAP_(at, old, value) \
    __atomic_compare_exchange_n((at), (old), (value), 0, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)
#define PYPROF_BEFORE_WRITING_() __atomic_thread_fence(__ATOMIC_RELEASE)
#define PYPROF_AFTER_READING_() __atomic_thread_fence(__ATOMIC_ACQUIRE)

enum {
    PYPROF_NAME_BYTES_ = 255,
    PYPROF_CATEGORY_BYTES_ = 63,
    PYPROF_ARGS_BYTES_ = 640,
    PYPROF_RECORD_BYTES_ = 1000,
    PYPROF_BLOCK_BYTES_ = 16384, /* of a chunk, and of a lane */
    PYPROF_LANES_ = 1024,
    PYPROF_SEATS_ = 16384,
    PYPROF_FEWEST_CHUNKS_ = 4,
    PYPROF_DEFAULT_CHUNKS_ = 2048,
    PYPROF_MOST_CHUNKS_ = 262144,
    PYPROF_OPEN_ = 0x80 /* added to a record's kind */
};

/* The name, the category and the arguments follow it, padded to eight bytes. */
typedef struct __attribute__((may_alias)) {
    uint8_t kind, name_bytes, category_bytes, unused;
    uint16_t args_bytes, size_bytes;
    int32_t tid;
    /* Of an open span from start(): how many such spans its thread had begun, itself included. Of an asynchronous
     * one from Python: 1 if it has its thread to itself. */
    uint32_t depth;
    int64_t start_ns, end_ns;
    /* A span's time in the spans inside it; a counter's value, as the bits of a double. Of an asynchronous span from
     * Python: its parent's serial number << 32 | its own. */
    int64_t number;
} pyprof_record_;

/* Precedes each record in a lane. */
typedef struct __attribute__((may_alias)) {
    uint64_t scope;       /* who may close it; 0: stop() */
    uint32_t below_bytes; /* how far back the span around it is; 0: there is none */
    uint32_t unrecorded;  /* uses of the same scope inside it that were left out, and have not ended */
} pyprof_link_;

/* One thread's open spans, outermost first. */
typedef struct __attribute__((may_alias)) {
    uint64_t version; /* grows before bytes that a reader may have seen are reused; odd while they move */
    uint64_t used_bytes;
    uint64_t chunk, chunk_state; /* what the last thread here was filling, for the next to go on with */
    uint64_t words[PYPROF_BLOCK_BYTES_ / 8 - 4];
} pyprof_lane_;

/* One open asynchronous span. */
typedef struct __attribute__((may_alias)) {
    uint64_t version; /* odd while the span is open */
    uint64_t tag;
    uint64_t unused;
    uint64_t words[PYPROF_RECORD_BYTES_ / 8];
} pyprof_seat_;

enum { PYPROF_OWNED_ = 1, PYPROF_CHANGING_ = 2, PYPROF_LAP_ = 4 };

/* One thread at a time appends to a chunk. When the ring comes round, it is emptied for another lap. */
typedef struct __attribute__((may_alias)) {
    uint64_t state;   /* laps, and the two flags */
    uint64_t fill;    /* records << 32 | bytes */
    uint64_t earlier; /* records in all earlier laps: a reader knows from this how many it missed */
    int64_t earlier_until_ns, last_ns;
    uint64_t words[PYPROF_BLOCK_BYTES_ / 8 - 5];
} pyprof_chunk_;

typedef struct __attribute__((may_alias)) {
    uint64_t magic; /* written last */
    uint32_t version, pid;
    int64_t created_ns;
    uint64_t chunks, tickets, lanes_used, seats_used;
    uint64_t dropped; /* events that found no room at all */
    int64_t first_drop_ns, last_drop_ns;
    uint64_t unmatched_stops;
    uint8_t lane_taken[PYPROF_LANES_];
    uint64_t keys[PYPROF_SEATS_]; /* by seat. 0: free; 1: being filled or emptied */
    pyprof_lane_ lanes[PYPROF_LANES_] __attribute__((aligned(4096)));
    pyprof_seat_ seats[PYPROF_SEATS_];
} pyprof_region_;

static inline size_t pyprof_region_bytes_(uint64_t chunks) {
    return sizeof(pyprof_region_) + (size_t)chunks * sizeof(pyprof_chunk_);
}

static inline pyprof_chunk_ *pyprof_chunk_at_(const pyprof_region_ *region, uint64_t index) {
    return (pyprof_chunk_ *)((uintptr_t)region + sizeof *region) + index;
}

static inline uint64_t pyprof_least_(uint64_t one, uint64_t other) { return one < other ? one : other; }

#endif
