/* The sampler runs outside the target, in threads of pyprof's own process: under Yama only an ancestor may
 * read a launched program's children. Its threads block all signals, and none of them touches Python.
 *
 *   a trigger       decides when to sample, copies what it must, and posts events: perf/, with a collector thread
 *                   per CPU, or poller/, which needs only ptrace and /proc
 *                   timer/ receives the samples that launched processes take of themselves
 *   the event loop  takes the events in order, unwinds, and writes the output (event_loop.h). It also runs
 *                   syscalls/ for -systemtrace, and waits/ and tasks/ for -allthreadstates
 */
#pragma once

#include "ptrace/ptrace.h"
#include "sampler/exits.h"
#include "sampler/image_cache.h"
#include "sampler/output.h"
#include "sampler/process_info.h"

/* What the rest of the sampler asks of a trigger. */
struct trigger {
    /* Starts to follow one thread and all that it creates. With `at_exec`, from its next exec. */
    int (*watch)(struct sampler *sampler, pid_t pid, pid_t tid, bool at_exec);
    int (*start)(struct sampler *sampler);
    /* For the event loop: sleeps until a deadline, dealing meanwhile with what cannot wait. */
    void (*idle)(struct sampler *sampler, uint64_t until_ns);
    /* For the event loop: posts what is ready, and returns a time before which nothing more will come. */
    uint64_t (*flush)(struct sampler *sampler);
    void (*stop)(struct sampler *sampler);
    void (*free)(struct sampler *sampler);
};

enum tracing { TRACING_NONE, TRACING_BY_PERF, TRACING_BY_PTRACE };

struct sampler {
    struct options options;
    pid_t pid; /* pyprof's, which getpid() is not in a tracer task */
    struct image_cache image_cache;
    struct process_table process_table;
    struct exits exits;
    struct inbox inbox;
    struct output output;
    const struct trigger *trigger;
    struct perf *perf;
    struct bpf *bpf; /* NULL unless the perf events have a program */
    struct poller *poller;
    struct timers *timers; /* beside one of those two, or NULL */
    struct tracer *tracer;
    struct event_loop *loop;
    struct speed *speed; /* NULL unless it is being measured */
    uint64_t probe_ns;   /* its result */
    enum tracing tracing;
    bool behind; /* the event loop's: the trigger has more for it at once */
    bool follows_all; /* every process, not one tree */
    atomic_bool stopping, should_forget;
    atomic_bool has_missed_signal; /* the event loop sets it, and the tracer clears it */
    struct missed_signal missed_signal;
    _Atomic uint64_t ended_waits; /* how many of those the tracer could act on */
};

/* Posts an event about a process or a mapping, which the process table sees at once. */
void announce(struct sampler *sampler, struct event event);

/* syscalls/slow_calls.c: the file or socket that a system call is about, or NULL. Free the result. */
char *file_of_call(pid_t tid, long number, const uint64_t *arguments);

/* stray_signals.c, for the tracer: a wait that it is to end, if there is one. */
bool strays_take(struct sampler *sampler, struct missed_signal *missed);

/* threads.c */
int thread_start(pthread_t *thread, const char *name, void *(*run)(void *), void *context);
/* Asks that the calling thread run as soon as it wakes. `real_time` uses SCHED_FIFO where that is allowed,
 * and the result says whether it was. */
bool thread_hurry(bool real_time);
/* The CPU that a thread of the target last ran on. -1 for a real-time thread too, which would leave ours no time there. */
int cpu_to_visit(pid_t pid, pid_t tid);
bool thread_pin(int cpu);
/* It unpins the thread, which may be waiting on a CPU that real-time work has taken since. */
void thread_join_pinned(pthread_t thread);
void sleep_until(uint64_t deadline_ns);

/* attach.c */
int attach_tree(struct sampler *sampler, pid_t root);
void attach_process(struct sampler *sampler, pid_t pid, pid_t parent);
/* Posts a thread that is already running. `parent` is its process's, or 0. */
void announce_found(struct sampler *sampler, pid_t pid, pid_t tid, pid_t parent);
void announce_name(struct sampler *sampler, enum event_type type, pid_t pid, pid_t tid, uint64_t time_ns);
void announce_mappings(struct sampler *sampler, pid_t pid, pid_t tid, uint64_t time_ns);

/* capture.c: reads the rest of a sample from a thread: its Python frames, and its stack beyond the copy. */
void capture(struct python_walker *walker, const struct process_info *info, pid_t tid, struct sample *sample);
/* The same from a thread that runs on. It reads twice, and gives up if the reads disagree. */
void capture_running(struct python_walker *walker, const struct process_info *info, pid_t tid, struct sample *sample);
/* Gives a sample the result of the walker's last walk. */
void keep_frames(const struct python_walker *walker, struct sample *sample);
/* Copies more of the stack, up to `size` in all. */
void capture_stack(struct python_walker *walker, pid_t tid, struct sample *sample, size_t size);
struct python_walker *walker_new(const struct sampler *sampler, size_t how_many_walkers);
void walker_free(struct python_walker *walker);
