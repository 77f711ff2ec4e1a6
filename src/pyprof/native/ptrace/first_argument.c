/* Finds the first argument of a call that has returned, on aarch64, where the result has replaced it. In a tracer task,
 * while the thread is stopped. Keeps no state and allocates nothing.
 *
 * The kernel has a copy, which it shows to a tracer at a stop for a seccomp filter. But a thread that is just
 * returning from a signal's handler has the same registers as when that signal cut its call, and the copy is then of
 * what the handler left in x0. So it is trusted only where no handler can have returned, or a mistake does no harm. */
#include <signal.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "ptrace/internal.h"
#include "walk/memory.h"

#define BIT(signal) (1ull << ((signal) - 1))
#define GLIBC_SIGNALS (BIT(32) | BIT(33))
/* These come once in a program's life, or never in a system call. */
#define RARE_SIGNALS                                                                                       \
    (BIT(SIGINT) | BIT(SIGTERM) | BIT(SIGQUIT) | BIT(SIGABRT) | BIT(SIGSEGV) | BIT(SIGBUS) | BIT(SIGFPE) | \
     BIT(SIGILL) | GLIBC_SIGNALS)
#define MOST_FRAME_PAGES 3

/* From Linux 5.3, and so newer than some C libraries' headers. */
#define GET_SYSCALL_INFO 0x420e
#define INFO_IS_OF_SECCOMP 3

struct syscall_info {
    uint8_t kind;
    uint32_t architecture;
    uint64_t pc, sp, number, arguments[6];
};

/* The kernel tells the kind of a stop by its siginfo, which no one else reads: a signal that comes here is an ignored
 * one. Putting the call's number back for /proc would not do, since newer kernels then overwrite their copy. */
static bool read_kernels_copy(struct tracee *tracee) {
    siginfo_t stop, as_if_for_seccomp = {.si_signo = SIGTRAP, .si_code = SIGTRAP | PTRACE_EVENT_SECCOMP << 8};
    struct syscall_info shown = {0};
    if (ptrace(PTRACE_GETSIGINFO, tracee->tid, 0, &stop) ||
        ptrace(PTRACE_SETSIGINFO, tracee->tid, 0, &as_if_for_seccomp))
        return false;
    ptrace(GET_SYSCALL_INFO, tracee->tid, sizeof shown, &shown);
    ptrace(PTRACE_SETSIGINFO, tracee->tid, 0, &stop);
    if (shown.kind != INFO_IS_OF_SECCOMP) return false;
    tracee->call.arguments[0] = shown.arguments[0];
    return true;
}

/* A handler's frame is still under the stack pointer, unless it ran on a stack of its own. */
static bool has_left_handler(const struct tracee *tracee) {
    const size_t saved_bytes = sizeof tracee->registers - sizeof(uint64_t); /* all but the flags */
    uint8_t below[MOST_FRAME_PAGES * PAGE_BYTES];
    for (size_t size = sizeof below; size; size -= PAGE_BYTES / 2)
        if (remote_read(tracee->tid, tracee->call.sp - size, below, size))
            return memmem(below, size, &tracee->registers, saved_bytes);
    return false;
}

/* To wait again is then as if the signal had come just before the call. */
static bool is_wait_on_epoll(const struct tracee *tracee) {
    const struct system_call *call = &tracee->call;
    char path[64], name[32] = {0};
    if ((call->number != SYS_epoll_pwait && call->number != CALL_EPOLL_PWAIT2) || call->arguments[4]) return false;
    snprintf(path, sizeof path, "/proc/%d/fd/%lu", tracee->tid, call->arguments[0]);
    return readlink(path, name, sizeof name - 1) > 0 && !strcmp(name, "anon_inode:[eventpoll]");
}

enum recovered first_argument_recover(struct tracee *tracee) {
    uint64_t handled = signals_handled(tracee->tid);
    if (handled && has_left_handler(tracee)) return ARGUMENT_NOT_NEEDED;
    if (!read_kernels_copy(tracee)) return ARGUMENT_LOST;
    return !(handled & ~RARE_SIGNALS) || is_wait_on_epoll(tracee) ? ARGUMENT_KNOWN : ARGUMENT_IN_DOUBT;
}
