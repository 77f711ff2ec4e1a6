/* What a trigger must know about a process at the moment of a sample: whether it has Python, and how much
 * of its stack to copy. The tracker runs some milliseconds behind; this is kept up to date at once.
 * Any thread may call it. The lock is never held across a system call. */
#pragma once

#include "sampler/event.h"

struct subject {
    struct python_process python;
    size_t stack_bytes; /* how much to copy if there is more than the kernel gave; 0 for no more */
    uint64_t since_ns;
    bool has_foreign_python; /* one that py-spy is to sample */
};

struct roster {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct table subjects; /* by pid */
    struct table layouts;  /* by hash; they are kept to the end, so that anyone may point to them */
    uint64_t last_serial;
    atomic_size_t needing_reads; /* subjects that have Python, or stack_bytes */
    atomic_bool closed;
};

static inline bool needs_reading(const struct subject *subject) {
    return subject->python.count || subject->stack_bytes;
}

static inline bool is_left_to_py_spy(const struct subject *subject) {
    return subject->has_foreign_python && !subject->python.count;
}

/* Takes note of an event about a process or a mapping; others are ignored. */
void roster_apply(struct roster *roster, const struct event *event);
/* Gives an empty subject for a process that it does not know. */
struct subject roster_get(struct roster *roster, pid_t pid);
/* A copy of `copied` bytes did not hold a whole stack. */
void roster_want_more_stack(struct roster *roster, pid_t pid, size_t copied);
void roster_set_foreign(struct roster *roster, pid_t pid, bool foreign);
void roster_remove(struct roster *roster, pid_t pid, uint64_t ended_ns);
/* Waits until some process needs reading. False once the roster is closed. */
bool roster_await_readers(struct roster *roster);
void roster_close(struct roster *roster);
void roster_free(struct roster *roster);
