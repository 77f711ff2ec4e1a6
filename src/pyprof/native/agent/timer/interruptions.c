/* Gives a call the EINTR that a tick has kept from it. For the signal handler. timer.h has the rules.
 *
 * A tick can fall in a call that a signal of the program's then interrupts. The kernel delivers ours first, and goes
 * by our SA_RESTART. So if the program's handler lacks that flag, the call must fail after all.
 *
 * A thread that is about to make a call has the same registers as one whose call was wound back. So a call fails only
 * if it can wait, and the thread has slept. For any other, the signal might as well have come just before it. */
#include <fcntl.h>
#include <linux/futex.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/wait.h>
#include <unistd.h>

#include "agent/timer/timer.h"

/* A call on a terminal raises these itself, and is interrupted without sleeping. */
#define JOB_CONTROL (SIGNAL_BIT(SIGTTIN) | SIGNAL_BIT(SIGTTOU))

#define MEMORY_DEVICES 1
#define KERNEL_LOG 11
#define GET_TERMIOS2 _IOC(_IOC_READ, 'T', 0x2A, 44) /* TCGETS2, for isatty from glibc 2.42 */

/* Its S_IFMT bits, or 0. /dev/null, /dev/urandom and the like wait no more than a regular file. */
static mode_t type_of(long folder, long path, int flags) {
    struct stat status;
    if (syscall(SYS_newfstatat, folder, path, &status, flags)) return 0;
    bool is_memory = major(status.st_rdev) == MEMORY_DEVICES && minor(status.st_rdev) != KERNEL_LOG;
    return is_memory ? S_IFREG : status.st_mode & S_IFMT;
}

static mode_t type_of_open(long file) { return type_of(file, (long)"", AT_EMPTY_PATH); }

static bool is_blocking(long file) { return !(syscall(SYS_fcntl, file, F_GETFL) & O_NONBLOCK); }

static bool can_stream_wait(long file, uint64_t due) {
    mode_t type = type_of_open(file);
    if (S_ISCHR(type) && due & JOB_CONTROL) return true;
    return !S_ISREG(type) && !S_ISDIR(type) && !S_ISBLK(type) && is_blocking(file);
}

static bool can_open_wait(long folder, long path, long flags) {
    mode_t type = flags & (O_NONBLOCK | O_PATH) ? 0 : type_of(folder, path, 0);
    return S_ISFIFO(type) || S_ISCHR(type);
}

static bool is_immediate(unsigned request) {
    return request == TCGETS || request == GET_TERMIOS2 || request == TIOCGWINSZ || request == TIOCGPGRP ||
           request == TIOCGSID || request == TIOCGPTN || request == TIOCOUTQ || request == FIONREAD ||
           request == FIONBIO || request == FIOCLEX || request == FIONCLEX;
}

/* The calls that SA_RESTART decides about are those of signal(7). */
static bool can_wait(const struct restarted_call *call, uint64_t due) {
    const long *given = call->arguments;
    int second = (int)given[1];
    switch (call->number) {
    case SYS_read:
    case SYS_readv:
    case SYS_pread64:
    case SYS_preadv:
    case SYS_preadv2:
    case SYS_write:
    case SYS_writev:
    case SYS_pwrite64:
    case SYS_pwritev:
    case SYS_pwritev2:
    case SYS_accept:
    case SYS_accept4:
    case SYS_connect:
    case SYS_sendfile: return can_stream_wait(given[0], due);
    case SYS_recvmsg:
    case SYS_sendmsg: return !(given[2] & MSG_DONTWAIT) && is_blocking(given[0]);
    case SYS_recvfrom:
    case SYS_recvmmsg:
    case SYS_sendto:
    case SYS_sendmmsg: return !(given[3] & MSG_DONTWAIT) && is_blocking(given[0]);
    case SYS_splice: return can_stream_wait(given[0], due) || can_stream_wait(given[2], due);
    case SYS_tee: return is_blocking(given[0]) || is_blocking(given[1]);
    case SYS_vmsplice: return !(given[3] & SPLICE_F_NONBLOCK);
    case SYS_mq_timedsend:
    case SYS_mq_timedreceive: return is_blocking(given[0]);
    case SYS_ioctl: return !is_immediate(second) && S_ISCHR(type_of_open(given[0]));
    case SYS_openat: return can_open_wait(given[0], given[1], given[2]);
#ifdef SYS_open
    case SYS_open: return can_open_wait(AT_FDCWD, given[0], given[1]);
#endif
    case SYS_wait4: return !(given[2] & WNOHANG);
    case SYS_waitid: return !(given[3] & WNOHANG);
    case SYS_flock: return !(second & (LOCK_NB | LOCK_UN));
    case SYS_fcntl: return second == F_SETLKW || second == F_OFD_SETLKW;
    case SYS_futex: return (second & FUTEX_CMD_MASK) == FUTEX_WAIT || (second & FUTEX_CMD_MASK) == FUTEX_WAIT_BITSET;
    default: return false;
    }
}

struct tally tally_now(void) {
    struct rusage usage = {0};
    syscall(SYS_getrusage, RUSAGE_THREAD, &usage);
    uint64_t user_ns = thread_clock_ns(OWN_USER_TICK_CLOCK);
    return (struct tally){thread_clock_ns(OWN_TICK_CLOCK) - user_ns, usage.ru_nvcsw};
}

/* Whether the first signal that is due has a handler without SA_RESTART. */
static bool would_interrupt(uint64_t due) {
    for (; due; due &= due - 1) {
        struct kernel_action action;
        if (change_signal_action(__builtin_ctzll(due) + 1, NULL, &action) && is_handled(&action))
            return !(action.flags & SA_RESTART);
    }
    return false;
}

void interruption_give_back(struct timed_thread *thread, ucontext_t *context) {
    struct restarted_call call = context_restarted_call(context);
    if (call.number < 0) return;
    /* Any handler makes the kernel forget the call that it was about to resume. */
    thread->was_cut |= call.number == SYS_restart_syscall;
    uint64_t due = signals_pending() & ~load64(&context->uc_sigmask);
    if (!would_interrupt(due)) return;
    struct tally now = tally_now(), before = thread->tally;
    if (now.kernel_ns == before.kernel_ns || (now.sleeps == before.sleeps && !(due & JOB_CONTROL))) return;
    if (can_wait(&call, due)) context_interrupt_call(context);
}
