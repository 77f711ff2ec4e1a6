/* Stops threads, and lets them go on as if they had not been stopped. No other code of pyprof's traces.
 *
 * Two rules keep a program's system calls whole (calls.h has what a stop does to them):
 *   A thread that sleeps in a call is stopped only if that can be undone exactly.
 *   A running thread may enter a call just as it is stopped. A call that fails for that is made again, and one
 *   that returns early is followed: the thread makes further calls for the rest, and gets their sum.
 *
 * All that takes a `struct tracee` runs in a tracer task. That is a process which shares pyprof's memory and
 * descriptors, so that it can finish what it has begun when pyprof is killed. Locks of pyprof's may then be held
 * for good, so this module takes none and calls no malloc while a thread depends on it. In a tracer task
 * getpid() and pthread_self() are not to be trusted. */
#pragma once

#include <sys/user.h>

#include "ptrace/calls.h"

/* For a path, or a line of /proc/PID/maps. */
static inline bool names_c_library(const char *text) {
    const char *name = strrchr(text, '/');
    return name && (strstr(name, "/libc.so") || strstr(name, "/libc-2.") || strstr(name, "/libpthread") ||
                    strstr(name, "/ld-musl-"));
}

/* task.c */
struct tracer_task;
/* NULL, with errno set, if it cannot start. Once `run` has returned, the task lets go of all its tracees. */
struct tracer_task *tracer_task_start(const char *name, void (*run)(void *), void *context);
/* Ends a wait in `tracee_next`, as a timer also does every TRACER_TICK_NS. */
void tracer_task_wake(struct tracer_task *task);
/* Waits for `run`. The task itself stays for as long as a call that it follows still blocks. */
void tracer_task_join(struct tracer_task *task);
/* False where the calling task is only a thread of pyprof: under Yama no other may trace pyprof's descendants. */
bool tracer_outlives_pyprof(void);
#define TRACER_TICK_NS (10 * MS)

enum stop_kind { STOP_INTERRUPT, STOP_SIGNAL, STOP_GROUP, STOP_ENTRY, STOP_EXIT, STOP_EVENT };

/* A signal that a stop has sent to another thread, so that it did not end this one's wait. */
struct missed_signal {
    pid_t tid;
    uint64_t sp, pc; /* of the waiting call */
    uint64_t flag;   /* the address of a byte in which flag_bit is set until the program has acted on the signal */
    uint8_t flag_bit;
};

struct tracee {
    pid_t tid;
    bool is_stopped, in_call;
    struct missed_signal missed; /* the caller sets it, and then the next stop fails that call with EINTR */

    /* Of the stop. */
    enum stop_kind kind;
    int signal, event;
    bool has_registers; /* a 32-bit program has none */
    struct user_regs_struct registers;
    struct system_call call; /* that it is entering or leaving */
    bool is_unfinished;      /* the call was cut, and goes on with the thread; there will be a stop at its end */
    bool has_just_execed;    /* it is before its new program's first instruction */
    bool was_followed;       /* this is that stop */
    uint64_t timeout_ns;     /* of an unfinished call */
    int harm;                /* that cannot be undone: EINTR, EAGAIN for a short count, EPERM for lost privileges */

    /* The rest is the module's. */
    struct tracee *next;
    bool is_new, is_interrupted, is_shortened;
    struct system_call asleep_in, step;
    uint64_t began_ns, deadline_ns;
    enum { FOLLOW_NONE, FOLLOW_ARMED, FOLLOW_ENTERED } follow;
    unsigned fruitless_steps;
};

/* sleepers.c. What a look at a thread has shown, with no stop. All zero before the first. */
struct sleeper {
    /* A stop must wait for a thread that may have been woken, but has had no CPU on which to leave its call. */
    enum { STOP_IS_HARMLESS, STOP_MUST_WAIT, STOP_MAY_RESTART_TIMEOUT, STOP_IS_HARMFUL } verdict;
    struct system_call call;
    uint64_t arrivals; /* on a CPU */
    uint64_t began_ns; /* of a call whose timeout is to be shortened; else 0 */
};

/* Cheap for a thread that was left asleep and has not run since. */
void sleeper_look(struct sleeper *sleeper, pid_t tid);
bool sleeper_has_run(const struct sleeper *sleeper, pid_t tid);
/* When a thread was last on a CPU, by the scheduler's clock for that CPU; or 0 if that is not known. */
uint64_t last_ran_ns(pid_t tid);
/* That clock for the CPU that the caller is on; or 0. */
uint64_t own_cpu_clock_ns(void);

/* tracee.c */
/* Asks a thread to stop. `sleeper` is NULL for one that was just seen running. With `stays`, which is the same for
 * all of a task's, it is to be traced through its calls, with the threads and processes that it starts.
 * Returns 0 or an errno. */
int tracee_seize(pid_t tid, const struct sleeper *sleeper, bool stays);
/* NULL once it has been let go, or has ended. */
struct tracee *tracee_find(pid_t tid);
size_t tracees_count(void);
void tracee_interrupt(struct tracee *tracee);
/* For a thread that is traced through its call. False if it is not, or has acted on the signal. */
bool tracee_end_wait(const struct missed_signal *missed);
/* The next stop of one thread, or of any for 0; or NULL. Answer it with one of the next two. */
struct tracee *tracee_next(pid_t tid, bool wait);
/* On to its next stop for a call. */
void tracee_resume(struct tracee *tracee);
/* Lets it go; after one more stop if its call is unfinished. */
void tracee_release(struct tracee *tracee);
/* Keeps a stop, which must not be for a signal, from being given again while it lasts. */
void tracee_hold(struct tracee *tracee);
/* Makes `registers` the thread's own. */
bool tracee_store(struct tracee *tracee);
/* Reaps those that have died, and ends the followed calls whose time is up. Call it when no stop has come. */
void tracees_tend(void);
/* Has one followed call end with the count that it has reached. Returns its thread; 0 if none is left. */
pid_t tracees_give_up_one(void);

/* restart.c. Whether a stopped thread's `call` is one: on aarch64 its number may be whatever a register held. */
bool tracee_is_at_call(const struct tracee *tracee);

/* files.c. A descriptor of pyprof's own for a thread's socket; -1 where pidfd_getfd is denied. */
int socket_borrow(pid_t tid, int descriptor);

/* signals.c */
/* The signals that would run a handler of the thread. */
uint64_t signals_handled(pid_t tid);
/* Whether one is on its way that would have cut a call short without pyprof. */
bool is_signalled(pid_t tid);
/* Whether its flag is still up. Any thread may ask. */
bool signal_is_missed(const struct missed_signal *missed);

/* arch/. Pure. */
/* The call that a thread is at the entry or the exit of, or has just left. */
struct system_call arch_call(const struct user_regs_struct *saved);
void arch_set_result(struct user_regs_struct *saved, long result);
