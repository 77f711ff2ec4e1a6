/* What a trigger must know about a process at the moment of a sample: whether it has Python, and how much
 * of its stack to copy. The event loop runs some milliseconds behind; this is kept up to date at once.
 * Any thread may call it. The lock is never held across a system call. */
#pragma once

#include "sampler/event.h"

struct process_info {
    struct python_process python;
    size_t stack_bytes; /* how much to copy if there is more than the kernel gave; 0 for no more */
    uint64_t since_ns;
    bool has_foreign_python; /* one that py-spy is to sample */
    bool by_timer;           /* it samples itself, so it is neither read nor stopped */
};

struct process_table {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    struct table infos; /* by pid */
    struct table layouts;  /* by hash; they are kept to the end, so that anyone may point to them */
    uint64_t last_serial;
    atomic_size_t needing_reads; /* process infos that have Python, or stack_bytes */
    atomic_bool closed;
};

static inline bool needs_reading(const struct process_info *info) {
    return !info->by_timer && (info->python.count || info->stack_bytes);
}

static inline bool is_left_to_py_spy(const struct process_info *info) {
    return info->has_foreign_python && !info->python.count;
}

/* Takes note of an event about a process or a mapping; others are ignored. */
void process_table_apply(struct process_table *table, const struct event *event);
/* Gives an empty process info for a process that it does not know. */
struct process_info process_table_get(struct process_table *table, pid_t pid);
/* A copy of `copied` bytes did not hold a whole stack. */
void process_table_want_more_stack(struct process_table *table, pid_t pid, size_t copied);
void process_table_set_foreign(struct process_table *table, pid_t pid, bool foreign);
void process_table_set_by_timer(struct process_table *table, pid_t pid, bool by_timer);
void process_table_remove(struct process_table *table, pid_t pid, uint64_t ended_ns);
/* Waits until some process needs reading. False once the process table is closed. */
bool process_table_await_readers(struct process_table *table);
void process_table_close(struct process_table *table);
void process_table_free(struct process_table *table);
