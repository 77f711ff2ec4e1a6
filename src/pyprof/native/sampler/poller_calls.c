/* Undoes what a stop does to a system call. The poller's thread alone, while the thread is stopped.
 *
 * To the kernel a stop is like a signal: a call that waits gives up, and one that moves much data returns
 * early. Only the call's result is ever changed, and only to one that is true if pyprof dies next. */
#include <elf.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "sampler/poller_arch.h"

#define RESTART_ALWAYS (-513) /* the kernel's ERESTARTNOINTR */
#define BIT(signal) (1ull << ((signal) - 1))
#define IGNORED_BY_DEFAULT (BIT(SIGCHLD) | BIT(SIGCONT) | BIT(SIGURG) | BIT(SIGWINCH))

uint64_t signal_set(const char *status, const char *label) {
    const char *at = strstr(status, label);
    return at ? strtoull(at + strlen(label), NULL, 16) : 0;
}

bool is_signalled(const struct polled_thread *thread) {
    char status[STATUS_BYTES];
    proc_read(thread->tid, "status", status, sizeof status);
    uint64_t pending = signal_set(status, "\nSigPnd:") | signal_set(status, "\nShdPnd:");
    uint64_t ignored = signal_set(status, "\nSigIgn:") | (IGNORED_BY_DEFAULT & ~signal_set(status, "\nSigCgt:"));
    if (thread->signal) pending |= BIT(thread->signal);
    return pending & ~ignored & ~signal_set(status, "\nSigBlk:");
}

bool registers_store(pid_t tid, struct user_regs_struct *saved) {
    return !ptrace(PTRACE_SETREGSET, tid, NT_PRSTATUS, &(struct iovec){saved, sizeof *saved});
}

/* The calls that signal(7) lists as failing with EINTR after a stop, where others are restarted. They
 * have done nothing when they fail so. The thread was running a moment ago, so their timeout has hardly
 * begun: all of it remains. */
bool fails_when_stopped(long number) {
    switch (number) {
#ifdef SYS_epoll_wait
    case SYS_epoll_wait:
#endif
    case SYS_epoll_pwait: case 441 /* epoll_pwait2 */: case 426 /* io_uring_enter */: case SYS_io_getevents:
    case SYS_semop: case SYS_semtimedop: case SYS_rt_sigtimedwait:
    case SYS_accept: case SYS_accept4: case SYS_connect: case SYS_recvfrom: case SYS_recvmsg: case SYS_recvmmsg:
    case SYS_sendto: case SYS_sendmsg: case SYS_sendmmsg: case SYS_sendfile: case SYS_splice:
    case SYS_read: case SYS_readv: case SYS_preadv2: case SYS_write: case SYS_writev: case SYS_pwritev2:
        return true;
    }
    return false;
}

/* Zeros and random bytes come short at a stop, and nothing is lost by asking for them again. */
static bool is_short_of_endless_bytes(pid_t tid, const struct returning_call *call) {
    char link[64], target[16] = {0};
    if (call->number == SYS_getrandom) return (uint64_t)call->result < MIN(call->arguments[1], MOST_BYTES_A_CALL);
    if (call->number != SYS_read || (uint64_t)call->result >= MIN(call->arguments[2], MOST_BYTES_A_CALL)) return false;
    snprintf(link, sizeof link, "/proc/%d/fd/%d", tid, (int)call->arguments[0]);
    if (readlink(link, target, sizeof target - 1) < 0) return false;
    return !strcmp(target, "/dev/zero") || !strcmp(target, "/dev/urandom") || !strcmp(target, "/dev/random");
}

static bool is_short_of_all_it_awaits(const struct returning_call *call) {
    return call->number == SYS_recvfrom && (uint64_t)call->result < call->arguments[2] &&
           (call->arguments[3] & (MSG_WAITALL | MSG_DONTWAIT)) == MSG_WAITALL;
}

static void mend_short_call(struct poller *poller, struct polled_thread *thread, struct user_regs_struct *saved,
                            const struct returning_call *call) {
    if (is_short_of_endless_bytes(thread->tid, call)) {
        if (is_signalled(thread)) return;
        if (thread->rerun) return poller_trouble(poller, thread, TROUBLE_INTERRUPTED, EAGAIN);
        arch_set_result(saved, RESTART_ALWAYS);
        if (registers_store(thread->tid, saved)) thread->rerun = RERUN_ASKED;
    } else if (is_short_of_all_it_awaits(call)) {
        if (!is_signalled(thread)) poller_trouble(poller, thread, TROUBLE_INTERRUPTED, EAGAIN);
    } else {
        write_take_over(poller, thread, saved, call);
    }
}

bool calls_mend(struct poller *poller, struct polled_thread *thread, struct user_regs_struct *saved, uint64_t pc) {
    struct returning_call whole;
    if (arch_returning_call(saved, &whole)) {
        if (whole.result > 0) mend_short_call(poller, thread, saved, &whole);
        if (thread->rerun == RERUN_ASKED || thread->write) return false;
        if (!whole.result && (whole.number == SYS_execve || whole.number == SYS_execveat)) {
            exec_mend(poller, thread, saved);
            return true;
        }
    }
    uint32_t code = 0;
    struct system_call call = arch_system_call(saved, 0);
    bool cut_short = call.result == -EINTR || (call.result <= -512 && call.result >= -516); /* or to be restarted */
    if (!cut_short && !thread->maybe_just_woken) return false;
    remote_read(thread->tid, pc - sizeof code, &code, sizeof code);
    call = arch_system_call(saved, code);
    if (call.result == -EINTR && call.number >= 0) {
        if (fails_when_stopped(call.number) && arch_restart_call(saved)) registers_store(thread->tid, saved);
        else if (!is_signalled(thread)) poller_trouble(poller, thread, TROUBLE_INTERRUPTED, EINTR);
    }
    return call.number >= 0;
}
