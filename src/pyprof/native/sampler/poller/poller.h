/* The trigger for where perf events are denied. One thread wakes at each interval, looks in /proc for new
 * threads and for those that are running, and samples each of those by stopping it for a moment.
 *
 * A thread is traced only for that moment: seized, interrupted, copied, and let go. Between samples it has
 * no tracer, so its signals, its children and any debugger are its own affair. All that is declared here
 * belongs to the poller once it has started, and to Python's thread before. A poller that stops threads is
 * a tracer task, and any other is a thread. */
#pragma once

#include "ptrace/ptrace.h"
#include "sampler/poller/proc_files.h"
#include "sampler/sampler.h"

/* One stack stands for the CPU time since the thread's last sample, but for no more than this. */
#define MAX_OWED_NS (50 * MS)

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
    uint64_t last_sample_ns, last_sample_ran_ns; /* the time and its CPU time at its last sample */
    int64_t samples, carried_ns; /* for stops.c's carry_over_sleep */
    bool has_slept;              /* since its last sample */
    bool is_on_grid;             /* it was seized only because it ran at that moment, whatever it was owed */
    uint64_t changed_ns;
    uint64_t name_hash;
    bool runnable, seized;
    bool maybe_just_woken; /* when it was seized, it had slept and had no CPU */
    bool just_woken;       /* the same for certain: it is still in the call that it slept in */
    uint64_t preemptions;
    uint64_t spared_ns, spared_until_ns; /* CPU time in which it is not stopped, to get through a fork */
    struct unfinished_write *write;
};

static inline bool schedule_refresh(struct polled_thread *thread) {
    return polled_schedule(&thread->schedule_file, thread->process->pid, thread->tid, &thread->schedule);
}

struct poller {
    struct sampler *sampler;
    bool stop_threads, is_tracer; /* with -systemtrace by ptrace, that one's tracer stops them */
    pthread_t thread;
    struct tracer_task *task;
    atomic_bool ending, paused, may_hold_threads; /* these and posted_until_ns are shared */
    struct table processes, threads;
    struct table inherited; /* children of the shell that became pyprof by exec */
    VECTOR(pid_t) leaderless; /* processes that have lost a thread since they lost their first */
    VECTOR(pid_t) seized;
    bool may_spin; /* one of those was on a CPU, and so will stop at once */
    uint64_t due_ns, woke_ns; /* of this tick */
    _Atomic uint64_t sample_due_ns; /* the next moment of the grid; other threads read it */
    bool may_move_grid;             /* once for each round of samples */
    uint64_t next_ns;               /* of the next tick */
    uint64_t least_late_ns, used_ns, load_noted_ns;
    int own_schedule_file;
    uint64_t queued_ns; /* how long it waited for a CPU at this waking */
    uint64_t least_queued_ns;
    double late_share;
    uint64_t contended_until_ns;
    bool is_saturated;        /* its own work fills the interval, so it has no timer to go by */
    uint64_t woke_on_cpu_ns;  /* the same moment by the scheduler's clock, once it is needed */
    size_t next_dormant;
    int last_pid_file;
    pid_t last_pid;
    uint64_t next_full_proc_scan_ns;
    pid_t checked_pid; /* an id is given out a moment before it is in /proc, so each is tried twice */
    struct python_walker *walker;
    _Atomic uint64_t posted_until_ns;
};

void poller_new(struct sampler *sampler, bool stop_threads);
/* Sets the next moment of the grid, and with it the next tick. */
void poller_plan(struct poller *poller, uint64_t sample_due_ns);
/* For Python's thread. Once paused, no thread of the target is stopped. */
void poller_pause(struct poller *poller, bool paused);
/* Moves the waking of another of pyprof's threads, if its period keeps step with the samples. At the wrong phase it
 * would have the target's CPU whenever the poller looks, and a thread that waits for a CPU is not sampled. */
uint64_t poller_between_samples(const struct poller *poller, uint64_t time_ns, uint64_t period_ns);

/* proc_scan.c */
int proc_scan_add(struct poller *poller, pid_t pid, pid_t tid);
void proc_scan_note_inherited(void *poller, pid_t pid);
void proc_scan_take(struct poller *poller);
void proc_scan_remove(struct poller *poller, struct polled_thread *thread);
/* Whether the process has called exec since it was last refreshed. */
bool proc_scan_is_stale(const struct polled_thread *thread);
/* Announces an exec, new mappings or a new name, given the thread's status file. */
void proc_scan_refresh(struct poller *poller, struct polled_thread *thread, const char *status);

/* stops.c */
void ptrace_interrupt(struct poller *poller, struct polled_thread *thread);
/* Interrupts a thread that has missed a signal, if there is one. */
void ptrace_end_missed_wait(struct poller *poller);
/* Samples and lets go of the interrupted threads as they stop, until all have or next_ns comes. */
void ptrace_collect(struct poller *poller);
/* Where the poller would not outlive pyprof: ends the calls that it is finishing, with the counts so far. */
void ptrace_give_up_calls(struct poller *poller);
/* With TROUBLE_INTERRUPTED the error tells the harm: EINTR, EAGAIN for a short count, EPERM for privileges. */
void poller_trouble(struct poller *poller, struct polled_thread *thread, enum trouble kind, int error);

/* writes.c. Sets thread->write if the unfinished call is a write that the poller can finish. */
void write_take_over(struct polled_thread *thread, struct tracee *tracee);
/* Writes what there is room for. False once the thread is to be let go. */
bool write_go_on(struct poller *poller, struct polled_thread *thread);
void write_await_room(const struct polled_thread *thread, uint64_t longest_ns);
void write_end(struct polled_thread *thread);
