/* Hooks on syscall, prctl and mlockall, for the few calls that the agent must know of. Any thread, also while it is
 * quiet. */
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "agent/core.h"
#include "ptrace/calls.h"

static syscall_function *real_syscall;
static int (*real_prctl)(int, long, long, long, long);

PASSES_ON static int run_execve(const char *path, char *const *arguments, char *const *environment) {
    return (int)real_syscall(SYS_execve, (long)path, (long)arguments, (long)environment, 0, 0, 0);
}

PASSES_ON static __attribute__((noinline)) long watched_syscall(long number, long a, long b, long c, long d,
                                                                long e, long f) {
    if (number == SYS_execve) return children_exec(run_execve, false, (char *)a, (char **)b, (char **)c);
    if (number == SYS_mlockall && locking_instead((int)a)) return 0;
    timer_before_call(number, a, b);
    bool was_vetted = seccomp_before_call(number, a, b, c);
    long result = real_syscall(number, a, b, c, d, e, f);
    if (was_vetted && result < 0) seccomp_install_failed();
    if (number == CALL_IO_URING_SETUP && result >= 0) timer_after_io_uring_setup();
    if (number == SYS_rt_sigaction && !result && c) timer_after_sigaction((int)a, (void *)c);
    if (number == SYS_memfd_create && result >= 0) spans_after_memfd_create((const char *)a);
    return result;
}

PASSES_ON static long returning_syscall(long number, long a, long b, long c, long d, long e, long f) {
    if (UNLIKELY(number == SYS_seccomp || number == SYS_prctl || number == SYS_mlockall || number == SYS_execve))
        return watched_syscall(number, a, b, c, d, e, f);
    if (UNLIKELY(number == SYS_rt_sigaction || number == SYS_rt_sigprocmask || number == SYS_sigaltstack ||
                 number == CALL_IO_URING_SETUP || number == SYS_memfd_create))
        return watched_syscall(number, a, b, c, d, e, f);
#ifdef SYS_arch_prctl
    if (UNLIKELY(number == SYS_arch_prctl)) timer_before_call(number, a, b);
#endif
    if (timer_watches_wait(number, b, d)) return timer_wait(real_syscall, number, a, b, c, d, e, f);
    return real_syscall(number, a, b, c, d, e, f);
}

static bool cannot_return_through_frame(long number) {
#ifdef SYS_vfork
    if (number == SYS_vfork) return true;
#endif
    return number == SYS_clone || number == CALL_CLONE3 || number == SYS_rt_sigreturn;
}

/* On x86-64 the last argument is on the stack, and a tail call would write it back there. If the caller passed fewer,
 * that word is its own, and another thread's write to it could be lost. The calls that need a jump have no use for it. */
PASSES_ON static long hooked_syscall(long number, long a, long b, long c, long d, long e, long f) {
    if (UNLIKELY(cannot_return_through_frame(number))) {
        timer_before_call(number, a, b);
        return ((long (*)(long, long, long, long, long, long))(void *)real_syscall)(number, a, b, c, d, e);
    }
    volatile long result = returning_syscall(number, a, b, c, d, e, f);
    return result;
}

PASSES_ON static int hooked_prctl(int option, long a, long b, long c, long d) {
    timer_before_call(SYS_prctl, option, a);
    if (option != PR_SET_SECCOMP) return real_prctl(option, a, b, c, d);
    bool was_vetted = seccomp_before_call(SYS_prctl, option, a, b);
    int result = real_prctl(option, a, b, c, d);
    if (was_vetted && result < 0) seccomp_install_failed();
    return result;
}

static int (*real_mlockall)(int);

PASSES_ON static int hooked_mlockall(int flags) { return locking_instead(flags) ? 0 : real_mlockall(flags); }

/* Python programs reach all three through ctypes, and so through dlsym. */
void syscalls_follow(void) {
    static const struct hook hooks[] = {
        {"syscall", hooked_syscall, (void **)&real_syscall, HOOK_PUBLISH},
        {"prctl", hooked_prctl, (void **)&real_prctl, HOOK_PUBLISH},
        {"mlockall", hooked_mlockall, (void **)&real_mlockall, HOOK_PUBLISH},
    };
    hooks_bind(hooks, COUNT_OF(hooks));
}
