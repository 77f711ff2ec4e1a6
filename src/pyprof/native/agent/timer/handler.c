/* The signal handler. It runs at any instruction of any thread, with every signal blocked that has a handler, but
 * for those that relay.c puts off. timer.h has the rules. */
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/timer/timer.h"
#include "scan/scan.h"

#define PAID_PART 16
/* On a busy CPU a thread that only computes is short by a fiftieth, and one that sleeps or reads its clock by a third. */
#define FORGIVEN_PART 8
#define MOST_SHORT_INTERVALS 6

/* The action that the signal would have without the timers. */
static struct kernel_action displaced;

struct tick {
    struct timed_thread *thread;
    ucontext_t *context;
    uint32_t intervals;
    uint64_t held; /* signals that are blocked while it changes stacks */
};

bool change_signal_action(int number, const struct kernel_action *action, struct kernel_action *before) {
    return !syscall(SYS_rt_sigaction, number, action, before, sizeof action->mask);
}

uint64_t signals_pending(void) {
    uint64_t pending = 0;
    syscall(SYS_rt_sigpending, &pending, sizeof pending);
    return pending & ~SIGNAL_BIT(TIMER_SIGNAL);
}

sighandler_t signal_handler(int number) {
    struct kernel_action action;
    return change_signal_action(number, NULL, &action) && is_handled(&action) ? (void *)action.handler : NULL;
}

static bool take_one(_Atomic int32_t *count) {
    int32_t left = *count;
    return left > 0 && atomic_compare_exchange_strong(count, &left, left - 1);
}

/* The thread's CPU time since its last signal, less what these intervals stand for. Where that keeps adding up, its
 * turns on a CPU may be falling between ticks, and the sampler is told. */
static int64_t measure_missed(struct timed_thread *thread, uint32_t intervals) {
    uint64_t cpu_ns = thread_clock_ns(CLOCK_THREAD_CPUTIME_ID);
    if (!cpu_ns) return 0;
    int64_t interval_ns = (int64_t)timer.interval_ns, used_ns = (int64_t)(cpu_ns - thread->cpu_ns);
    int64_t missed_ns = used_ns - intervals * interval_ns;
    /* A thread that is shorter than a tick stands for those that no tick found, and so owes nothing. */
    if (!thread->has_ticked) missed_ns = MAX(missed_ns, 0);
    thread->has_ticked = true;
    thread->cpu_ns = cpu_ns;
    thread->shortfall_ns = MAX(thread->shortfall_ns + missed_ns - used_ns / FORGIVEN_PART, 0);
    if (thread->shortfall_ns > MOST_SHORT_INTERVALS * interval_ns) {
        thread->shortfall_ns = 0;
        timer.header->short_of_ticks[thread->tid % TIMER_MAX_ASKERS] = thread->tid;
    }
    return missed_ns;
}

/* Counting the ticks that find a thread running is fair to all of its code, where giving each sample the time since
 * the last would favour long stretches. But the count drifts from the exact clock. What chance explains of the
 * difference is made up slowly, and the rest at once. Time that is too much for one sample to stand for gets none. */
static uint32_t weigh(struct timed_thread *thread, uint32_t intervals) {
    int64_t interval_ns = (int64_t)timer.interval_ns, chance_ns = TIMER_CHANCE_INTERVALS * interval_ns;
    int64_t missed_ns = measure_missed(thread, intervals);
    thread->user_ns = NOT_READ;

    int64_t owed_ns = thread->owed_ns + MIN(missed_ns, TIMER_MOST_MISSED_INTERVALS * interval_ns);
    thread->owed_ns = MAX(MIN(owed_ns - owed_ns / PAID_PART, chance_ns), -chance_ns);
    thread->paying_ns += owed_ns - thread->owed_ns;
    int64_t paid = MAX(thread->paying_ns / interval_ns, -(int64_t)intervals);
    thread->paying_ns -= paid * interval_ns;
    return intervals + paid + take_one(&timer.header->wanted_samples);
}

/* perf events sample the user time. A tick that added nothing to that was in the kernel. */
static uint32_t weigh_kernel(struct timed_thread *thread, uint32_t intervals) {
    uint64_t before_ns = thread->user_ns;
    thread->user_ns = thread_clock_ns(OWN_USER_TICK_CLOCK);
    measure_missed(thread, intervals);
    if (before_ns == NOT_READ) return 0;
    if (thread->user_ns - before_ns >= timer.interval_ns / 2) return take_one(&timer.header->wanted_samples);
    int32_t missed = timer.header->missed_in_kernel, paid = MAX(MIN(missed, 1), -(int32_t)intervals);
    return intervals +
           (atomic_compare_exchange_strong(&timer.header->missed_in_kernel, &missed, missed - paid) ? paid : 0);
}

static void take_tick(void *argument) {
    const struct tick *tick = argument;
    if (tick->thread->tid == timer.pid && actions_may_stray(load64(&tick->context->uc_sigmask)))
        timer_end(TIMER_END_HANDLER);
    uint32_t weight =
        timer.header->end ? 0 : (timer.header->is_kernel_only ? weigh_kernel : weigh)(tick->thread, tick->intervals);
    if (weight) capture_sample(tick->thread, tick->context, weight);
    interruption_give_back(tick->thread, tick->context);
    tick->thread->tally = tally_now();
    tick->thread->ticked_at = context_position(tick->context);
    tick->thread->was_cut |= signal_cut_call(tick->context);
    if (timer.header->end || timer.is_pointer_taken || ring_is_abandoned()) timer_end(TIMER_END_UNWANTED);
}

static void take_tick_on_new_stack(void *argument) {
    const struct tick *tick = argument;
    stack_t stack = {.ss_sp = tick->thread->signal_stack, .ss_size = SIGNAL_STACK_BYTES};
    if (tick->held && !syscall(SYS_sigaltstack, &stack, NULL))
        syscall(SYS_rt_sigprocmask, SIG_UNBLOCK, &tick->held, NULL, sizeof tick->held);
    take_tick(argument);
}

/* Once the thread has left the program's signal stack, the kernel would put a relayed signal's frame over ours. So
 * those wait until it knows of the new stack. It puts back the program's when our handler returns. */
static void leave_programs_stack(struct tick *tick) {
    uint64_t relayed = actions_relayed(), blocked = 0;
    if (relayed) syscall(SYS_rt_sigprocmask, SIG_BLOCK, &relayed, &blocked, sizeof relayed);
    tick->held = relayed & ~blocked;
    call_on_stack(tick, take_tick_on_new_stack, tick->thread->signal_stack + SIGNAL_STACK_BYTES);
}

static void pass_on(int number, siginfo_t *about, void *context) {
    if (is_handled(&displaced)) return displaced.handler(number, about, context);
    if (displaced.handler) return;
    change_signal_action(number, &displaced, NULL); /* the default, which ends the process */
    syscall(SYS_tgkill, getpid(), syscall(SYS_gettid), number);
}

static void on_signal(int number, siginfo_t *about, void *context) {
    if (about->si_code != SI_TIMER) return pass_on(number, about, context);
    if (!timer.is_running) return;
    KEEP_ERRNO;
    struct tick tick = {timed_thread, context, 1 + (uint32_t)about->si_overrun, 0};
    if (!tick.thread || !timer_enter_handler()) return;
    /* The agent has found a filter that no hook saw, so the timers cannot even be deleted. */
    if (own_calls_are_forbidden()) {
        timer.header->end = TIMER_END_SECCOMP;
        return timer_leave();
    }
    if (tick.thread->tid == timer.pid) timer.first_ticked_ns = now_ns();
    if ((uintptr_t)&tick - (uintptr_t)tick.thread->signal_stack < SIGNAL_STACK_BYTES) take_tick(&tick);
    else if (tick.thread->is_on_programs_stack) leave_programs_stack(&tick);
    else timer_end(TIMER_END_SIGNAL_STACK); /* it was changed by a call that no hook saw */
    timer_leave();
}

bool handler_install(void) {
    struct kernel_action found, ours = {on_signal, SA_SIGINFO | SA_RESTART | SA_ONSTACK, NULL, 0};
    action_set_restorer(&ours);
    if (!change_signal_action(TIMER_SIGNAL, NULL, &found)) return false;
    if (found.handler != on_signal) displaced = found;
    /* Another thread may be doing the same, with an older mask. */
    for (uint64_t mask; (mask = ~actions_left_unblocked()) != ours.mask;) {
        ours.mask = mask;
        if (!change_signal_action(TIMER_SIGNAL, &ours, NULL)) return false;
    }
    return true;
}

/* Ignoring a signal discards those that are pending. With glibc's handler that would lose a setuid, and is needless. */
void handler_remove(void) {
    struct kernel_action found, ignore = {.handler = (void *)SIG_IGN};
    if (!change_signal_action(TIMER_SIGNAL, NULL, &found) || found.handler != on_signal) return;
    if (!is_handled(&displaced)) change_signal_action(TIMER_SIGNAL, &ignore, NULL);
    change_signal_action(TIMER_SIGNAL, &displaced, NULL);
}
