/* -systemtrace where tracepoints are closed: one thread traces every thread of the target, as strace does,
 * and each stops twice per system call. If that thread ends, or pyprof dies, the kernel lets them all go. */
#pragma once

#include "base/proc.h"
#include "sampler/sampler.h"

struct tracee {
    pid_t pid, tid;
    bool in_call;
    long number;
    uint64_t arguments[6], entered_ns, stack_pointer;
    bool restarting;  /* the call failed only because it is traced, and is being made again */
    bool shortened;   /* its timeout is changed, to what remains */
    uint32_t samples; /* asked for by the poller */
    bool has_run;     /* since its totals were read */
    uint64_t minor_faults, major_faults, delayed_ns;
};

struct tracer {
    struct sampler *sampler;
    pthread_t thread;
    struct table tracees; /* the tracer's thread's, while that runs */
    struct python_walker *walker;
    struct table let_go;  /* tid to when it was detached, for a second */
    pid_t held;           /* a launched program, until its exec: what it does before is the gate's doing */
    atomic_bool ready, ending;

    pthread_mutex_t lock;
    VECTOR(struct request { pid_t pid, tid; uint32_t samples; }) requests;
};

/* Any thread may ask that a thread be traced, and that it be stopped for so many samples. */
void tracer_request(struct tracer *tracer, pid_t pid, pid_t tid, uint32_t samples);
/* For Python's thread. Start returns once the threads asked for are traced. It may follow a stop. */
int tracer_start(struct tracer *tracer);
void tracer_stop(struct tracer *tracer);
void tracer_free(struct tracer *tracer);

/* tracer_calls.c: at a stop for a system call. Returns false if the thread must be let go. */
bool tracee_call(struct tracer *tracer, struct tracee *tracee);
/* At a stop that PTRACE_INTERRUPT caused. */
void tracee_interrupted(struct tracee *tracee);
void tracee_sample(struct tracer *tracer, struct tracee *tracee, bool for_call);
/* Posts its page faults and run-queue delay since the last time; with `quietly`, only takes note of them. */
void tracee_totals(struct tracer *tracer, struct tracee *tracee, bool quietly);
