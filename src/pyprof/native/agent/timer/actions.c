/* Watches which signals the program handles, and changes nothing about them. Any thread, also in a signal handler and
 * in the child of a fork or a vfork. timer.h has the rules.
 *
 * While our handler runs, its thread blocks the program's signals. The kernel then gives one that was meant for that
 * thread to another, and interrupts that one's call, even for a signal that would have been ignored. So ignored signals
 * are left unblocked, and the timers end if another thread could take a signal that is handled. */
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/timer/timer.h"

#define CLASSIC_SIGNALS (SIGNAL_BIT(32) - 1)
#define IGNORED_BY_DEFAULT (SIGNAL_BIT(SIGCHLD) | SIGNAL_BIT(SIGCONT) | SIGNAL_BIT(SIGURG) | SIGNAL_BIT(SIGWINCH))
/* A thread brings these on itself, and no other can take them. */
#define SELF_INFLICTED                                                                                          \
    (SIGNAL_BIT(SIGSEGV) | SIGNAL_BIT(SIGBUS) | SIGNAL_BIT(SIGILL) | SIGNAL_BIT(SIGFPE) | SIGNAL_BIT(SIGTRAP) | \
     SIGNAL_BIT(SIGSYS) | SIGNAL_BIT(SIGABRT) | SIGNAL_BIT(SIGPIPE) | SIGNAL_BIT(SIGXFSZ))
/* These may be meant for any thread, and the others are meant for the first. */
#define FOR_ANY_THREAD (SIGNAL_BIT(SIGCHLD) | SIGNAL_BIT(SIGPROF) | SIGNAL_BIT(SIGVTALRM) | SIGNAL_BIT(SIGXCPU))
#define PERIODIC (SIGNAL_BIT(SIGALRM) | SIGNAL_BIT(SIGPROF) | SIGNAL_BIT(SIGVTALRM))

/* Sets of signals, which only grow. */
static _Atomic uint64_t ignored = IGNORED_BY_DEFAULT, handled;
static _Atomic uint64_t placed;         /* it may matter which thread takes these */
static _Atomic uint64_t placed_at_once; /* those of them that cannot wait for a tick of the first thread */
static _Atomic uint64_t pythons, open_in_threads;
static atomic_bool asks_for_signal_stack;

void actions_begin(uint64_t are_ignored, uint64_t are_handled) {
    ignored |= are_ignored;
    handled |= are_handled;
    open_in_threads = 0;
}

uint64_t actions_left_unblocked(void) { return ignored & ~handled & CLASSIC_SIGNALS; }

bool actions_may_stray(uint64_t blocked) { return placed & open_in_threads & ~blocked; }

uint64_t actions_passed_on(void) { return pythons & open_in_threads; }

static enum timer_end objection(void) {
    /* Such a handler would run on the stack that we give each thread, and may need more. */
    if (asks_for_signal_stack && (open_in_threads || !timed_thread || !timed_thread->is_on_programs_stack))
        return TIMER_END_SIGNAL_STACK;
    return placed_at_once & open_in_threads ? TIMER_END_HANDLER : TIMER_END_NONE;
}

void actions_before_thread(void) {
    uint64_t blocked = 0;
    if (!timer_enter()) return;
    syscall(SYS_rt_sigprocmask, SIG_BLOCK, NULL, &blocked, sizeof blocked);
    timer_leave();
    open_in_threads |= ~blocked;
    enum timer_end why = objection();
    if (why) timer_end(why);
}

/* Python's handler needs little stack, and passes a signal on to the first thread. What remains is the other thread's
 * interrupted call, which counts for signals that come often. A first thread that leaves the handlers to another, as
 * Java's does, may never run again. */
static void note_handler(uint64_t bit, int flags, const void *caller) {
    bool is_pythons = is_interpreter_at(caller);
    uint64_t is_placed = bit & (is_pythons ? PERIODIC : ~SELF_INFLICTED);
    handled |= bit;
    if (is_pythons) pythons |= bit & ~SELF_INFLICTED;
    placed |= is_placed;
    placed_at_once |= syscall(SYS_gettid) == timer.pid ? is_placed : is_placed & FOR_ANY_THREAD;
    if (flags & SA_ONSTACK && !is_pythons) asks_for_signal_stack = true;
}

void actions_before_change(int number, sighandler_t handler, int flags, const void *caller) {
    KEEP_ERRNO;
    bool can_change = number > 0 && number <= 64 && number != SIGKILL && number != SIGSTOP;
    if (!can_change || handler == SIG_DFL || handler == SIG_HOLD || !timer_enter()) return;
    uint64_t were_unblocked = actions_left_unblocked();
    if (handler == SIG_IGN) ignored |= SIGNAL_BIT(number);
    else note_handler(SIGNAL_BIT(number), flags, caller);
    if (actions_left_unblocked() != were_unblocked) handler_install();
    timer_leave();
    /* A tick that is under way still lets the signal in. */
    if (were_unblocked & ~actions_left_unblocked()) timer_await_others();
    enum timer_end why = objection();
    if (why) timer_end(why);
}

#define ACTION_FORM(name)                                                                                      \
    static int (*real_##name)(int, const struct sigaction *, struct sigaction *);                              \
    PASSES_ON static int hooked_##name(int number, const struct sigaction *action, struct sigaction *before) { \
        if (action) actions_before_change(number, action->sa_handler, action->sa_flags, CALLER);               \
        return real_##name(number, action, before);                                                            \
    }

#define SIGNAL_FORM(name)                                                           \
    static sighandler_t (*real_##name)(int, sighandler_t);                          \
    PASSES_ON static sighandler_t hooked_##name(int number, sighandler_t handler) { \
        actions_before_change(number, handler, 0, CALLER);                          \
        return real_##name(number, handler);                                        \
    }

// clang-format off
ACTION_FORM(sigaction)
ACTION_FORM(__sigaction)
SIGNAL_FORM(signal)
SIGNAL_FORM(bsd_signal)
SIGNAL_FORM(sysv_signal)
SIGNAL_FORM(__sysv_signal)
SIGNAL_FORM(sigset)
#define HOOK(name, flags) {#name, hooked_##name, (void **)&real_##name, flags}
// clang-format on

void actions_bind(void) {
    static const struct hook hooks[] = {
        HOOK(sigaction, HOOK_PUBLISH), HOOK(signal, HOOK_PUBLISH), HOOK(__sigaction, 0), HOOK(bsd_signal, 0),
        HOOK(sysv_signal, 0),          HOOK(__sysv_signal, 0),     HOOK(sigset, 0),
    };
    hooks_bind(hooks, COUNT_OF(hooks));
}
