/* Watches which signals the program handles, and gives a Python process's to the relay. Any thread, also in a signal handler and
 * in the child of a fork or a vfork. timer.h has the rules.
 *
 * While our handler runs, its thread blocks the program's signals. The kernel then gives one that was meant for that
 * thread to another, and interrupts that one's call, even for a signal that would have been ignored. So ignored and
 * relayed signals are left unblocked, and the timers end if another thread could take any other that is handled. */
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/timer/timer.h"

#define CLASSIC_SIGNALS (SIGNAL_BIT(32) - 1)
#define IGNORED_BY_DEFAULT (SIGNAL_BIT(SIGCHLD) | SIGNAL_BIT(SIGCONT) | SIGNAL_BIT(SIGURG) | SIGNAL_BIT(SIGWINCH))
/* A thread brings these on itself, and no other can take them. */
#define SELF_INFLICTED                                                                                          \
    (SIGNAL_BIT(SIGSEGV) | SIGNAL_BIT(SIGBUS) | SIGNAL_BIT(SIGILL) | SIGNAL_BIT(SIGFPE) | SIGNAL_BIT(SIGTRAP) | \
     SIGNAL_BIT(SIGSYS) | SIGNAL_BIT(SIGABRT) | SIGNAL_BIT(SIGPIPE) | SIGNAL_BIT(SIGXFSZ))
/* These come with the kernel's tick, to the thread that runs, so the relay would take them for strays. */
#define WITH_TICK (SIGNAL_BIT(SIGPROF) | SIGNAL_BIT(SIGVTALRM))

/* Sets of signals, which only grow. */
static _Atomic uint64_t ignored = IGNORED_BY_DEFAULT, relayed, handled;
static _Atomic uint64_t uncounted;      /* handled, with neither the relay nor a stand-in */
static _Atomic uint64_t placed;         /* it may matter which thread takes these */
static _Atomic uint64_t placed_at_once; /* those of them that cannot wait for a tick of the first thread */
static _Atomic uint64_t open_in_threads;
static atomic_bool asks_for_signal_stack;

static sighandler_t hide(int number, sighandler_t handler) { return counting_hide(relay_hide(number, handler)); }

void actions_hide(int number, struct kernel_action *action) {
    sighandler_t found = (void *)action->handler;
    if (relay_hide(number, found) != found) action->flags &= ~SA_SIGINFO;
    if (hide(number, found) != found) action->handler = (void *)hide(number, found);
}

void actions_begin(uint64_t are_ignored, uint64_t are_handled) {
    ignored |= are_ignored;
    uncounted |= are_handled & ~relayed & ~handled;
    handled |= are_handled & ~relayed;
    open_in_threads = 0;
}

uint64_t actions_left_unblocked(void) { return (ignored | relayed) & ~handled & CLASSIC_SIGNALS; }

bool actions_may_stray(uint64_t blocked) { return placed & open_in_threads & ~blocked; }

uint64_t actions_relayed(void) { return relayed; }

bool actions_may_run_unseen(void) {
    uint64_t unseen = 0;
    for (int number = 1; number <= 64; number++) {
        sighandler_t handler = signal_handler(number);
        if (handler && hide(number, handler) == handler) unseen |= SIGNAL_BIT(number);
    }
    return unseen & ~LIBCS_SIGNALS;
}

enum timer_end actions_objection(void) {
    /* waits.c could not tell whether it has ended a wait. */
    if (uncounted & ~LIBCS_SIGNALS) return TIMER_END_BARE_HANDLER;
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
    enum timer_end why = actions_objection();
    if (why) timer_end(why);
}

/* Python's handlers need little stack. A first thread that leaves the handlers to another, as Java's does, may never
 * run again. */
static void note_handler(uint64_t bit, int flags, bool is_pythons, bool is_relayed) {
    /* An alarm that is sent on can come after it was cancelled. perf events move no signal, but ptrace moves more. */
    uint64_t alarm = timer.has_perf ? SIGNAL_BIT(SIGALRM) : 0;
    uint64_t is_placed = bit & (is_relayed ? WITH_TICK | alarm : ~SELF_INFLICTED);
    if (is_relayed) relayed |= bit;
    else handled |= bit;
    placed |= is_placed;
    placed_at_once |= syscall(SYS_gettid) == timer.pid ? is_placed : is_placed & FOR_ANY_THREAD;
    if (flags & SA_ONSTACK && !is_pythons) asks_for_signal_stack = true;
}

/* What stands in front of a handler. */
enum front { FRONT_NONE, FRONT_STAND_IN, FRONT_RELAY };

/* Returns the best front that the action can have, up to `best`. A stand-in is put in `action` here. */
static enum front before_change(int number, struct sigaction *action, bool is_pythons, enum front best) {
    if (!timer_is_on()) return FRONT_NONE;
    KEEP_ERRNO;
    sighandler_t handler = action->sa_handler;
    bool can_change = number > 0 && number <= 64 && number != SIGKILL && number != SIGSTOP;
    if (!can_change || handler == SIG_HOLD || handler == SIG_ERR || !timer_enter()) return FRONT_NONE;
    uint64_t bit = SIGNAL_BIT(number), were_unblocked = actions_left_unblocked();
    bool is_function = handler != SIG_DFL && handler != SIG_IGN;
    bool is_relayed = best == FRONT_RELAY && is_function && bit & ~SELF_INFLICTED && relay_can_serve(number, action);
    bool needs_count = is_function && !is_relayed && !is_relay(handler);
    sighandler_t stand_in = best && needs_count ? counting_stand_in(handler) : NULL;
    if (stand_in) action->sa_handler = stand_in;
    else if (needs_count) uncounted |= bit;
    if (!is_relayed) relay_withdraw(number);
    if (handler == SIG_DFL) return timer_leave(), FRONT_NONE;
    if (handler == SIG_IGN) ignored |= bit;
    else note_handler(bit, action->sa_flags, is_pythons, is_relayed);
    if (actions_left_unblocked() != were_unblocked) handler_install();
    timer_leave();
    /* A tick that is under way still lets the signal in. */
    if (were_unblocked & ~actions_left_unblocked()) timer_await_others();
    enum timer_end why = actions_objection();
    if (why) timer_end(why);
    return is_relayed ? FRONT_RELAY : stand_in ? FRONT_STAND_IN : FRONT_NONE;
}

void actions_before_change(int number, sighandler_t handler, int flags) {
    before_change(number, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, false, FRONT_NONE);
}

/* A server that embeds Python, or an event loop in C, has handlers of its own, and would lose the timers for them. */
static enum front best_front(void) { return timer.python.count ? FRONT_RELAY : FRONT_STAND_IN; }

PASSES_ON static int change_action(sigaction_function *real, int number, const struct sigaction *given,
                                   struct sigaction *before, const void *caller) {
    struct sigaction action = given ? *given : (struct sigaction){0};
    /* A library may put back a handler that Python had installed, as gevent does. */
    bool is_pythons = given && (is_interpreter_at(caller) || is_interpreter_at((const void *)action.sa_handler));
    enum front front = given ? before_change(number, &action, is_pythons, best_front()) : FRONT_NONE;
    int result = front == FRONT_RELAY ? relay_install(number, action, before, real)
                                      : real(number, given ? &action : NULL, before);
    if (result || !before) return result;
    if (relay_hide(number, before->sa_handler) != before->sa_handler) before->sa_flags &= ~SA_SIGINFO;
    before->sa_handler = hide(number, before->sa_handler);
    return 0;
}

#define ACTION_FORM(name)                                                                                      \
    static sigaction_function *real_##name;                                                                    \
    PASSES_ON static int hooked_##name(int number, const struct sigaction *action, struct sigaction *before) { \
        return change_action(real_##name, number, action, before, CALLER);                                     \
    }

#define SIGNAL_FORM(name)                                                           \
    static sighandler_t (*real_##name)(int, sighandler_t);                          \
    PASSES_ON static sighandler_t hooked_##name(int number, sighandler_t handler) { \
        struct sigaction action = {.sa_handler = handler};                          \
        before_change(number, &action, false, FRONT_STAND_IN);                      \
        return hide(number, real_##name(number, action.sa_handler));                \
    }

// clang-format off
ACTION_FORM(sigaction)
ACTION_FORM(__sigaction)
SIGNAL_FORM(ssignal)
SIGNAL_FORM(bsd_signal)
SIGNAL_FORM(sysv_signal)
SIGNAL_FORM(__sysv_signal)
SIGNAL_FORM(sigset)
#define HOOK(name) {#name, hooked_##name, (void **)&real_##name, HOOK_PUBLISH}
// clang-format on

static sighandler_t (*real_signal)(int, sighandler_t);

/* Only libc knows which flags the action gets, so the relay is put in front of it afterwards. */
PASSES_ON static sighandler_t hooked_signal(int number, sighandler_t handler) {
    struct sigaction action = {.sa_handler = handler};
    enum front front = before_change(number, &action, false, real_sigaction ? best_front() : FRONT_STAND_IN);
    sighandler_t before = hide(number, real_signal(number, action.sa_handler));
    if (front == FRONT_RELAY && !real_sigaction(number, NULL, &action) && action.sa_handler == handler)
        relay_install(number, action, NULL, real_sigaction);
    return before;
}

void actions_bind(void) {
    static const struct hook hooks[] = {
        HOOK(sigaction),  HOOK(signal),      HOOK(__sigaction),   HOOK(ssignal),
        HOOK(bsd_signal), HOOK(sysv_signal), HOOK(__sysv_signal), HOOK(sigset),
    };
    hooks_bind(hooks, COUNT_OF(hooks));
}
