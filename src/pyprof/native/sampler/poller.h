/* The trigger for where perf events are denied. One thread wakes at each interval, looks in /proc for new
 * threads and for those that are running, and samples each of those by stopping it for a moment.
 *
 * A thread is traced only for that moment: seized, interrupted, copied, and let go. Between samples it has
 * no tracer, so its signals, its children and any debugger are its own affair. All that is declared here
 * belongs to the poller's thread once it has started, and to Python's before. */
#pragma once

#include "base/proc.h"
#include "sampler/sampler.h"

struct polled_process {
    pid_t pid;
    size_t thread_count;
    uint64_t program;   /* a hash that changes at exec */
    uint64_t code_kb;   /* of executable mappings, as the status file counts them */
    uint64_t mappings;  /* a hash of them */
    uint64_t next_mappings_ns;
    bool held;          /* before its exec, and so not the target yet */
};

struct polled_thread {
    pid_t tid;
    struct polled_process *process;
    int schedule_file;
    struct schedule schedule;
    uint64_t sleeps;     /* voluntary context switches, our own stops included */
    uint64_t sampled_ns; /* how much of its CPU time the samples so far stand for */
    uint64_t changed_ns;
    uint64_t name_hash;
    bool runnable, seized;
    bool maybe_just_woken; /* when it was seized, it had slept and had no CPU */
};

struct poller {
    struct sampler *sampler;
    bool stop_threads;
    pthread_t thread;
    atomic_bool ending, paused, may_hold_threads; /* these and posted_until_ns are shared */
    struct table processes, threads;
    VECTOR(pid_t) seized;
    bool may_spin; /* one of those was on a CPU, and so will stop at once */
    size_t next_dormant;
    int last_pid_file;
    pid_t last_pid;
    uint64_t next_full_census_ns;
    pid_t checked_pid; /* an id is given out a moment before it is in /proc, so each is tried twice */
    struct python_walker *walker;
    _Atomic uint64_t posted_until_ns;
};

void poller_new(struct sampler *sampler, bool stop_threads);
/* For Python's thread. Once paused, no thread of the target is stopped. */
void poller_pause(struct poller *poller, bool paused);

/* poller_census.c */
int census_add(struct poller *poller, pid_t pid, pid_t tid);
void census_take(struct poller *poller);
void census_remove(struct poller *poller, struct polled_thread *thread);
/* Announces an exec, new mappings or a new name, given the thread's status file. */
void census_refresh(struct poller *poller, struct polled_thread *thread, const char *status);

/* poller_ptrace.c */
void ptrace_interrupt(struct poller *poller, struct polled_thread *thread);
/* Samples and lets go of the interrupted threads as they stop, until all have or the deadline comes. */
void ptrace_collect(struct poller *poller, uint64_t deadline_ns);
