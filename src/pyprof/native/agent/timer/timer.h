/* The timer trigger: each thread has a timer on its own CPU clock, whose signal makes it sample itself.
 *
 * The kernel raises that signal only on the thread's way back to user mode, so it cuts no call short; pyprof has
 * tested that before the launch. The signal is the one that glibc keeps for setuid, and lets no program block, catch or
 * wait for. Whenever a program does something under which the timers might be felt, they end for good in that process,
 * before that takes effect. The sampler's other trigger then takes over.
 *
 * Rules, besides those of agent.h:
 * - The handler takes no lock but that of a heap of its own, and no handler of the program's can run while it does.
 * - Only the hook on sigaltstack takes another, that of the list of libraries, inside agent_enter.
 * - The program's memory is read only through the kernel.
 * - System calls are made between timer_enter and timer_leave, so none is made once the timers have ended.
 * - A fork's child has no timers and no ring until `start` makes them. */
#pragma once

#include <signal.h>
#include <ucontext.h>

#include "agent/core.h"
#include "agent/timer/shared.h"

#define TIMER_SIGNAL 33
#define NOT_READ UINT64_MAX
/* Clocks of the calling thread. The first two go up by a tick whenever one finds it running: at all, or in user mode. */
#define OWN_TICK_CLOCK ((clockid_t)(~0u << 3 | 4))
#define OWN_USER_TICK_CLOCK ((clockid_t)(~0u << 3 | 5))
#define SIGNAL_BIT(number) (1ull << ((number) - 1))
/* libc lets no program block these, so a mask that has both is that of a tick. */
#define LIBCS_SIGNALS (SIGNAL_BIT(32) | SIGNAL_BIT(TIMER_SIGNAL))
/* These may be meant for any thread, and the others are meant for the first. */
#define FOR_ANY_THREAD (SIGNAL_BIT(SIGCHLD) | SIGNAL_BIT(SIGPROF) | SIGNAL_BIT(SIGVTALRM) | SIGNAL_BIT(SIGXCPU))
#define SIGNAL_STACK_BYTES (256u << 10) /* Python's handlers ask for a signal stack, and so run on it too */
#define CALLER __builtin_return_address(0)

struct kernel_action {
    void (*handler)(int, siginfo_t *, void *);
    unsigned long flags;
    void (*restorer)(void);
    uint64_t mask;
};

static inline bool is_handled(const struct kernel_action *action) {
    return (uintptr_t)action->handler > (uintptr_t)SIG_IGN;
}

/* What the kernel has counted of a thread. */
struct tally {
    uint64_t kernel_ns; /* by ticks */
    long sleeps;
};

struct timed_thread {
    atomic_bool is_taken;
    bool is_on_programs_stack; /* the program has given the thread a signal stack of its own */
    volatile bool was_cut;     /* a system call was failing with EINTR as our signal came, or one that was sent on */
    volatile uint32_t handled; /* how often one of the program's handlers has run */
    _Atomic int timer;         /* one more than the kernel's id; 0 for none */
    pid_t tid, creator;
    uint8_t *signal_stack; /* it is kept for the next thread */
    uint64_t stack_top;
    bool has_ticked;
    uint64_t cpu_ns, user_ns;   /* at its last signal. The second is NOT_READ unless only the kernel is sampled */
    int64_t shortfall_ns;       /* see `measure_missed` */
    int64_t owed_ns, paying_ns; /* see `weigh` */
    struct tally tally;         /* at the end of its last signal */
    uint64_t ticked_at;         /* the context_position that its last signal returned to */
    void *(*run)(void *), *argument;
};

extern PER_THREAD struct timed_thread *timed_thread __attribute__((visibility("hidden")));

/* feature.c */
extern struct timer_state {
    struct timer_header *header;
    uint32_t ring_bytes;
    uint64_t interval_ns;
    pid_t pid;
    atomic_bool is_running;
    atomic_bool is_pointer_taken;     /* a thread may have a thread pointer that is not the C library's */
    _Atomic uint64_t first_ticked_ns; /* the first thread's last tick */
    bool has_perf;                    /* to take over if the timers end */
    struct python_process python;
} timer __attribute__((visibility("hidden")));

/* Hooks and handlers ask this before they touch errno, or anything else that is per thread. */
static inline bool timer_is_on(void) { return timer.is_running && !timer.is_pointer_taken; }
/* False once the timers have ended, and in a child that has none. After true, timer_leave must follow. */
bool timer_enter(void);
/* The same with no system call, for the handler: a child never gets the signal of its parent's timer. */
bool timer_enter_handler(void);
void timer_leave(void);
/* Deletes every thread's timer, and waits for the threads that are at work here. Call it outside timer_enter. */
void timer_end(enum timer_end why);
void timer_await_others(void);
bool is_interpreter_at(const void *address);

/* threads.c */
/* A record for a thread that is about to start, or NULL. */
struct timed_thread *thread_reserve(void);
bool thread_begin(struct timed_thread *thread, uint64_t stack_top);
uint64_t thread_clock_ns(clockid_t clock);
void thread_arm(const struct timed_thread *thread, bool is_on);
bool thread_use_own_signal_stack(struct timed_thread *thread);
void thread_drop_own_signal_stack(void);
bool threads_own_signal_stack(const void *start);
bool threads_prepare(void);
void threads_delete_timers(void);
void threads_forget_others(void);

/* handler.c */
/* Installs the handler, renews its mask, or puts it back in front of the one that glibc has installed since. */
bool handler_install(void);
void handler_remove(void);
/* rt_sigaction, past every hook. */
bool change_signal_action(int number, const struct kernel_action *action, struct kernel_action *before);
uint64_t signals_pending(void);
/* The function that the kernel would call for a signal, or NULL. */
sighandler_t signal_handler(int number);

/* interruptions.c */
struct tally tally_now(void);
void interruption_give_back(struct timed_thread *thread, ucontext_t *context);

/* capture.c */
void capture_sample(const struct timed_thread *thread, const ucontext_t *context, uint32_t weight);
void capture_forget(void);

/* ring.c */
bool ring_share(void);
/* Room for a record, or NULL. Writing its size hands it over. */
struct timer_record *ring_reserve(size_t size);
void ring_count_dropped(uint32_t weight);
bool ring_is_abandoned(void);

/* hooks.c */
void timer_hooks_bind(void);
/* Binds, once, those whose names are the C library's, and not some other library's words for things of its own.
 * `chosen` is static room for as many. */
void hooks_bind_c_librarys(const struct hook *hooks, size_t count, struct hook *chosen);

/* libc_threads.c */
void libc_threads_bind(void);

/* libc_waits.c */
void waits_bind(void);

/* actions.c. Call the two that may end the timers, `before`, outside timer_enter. */
void actions_bind(void);
void actions_begin(uint64_t are_ignored, uint64_t are_handled);
/* Why the program's handlers are unsafe beside the timers, if they are. */
enum timer_end actions_objection(void);
void actions_before_thread(void);
void actions_before_change(int number, sighandler_t handler, int flags);
uint64_t actions_left_unblocked(void);
/* Whether a tick of the first thread, whose mask is this, could send one of its signals to another thread. */
bool actions_may_stray(uint64_t blocked);
/* The signals that have had the relay for their handler. */
uint64_t actions_relayed(void);
/* Whether a handler that no hook has seen is installed. Call it inside timer_enter. */
bool actions_may_run_unseen(void);
/* Makes an action that the kernel has reported the one that the program installed. */
void actions_hide(int number, struct kernel_action *action);

/* counting.c */
/* A function that counts its runs and is otherwise the same, or NULL if there are too many. */
sighandler_t counting_stand_in(sighandler_t handler);
/* The handler that this one stands in for, or itself. */
sighandler_t counting_hide(sighandler_t handler);

/* relay.c */
typedef int sigaction_function(int, const struct sigaction *, struct sigaction *);
bool relay_can_serve(int number, const struct sigaction *action);
/* Does what sigaction does, but with the relay in front of the handler. */
int relay_install(int number, struct sigaction action, struct sigaction *before, sigaction_function *install);
/* Call it before a signal gets any other action, inside timer_enter. It waits for threads that are sending it on. */
void relay_withdraw(int number);
/* For the child of a fork. */
void relay_forget_senders(void);
bool is_relay(sighandler_t handler);
/* The handler that the program takes to be installed, if the kernel has this one. */
sighandler_t relay_hide(int number, sighandler_t handler);

/* arch/ */
void action_set_restorer(struct kernel_action *action);
void registers_from_context(struct registers *registers, const ucontext_t *context);
/* The system call that the kernel may have wound back to its start. */
struct restarted_call {
    long number; /* -1 for none */
    long arguments[4];
} context_restarted_call(const ucontext_t *context);
/* Makes that call fail with EINTR instead. */
void context_interrupt_call(ucontext_t *context);
/* A mix of the instruction and stack pointers. */
uint64_t context_position(const ucontext_t *context);
void call_on_stack(void *argument, void (*function)(void *), void *top);
