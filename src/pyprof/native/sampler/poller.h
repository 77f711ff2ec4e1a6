/* The trigger for where perf events are denied. One thread wakes at each interval, looks in /proc for new
 * threads and for those that are running, and samples each of those by stopping it for a moment.
 *
 * A thread is traced only for that moment: seized, interrupted, copied, and let go. Between samples it has
 * no tracer, so its signals, its children and any debugger are its own affair. All that is declared here
 * belongs to the poller's thread once it has started, and to Python's before. */
#pragma once

#include "sampler/poller_files.h"
#include "sampler/sampler.h"

struct polled_process {
    pid_t pid;
    size_t thread_count;
    uint64_t program;   /* a hash that changes at exec */
    uint64_t code_kb;   /* of executable mappings, as the status file counts them */
    uint64_t mappings;  /* a hash of them */
    uint64_t next_mappings_ns;
    bool held;          /* before its exec, and so not the target yet */
    uint8_t elf_class;  /* 0 until it is first to be stopped */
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
    bool just_woken;       /* the same for certain: it is still in the call that it slept in */
    uint64_t preemptions;

    /* While it is seized. */
    int signal; /* that it stopped for, on its way in; or 0 */
    /* A call that is made again is followed to its end, or the next stop would cut it short too. */
    enum { RERUN_NONE, RERUN_ASKED, RERUN_ENTERED } rerun;
    struct unfinished_write *write;
};

static inline bool schedule_refresh(struct polled_thread *thread) {
    return polled_schedule(&thread->schedule_file, thread->process->pid, thread->tid, &thread->schedule);
}

/* The system call that a stopped thread is returning from. */
struct returning_call {
    long number, result;
    uint64_t arguments[4];
};

#define MOST_BYTES_A_CALL 0x7ffff000u

struct poller {
    struct sampler *sampler;
    bool stop_threads;
    pthread_t thread;
    atomic_bool ending, paused, may_hold_threads; /* these and posted_until_ns are shared */
    struct table processes, threads;
    struct table inherited; /* children of the shell that became pyprof by exec */
    VECTOR(pid_t) leaderless; /* processes that have lost a thread since they lost their first */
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
void census_note_inherited(void *poller, pid_t pid);
void census_take(struct poller *poller);
void census_remove(struct poller *poller, struct polled_thread *thread);
/* Whether the process has called exec since it was last refreshed. */
bool census_is_stale(const struct polled_thread *thread);
/* Announces an exec, new mappings or a new name, given the thread's status file. */
void census_refresh(struct poller *poller, struct polled_thread *thread, const char *status);

/* poller_ptrace.c */
void ptrace_interrupt(struct poller *poller, struct polled_thread *thread);
/* Samples and lets go of the interrupted threads as they stop, until all have or the deadline comes. */
void ptrace_collect(struct poller *poller, uint64_t deadline_ns);
/* Lets go of the threads whose writes are not finished. */
void ptrace_abandon_writes(struct poller *poller);
/* For the tracker's thread, when the poller's seems stuck. */
void ptrace_reap_threads(void);
/* With TROUBLE_INTERRUPTED the error tells the harm: EINTR, EAGAIN for a short count, EPERM for privileges. */
void poller_trouble(struct poller *poller, struct polled_thread *thread, enum trouble kind, int error);

/* poller_calls.c. Says whether the thread was waiting, or starting a program, rather than working. */
bool calls_mend(struct poller *poller, struct polled_thread *thread, struct user_regs_struct *saved, uint64_t pc);
/* Whether a signal is on its way that would have cut the call short without pyprof. */
uint64_t signal_set(const char *status, const char *label);
bool is_signalled(const struct polled_thread *thread);
bool registers_store(pid_t tid, struct user_regs_struct *saved);

/* poller_exec.c, for a thread that has stopped on its way out of an exec. */
void exec_mend(struct poller *poller, struct polled_thread *thread, struct user_regs_struct *saved);

/* poller_writes.c. Sets thread->write if the call is a write that must be finished, and can be. */
void write_take_over(struct poller *poller, struct polled_thread *thread, const struct user_regs_struct *saved,
                     const struct returning_call *call);
/* Writes what there is room for. False once the thread is to be let go. */
bool write_go_on(struct poller *poller, struct polled_thread *thread);
void write_await_room(const struct polled_thread *thread, uint64_t longest_ns);
void write_end(struct polled_thread *thread);
