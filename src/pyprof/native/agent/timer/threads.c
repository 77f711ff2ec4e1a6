/* Each thread's timer and signal stack. timer.h has the rules.
 *
 * The signal is delivered on a stack of its own, since the thread's may be a coroutine's of a few kilobytes. */
#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/timer/timer.h"

#define MAX_THREADS 2048 /* at once; further ones have no timer */
#define SHORT_INTERVALS 2

PER_THREAD struct timed_thread *timed_thread;

static struct timed_thread threads[MAX_THREADS];
static _Atomic size_t thread_count; /* of those that have ever been taken */
static pthread_key_t ending_key;

struct timed_thread *thread_reserve(void) {
    for (size_t at = 0; at < MAX_THREADS; at++) {
        struct timed_thread *thread = &threads[at];
        if (thread->is_taken || atomic_exchange(&thread->is_taken, true)) continue;
        size_t count = thread_count;
        while (count <= at && !atomic_compare_exchange_weak(&thread_count, &count, at + 1)) {
        }
        thread->is_on_programs_stack = false;
        return thread;
    }
    return NULL;
}

bool thread_use_own_signal_stack(struct timed_thread *thread) {
    size_t guard = getpagesize();
    uint8_t *pages = thread->signal_stack ? NULL : own_map(guard + SIGNAL_STACK_BYTES);
    if (pages) syscall(SYS_mprotect, pages, guard, PROT_NONE);
    if (pages) thread->signal_stack = pages + guard;
    stack_t stack = {.ss_sp = thread->signal_stack, .ss_size = SIGNAL_STACK_BYTES};
    thread->is_on_programs_stack = false;
    return stack.ss_sp && !syscall(SYS_sigaltstack, &stack, NULL);
}

/* It fails in our handler, which is running there. */
void thread_drop_own_signal_stack(void) {
    stack_t stack;
    if (timed_thread && !syscall(SYS_sigaltstack, NULL, &stack) && stack.ss_sp == timed_thread->signal_stack)
        syscall(SYS_sigaltstack, &(stack_t){.ss_flags = SS_DISABLE}, NULL);
}

bool threads_own_signal_stack(const void *start) {
    for (size_t at = 0; start && at < thread_count; at++)
        if (threads[at].signal_stack == start) return true;
    return false;
}

/* The first expiry is at a random point of the interval, so that short threads get their share. */
void thread_arm(const struct timed_thread *thread, bool is_on) {
    uint64_t first_ns = is_on ? 1 + hash_mix(now_ns() + thread->tid) % timer.interval_ns : 0;
    struct itimerspec times = {to_timespec(timer.interval_ns), to_timespec(first_ns)};
    int id = thread->timer;
    if (id) syscall(SYS_timer_settime, id - 1, 0, &times, NULL);
}

static void delete_timer(struct timed_thread *thread) {
    int id = atomic_exchange(&thread->timer, 0);
    if (id) syscall(SYS_timer_delete, id - 1);
}

uint64_t thread_clock_ns(clockid_t clock) {
    struct timespec now = {0};
    syscall(SYS_clock_gettime, clock, &now);
    return now.tv_sec * SECOND + now.tv_nsec;
}

bool thread_begin(struct timed_thread *thread, uint64_t stack_top) {
    bool is_forked = thread == timed_thread; /* then it still has its signal stack */
    thread->tid = (pid_t)syscall(SYS_gettid);
    thread->stack_top = stack_top;
    thread->has_ticked = false;
    thread->tally = thread->tid == timer.pid ? tally_now() : (struct tally){0};
    thread->user_ns = thread->tid == timer.pid ? NOT_READ : 0;
    thread->shortfall_ns = thread->owed_ns = thread->paying_ns = 0;
    thread->cpu_ns =
        thread->tid == timer.pid ? thread_clock_ns(CLOCK_THREAD_CPUTIME_ID) : 0; /* an exec keeps the clock */
    timed_thread = thread;
    if (pthread_setspecific(ending_key, thread) || (!is_forked && !thread_use_own_signal_stack(thread))) return false;

    struct sigevent event = {
        .sigev_notify = SIGEV_THREAD_ID, .sigev_signo = TIMER_SIGNAL, ._sigev_un._tid = thread->tid};
    int id;
    if (syscall(SYS_timer_create, OWN_TICK_CLOCK, &event, &id)) return false;
    thread->timer = id + 1;
    /* If the timers have ended meanwhile, this one may have been passed over. */
    if (!timer_enter_handler()) return delete_timer(thread), true;
    thread_arm(thread, true);
    timer_leave();
    return true;
}

static void tell_if_short(const struct timed_thread *thread) {
    uint64_t cpu_ns = thread_clock_ns(CLOCK_THREAD_CPUTIME_ID);
    int32_t cpu;
    if (cpu_ns > SHORT_INTERVALS * timer.interval_ns || syscall(SYS_getcpu, &cpu, NULL, NULL)) return;
    timer.header->short_ns += cpu_ns;
    timer.header->short_creator = thread->creator;
    timer.header->short_cpus[cpu % TIMER_MAX_SHORT_CPUS] = cpu + 1;
}

/* After the timers have ended, a stack cannot be taken from its thread, and so is never used again. */
static void thread_ended(void *record) {
    KEEP_ERRNO;
    struct timed_thread *thread = record;
    if (!timer_enter()) return;
    tell_if_short(thread);
    delete_timer(thread);
    timed_thread = NULL;
    if (thread->is_on_programs_stack || !syscall(SYS_sigaltstack, &(stack_t){.ss_flags = SS_DISABLE}, NULL))
        thread->is_taken = false;
    timer_leave();
}

/* A library that started before the agent may have given the thread a signal stack. And glibc allocates for a key
 * beyond its first 32, which would be the program's malloc. */
bool threads_prepare(void) {
    stack_t stack;
    return !syscall(SYS_sigaltstack, NULL, &stack) && stack.ss_flags & SS_DISABLE &&
           !pthread_key_create(&ending_key, thread_ended) && ending_key < 32;
}

void threads_delete_timers(void) {
    for (size_t at = 0; at < thread_count; at++)
        delete_timer(&threads[at]);
}

void threads_forget_others(void) {
    for (size_t at = 0; at < thread_count; at++) {
        threads[at].timer = 0;
        threads[at].is_taken = &threads[at] == timed_thread;
    }
}
