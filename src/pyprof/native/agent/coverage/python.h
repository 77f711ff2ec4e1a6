/* Python's code as -coverage knows it. A position is an index of a code unit: half a byte offset.
 * All of it is called with the GIL, inside agent_enter. Sources and routines are never freed. */
#pragma once

#include "agent/coverage/coverage.h"
#include "agent/cpython/cpython.h"

#define NOWHERE UINT32_MAX
#define ALWAYS_INLINE inline __attribute__((always_inline))

/* One text of a file that is to be counted. */
struct source {
    uint32_t epoch; /* of the recording that last logged it */
    uint64_t stamp; /* of the file, when it was read */
    struct source_entry {
        int64_t modified_ns;
        uint32_t id, minor_version, path_size;
        uint32_t is_fresh; /* it was read as its module began to run */
        int64_t text_size; /* -1 if it could not be read */
    } entry;
    char bytes[]; /* the path, then the text */
};

enum ending { FALLS, JUMPS, CHOOSES, SENDS, RETURNS, RAISES };

/* From 3.12. A block that is reached only by falling into it, and has a line event, shows that the choice
 * before it was not taken. Which blocks have one is learnt from the events. */
enum arrival { BY_FALLING, BY_JUMPING, ANNOUNCED };

struct block {
    uint32_t start, last;
    uint32_t target; /* a block, or NOWHERE */
    uint32_t line;   /* of its last instruction, or 0 */
    uint8_t ending;
    bool is_handler;
    bool is_plumbing; /* its choice is the one that every `with` makes on an exception */
    uint8_t arrival; /* enum arrival, which only the agent reads */
};

struct unit {
    uint32_t block;
    uint32_t line : 31;      /* an index in `lines`, plus one */
    uint32_t is_watched : 1; /* 3.11: from here, the next block could pass with no event */
};

/* Code objects that were compiled alike from one source share one. */
struct routine {
    _Atomic uint32_t epoch;
    struct block_counts *counts; /* NULL if there was no room */
    uint64_t *line_counts;
    uint32_t choice; /* the choice of files under which it was last wanted */
    uint32_t first_resume;
    struct source *source;
    struct unit *units;
    struct block *blocks;
    uint32_t *lines;
    struct routine_entry {
        uint64_t counts, digest;
        uint32_t source, first_line, flags, unit_count, block_count, line_count;
    } entry; /* followed in the log by the blocks, the lines and the name */
    byte_vector body;
};

extern bool coverage_is_contended;
/* Counts up at each launch or attach, since those may choose other files. */
extern uint32_t coverage_choice;

/* PyInstaller leaves of a file's name only its path within its package, which does not show whose it is. */
enum bundled { NOT_BUNDLED, BUNDLED, BUNDLED_LIBRARY };

/* python_sources.c. It needs the lock. NULL for a file that is not to be counted. */
struct source *coverage_source(const char *name, bool is_module, enum bundled bundled);
void coverage_sources_reset(bool all);

/* python_blocks.c. Pure. `lines` has a line, or 0, for each unit. */
bool coverage_opcodes_read(void);
void coverage_split(struct routine *routine, const uint8_t *code, const uint32_t *lines, const uint8_t *handlers,
                    size_t handlers_size);

/* python.c */
/* The routine of a code object that has been met, ready to be counted; or NULL. */
struct routine *coverage_known(const void *code);
/* Also meets it, and the code inside it. */
struct routine *coverage_meet(void *code);
/* Whether a code object has the mark that coverage_mark gives it. */
bool coverage_is_marked(const void *code);
void coverage_mark(void *code, struct routine *routine);
void *coverage_attribute(void *object, const char *name);

/* python_trace.c, for 3.11, and python_monitoring.c */
void coverage_trace_begin(void);
void coverage_trace_resume(void);
void coverage_trace_end(void);
void coverage_monitoring_begin(void);
void coverage_monitoring_end(void);

static inline void coverage_enter(struct routine *routine, uint32_t block) {
    if (UNLIKELY(coverage_add(&routine->counts[block].entries, coverage_is_contended) % 0x10000 == 0)) agent_check();
}

static ALWAYS_INLINE void coverage_cross(struct routine *routine, uint32_t from, uint32_t to, bool taken) {
    struct block_counts *counts = &routine->counts[from];
    coverage_add(taken ? &counts->jumped : &counts->fell, coverage_is_contended);
    coverage_predict(counts, taken, coverage_is_contended);
    coverage_enter(routine, to);
}

static inline void coverage_count_line(struct routine *routine, uint32_t position) {
    uint32_t line = routine->units[position].line;
    if (line) coverage_add(&routine->line_counts[line - 1], coverage_is_contended);
}
