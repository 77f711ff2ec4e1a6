/* Stops a thread, copies what a sample needs, and lets it go. The poller's thread alone: it is the tracer.
 *
 * PTRACE_SEIZE and PTRACE_INTERRUPT send no signal. If pyprof dies, the kernel detaches, and the thread
 * goes on; if the process was stopped by someone's SIGSTOP, it stays so after the detach. */
#include <elf.h>
#include <errno.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/proc.h"
#include "sampler/poller.h"
#include "sampler/tracer.h"

/* A running thread stops sooner than this one could sleep and wake. */
#define SPIN_NS (150 * US)
#define NAP_NS (50 * US)
#define FIRST_STACK_BYTES (32u << 10)
/* One stack stands for the CPU time since the thread's last sample, but for no more than this. */
#define MAX_OWED_NS (50 * MS)
#define WAIT_FLAGS (WNOHANG | __WALL | __WNOTHREAD)
/* Not a signal's number, so the kernel sends none if pyprof dies during such a stop. */
#define SYSTEM_CALL_STOP (SIGTRAP | 0x80)

void poller_trouble(struct poller *poller, struct polled_thread *thread, enum trouble kind, int error) {
    announce(poller->sampler, (struct event){now_ns(), .type = EVENT_TROUBLE, .pid = thread->process->pid,
                                             .trouble = {kind, error}});
}

static void drop(struct poller *poller, struct polled_thread *thread, enum drop reason, uint64_t count) {
    inbox_post_one(&poller->sampler->inbox,
                   (struct event){now_ns(), .type = EVENT_DROPPED, .pid = thread->process->pid,
                                  .dropped = {reason, count}});
}

/* How many samples the thread's CPU time has earned since it last had some. */
static uint64_t take_owed(struct poller *poller, struct polled_thread *thread) {
    uint64_t interval_ns = poller->sampler->options.interval_ns;
    uint64_t earned_ns = thread->schedule.ran_ns + interval_ns / 2;
    uint64_t owed = (earned_ns - MIN(thread->sampled_ns, earned_ns)) / interval_ns;
    thread->sampled_ns += owed * interval_ns;
    return owed;
}

/* A stop would give no stack of a 32-bit program, and its calls could not be mended. */
static bool is_32_bit(struct polled_thread *thread) {
    char header[EI_CLASS + 2] = {0};
    if (!thread->process->elf_class) {
        proc_read(thread->tid, "exe", header, sizeof header);
        thread->process->elf_class = header[EI_CLASS] == ELFCLASS32 ? ELFCLASS32 : ELFCLASS64;
    }
    return thread->process->elf_class == ELFCLASS32;
}

void ptrace_interrupt(struct poller *poller, struct polled_thread *thread) {
    if (poller->sampler->tracer) { /* a thread can have only one tracer */
        uint64_t owed = take_owed(poller, thread);
        if (owed) tracer_request(poller->sampler->tracer, thread->process->pid, thread->tid, MIN(owed, UINT32_MAX));
        return;
    }
    if (is_32_bit(thread)) {
        poller_trouble(poller, thread, TROUBLE_CANNOT_STOP, ENOEXEC);
        return drop(poller, thread, DROP_UNREADABLE, take_owed(poller, thread));
    }
    if (ptrace(PTRACE_SEIZE, thread->tid, 0, PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACEEXEC)) {
        int error = errno;
        char status[STATUS_BYTES];
        proc_read(thread->tid, "status", status, sizeof status);
        if (proc_field(status, "VmRSS") < 0) return; /* it is exiting */
        poller_trouble(poller, thread, TROUBLE_CANNOT_STOP, error);
        return drop(poller, thread, DROP_UNREADABLE, take_owed(poller, thread));
    }
    ptrace(PTRACE_INTERRUPT, thread->tid, 0, 0);
    thread->seized = true;
    PUSH(&poller->seized, thread->tid);
}

static struct sample *copy_thread(struct poller *poller, struct polled_thread *thread) {
    struct user_regs_struct saved;
    struct iovec room = {&saved, sizeof saved};
    if (ptrace(PTRACE_GETREGSET, thread->tid, NT_PRSTATUS, &room) || room.iov_len != sizeof saved) return NULL;
    struct registers registers = {0};
    arch_from_ptrace(&registers, &saved);
    if (calls_mend(poller, thread, &saved, registers.pc)) return NULL;

    struct subject subject = roster_get(&poller->sampler->roster, thread->process->pid);
    struct sample *sample = NEW(struct sample);
    *sample = (struct sample){now_ns(), .has_registers = true, .registers = registers, .reading = READ_STOPPED};
    capture_stack(poller->walker, thread->tid, sample, MAX(subject.stack_bytes, FIRST_STACK_BYTES));
    if (subject.python.count) capture(poller->walker, &subject, thread->tid, sample);
    return sample;
}

static void forget_seized(struct poller *poller, pid_t tid) {
    struct polled_thread *thread = table_find(&poller->threads, tid, 0);
    if (thread) {
        write_end(thread);
        thread->seized = false;
        thread->rerun = RERUN_NONE;
    }
    for (size_t i = poller->seized.count; i--;)
        if (poller->seized.items[i] == tid) poller->seized.items[i] = poller->seized.items[--poller->seized.count];
}

/* A thread that is being killed cannot be detached. It stays listed, to be reaped. */
static void let_go(struct poller *poller, pid_t tid, int signal) {
    if (!ptrace(PTRACE_DETACH, tid, 0, (long)signal)) forget_seized(poller, tid);
}

static void take_stop(struct poller *poller, const siginfo_t *stop) {
    pid_t tid = stop->si_pid;
    /* Without this stop, a whole exec could pass unseen between the seizing and the interrupt. Its result
     * is not in the registers yet, so the thread goes on to the end of the call. */
    if (stop->si_status >> 8 == PTRACE_EVENT_EXEC) {
        waitid(P_PID, tid, &(siginfo_t){0}, WSTOPPED | WAIT_FLAGS); /* until then, a new id is refused */
        ptrace(PTRACE_INTERRUPT, tid, 0, 0);
        ptrace(PTRACE_CONT, tid, 0, 0);
        return;
    }
    /* A stop that is not an event is for a signal on its way in, which goes on with the detach. WNOWAIT
     * leaves that signal with the thread, so it is not lost if pyprof dies before this. */
    int signal = stop->si_status >> 8 || stop->si_status == SYSTEM_CALL_STOP ? 0 : stop->si_status;
    struct polled_thread *thread = table_find(&poller->threads, tid, 0);
    if (!thread) return let_go(poller, tid, signal);
    thread->signal = signal;
    thread->sleeps++;
    if (thread->rerun == RERUN_ASKED) {
        if (stop->si_status != SYSTEM_CALL_STOP) return let_go(poller, tid, signal);
        thread->rerun = RERUN_ENTERED;
        ptrace(PTRACE_SYSCALL, tid, 0, 0);
        return;
    }
    struct sample *sample = copy_thread(poller, thread);
    /* A stop that is held on to is taken off the queue. Its signal, if any, is one that is ignored. */
    if (thread->write) waitid(P_PID, tid, &(siginfo_t){0}, WSTOPPED | WAIT_FLAGS);
    else if (thread->rerun == RERUN_ASKED) ptrace(PTRACE_SYSCALL, tid, 0, (long)signal);
    else let_go(poller, tid, signal);
    if (!sample) return;
    if (census_is_stale(thread)) { /* it would be unwound and named as the program that it was before */
        sample_clear(sample);
        return free(sample);
    }

    schedule_refresh(thread);
    uint64_t owed = take_owed(poller, thread), most = MAX(MAX_OWED_NS / poller->sampler->options.interval_ns, 2);
    sample->weight = MIN(owed, most);
    if (owed > most) drop(poller, thread, DROP_LATE, owed - most);
    struct event event = {sample->taken_ns, .type = EVENT_SAMPLE, .pid = thread->process->pid, .tid = tid};
    event.sample = sample;
    inbox_post_one(&poller->sampler->inbox, event);
}

static bool is_own_child(pid_t tid) {
    char status[STATUS_BYTES];
    proc_read(tid, "status", status, sizeof status);
    return proc_field(status, "PPid") == getpid() && proc_field(status, "Tgid") == tid;
}

/* A tracee that exits must be reaped by its tracer before its parent hears of it, unless pyprof is that
 * parent: then reaping it here would take its exit status. */
static void release_dead(struct poller *poller) {
    for (size_t i = poller->seized.count; i--;) {
        pid_t tid = poller->seized.items[i];
        siginfo_t end = {0};
        bool traced = !waitid(P_PID, tid, &end, WEXITED | WNOWAIT | WAIT_FLAGS);
        if (traced && (!end.si_pid || end.si_code == CLD_TRAPPED)) continue;
        if (traced && !is_own_child(tid)) waitid(P_PID, tid, &end, WEXITED | WAIT_FLAGS);
        forget_seized(poller, tid);
    }
}

/* An exec waits until the process's other threads are reaped, and PTRACE_SEIZE waits for an exec. So with
 * one thread seized, seizing a second can hang both pyprof and the target, until another thread reaps.
 * __WCLONE leaves out pyprof's ordinary children, but no tracee. */
void ptrace_reap_threads(void) {
    siginfo_t end = {0};
    while (!waitid(P_ALL, 0, &end, WEXITED | WNOHANG | WNOWAIT | __WCLONE) && end.si_pid &&
           end.si_code != CLD_TRAPPED && !is_own_child(end.si_pid)) {
        waitid(P_PID, end.si_pid, &end, WEXITED | WNOHANG | __WALL);
        end.si_pid = 0;
    }
}

/* Returns one of the threads whose writes go on, if they are all that is seized. */
static struct polled_thread *tend_writes(struct poller *poller, bool abandon) {
    struct polled_thread *writer = NULL;
    bool others = false;
    for (size_t i = poller->seized.count; i--;) {
        struct polled_thread *thread = table_find(&poller->threads, poller->seized.items[i], 0);
        if (!thread || !thread->write) {
            others = true;
            continue;
        }
        bool goes_on = write_go_on(poller, thread);
        if (goes_on && !abandon) {
            writer = thread;
            continue;
        }
        if (goes_on) poller_trouble(poller, thread, TROUBLE_INTERRUPTED, EAGAIN);
        write_end(thread);
        let_go(poller, thread->tid, 0);
    }
    return others ? NULL : writer;
}

void ptrace_abandon_writes(struct poller *poller) { tend_writes(poller, true); }

void ptrace_collect(struct poller *poller, uint64_t deadline_ns) {
    uint64_t spin_until_ns = now_ns() + SPIN_NS;
    while (poller->stop_threads) {
        siginfo_t stop = {0};
        /* Any tracee: one that calls exec takes its process's id. */
        if (!waitid(P_ALL, 0, &stop, WSTOPPED | WNOWAIT | WAIT_FLAGS) && stop.si_pid) {
            take_stop(poller, &stop);
            continue;
        }
        if (!poller->seized.count) return;
        if (now_ns() < spin_until_ns && poller->may_spin) continue;
        release_dead(poller);
        struct polled_thread *writer = tend_writes(poller, false);
        uint64_t now = now_ns();
        if (now >= deadline_ns) return;
        if (writer) write_await_room(writer, deadline_ns - now);
        else if (poller->seized.count) sleep_until(MIN(now + NAP_NS, deadline_ns));
    }
}
