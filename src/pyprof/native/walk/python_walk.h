/* Reads one thread's Python frames. The thread should be held still, so this is the hot path: a walk of
 * familiar code makes two system calls. A `struct python_walker` belongs to one thread, and shares nothing. */
#pragma once

#include "base/table.h"
#include "walk/memory.h"
#include "walk/python_code.h"

#define MAX_PYTHON_FRAMES 8192
#define STACK_REFERENCE_TAGS 3ull /* in a frame's pointer to its code */
#define MAX_RUNTIMES 3
#define MAX_STATES 8 /* thread states of one thread: it has one per interpreter that it has entered */

/* The copies of CPython that a process has loaded. Usually one; the others may never be started. */
struct python_process {
    uint64_t serial; /* never the same for two processes, nor before and after an exec */
    size_t count;
    struct python_runtime {
        uint64_t address;
        const struct python_layout *layout;
    } runtimes[MAX_RUNTIMES];
    uint64_t owner_guide; /* see span_owner.h; 0 unless it has imported pyprof */
};

#define ANCHOR_UNKNOWN UINT64_MAX /* of the outermost frames that were read, in a stack that is too deep */

struct python_frame {
    struct python_code *code;
    uint64_t anchor; /* an address in the C stack frame of the interpreter loop that runs this frame */
    int32_t offset;
    bool is_evaluating; /* before 3.11: it surely has a call of the loop to itself */
    uint64_t object;    /* the address of the frame: an object before 3.11 */
};

/* Before 3.11. It has no anchor until frame_objects_anchor.c gives it one. */
static inline bool is_frame_object(const struct python_frame *frame) { return frame->code->minor < 11; }

/* What is remembered about a thread between walks. All of it is checked again at each use. */
struct python_thread {
    pid_t inner_tid; /* in its own PID namespace; 0 until it is looked up */
    bool is_main;    /* of its process: the one that a fork has kept */
    struct python_state {
        uint64_t address;
        struct python_runtime runtime;
        uint64_t owner; /* its field for the thread's id, as it was found; 0 if it need not be checked */
        /* Before 3.11: where the GIL's holder and the collector's flag are, or 0. */
        uint64_t current, collecting;
        bool is_adopted;   /* it records another thread's id, and counts only while it runs on this one's stack */
        bool is_confirmed; /* it records this thread's id, and has been seen to run on its stack */
    } states[MAX_STATES];
    size_t count;
    uint64_t next_search_ns, next_check_ns;
    unsigned searches;
    struct forecast forecast;
    VECTOR(struct range) outer; /* the frame objects that the forecast had no room for */
};

enum python_result { WALK_WHOLE, WALK_TOO_DEEP, WALK_FAILED };

struct python_walker {
    size_t max_cached; /* entries in each table */
    bool asks_about_gc;
    pid_t own_pid;  /* if it reads its own process in a signal handler, and so opens no file */
    bool is_inside; /* the process that it reads: then it needs no bytecode, and may touch only live objects */
    VECTOR(struct python_frame) frames; /* the result, innermost first; the codes are borrowed */
    struct python_state state;          /* the thread state of the innermost frame */
    bool collecting;                    /* whether the thread is collecting garbage, if that was asked */
    uint32_t span;                      /* the serial number of the span that owns its work, or 0 */

    struct table threads;   /* (serial, tid) to struct python_thread */
    struct table sightings; /* (serial, inner tid) to a thread state seen during a search */
    struct table codes;     /* (serial, address) to struct known_code */
    size_t code_bytes;
    uint64_t walks;
    struct memory memory;
    byte_vector scratch; /* for its owner */
    byte_vector outer_bytes;
    VECTOR(struct raw_frame {
        struct known_code *known;
        uint64_t instruction, anchor; /* before 3.11 the first is an offset */
        uint32_t copy;
        bool is_evaluating;
        uint64_t object, function;
    }) raw;
    VECTOR(struct known_code *) distinct;
    VECTOR(struct transfer) transfers;
};

/* `stack` is a copy of the top of the thread's C stack, and saves reading it again. `also`, if given, is
 * read in the same system call as the frames. */
enum python_result python_walk(struct python_walker *walker, const struct python_process *process, pid_t tid,
                               const struct window *stack, struct transfer *also);
/* For a process that reads itself: the innermost frames of a thread state that it knows to be the thread's; and
 * the one frame of a code object at an offset. */
enum python_result python_walk_state(struct python_walker *walker, const struct python_state *state, pid_t tid,
                                     const struct window *stack, size_t most);
bool python_read_code(struct python_walker *walker, const struct python_layout *layout, pid_t tid, uint64_t code,
                      uint64_t function, int32_t offset);
/* The GIL that a thread state's interpreter uses. What is not known is zero. */
struct gil {
    struct range futexes; /* a thread that waits on an address in here waits for the GIL */
    uint64_t holder;      /* the address of the pointer to the thread state that has it */
};
struct gil python_gil(const struct python_state *state, pid_t tid);
void python_walker_free(struct python_walker *walker);

/* python_threads.c: which thread states belong to a thread. */
struct python_thread *python_thread_of(struct python_walker *walker, const struct python_process *process, pid_t tid);
void python_find_states(struct python_walker *walker, const struct python_process *process, pid_t tid,
                        const struct window *stack, struct python_thread *thread);
void python_thread_free(void *thread);
/* Whether the states that were found need no second search. */
bool python_thread_is_settled(const struct python_thread *thread);
bool python_has_subinterpreters(const struct python_runtime *runtime, pid_t tid);

/* python_state_owner.c: where a thread state is running, by its innermost anchor. walker->memory must have been begun. */
enum state_place {
    STATE_UNKNOWN, /* before 3.11, with no stack pointer, and in the agent: only the recorded id can tell */
    STATE_IDLE,
    STATE_HERE, /* on the C stack that `stack` is the top of */
    STATE_ELSEWHERE,
};
bool python_anchor_is_near(uint64_t anchor, const struct window *stack);
enum state_place python_state_place(struct python_walker *walker, const struct python_state *state,
                                    const struct window *stack);

/* span_owner.c: for walker->state, after a walk. */
uint32_t python_span(struct python_walker *walker, uint64_t guide_address);

/* python_resolve.c: turns walker->raw into frames, and adds them to walker->frames. */
struct known_code *python_known_code(struct python_walker *walker, uint64_t serial, uint64_t address);
bool python_resolve(struct python_walker *walker, const struct python_layout *layout, pid_t tid);
void python_forget_codes(struct python_walker *walker);
/* One of walker->distinct, which are those of the last walk that succeeded. The code is borrowed. */
struct code_at {
    uint64_t address;
    struct python_code *code;
};
struct code_at python_distinct_code(const struct python_walker *walker, size_t index);
