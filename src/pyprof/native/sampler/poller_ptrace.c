/* Stops a thread, copies what a sample needs, and lets it go. The poller's thread alone: it is the tracer.
 *
 * PTRACE_SEIZE and PTRACE_INTERRUPT send no signal. If pyprof dies, the kernel detaches, and the thread
 * goes on; if the process was stopped by someone's SIGSTOP, it stays so after the detach. */
#include <elf.h>
#include <errno.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/proc.h"
#include "sampler/poller.h"

/* A running thread stops sooner than this one could sleep and wake. */
#define SPIN_NS (60 * US)
#define NAP_NS (50 * US)
#define FIRST_STACK_BYTES (32u << 10)
/* One stack stands for the CPU time since the thread's last sample, but for no more than this. */
#define MAX_OWED_NS (50 * MS)
#define WAIT_FLAGS (WNOHANG | __WALL | __WNOTHREAD)

static void trouble(struct poller *poller, struct polled_thread *thread, enum trouble kind, int error) {
    announce(poller->sampler, (struct event){now_ns(), .type = EVENT_TROUBLE, .pid = thread->process->pid, .trouble = {kind, error}});
}

static void drop(struct poller *poller, struct polled_thread *thread, enum drop reason, uint64_t count) {
    inbox_post_one(&poller->sampler->inbox,
                   (struct event){now_ns(), .type = EVENT_DROPPED, .pid = thread->process->pid, .dropped = {reason, count}});
}

/* How many samples the thread's CPU time has earned since it last had some. */
static uint64_t take_owed(struct poller *poller, struct polled_thread *thread) {
    uint64_t interval_ns = poller->sampler->options.interval_ns;
    uint64_t earned_ns = thread->schedule.ran_ns + interval_ns / 2;
    uint64_t owed = (earned_ns - MIN(thread->sampled_ns, earned_ns)) / interval_ns;
    thread->sampled_ns += owed * interval_ns;
    return owed;
}

void ptrace_interrupt(struct poller *poller, struct polled_thread *thread) {
    if (ptrace(PTRACE_SEIZE, thread->tid, 0, 0)) {
        int error = errno;
        char status[STATUS_BYTES];
        proc_read(thread->tid, "status", status, sizeof status);
        if (proc_field(status, "VmRSS") < 0) return; /* it is exiting */
        trouble(poller, thread, TROUBLE_CANNOT_STOP, error);
        return drop(poller, thread, DROP_UNREADABLE, take_owed(poller, thread));
    }
    ptrace(PTRACE_INTERRUPT, thread->tid, 0, 0);
    thread->seized = true;
    PUSH(&poller->seized, thread->tid);
}

/* The calls that signal(7) lists as failing with EINTR after a stop, where others are restarted. They
 * have done nothing when they fail so. The thread was running a moment ago, so their timeout has hardly
 * begun: all of it remains. */
static bool fails_when_stopped(long number) {
    switch (number) {
#ifdef SYS_epoll_wait
    case SYS_epoll_wait:
#endif
    case SYS_epoll_pwait: case 441 /* epoll_pwait2 */: case 426 /* io_uring_enter */: case SYS_io_getevents:
    case SYS_semop: case SYS_semtimedop: case SYS_rt_sigtimedwait:
    case SYS_accept: case SYS_accept4: case SYS_connect: case SYS_recvfrom: case SYS_recvmsg: case SYS_recvmmsg:
    case SYS_sendto: case SYS_sendmsg: case SYS_sendmmsg: case SYS_sendfile: case SYS_splice:
    case SYS_read: case SYS_readv: case SYS_write: case SYS_writev:
        return true;
    }
    return false;
}

/* Undoes the stop's effect on a system call. Says whether the thread was waiting rather than working. */
static bool mend_system_call(struct poller *poller, struct polled_thread *thread, struct user_regs_struct *saved, uint64_t pc) {
    uint32_t code = 0;
    struct system_call call = arch_system_call(saved, 0);
    bool cut_short = call.result == -EINTR || (call.result <= -512 && call.result >= -516); /* or to be restarted */
    if (!cut_short && !thread->maybe_just_woken) return false;
    remote_read(thread->tid, pc - sizeof code, &code, sizeof code);
    call = arch_system_call(saved, code);
    if (call.result == -EINTR && fails_when_stopped(call.number)) {
        if (arch_restart_call(saved)) ptrace(PTRACE_SETREGSET, thread->tid, NT_PRSTATUS, &(struct iovec){saved, sizeof *saved});
        else trouble(poller, thread, TROUBLE_INTERRUPTED, 0);
    }
    return call.number >= 0;
}

static struct sample *copy_thread(struct poller *poller, struct polled_thread *thread) {
    struct user_regs_struct saved;
    struct iovec room = {&saved, sizeof saved};
    if (ptrace(PTRACE_GETREGSET, thread->tid, NT_PRSTATUS, &room) || room.iov_len != sizeof saved) return NULL;
    struct registers registers = {0};
    arch_from_ptrace(&registers, &saved);
    if (mend_system_call(poller, thread, &saved, registers.pc)) return NULL;

    struct subject subject = roster_get(&poller->sampler->roster, thread->process->pid);
    struct sample *sample = NEW(struct sample);
    *sample = (struct sample){now_ns(), .has_registers = true, .registers = registers, .reading = READ_STOPPED};
    capture_stack(thread->tid, sample, MAX(subject.stack_bytes, FIRST_STACK_BYTES));
    if (subject.python.count) capture(poller->walker, &subject, thread->tid, sample);
    return sample;
}

static void forget_seized(struct poller *poller, size_t at) {
    struct polled_thread *thread = table_find(&poller->threads, poller->seized.items[at], 0);
    if (thread) thread->seized = false;
    poller->seized.items[at] = poller->seized.items[--poller->seized.count];
}

static void take_stop(struct poller *poller, const siginfo_t *stop) {
    struct polled_thread *thread = table_find(&poller->threads, stop->si_pid, 0);
    struct sample *sample = thread ? copy_thread(poller, thread) : NULL;
    /* A stop that is not an event is for a signal on its way in, which goes on with the detach. WNOWAIT
     * leaves that signal with the thread, so it is not lost if pyprof dies before this. */
    ptrace(PTRACE_DETACH, stop->si_pid, 0, (long)(stop->si_status >> 8 ? 0 : stop->si_status));
    for (size_t i = poller->seized.count; i--;)
        if (poller->seized.items[i] == stop->si_pid) forget_seized(poller, i);
    if (thread) thread->sleeps++;
    if (!sample) return;

    schedule_read(thread->schedule_file, &thread->schedule);
    uint64_t owed = take_owed(poller, thread), most = MAX(MAX_OWED_NS / poller->sampler->options.interval_ns, 2);
    sample->weight = MIN(owed, most);
    if (owed > most) drop(poller, thread, DROP_LATE, owed - most);
    inbox_post_one(&poller->sampler->inbox, (struct event){sample->taken_ns, .type = EVENT_SAMPLE, .pid = thread->process->pid,
                                                           .tid = thread->tid, .sample = sample});
}

/* A tracee that exits must be reaped by its tracer before its parent hears of it, unless pyprof is that
 * parent: then reaping it here would take its exit status. */
static void release_dead(struct poller *poller) {
    for (size_t i = poller->seized.count; i--;) {
        pid_t tid = poller->seized.items[i];
        siginfo_t end = {0};
        char status[STATUS_BYTES];
        bool traced = !waitid(P_PID, tid, &end, WEXITED | WNOWAIT | WAIT_FLAGS);
        if (traced && (!end.si_pid || end.si_code == CLD_TRAPPED)) continue;
        proc_read(tid, "status", status, sizeof status);
        bool own_child = proc_field(status, "PPid") == getpid() && proc_field(status, "Tgid") == tid;
        if (traced && !own_child) waitid(P_PID, tid, &end, WEXITED | WAIT_FLAGS);
        forget_seized(poller, i);
    }
}

void ptrace_collect(struct poller *poller, uint64_t deadline_ns) {
    uint64_t spin_until_ns = now_ns() + SPIN_NS;
    while (poller->stop_threads) {
        siginfo_t stop = {0};
        /* Any tracee: one that calls exec takes its process's id. */
        if (!waitid(P_ALL, 0, &stop, WSTOPPED | WNOWAIT | WAIT_FLAGS) && stop.si_pid) {
            take_stop(poller, &stop);
            continue;
        }
        uint64_t now = now_ns();
        if (!poller->seized.count) return;
        if (now < spin_until_ns && poller->may_spin) continue;
        release_dead(poller);
        if (now >= deadline_ns) return;
        if (poller->seized.count) sleep_until(MIN(now + NAP_NS, deadline_ns));
    }
}
