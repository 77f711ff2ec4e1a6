/* Everything that the triggers learn goes to the event loop as events, which it takes in order of time.
 * Any thread may post; the inbox's lock is held only to add or take pointers. */
#pragma once

#include <pthread.h>

#include "sampler/api.h"
#include "walk/arch.h"
#include "walk/image.h"
#include "walk/python_walk.h"

#define NAME_BYTES 16
/* A system call that takes this long is given its stack. */
#define SLOW_CALL_NS MS

enum event_type {
    EVENT_FOUND, /* a thread that was there before */
    EVENT_FORK,  /* a new thread or process */
    EVENT_OUTSIDER, /* see reaping_add_outsider */
    EVENT_EXEC,
    EVENT_NAME,
    EVENT_MAP,
    EVENT_EXIT,
    EVENT_CPU_USED, /* by a thread that has exited, on one CPU */
    EVENT_SWITCH,
    EVENT_LOOK, /* see waits/turns.c */
    EVENT_SAMPLE,
    EVENT_DROPPED,
    EVENT_UNSAMPLED, /* intervals of a thread's CPU time that no sample will stand for, in dropped.count */
    EVENT_CPU_CLOCK, /* what a process has used so far */
    EVENT_TROUBLE,
    EVENT_COUNTED, /* by a thread that has exited, on one CPU */
    /* -systemtrace's, from here on */
    EVENT_ENTER,
    EVENT_LEAVE,
    EVENT_WAKE,
    EVENT_FAULT,
    EVENT_TALLY,
};

/* How the Python half of a sample, and any stack beyond the kernel's copy, was read. */
enum reading {
    READ_NOTHING,
    READ_PREEMPTED, /* from the thread's own CPU: the switch records say whether it stood still */
    READ_STOPPED,   /* while it was certain to stand still */
    READ_RUNNING,   /* while it ran on; two reads agreed */
};

struct sample {
    uint64_t taken_ns, read_start_ns; /* the event's time is when the reading ended */
    uint64_t source;                  /* which perf event took it, */
    uint32_t slot;                    /* and that event's kind and CPU */
    uint32_t event;                   /* 0 for CPU time, else one more than the event's index */
    uint64_t weight;                  /* how many intervals, or events, it stands for */
    bool is_extra;                    /* of a young thread, for short_threads.c; it has no weight of its own */
    bool for_call;                    /* it is only to explain the system call that began at taken_ns */
    char *file;                       /* that call's */
    bool in_kernel, has_registers;
    bool by_timer, is_own_work; /* the thread took it itself; and was inside the agent, so it has no stack */
    struct registers registers;
    byte_vector stack;   /* from the stack pointer up */
    size_t sampled_size; /* how much of that was copied when the sample was taken */
    VECTOR(uint64_t) kernel; /* innermost first */

    enum reading reading;
    bool by_real_time;    /* by a thread that takes the CPU as soon as the kernel can give it */
    bool stack_unchanged; /* the top of the stack was the same at the reading */
    enum python_result python_result;
    VECTOR(struct python_frame) python;
    uint64_t python_state; /* the address of its PyThreadState */
    uint32_t span;         /* the serial number of the asynchronous span that owns it, or 0 */
    bool collecting;       /* garbage */

    /* See bpf/bpf.h. */
    bool has_program;      /* its perf event may */
    byte_vector snapshot;  /* if the program took it: a struct subject, and what it copied of Python's */
    struct lesson *lesson; /* if the collector did */
};

/* Frees what a sample points to. */
void sample_clear(struct sample *sample);

struct look {
    uint64_t counter;            /* the thread state's context_ver */
    uint64_t ran_ns, delayed_ns; /* the thread's clocks, a moment later */
    uint64_t last_round_ns;      /* when the event loop last looked at any thread */
    bool asleep;
};

struct event {
    uint64_t time_ns, order;
    enum event_type type;
    pid_t pid, tid;
    union {
        struct {
            pid_t pid, tid;
        } parent;
        char name[NAME_BYTES];
        struct mapping mapping;
        uint64_t cpu_ns; /* at EVENT_EXIT, the whole process's, or 0 */
        struct {
            bool out, preempted;
            int cpu;
        } switched;
        struct traced {
            uint64_t source, values[2]; /* a call's first arguments, or its result */
            uint32_t slot, kernel_tid;
            int32_t number;             /* of the call; for a fault, whether it was major */
        } traced;
        struct {
            enum tally_code code;
            uint64_t count, time_ns;
        } tally;
        struct {
            uint32_t index;
            uint64_t count;
        } counted;
        struct look look;
        struct sample *sample;
        struct {
            enum drop reason;
            uint64_t count;
        } dropped;
        struct {
            enum trouble kind;
            int error;
        } trouble;
    };
};

typedef VECTOR(struct event) event_vector;

struct inbox {
    pthread_mutex_t lock;
    event_vector events;
    uint64_t posted;
    atomic_size_t sample_bytes; /* in samples that have been posted and not yet freed */
};

/* A sample that would take the inbox past its limit is counted as dropped. */
void inbox_post(struct inbox *inbox, struct event *events, size_t count);
/* Adds what has been posted to `events`, and sorts them. */
void inbox_take(struct inbox *inbox, event_vector *events);
void events_sort(event_vector *events);
void event_free(struct inbox *inbox, struct event *event);

static inline void inbox_post_one(struct inbox *inbox, struct event event) { inbox_post(inbox, &event, 1); }
