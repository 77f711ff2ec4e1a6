/* Holds a running process still for the scan for lost blocks. The sampler has let go of it by then.
 *
 * A thread of its own does the tracing. If that ends or pyprof dies, the kernel detaches and the process goes
 * on: it is sent no signal, and nothing in it is changed but the result of a call that the stop cut short. */
#include <elf.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "sampler/poller_arch.h"
#include "scan/scan.h"

#define MOST_THREADS 65536
#define PATIENCE_NS (2 * SECOND)
#define ATTEMPTS 4
#define LOOKS_AT_ONCE 20

struct hold {
    enum { LISTED, SEIZED, STOPPED, SPARED, GONE } state;
    int signal;
    char schedule[64]; /* of a thread that is spared */
};

struct job {
    struct scan scan;
    VECTOR(struct hold) holds; /* one for each of the scan's threads */
    uint64_t ledger_address;
    struct scan_outcome *outcome;
};

/* Whether a stop would make the call return with part of its work done, or fail where that cannot be undone. */
static bool is_fragile(long number, const uint64_t *arguments) {
    if (number == SYS_write || number == SYS_sendto) return arguments[2] > PIPE_BUF;
    if (number == SYS_writev || number == SYS_sendmsg) return true;
    if (number == SYS_recvfrom && arguments[3] & MSG_WAITALL) return true;
    return fails_when_stopped(number) && !arch_restart_call(&(struct user_regs_struct){0});
}

/* A thread that sleeps in such a call is left to sleep. Its arguments are all that is known of its registers. */
static bool spare(const struct job *job, struct scanned_thread *thread, struct hold *hold) {
    scan_read_of(&job->scan, thread->tid, "schedstat", hold->schedule, sizeof hold->schedule);
    scan_read_call(&job->scan, thread);
    memcpy(thread->registers, &thread->call, sizeof thread->call);
    return thread->call.pc && is_fragile(thread->call.number, thread->call.arguments);
}

static bool is_cut_write(const struct returning_call *call) {
    return (call->number == SYS_write || call->number == SYS_sendto) && call->result > 0 &&
           (uint64_t)call->result < MIN(call->arguments[2], MOST_BYTES_A_CALL);
}

static void take_stop(struct job *job, struct scanned_thread *thread, struct hold *hold, const siginfo_t *stop) {
    struct user_regs_struct saved;
    struct registers registers = {0};
    struct returning_call whole;
    uint32_t code = 0;
    if (ptrace(PTRACE_GETREGSET, thread->tid, NT_PRSTATUS, &(struct iovec){&saved, sizeof saved})) return;
    hold->state = STOPPED;
    hold->signal = stop->si_status >> 8 ? 0 : stop->si_status;
    thread_from_ptrace(thread, &saved);
    arch_from_ptrace(&registers, &saved);
    remote_read(thread->tid, registers.pc - sizeof code, &code, sizeof code);
    struct system_call call = arch_system_call(&saved, code);
    if (call.result == -EINTR && call.number >= 0 && fails_when_stopped(call.number))
        job->outcome->cut_calls += !(arch_restart_call(&saved) && registers_store(thread->tid, &saved));
    else if (arch_returning_call(&saved, &whole))
        job->outcome->cut_calls += is_cut_write(&whole);
}

/* Takes a thread one step towards standing still. */
static enum scan_result tend(struct job *job, struct scanned_thread *thread, struct hold *hold) {
    siginfo_t stop = {0};
    int looks = 1;
    if (hold->state == LISTED) {
        if (spare(job, thread, hold)) {
            hold->state = SPARED;
        } else if (!ptrace(PTRACE_SEIZE, thread->tid, 0, 0)) {
            ptrace(PTRACE_INTERRUPT, thread->tid, 0, 0);
            hold->state = SEIZED;
            if (thread->call.pc && fails_when_stopped(thread->call.number)) looks = LOOKS_AT_ONCE;
        } else if (scan_is_live(&job->scan, thread->tid)) {
            return SCAN_REFUSED;
        } else {
            hold->state = GONE;
        }
    }
    /* A call that the stop cut short is mended at once, since it would fail if pyprof died first. */
    for (int look = 0; look < looks && hold->state == SEIZED; look++) {
        if (look) sleep_until(now_ns() + 20 * US);
        /* WNOWAIT leaves a signal on its way in with the thread, so that it is not lost if pyprof dies. */
        if (!waitid(P_PID, thread->tid, &stop, WSTOPPED | WNOWAIT | WNOHANG | __WALL) && stop.si_pid)
            take_stop(job, thread, hold, &stop);
        else if (look == looks - 1 && !scan_is_live(&job->scan, thread->tid))
            hold->state = GONE;
    }
    return hold->state == SEIZED ? SCAN_BUSY : SCAN_DONE;
}

/* The list is whole only if it did not grow after all that are on it had stopped. */
static enum scan_result stop_all(struct job *job) {
    bool all_stood = false;
    for (uint64_t deadline_ns = now_ns() + PATIENCE_NS; now_ns() < deadline_ns; sleep_until(now_ns() + 100 * US)) {
        if (!scan_list_threads(&job->scan, MOST_THREADS)) return SCAN_UNREADABLE;
        if (all_stood && job->holds.count == job->scan.threads.count) return SCAN_DONE;
        while (job->holds.count < job->scan.threads.count) PUSH(&job->holds, (struct hold){LISTED});
        all_stood = true;
        for (size_t i = 0; i < job->holds.count; i++) {
            enum scan_result result = tend(job, (struct scanned_thread *)job->scan.threads.items + i, &job->holds.items[i]);
            if (result == SCAN_REFUSED) return result;
            all_stood &= result == SCAN_DONE;
        }
    }
    return SCAN_BUSY;
}

static void *copy_while_stopped(void *context) {
    struct job *job = context;
    struct scan_outcome *outcome = job->outcome;
    uint64_t began_ns = now_ns();
    thread_hurry(true);
    outcome->result = stop_all(job);
    pthread_setschedparam(pthread_self(), SCHED_OTHER, &(struct sched_param){0});
    const struct scanned_thread *threads = job->scan.threads.items;
    for (size_t i = 0; i < job->holds.count; i++)
        if (job->holds.items[i].state != GONE) job->scan.tid = threads[i].tid;
    if (outcome->result == SCAN_DONE) outcome->result = scan_copy(&job->scan, job->ledger_address);
    outcome->unread_threads = 0;
    for (size_t i = 0; i < job->holds.count; i++) {
        struct hold *hold = &job->holds.items[i];
        char schedule[sizeof hold->schedule];
        if (hold->state != SPARED) continue;
        outcome->unread_threads++;
        bool slept_on = scan_read_of(&job->scan, threads[i].tid, "schedstat", schedule, sizeof schedule) &&
                        !strcmp(schedule, hold->schedule);
        if (!slept_on && outcome->result == SCAN_DONE) outcome->result = SCAN_BUSY;
    }
    for (size_t i = 0; i < job->holds.count; i++)
        if (job->holds.items[i].state == STOPPED) ptrace(PTRACE_DETACH, threads[i].tid, 0, (long)job->holds.items[i].signal);
    outcome->pause_ns += now_ns() - began_ns;
    return NULL;
}

static void attempt(struct job *job, pid_t pid) {
    pthread_t tracer;
    scan_free(&job->scan);
    job->scan = (struct scan){.tid = pid};
    job->holds.count = 0;
    snprintf(job->scan.proc, sizeof job->scan.proc, "/proc/%d", pid);
    job->outcome->result = SCAN_NO_MEMORY;
    if (thread_start(&tracer, "leak scan", copy_while_stopped, job)) return;
    for (;; ptrace_reap_threads()) {
        struct timespec soon = to_timespec(clock_ns(CLOCK_REALTIME) + 20 * MS);
        if (pthread_timedjoin_np(tracer, NULL, &soon) != ETIMEDOUT) return;
    }
}

void pyprof_scan(pid_t pid, uint64_t ledger_address, struct scan_outcome *outcome, struct lost **lost, uint64_t *site_count) {
    struct job job = {.ledger_address = ledger_address, .outcome = outcome};
    for (int tried = 0; tried < ATTEMPTS && outcome->pause_ns < PATIENCE_NS; tried++) {
        attempt(&job, pid);
        if (outcome->result != SCAN_BUSY) break;
    }
    *lost = must(calloc((*site_count = job.scan.site_count) + 1, sizeof **lost));
    if (outcome->result == SCAN_DONE) outcome->result = scan_search(&job.scan, *lost);
    scan_free(&job.scan);
    free(job.holds.items);
}

void pyprof_free_lost(struct lost *lost) { free(lost); }
