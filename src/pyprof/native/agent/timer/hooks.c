/* Gives new threads their timers, hides the signal stacks, and ends the timers before a call under which they might be
 * felt. Any thread, also in a signal handler and in the child of a fork or a vfork. timer.h has the rules. */
#include <pthread.h>
#include <sched.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>

#include "agent/timer/timer.h"
#include "ptrace/calls.h"
#include "ptrace/ptrace.h"

#define START_FRAMES_BYTES 1024      /* of libc's functions that start a thread */
#define AT_SIGNAL_FRAME_BYTES 51     /* AT_MINSIGSTKSZ, which older headers lack */
#define LARGEST_OLD_FRAME_BYTES 5120 /* on kernels that do not tell */
#define HANDLERS_BYTES 6144
#define SET_SYSCALL_USER_DISPATCH 59 /* an option of prctl that older headers lack */
#define SET_THREAD_POINTER 0x1002    /* ARCH_SET_FS, of arch_prctl */

static struct {
    int (*pthread_create)(pthread_t *, const pthread_attr_t *, void *(*)(void *), void *);
    int (*thrd_create)(pthread_t *, void *(*)(void *), void *); /* its threads give an int, in the same register */
    long (*ptrace)(int, pid_t, void *, void *);
    int (*sigaltstack)(const stack_t *, stack_t *);
    int (*clone)(void *, void *, int, void *, void *, void *, void *);
    int (*arch_prctl)(int, void *);
} real;

static __attribute__((noinline)) void begin_timing(struct timed_thread *thread) {
    KEEP_ERRNO;
    if (!timer_enter()) return;
    bool has_begun = thread_begin(thread, (uint64_t)__builtin_frame_address(0) + START_FRAMES_BYTES);
    timer_leave();
    if (!has_begun) timer_end(TIMER_END_NO_ROOM);
}

PASSES_ON static void *run_thread(void *record) {
    struct timed_thread *thread = record;
    begin_timing(thread);
    return thread->run(thread->argument);
}

static struct timed_thread *before_thread(void *(*run)(void *), void *argument) {
    KEEP_ERRNO;
    actions_before_thread();
    if (!timer_enter()) return NULL;
    struct timed_thread *thread = thread_reserve();
    timer_leave();
    if (!thread) return NULL;
    thread->run = run, thread->argument = argument;
    thread->creator = timed_thread ? timed_thread->tid : 0;
    return thread;
}

/* From glibc 2.34 the first thread installs glibc's own handler, which ignores a timer's signal. */
static int after_thread(struct timed_thread *thread, int error) {
    KEEP_ERRNO;
    if (error) thread->is_taken = false;
    if (timer_enter()) handler_install(), timer_leave();
    return error;
}

PASSES_ON static int hooked_pthread_create(pthread_t *id, const pthread_attr_t *attributes, void *(*run)(void *),
                                           void *argument) {
    struct timed_thread *thread = before_thread(run, argument);
    if (!thread) return real.pthread_create(id, attributes, run, argument);
    return after_thread(thread, real.pthread_create(id, attributes, run_thread, thread));
}

PASSES_ON static int hooked_thrd_create(pthread_t *id, void *(*run)(void *), void *argument) {
    struct timed_thread *thread = before_thread(run, argument);
    if (!thread) return real.thrd_create(id, run, argument);
    return after_thread(thread, real.thrd_create(id, run_thread, thread));
}

/* A tracer is told of every signal. */
PASSES_ON static long hooked_ptrace(int request, pid_t pid, void *address, void *data) {
    if (request == PTRACE_TRACEME) timer_end(TIMER_END_TRACED);
    return real.ptrace(request, pid, address, data);
}

/* The handler, the stand-ins and the waits all find their thread's record through its thread pointer. */
static void before_thread_pointer(void) {
    if (timer_is_on()) timer_end(TIMER_END_THREAD_POINTER);
    timer.is_pointer_taken = true;
}

/* A tail call would write the last argument back to its place, which is the caller's own if it passed fewer. */
PASSES_ON static int hooked_clone(void *run, void *stack, int flags, void *argument, void *a, void *b, void *c) {
    if (flags & CLONE_SETTLS) before_thread_pointer();
    volatile int result = real.clone(run, stack, flags, argument, a, b, c);
    return result;
}

PASSES_ON static int hooked_arch_prctl(int code, void *address) {
    if (code == SET_THREAD_POINTER) before_thread_pointer();
    return real.arch_prctl(code, address);
}

/* A program expects its signal stack to be used seldom or never: it may be too small, or be freed while it is still
 * installed, or serve several threads. So only two kinds will do, and only in the first thread: static memory, and that
 * of Python's faulthandler. There must be room for our signal on top of one of the program's. */
static bool may_share(const stack_t *given, const void *caller) {
    stack_t stack;
    if (!is_readable((uint64_t)given) || !is_readable((uint64_t)(given + 1) - 1)) return false;
    if ((stack = *given).ss_flags == SS_DISABLE) return true;
    if (timed_thread->tid != timer.pid) return false;
    size_t frame_bytes = getauxval(AT_SIGNAL_FRAME_BYTES) ?: LARGEST_OLD_FRAME_BYTES;
    if (stack.ss_flags || stack.ss_size < 2 * frame_bytes + HANDLERS_BYTES || !agent_enter()) return false;
    const struct object *owner = (const struct object *)library_at(stack.ss_sp);
    agent_leave();
    return (owner && owner->is_initial) || is_interpreter_at(caller);
}

static __attribute__((noinline)) int change_signal_stack(struct timed_thread *thread, const stack_t *stack,
                                                         stack_t *before, const void *caller) {
    int error = errno;
    bool is_running = stack && timer_enter(), is_shared = is_running && may_share(stack, caller);
    bool disables = is_shared && stack->ss_flags, was_on_programs_stack = thread->is_on_programs_stack;
    if (is_running && !is_shared) timer_end(TIMER_END_SIGNAL_STACK);
    stack_t own = {.ss_sp = thread->signal_stack, .ss_size = SIGNAL_STACK_BYTES};
    if (is_shared && !disables) thread->is_on_programs_stack = true;
    if (is_running) timer_leave();
    errno = error;

    int result = real.sigaltstack(disables ? &own : stack, before);
    if (is_shared) thread->is_on_programs_stack = result ? was_on_programs_stack : !disables;
    if (!result && before && before->ss_sp == own.ss_sp) *before = (stack_t){.ss_flags = SS_DISABLE};
    return result;
}

PASSES_ON static int hooked_sigaltstack(const stack_t *stack, stack_t *before) {
    if (!timer.is_pointer_taken && timed_thread) return change_signal_stack(timed_thread, stack, before, CALLER);
    int result = real.sigaltstack(stack, before);
    if (!result && before && threads_own_signal_stack(before->ss_sp)) *before = (stack_t){.ss_flags = SS_DISABLE};
    return result;
}

/* Before glibc 2.34, librt had some of its functions. */
static bool is_c_librarys(const char *name) {
    void *first = library_symbol(NULL, name);
    const struct library *definer = first ? library_at(first) : NULL;
    return definer &&
           (names_c_library(definer->path) || strstr(definer->path, "/librt.so") || strstr(definer->path, "/librt-2."));
}

void hooks_bind_c_librarys(const struct hook *hooks, size_t count, struct hook *chosen) {
    if (chosen->name) return;
    size_t chosen_count = 0;
    for (const struct hook *hook = hooks; hook < hooks + count; hook++)
        if (is_c_librarys(hook->name)) chosen[chosen_count++] = *hook;
    hooks_bind(chosen, chosen_count);
}

void timer_hooks_bind(void) {
#define HOOK(name, flags)                                \
    {                                                    \
        #name, hooked_##name, (void **)&real.name, flags \
    }
    static const struct hook hooks[] = {
        HOOK(pthread_create, 0),    HOOK(thrd_create, 0),           HOOK(sigaltstack, HOOK_PUBLISH),
        HOOK(ptrace, HOOK_PUBLISH), HOOK(arch_prctl, HOOK_PUBLISH), {"__clone", hooked_clone, (void **)&real.clone, 0},
    };
    static const struct hook of_common_word = HOOK(clone, HOOK_IF_SOLE);
    hooks_bind(hooks, COUNT_OF(hooks));
    if (agent.beginning != BEGAN_BY_FORK && is_c_librarys("clone")) hooks_bind(&of_common_word, 1);
}

static bool blocks_our_signal(int how, uint64_t set) {
    if (how == SIG_UNBLOCK || !set || !timer_enter()) return false;
    bool blocks = is_readable(set) && is_readable(set + 7) && load64((void *)set) & SIGNAL_BIT(TIMER_SIGNAL);
    timer_leave();
    return blocks;
}

static void before_bare_action(int number, uint64_t address) {
    if (!address || !timer_enter()) return;
    struct kernel_action action = {0};
    if (is_readable(address) && is_readable(address + sizeof action - 1))
        memcpy(&action, (void *)address, sizeof action);
    timer_leave();
    actions_before_change(number, (sighandler_t)(void *)action.handler, (int)action.flags);
}

/* A program without privileges must set no_new_privs before it installs a filter, by whatever means. Under the last
 * two options, reading the clock or making a call is a fault. */
static bool restricts(int option) {
    return option == PR_SET_NO_NEW_PRIVS || option == PR_SET_SECCOMP || option == PR_SET_TSC ||
           option == SET_SYSCALL_USER_DISPATCH;
}

static bool sets_thread_pointer(long number, long first) {
#ifdef SYS_arch_prctl
    if (number == SYS_arch_prctl) return (int)first == SET_THREAD_POINTER;
#endif
    if (number != CALL_CLONE3 || !timer_enter()) return number == SYS_clone && first & CLONE_SETTLS;
    bool is_set = is_readable(first) && is_readable(first + 7) && load64((void *)first) & CLONE_SETTLS;
    timer_leave();
    return is_set;
}

static void before_bare_call(long number, long first, long second) {
    KEEP_ERRNO;
    if (sets_thread_pointer(number, first)) before_thread_pointer();
    if ((number == SYS_prctl && restricts((int)first)) || number == SYS_seccomp) timer_end(TIMER_END_SECCOMP);
    if (number == SYS_sigaltstack && first) timer_end(TIMER_END_SIGNAL_STACK);
    if (number == SYS_rt_sigprocmask && blocks_our_signal((int)first, second)) timer_end(TIMER_END_SIGNAL);
    if (number == SYS_rt_sigaction && (int)first != TIMER_SIGNAL) before_bare_action((int)first, second);
    if (number == SYS_rt_sigaction && (int)first == TIMER_SIGNAL) {
        timer_end(TIMER_END_SIGNAL);
        if (seccomp_allows_agent()) handler_remove();
    }
}

void timer_before_call(long number, long first, long second) {
    if (timer.pid && !timer.is_pointer_taken) before_bare_call(number, first, second);
}

void timer_after_io_uring_setup(void) { timer_end(TIMER_END_IO_URING); }

void timer_after_sigaction(int number, void *before) { actions_hide(number, before); }

/* Linux 5.7 to 5.18 keep a freed timer queued if a thread other than the first calls exec. */
void timer_around_exec(bool has_failed) {
    if (!timer_is_on()) return;
    KEEP_ERRNO;
    if (!timed_thread || !timer_enter()) return;
    thread_arm(timed_thread, has_failed);
    timer_leave();
}
