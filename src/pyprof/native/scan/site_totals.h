/* What the agent keeps of a heap in shared memory. The scan reads it, and so does the recorder. */
#pragma once

#include "base/base.h"

#define SITE_TOTALS_MAGIC 0x3170616568707970ull
#define BLOCK_UNITS 256 /* counts of blocks are estimates, and are kept in fractions */
#define MOST_SITES (1u << 22)

enum allocator { BY_MALLOC, BY_PYTHON, BY_MMAP, BY_NOBODY /* freed, but held back from the allocator */ };

enum site_totals_flags { OWN_MALLOC = 1, OTHER_MALLOC = 2, FOREIGN_PYTHON = 4, KNOWN_PYTHON = 8, PYTHON_HOOKED = 16, PADDED = 32 };

enum scan_result { SCAN_NONE, SCAN_DONE, SCAN_NO_MEMORY, SCAN_UNREADABLE, SCAN_BUSY, SCAN_REFUSED, SCAN_QUIET, SCAN_TOO_VAST };

struct scan_outcome {
    uint64_t result, pause_ns;
    uint64_t unread_threads; /* that were left asleep, so that their registers are not known */
    uint64_t cut_calls;
};

/* That this process is about to send SIGTERM. Each word is a count of such notices, and in its lower half the pid. */
struct sigterm_notice {
    uint64_t asked, answered; /* the recorder copies the first to the second when the signal may go */
};

struct site_totals {
    uint64_t magic, step_bytes, flags;
    uint64_t held_bytes, highest_bytes /* the recorder clears it */, allocated_bytes;
    uint64_t peak_bytes, peak_ns, peaks;
    uint64_t end_ns; /* when Python began to shut down, and `at_end` was filled in; or 0 */
    uint64_t site_count, missed_blocks, missed_mappings;
    uint64_t table;     /* its address, plus the logarithm of its capacity */
    uint64_t recording; /* the address of agent.recording */
    uint64_t mappings;  /* the address of the struct mapping_list */
    struct scan_outcome scan;
    char malloc_library[64];
    struct sigterm_notice sigterm;
};

struct amount {
    uint64_t bytes, blocks;
};

/* A new peak costs nothing: a site notes what it held only before its first change since. So `at_peak` is
 * right if `peaks` is the site totals's, and otherwise `held` is. */
struct site {
    uint32_t stack;
    uint16_t allocator, is_sampled;
    uint64_t peaks;
    struct amount allocated, short_lived, at_peak, held, at_end;
};

/* A slot of the table of live blocks. A thread may be stopped halfway through a change, so the address is
 * written last, and cleared first. A block may then be missing or there twice, and the scan allows both. */
struct block {
    uint64_t hidden; /* the address, inverted, so that a copy of it is no pointer; 0 in an empty slot */
    uint64_t size : 60, allocator : 2, samples : 2; /* with no samples it stands for itself */
    uint32_t site, born;
};

/* Whose an anonymous mapping is. Only the program's own count as blocks: an allocator's is its pool. */
enum mapping_owner { OWNER_NONE, OWNER_PROGRAM, OWNER_PYTHON, OWNER_MALLOC, OWNER_LIBRARY /* plus the library's id */ };
#define OWNER_IS_HOOKED (1u << 30) /* beside a library: its blocks are seen, so the rest of its pool is free */

struct owned_mapping {
    struct block block; /* of a pool, only the address and the size */
    uint64_t owner;
};

/* By falling address. The unused room is kept where the last change was, as a program often unmaps in the order
 * that it mapped. */
struct mapping_list {
    struct owned_mapping *items;
    size_t count, capacity, gap_at;
    uint64_t changes; /* odd during one */
};
