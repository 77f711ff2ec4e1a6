/* Finds the CPU time that ended processes used beyond what pyprof knows of them: all of it, if one came and went between
 * two looks, or else its last moments. The kernel adds a child's time to a total of the parent that reaps it, so those
 * totals are held against the processes that are gone. What is reported is a lower bound. The event loop's thread alone. */
#pragma once

#include "base/base.h"

struct event_loop;
struct process;

/* A process's CPU time as its clock was read, and as its rows have it. */
struct known_time {
    int64_t cpu_ns, rows_ns;
};

/* It outlasts the struct process, until the parent has reaped the process. */
struct reapee {
    pid_t pid;
    clockid_t clock;
    const struct process *process; /* NULL once that has been reported on */
    struct known_time known;       /* by then; with what it used before the recording */
    int64_t children_ns;           /* the kernel's total of the children that it has reaped */
    uint64_t clock_ns;             /* when that was read */
    int64_t earlier_ns;            /* how much of it is from before the recording, */
    int64_t rounded_off_ns;        /* and by how much that may be too low */
    bool is_outsider, has_children, has_run, is_gone;
};

struct reaping {
    VECTOR(struct reapee *) reapees;
    struct known_time explained; /* of the totals: by processes that are gone, or as being from before the recording */
    struct known_time unseen;    /* what has been reported */
    int64_t ended_ns;            /* the known CPU time of the processes that are gone */
    uint64_t read_ns, reported_ns;
};

void reaping_add(struct event_loop *loop, struct process *process, bool was_running);
/* For a process that is not recorded, but that one which is may reap: it had exited before, or may be adopted. */
void reaping_add_outsider(struct event_loop *loop, pid_t pid);
/* All that ran before the recording have been added. */
void reaping_start(struct event_loop *loop);
/* Its rows and its CPU time are final. */
void reaping_close(struct event_loop *loop, struct process *process);
void reaping_tick(struct event_loop *loop, uint64_t horizon_ns, bool last);
void reaping_free(struct reaping *reaping);
