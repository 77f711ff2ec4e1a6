/* The event loop: one thread that takes events in order of time, keeps the state of every process and
 * thread, and unwinds samples. All that is declared here is its alone, so nothing is locked. */
#pragma once

#include "base/proc.h"
#include "sampler/accounting.h"
#include "sampler/names.h"
#include "sampler/reaping.h"
#include "sampler/sampler.h"
#include "sampler/waits/turns.h"

enum unjoined {
    UNJOINED_NO_STATE, /* the interpreter's loop ran, and no thread state had frames */
    UNJOINED_BROKEN,   /* the Python frames did not add up */
    UNJOINED_MISFIT,   /* they did not fit the native stack */
    UNJOINED_KINDS,
};

struct process {
    pid_t pid;
    uint64_t space_serial; /* new at each exec */
    address_space space;
    struct thread *threads;
    char name[NAME_BYTES];
    pid_t parent;
    uint64_t since_ns, emptied_ns; /* when it appeared; when its last thread exited, or 0 */
    bool reported;                 /* it waits for its name */
    bool lacks_command;
    bool forked;                   /* it is still a copy of its parent */
    bool has_llvmlite;             /* Numba's compiler, whose code keeps no frame pointer */
    enum python_kind python;
    uint64_t bpf_samples; /* that the BPF program took */
    uint32_t troubles; /* a bit for each that has been reported */
    uint64_t dropped[DROP_KINDS];
    struct name_watch names;
    uint64_t stacks_read, unjoined[UNJOINED_KINDS];
    struct process_account account;
    struct reapee *reapee;

    /* timer/timer.c */
    bool by_timer, is_shared; /* with perf events, which sample its user time */
    uint64_t untimed_ns; /* what the other trigger has sampled */

    /* stray_signals.c */
    struct stray_watch {
        uint64_t until_ns; /* 0 unless it is watched */
        uint64_t next_ns, gap_ns;
        uint64_t tried_place, tries;   /* the wait that was last ended, and how often since the flag was down */
        uint64_t ended_waits;          /* the sampler's count before that */
        uint64_t calm_place, noted_ns; /* the last that was seen with the flag down */
    } strays;

    /* process_usage.c */
    clockid_t clock;
    uint64_t cpu_before_ns, cpu_ns, exited_threads_ns;
    uint64_t peak_before_bytes, peak_bytes;
    bool growing, is_cpu_final;
};

/* What waits/waits.c keeps of a thread. */
struct wait_state {
    bool active;                  /* it is looked at on every tick */
    int schedule_file, call_file; /* open while it is */
    struct schedule schedule;
    uint64_t delay_ns; /* runnable time that is not written yet */
    struct wait wait;
    long call_number; /* of the system call that the wait is in */
    bool has_searched; /* out of turn, for its Python state */
    uint64_t written_id;
    uint64_t looked_ns;
    uint64_t asleep_ns; /* how much of its time asleep the waits account for; 0 until it is seen asleep */
};

/* What syscalls/syscall_events.c keeps of a thread. */
struct syscall_state {
    struct open_call {
        uint64_t start_ns; /* 0 for none */
        int32_t number;
        uint64_t arguments[2], stack;
        char *file;
    } call;
    bool calling;          /* it is in loop->calling */
    enum tally_code state; /* 0 until it is known */
    bool was_asleep;       /* when it was found, at since_ns */
    uint64_t since_ns;
    int cpu;
    uint32_t kernel_tid; /* as tracepoints name it */
};

struct thread {
    pid_t tid;
    struct process *process;
    struct thread *next, **link;
    uint64_t serial; /* 0 until it is reported */
    char name[NAME_BYTES];
    char *python_name;      /* NULL until it is known */
    pid_t inner_tid;        /* in its own PID namespace; 0 until names.c needs it */
    uint64_t in_ns, out_ns; /* its last context switches */
    uint64_t last_stack, python_state;
    struct thread_account account;
    struct wait_state watch;
    struct turn_state turn;
    struct span_sightings {
        uint64_t sample_ns, wait_ns; /* the last of each */
        uint32_t span;               /* the last sample's */
        bool any;
    } sightings;
    struct syscall_state trace;
    struct table sources; /* slot to the one perf event whose records count */
};

struct event_loop {
    struct sampler *sampler;
    pthread_t thread;
    event_vector events;
    struct table processes, threads; /* by pid and tid */
    VECTOR(pid_t) emptied;
    VECTOR(struct retired { uint64_t serial, time_ns; }) retired; /* ended threads whose numbers are still in use */
    uint64_t released_ns; /* those of threads that had ended by then are not */
    struct accounts accounts;
    struct reaping reaping;
    uint64_t last_serial;
    uint64_t lost[DROP_KINDS]; /* dropped samples of no known process */
    size_t next_usage;
    struct unwinder unwinder;
    struct unwinding { /* how the last sample's went */
        bool stood_still, is_joined;
        enum unwound result;
        uint64_t whole_end; /* of the thread's stack, if the unwinder surely got there */
    } unwinding;
    mixed_stack stack;

    /* waits/waits.c */
    VECTOR(pid_t) active;
    struct python_walker *walker;
    uint64_t last_wait, waits_due_ns, waits_looked_ns;
    uint64_t stirred_ns; /* when there was last a sign that a thread may wait, or runs an event loop */
    bool looks_closely; /* waits/turns.c wants the next round after CLOSE_LOOK_NS */

    struct { /* stray_signals.c */
        VECTOR(pid_t) pids;
        uint64_t due_ns;
    } strays;

    struct names *names;
    struct tasks *tasks; /* tasks/tasks.h; NULL without -allthreadstates */
    /* syscalls/syscall_events.c */
    struct table tallies, by_kernel_tid;
    VECTOR(pid_t) calling; /* threads whose system call may turn out slow */
};

/* event_loop.c */
int event_loop_start(struct sampler *sampler);
/* Waits for its last round, which it makes once sampler->stopping is set. */
void event_loop_join(struct event_loop *loop);
void event_loop_free(struct event_loop *loop);

/* process_tree.c */
void tree_apply(struct event_loop *loop, const struct event *event);
/* The thread of an event. One that no event announced is looked up in /proc; NULL if it has just exited. */
struct thread *tree_thread(struct event_loop *loop, const struct event *event);
/* The number that the output knows a thread by. */
uint64_t tree_thread_serial(struct event_loop *loop, struct thread *thread);
void tree_report_thread(struct event_loop *loop, const struct thread *thread);
/* The same for a thread that has ended; 0 if there was none. */
uint64_t tree_ended_serial(struct event_loop *loop, struct process *process, struct ended_thread *ended);
/* Ends the processes whose last thread exited long enough ago. With `last`, reports on all the rest too. */
void tree_settle(struct event_loop *loop, uint64_t horizon_ns, bool last);
void tree_trouble(struct event_loop *loop, struct process *process, enum trouble trouble, int error);

/* process_usage.c */
void usage_begin(struct process *process, bool was_running);
/* Reads the CPU time and peak memory of some processes. True if one of them is growing. */
bool usage_poll(struct event_loop *loop);
/* False if the process has no memory any more. */
bool usage_read(struct process *process);
uint64_t usage_cpu_ns(const struct process *process);
void usage_report(struct event_loop *loop, const struct process *process, uint64_t time_ns, bool ended);

/* samples.c */
void sample_record(struct event_loop *loop, const struct event *event);
/* Unwinds a sample and returns its stack's id; or 0, and why. */
uint64_t sample_stack(struct event_loop *loop, struct thread *thread, const struct sample *sample, enum drop *why);
/* A thread that was watched twice has two events in a slot. The first to be heard from is the one that counts. */
bool is_duplicate(struct thread *thread, uint32_t slot, uint64_t source);
bool is_for_py_spy(struct event_loop *loop, const struct process *process);
void dropped_add(struct event_loop *loop, pid_t pid, enum drop reason, uint64_t count);
void dropped_report(struct event_loop *loop, pid_t pid, uint64_t *counts);

/* unjoined.c */
/* For a thread that stood still. Fills loop->stack, unless nothing can be kept. */
bool unjoined_keep_half(struct event_loop *loop, const struct thread *thread, const struct sample *sample,
                        const struct halves *halves, const struct window *stack);
/* At the end of a process or of the recording. */
void unjoined_report(struct event_loop *loop, struct process *process);

/* waits/waits.c */
void waits_tick(struct event_loop *loop, bool last);
/* A thread is new, or has run. */
void waits_wake(struct event_loop *loop, struct thread *thread);
void waits_leave(struct event_loop *loop, struct thread *thread, uint64_t time_ns);
/* Ends every wait, so that each is read again. */
void waits_restart(struct event_loop *loop);

/* waits/reasons.c */
struct blocked_call {
    long number; /* -1 for none */
    uint64_t arguments[6];
};

/* waits/waits.c. Reads a thread that is in the kernel and asleep; false if it is not. It may wake meanwhile. */
bool capture_sleeper(struct event_loop *loop, struct thread *thread, struct blocked_call *call, struct sample *sample);

enum wait_reason reason_of(pid_t tid, const struct blocked_call *call, struct range gil);

/* syscalls/syscall_events.c */
/* For a thread that was there before the recording. */
void trace_found(struct event_loop *loop, struct thread *thread);
void trace_take(struct event_loop *loop, const struct event *event);
void trace_leave(struct event_loop *loop, struct thread *thread, uint64_t time_ns);
void trace_report(struct event_loop *loop, uint64_t time_ns);

/* syscalls/slow_calls.c */
void trace_tick(struct event_loop *loop, uint64_t horizon_ns);
/* Gives the thread's open call a stack and a file, if it had begun by `taken_ns`. */
void trace_explain(struct thread *thread, uint64_t taken_ns, uint64_t stack, const char *file);
/* Lets go of every stack id. */
void trace_restart(struct event_loop *loop);

/* stray_signals.c */
/* A thread of the process has been sampled or traced, and so may have been stopped. */
void strays_expect(struct event_loop *loop, struct process *process);
void strays_tick(struct event_loop *loop, uint64_t now);

/* agent_frames.c: drops the agent's frames, or makes the stack one marker if the agent itself was at work. */
void agent_frames_remove(mixed_stack *stack);

/* span_sightings.c */
void sight_sample(struct event_loop *loop, struct thread *thread, uint64_t time_ns, uint32_t span);
void sight_wait(struct event_loop *loop, struct thread *thread, uint64_t start_ns, uint32_t span);
