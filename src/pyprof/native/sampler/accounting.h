/* Puts every interval of a process's CPU time on a row: a sample's stack, or a marker that says why there is none.
 * The event loop's thread alone. */
#pragma once

#include "sampler/sampler.h"

/* A thread that ends with fewer rows than this has lost a noticeable part of its time: all since its last sample. */
#define SHORT_THREAD_ROWS 6
/* The part of its samples that a process loses while it has more rows than CPU time. */
#define THINNED_ONE_IN 8

struct event_loop;
struct process;
struct thread;

/* An extra sample that came after its thread's last ordinary one. */
struct tail_sample {
    uint64_t time_ns, thread, stack, ended_ns;
};

/* The time that short threads used after their last sample, and the extra samples that stand for it. */
struct tail_pool {
    VECTOR(struct tail_sample) samples; /* recent ones */
    int64_t owed_ns;
    int64_t credit_ns; /* how much more those samples can stand for */
};

struct thread_account {
    uint64_t on_rows_ns;
    uint64_t before_ns, ran_ns; /* by its clock: when the recording began, and at the last reading */
    uint64_t switched_ns;       /* on a CPU, by its context switches, up to the last */
    uint64_t counted_ns;        /* the moment up to which its process's `on_cpu_ns` has it */
    pid_t creator;
    uint64_t sampled_ns, slept_ns; /* its last sample with a stack, and when it last went to sleep */
    uint64_t late, last_late_ns;   /* samples since that one that were read too late, and are on no row yet */
    VECTOR(struct tail_sample) tail;
};

struct process_account {
    uint64_t on_rows_ns;
    uint64_t on_cpu_ns;                        /* by context switches, so with time that a hypervisor took */
    uint64_t read_cpu_ns, idle_cpu_ns, due_ns; /* its clock at the last reading, and when it last stood still */
    bool is_being_read, has_read_threads;
    uint64_t from_ns, checked_ns; /* the time in which `missing_ns` arose */
    int64_t missing_ns;
    uint64_t surplus, passed; /* samples to leave out, and how many were kept since one was */
    uint64_t unmatched_ns;    /* rows of short threads that no total of theirs has made up for yet */
    bool has_short_threads;   /* some have ended, and their time is not all on rows */
    struct ended_thread {
        pid_t tid;
        uint64_t serial, time_ns;
        char name[NAME_BYTES];
    } last_ended;
    struct tail_pool pool;
};

struct accounts {
    uint64_t due_ns;
    uint64_t lost_ns[DROP_KINDS]; /* when samples of no known thread were last lost */
    uint64_t carried_ns;          /* the parts of an interval that ended processes left over */
    int64_t overpaid_ns;          /* what ticks have lately given ended processes beyond their time */

    /* short_threads.c */
    struct tail_pool processes;
    struct table ended[2];         /* the tids of short threads that ended in this period and in the last */
    uint64_t sampled_ns, tails_ns; /* these fade, so that they tell of the last moments */
    uint64_t turn;
    uint64_t wanted_ns; /* when extra samples were last worth their cost */
};

/* accounting.c */
void account_begin(struct event_loop *loop, struct thread *thread, const struct event *birth);
/* A sample that stands for `weight` intervals. */
void account_sample(struct event_loop *loop, struct thread *thread, uint64_t time_ns, uint64_t stack, uint64_t weight);
/* Samples that were taken and lost. `thread` may be NULL. */
void account_dropped(struct event_loop *loop, struct thread *thread, uint64_t time_ns, enum drop why, uint64_t count);
/* A sample that was read too late. The scheduler decides that, whatever code runs, so between two samples of one
 * stretch of work it only makes the interval longer: the second stands for it too. After a sleep lateness is not by
 * chance, and before one no sample follows, so those are dropped. */
void account_late(struct event_loop *loop, struct thread *thread, uint64_t time_ns, uint64_t count);
/* Those that the next sample is to stand for. */
uint64_t account_take_late(struct thread *thread);
/* The thread has run from its last switch in until then. */
void account_on_cpu(struct thread *thread, uint64_t time_ns);
/* The thread sleeps or ends. */
void account_end_stretch(struct event_loop *loop, struct thread *thread, uint64_t time_ns);
/* Takes EVENT_DROPPED, EVENT_UNSAMPLED and EVENT_CPU_CLOCK. */
void account_take(struct event_loop *loop, const struct event *event);
void accounts_free(struct event_loop *loop);
void account_tick(struct event_loop *loop, uint64_t now);
void account_end_thread(struct event_loop *loop, struct thread *thread, uint64_t time_ns);
/* The process, or the recording, is over. */
void account_close(struct event_loop *loop, struct process *process, uint64_t time_ns);

/* short_threads.c */
static inline bool is_short(const struct thread_account *account, uint64_t interval_ns) {
    return !account->before_ns && account->on_rows_ns < SHORT_THREAD_ROWS * interval_ns;
}

void short_thread_sample(struct event_loop *loop, struct thread *thread, const struct sample *sample);
void short_thread_ended(struct event_loop *loop, struct thread *thread, uint64_t time_ns);
/* The CPU time of a short thread that is exiting, if the kernel will not tell it. Otherwise 0. */
uint64_t short_thread_untold_ns(const struct event_loop *loop, const struct thread *thread, uint64_t time_ns);
/* Takes EVENT_CPU_USED. */
void short_thread_used(struct event_loop *loop, struct process *process, const struct event *event);
/* Has a pool take over some of a process's time. Returns how much it took. */
int64_t tail_pool_take(struct tail_pool *pool, struct process *process, int64_t time_ns);
/* Writes the rows that a pool owes, and forgets its samples from before `kept_from_ns`. */
void tail_pool_pay(struct event_loop *loop, struct tail_pool *pool, uint64_t kept_from_ns);
/* The same for every pool. */
void short_threads_pay(struct event_loop *loop, uint64_t kept_from_ns);
/* With `forget`, no stack that is held now is used again. */
void short_threads_tick(struct event_loop *loop, uint64_t now, bool forget);
