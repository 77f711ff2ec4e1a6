/* Stands in front of a Python process's signal handlers, so that a tick moves no signal to another thread.
 * Any thread, in a signal handler: it takes no lock and allocates nothing. timer.h has the rules.
 *
 * Python acts on a signal only in the first thread, and only once that thread's call has been interrupted. A tick could
 * prevent that in three ways. If it blocked the signal there, the kernel would wake another thread for it. So it does
 * not, and a signal that comes during a tick is put off here. A thread that has a tick takes whichever signals the
 * first has not yet woken up for. And the kernel passes over a first thread that has lost its CPU with a tick pending.
 * In those two cases the signal is sent on to the first. */
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/timer/timer.h"
#include "scan/scan.h"

#define NEAR_BYTES 4096
#define PATIENCE_NS SECOND
#define STATE_TO_BLOCKED_FIELDS 29 /* in /proc/PID/stat */

static _Atomic sighandler_t handlers[32];
/* A signal that is sent again must not arrive under the program's next action, which may be to die of it. */
static _Atomic uint64_t installed;
static _Atomic int senders[COUNT_OF(handlers)];

/* A library that no hook has reached may find the relay installed, and call it with the number alone. */
static bool are_kernels(const siginfo_t *about, const ucontext_t *context) {
    uintptr_t here = (uintptr_t)__builtin_frame_address(0);
    return (uintptr_t)about - here < NEAR_BYTES && (uintptr_t)context - here < NEAR_BYTES;
}

/* Without `is_for_it`, only if it can have had a tick pending when the signal was sent. */
static bool first_thread_takes(int number, bool is_for_it) {
    char text[768];
    long file = syscall(SYS_openat, AT_FDCWD, "/proc/self/stat", O_RDONLY | O_CLOEXEC);
    if (file < 0) return false;
    long size = syscall(SYS_read, file, text, sizeof text - 1);
    syscall(SYS_close, file);
    text[MAX(size, 0)] = 0;
    const char *field = strrchr(text, ')');
    if (!field || !(field = strchr(field, ' ')) || field[1] == 'Z') return false;
    if (!is_for_it && field[1] != 'R' && now_ns() - timer.first_ticked_ns > PATIENCE_NS) return false;
    for (int i = 0; field && i < STATE_TO_BLOCKED_FIELDS; i++)
        field = strchr(field + 1, ' ');
    return field && !(strtoull(field, NULL, 10) & SIGNAL_BIT(number));
}

/* It comes again, to this thread alone, as the tick ends. */
static bool put_off(int number, pid_t tid, ucontext_t *context) {
    uint64_t bit = SIGNAL_BIT(number);
    syscall(SYS_rt_sigprocmask, SIG_BLOCK, &bit, NULL, sizeof bit); /* the action may have SA_NODEFER */
    return !syscall(SYS_tgkill, timer.pid, tid, number) && !sigaddset(&context->uc_sigmask, number);
}

/* Whether a signal that came with no tick is worth sending on. It may be one that `kill` or `fcntl` aimed at this
 * thread, and that makes no difference only to Python's own handler. */
static bool may_have_passed_first(int number, const siginfo_t *about) {
    uint64_t for_any = FOR_ANY_THREAD | SIGNAL_BIT(SIGIO) | SIGNAL_BIT(SIGURG);
    return !(SIGNAL_BIT(number) & for_any) && (about->si_code == SI_USER || about->si_code == SI_KERNEL) &&
           is_interpreter_at((const void *)handlers[number]);
}

static bool send_on(struct timed_thread *thread, int number, const siginfo_t *about, ucontext_t *context) {
    bool is_in_tick = (load64(&context->uc_sigmask) & LIBCS_SIGNALS) == LIBCS_SIGNALS;
    bool came_with_tick = is_in_tick || context_position(context) == thread->ticked_at;
    bool may_be_aimed = about->si_code < SI_USER; /* at this thread: by pthread_kill, pthread_sigqueue or a timer */
    bool may_have_strayed = !may_be_aimed && (came_with_tick || may_have_passed_first(number, about));
    if (thread->tid != timer.pid && may_have_strayed && first_thread_takes(number, came_with_tick)) {
        thread->was_cut |= signal_cut_call(context);
        return !syscall(SYS_tgkill, timer.pid, timer.pid, number);
    }
    return is_in_tick && put_off(number, thread->tid, context);
}

static __attribute__((noinline)) bool is_sent_on(int number, const siginfo_t *about, ucontext_t *context) {
    KEEP_ERRNO;
    if (!timed_thread || !are_kernels(about, context) || own_calls_are_forbidden() || !timer_enter()) return false;
    senders[number]++;
    bool is_sent = installed & SIGNAL_BIT(number) && send_on(timed_thread, number, about, context);
    senders[number]--;
    timer_leave();
    return is_sent;
}

PASSES_ON static void relay(int number, siginfo_t *about, void *context) {
    /* Some handlers use all three arguments without asking for them. */
    void (*handler)(int, siginfo_t *, void *) = (void *)handlers[number];
    if (timer_is_on() && is_sent_on(number, about, context)) return;
    if (timer_is_on() && timed_thread) timed_thread->handled++;
    handler(number, about, context);
}

/* A signal that is sent again has lost what it came with, and real-time signals their order. */
bool relay_can_serve(int number, const struct sigaction *action) {
    return number > 0 && number < (int)COUNT_OF(handlers) && !(action->sa_flags & (SA_SIGINFO | SA_RESETHAND));
}

PASSES_ON int relay_install(int number, struct sigaction action, struct sigaction *before,
                            sigaction_function *install) {
    sighandler_t previous = handlers[number];
    if (action.sa_sigaction != relay) handlers[number] = action.sa_handler;
    action.sa_sigaction = relay;
    action.sa_flags |= SA_SIGINFO;
    installed |= SIGNAL_BIT(number);
    int result = install(number, &action, before);
    if (!result && before && before->sa_sigaction == relay) {
        before->sa_handler = previous;
        before->sa_flags &= ~SA_SIGINFO;
    }
    return result;
}

void relay_withdraw(int number) {
    if (!(atomic_fetch_and(&installed, ~SIGNAL_BIT(number)) & SIGNAL_BIT(number))) return;
    for (uint64_t began_ns = now_ns(); senders[number] && now_ns() - began_ns < PATIENCE_NS;)
        syscall(SYS_ppoll, NULL, 0, &(struct timespec){0, 50 * US}, NULL, 0);
    syscall(SYS_getpid); /* on its way back from any call, this thread takes what it has been sent */
}

void relay_forget_senders(void) {
    for (size_t i = 0; i < COUNT_OF(senders); i++)
        senders[i] = 0;
}

bool is_relay(sighandler_t handler) { return (void *)handler == (void *)relay; }

sighandler_t relay_hide(int number, sighandler_t handler) {
    return is_relay(handler) && (size_t)number < COUNT_OF(handlers) ? handlers[number] : handler;
}
