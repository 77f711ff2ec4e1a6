/* What goes to Python: events, and samples whose stacks are numbered once and then referred to.
 * Only the event loop's thread writes; output_drain, which takes the lock, and output_release are for another. */
#pragma once

#include <pthread.h>

#include "sampler/api.h"
#include "walk/merge.h"

struct batch {
    byte_vector events;
    VECTOR(struct stack_row) stacks;
    VECTOR(struct sample_row) samples;
    VECTOR(struct wait_row) waits;
    VECTOR(struct row) rows[ROW_KINDS];
};

struct output {
    uint64_t origin_ns;
    struct batch writing;
    struct table locations, stacks;
    struct table told_codes; /* by identity: those that Python still knows */
    struct table bytecode; /* the numbers of OUTPUT_BYTECODE, by (location, 0) and by (identity, 1) */
    uint64_t last_bytecode;
    uint64_t last_location, last_stack; /* even numbers: odd ones are Python's */
    size_t rows_waiting;
    bool backed_up;                     /* Python has not drained for so long that samples must be dropped */

    pthread_mutex_t lock;
    struct batch ready, drained;
};

struct wait {
    uint64_t id, start_ns; /* id is 0 for no wait */
    uint64_t stack;
    enum wait_reason reason;
    uint64_t holder, holder_stack; /* the thread that had the GIL, and where that was; 0 if not known */
};

struct text {
    const void *bytes;
    size_t size;
};

static inline struct text text_of(const char *string) { return (struct text){string, strlen(string)}; }

void output_event_text(struct output *output, struct sampler_event event, struct text first, struct text second);

/* The event's time_ns is on CLOCK_MONOTONIC. */
static inline void output_event(struct output *output, struct sampler_event event) {
    output_event_text(output, event, text_of(""), text_of(""));
}

/* The id of a stack. `space` tells one process's generated code from another's. Kernel frames go inside. */
uint64_t output_stack(struct output *output, pid_t pid, uint64_t space, const mixed_stack *stack,
                      const uint64_t *kernel, size_t kernel_count);
/* The id of a stack of Python frames and markers, under a task's name, in characters of `width` bytes. */
uint64_t output_task_stack(struct output *output, pid_t pid, struct text name, uint32_t width, bool cut,
                           const mixed_stack *stack);
void output_sample(struct output *output, uint64_t time_ns, uint64_t thread, uint64_t stack);
void output_wait(struct output *output, uint64_t thread, const struct wait *wait, uint64_t end_ns);
/* The row's time_ns is on CLOCK_MONOTONIC. */
void output_row(struct output *output, enum rows kind, struct row row);
/* Whether so many rows wait for Python that those which can be left out should be. */
bool output_is_crowded(const struct output *output);
/* A stack of one marker. */
uint64_t output_marker(struct output *output, enum marker marker);
/* A stack with a system call added as its innermost frame. */
uint64_t output_call(struct output *output, uint64_t stack, int64_t number);
/* No id given out so far will be used again. */
void output_forget(struct output *output);
/* Makes what has been written available to output_drain. */
void output_publish(struct output *output);
void output_drain(struct output *output, struct drained *drained);
/* Frees what the last drain gave. */
void output_release(struct output *output);
void output_free(struct output *output);
