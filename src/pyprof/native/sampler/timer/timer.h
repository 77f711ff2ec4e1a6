/* pyprof's end of the timer trigger, whose other end is agent/timer/. A launched process that can bear it samples
 * itself, and sends its ring over a socket. perf events or the poller still follow all processes, and sample those
 * that have no timers. All of it is the event loop's once that has started. A ring's contents are untrusted. */
#pragma once

#include "agent/timer/shared.h"
#include "sampler/event_loop.h"

/* What sharing.c keeps of a process. */
struct sharing {
    uint64_t from_ns, until_ns; /* in which perf events sample its user time, last or now */
    uint64_t cpu_ns, on_cpu_ns; /* its two clocks when the count began */
    uint64_t sampled_ns;        /* the samples of both since, and what they will not make up for */
    uint64_t last_cpu_ns;
};

/* What short_work.c keeps of a process. */
struct short_work {
    uint64_t cpu_ns, short_ns; /* when it was last judged */
    uint64_t until_ns;
};

/* The timers of one program in one process. An exec or a fork makes new ones. */
struct timer_source {
    struct timer_source *older; /* of the same pid */
    pid_t pid;
    struct timer_header *header;
    size_t ring_bytes;
    uint64_t start_ns, end_ns; /* the time in which it, and no other trigger, samples the process */
    enum timer_end end;
    bool is_forked;
    bool is_settled; /* the event loop knows the process as it was when these timers began */
    uint64_t dropped;
    event_vector samples; /* taken from the ring, and waiting for the event loop to reach their time */
    struct sent_codes {
        struct table by_identity;
        size_t bytes;
    } *codes[TIMER_MAX_WALKERS];

    /* Since it was last asked whether the samples keep up with the process's user time: */
    uint64_t checked_ns, checked_cpu_ns, checked_user_ns, sampled_ns;
    bool was_silent;
    struct sharing sharing;
    uint64_t alone_until_ns;
    struct short_work short_work;
    bool keeps_step; /* with the tick, so it needs perf events whatever else speaks against them */
};

#define TICK_PHASES 8
#define MAX_LANDMARKS 16

/* Words of a thread's stack, from the innermost. */
struct landmarks {
    uint64_t taken_ns;
    size_t count;
    uint64_t addresses[MAX_LANDMARKS], words[MAX_LANDMARKS];
};

/* What lockstep.c keeps of the one thread that it watches. */
struct lockstep {
    pid_t pid, tid;
    uint64_t began_ns;
    uint64_t sampled_ns, looked_ns; /* the last of each */
    struct schedule schedule;       /* before the first look */
    struct phases {
        uint32_t total, counts[TICK_PHASES];
    } all;
    uint32_t running; /* looks that found it so */
    struct seen_function {
        uint64_t place; /* only to tell them apart */
        struct phases phases;
    } functions[128];
    struct landmarks landmarks;
    bool is_suspect;
};

#define MAX_WAKERS 256

struct missed_thread {
    pid_t pid, tid;
    struct schedule schedule;
    uint64_t since_ns, until_ran_ns, until_ns;
    int short_cpus[TIMER_MAX_SHORT_CPUS]; /* one more than those on which its short threads have just run */
};

/* What dither.c keeps. */
struct dither {
    struct table threads; /* of struct missed_thread, by tid */
    uint64_t due_ns;
    struct waker {
        pthread_t thread;
        int cpu;
        _Atomic uint64_t until_ns, longest_nap_ns;
    } wakers[MAX_WAKERS];
    size_t most_wakers;
};

struct timers {
    int listener;
    bool may_share;    /* with perf events that see user time */
    bool may_give_way; /* to ptrace, for work that keeps step with the tick */
    uint64_t tick_ns;
    struct lockstep lockstep;
    struct dither dither;
    VECTOR(struct caller {
        int file;
        uint64_t since_ns;
    })
    callers;
    struct table sources; /* by pid, the newest */
    uint64_t horizon_ns;  /* the other trigger's, in the last round */
    uint64_t settled_ns;  /* every fork, exec and mapping before this has been applied */
};

/* timer.c */
int timers_new(struct sampler *sampler, const char *socket_name, bool may_share, bool may_give_way,
               size_t spare_threads);
void timers_free(struct sampler *sampler);
/* Takes in new rings and records. Call it after the other trigger's flush, and before its events are taken. */
void timers_collect(struct event_loop *loop);
/* Records the samples that must come before an event. */
void timers_before(struct event_loop *loop, const struct event *event);
/* Records the rest that are due, now that the events before `horizon_ns` have been taken. */
void timers_settle(struct event_loop *loop, uint64_t horizon_ns, bool last);
/* Whether a sample of the other trigger's is left out, since the timers cover that moment. */
bool timers_replace(struct event_loop *loop, struct process *process, const struct sample *sample);
/* Zeros for a thread that is gone. */
struct schedule schedule_of(pid_t pid, pid_t tid);
/* For a sample of perf's that was late: whether the timers will take one in its place. */
bool timers_make_up(struct event_loop *loop, const struct process *process, const struct sample *sample);

/* sharing.c */
static inline bool is_shared_at(const struct sharing *sharing, uint64_t time_ns) {
    return sharing->from_ns <= time_ns && time_ns < sharing->until_ns;
}

void sharing_decide(struct event_loop *loop, struct timer_source *source, const struct process *process);

/* short_work.c */
static inline bool has_short_work(const struct timer_source *source, uint64_t now) {
    return now < source->short_work.until_ns;
}

void short_work_judge(struct event_loop *loop, struct timer_source *source, const struct process *process);

/* lockstep.c */
/* For each sample of the timers', once it has been recorded. */
void lockstep_note(struct event_loop *loop, const struct event *sample);
/* At the start of each round. */
void lockstep_look(struct event_loop *loop);
/* Varies the length of the rounds, so that the looks fall at every phase. */
uint64_t lockstep_round_ns(const struct timers *timers, uint64_t now, uint64_t usual_ns);

/* landmarks.c */
/* Renews them now and then, from a sample that has just been unwound. */
void landmarks_take(struct landmarks *landmarks, const struct unwinder *unwinder, const struct sample *sample);
/* The address of the outermost that has changed, or 0. */
uint64_t landmarks_place(const struct landmarks *landmarks, pid_t tid);

/* dither.c */
/* Takes note of the threads that say that they are short of ticks. */
void dither_listen(struct event_loop *loop, struct timer_source *source);
/* Helps a thread of that process from now on, whenever it has to wait. NULL if it cannot. */
struct missed_thread *dither_help(struct event_loop *loop, pid_t pid, pid_t tid);
/* Once in each round. */
void dither_tend(struct dither *dither);
void dither_end(struct dither *dither);

/* source.c */
/* Accepts those who have called. Returns the next one's ring, or NULL. */
struct timer_source *source_accept(struct timers *timers, uint64_t origin_ns);
/* Moves the ring's records to source->samples. */
void source_drain(struct timer_source *source, uint64_t interval_ns);
/* Tells the process to delete its timers. */
void source_end(struct timer_source *source, enum timer_end why);
void source_free(struct timer_source *source);
