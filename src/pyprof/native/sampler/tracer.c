/* The tracer's loop, by the rules of ptrace(2). It waits in waitid, which a signal of its own interrupts. */
#include "sampler/tracer.h"

#include <errno.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define WAKE_SIGNAL (SIGRTMIN + 2)
#define ROUND_NS (20 * MS)
#define TOTALS_NS (200 * MS)
#define OPTIONS                                                                                                        \
    (PTRACE_O_TRACESYSGOOD | PTRACE_O_TRACECLONE | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK | PTRACE_O_TRACEEXEC |     \
     PTRACE_O_TRACEEXIT)
#define WAIT_FLAGS (__WALL | __WNOTHREAD)

void pyprof_trace_by_ptrace(struct sampler *sampler) {
    sampler->tracing = TRACING_BY_PTRACE;
    sampler->tracer = NEW(struct tracer);
    sampler->tracer->sampler = sampler;
    sampler->tracer->walker = walker_new(sampler, 1);
}

void tracer_request(struct tracer *tracer, pid_t pid, pid_t tid, uint32_t samples) {
    pthread_mutex_lock(&tracer->lock);
    PUSH(&tracer->requests, (struct request){pid, tid, samples});
    if (samples && tracer->thread) pthread_kill(tracer->thread, WAKE_SIGNAL);
    pthread_mutex_unlock(&tracer->lock);
}

static struct tracee *add(struct tracer *tracer, pid_t pid, pid_t tid) {
    struct tracee *tracee = NEW(struct tracee);
    *tracee = (struct tracee){pid, tid, .has_run = true};
    table_keep(&tracer->tracees, tid, 0, tracee);
    return tracee;
}

static void let_go(struct tracer *tracer, struct tracee *tracee, bool exiting) {
    tracee_totals(tracer, tracee, false);
    if (exiting && tracer->sampler->poller) /* which may never have seen it */
        announce(tracer->sampler, (struct event){now_ns(), .type = EVENT_EXIT, .pid = tracee->pid, .tid = tracee->tid});
    table_put(&tracer->let_go, tracee->tid, 0, now_ns());
    ptrace(PTRACE_DETACH, tracee->tid, 0, 0);
    free((void *)table_remove(&tracer->tracees, tracee->tid, 0));
}

static void seize(struct tracer *tracer, pid_t pid, pid_t tid) {
    if (table_get(&tracer->let_go, tid, 0)) return; /* word of its birth has come late */
    if (!ptrace(PTRACE_SEIZE, tid, 0, OPTIONS)) {
        ptrace(PTRACE_INTERRUPT, tid, 0, 0);
        return tracee_totals(tracer, add(tracer, pid, tid), true);
    }
    int error = errno;
    char status[STATUS_BYTES];
    proc_read(tid, "status", status, sizeof status);
    if (proc_field(status, "VmRSS") > 0 && proc_field(status, "TracerPid") != gettid())
        announce(tracer->sampler,
                 (struct event){now_ns(), .type = EVENT_TROUBLE, .pid = pid, .trouble = {TROUBLE_CANNOT_STOP, error}});
}

static void take_requests(struct tracer *tracer) {
    for (;;) {
        pthread_mutex_lock(&tracer->lock);
        struct request request =
            tracer->requests.count ? tracer->requests.items[--tracer->requests.count] : (struct request){0};
        pthread_mutex_unlock(&tracer->lock);
        if (!request.tid) return;
        struct tracee *tracee = table_find(&tracer->tracees, request.tid, 0);
        if (!tracee && !request.samples) seize(tracer, request.pid, request.tid);
        if (!tracee || !request.samples) continue;
        /* One that is in a call stops when that returns: an interrupt could cut the call short. */
        if (!tracee->samples && !tracee->in_call) ptrace(PTRACE_INTERRUPT, tracee->tid, 0, 0);
        tracee->samples += request.samples;
    }
}

/* A thread that calls exec takes its process's id. */
static void take_exec(struct tracer *tracer, struct tracee *tracee) {
    unsigned long former = 0;
    ptrace(PTRACE_GETEVENTMSG, tracee->tid, 0, &former);
    if ((pid_t)former != tracee->tid) free((void *)table_remove(&tracer->tracees, former, 0));
    if (tracee->tid == tracer->held) {
        tracer->held = 0;
        tracee_totals(tracer, tracee, true);
    }
}

/* The poller would find it too late for its first calls. */
static void introduce(struct sampler *sampler, const struct tracee *tracee, pid_t parent) {
    pid_t creator = tracee->pid == tracee->tid ? parent : tracee->pid;
    announce(sampler, (struct event){now_ns(), .type = EVENT_FORK, .pid = tracee->pid, .tid = tracee->tid,
                                     .parent = {creator, creator}});
}

static void take_stop(struct tracer *tracer, pid_t tid, int status) {
    struct tracee *tracee = table_find(&tracer->tracees, tid, 0);
    int event = status >> 8, signal = status & 0xff;
    if (!tracee) { /* the kernel has attached a new thread */
        char text[STATUS_BYTES];
        proc_read(tid, "status", text, sizeof text);
        tracee = add(tracer, proc_field(text, "Tgid"), tid);
        if (tracer->sampler->poller) introduce(tracer->sampler, tracee, proc_field(text, "PPid"));
    }
    tracee->has_run = true;
    if (tracee->samples) tracee_sample(tracer, tracee, false);
    if (event == PTRACE_EVENT_EXIT || (signal == (SIGTRAP | 0x80) && !tracee_call(tracer, tracee)))
        return let_go(tracer, tracee, event == PTRACE_EVENT_EXIT);
    if (event == PTRACE_EVENT_EXEC) take_exec(tracer, tracee);
    bool group_stop = event == PTRACE_EVENT_STOP && signal != SIGTRAP;
    if (event == PTRACE_EVENT_STOP && !group_stop) tracee_interrupted(tracee);
    ptrace(group_stop ? PTRACE_LISTEN : PTRACE_SYSCALL, tid, 0, (long)(event || signal & 0x80 ? 0 : signal));
}

/* Threads are let go as they exit. One that SIGKILL took before that must be reaped by its tracer, unless
 * pyprof is its parent too, and needs its exit status. */
static void release_killed(struct tracer *tracer) {
    siginfo_t end = {0};
    while (!waitid(P_ALL, 0, &end, WEXITED | WNOHANG | WNOWAIT | WAIT_FLAGS) && end.si_pid &&
           end.si_code != CLD_TRAPPED) {
        char status[STATUS_BYTES];
        free((void *)table_remove(&tracer->tracees, end.si_pid, 0));
        proc_read(end.si_pid, "status", status, sizeof status);
        if (proc_field(status, "PPid") == getpid() && proc_field(status, "Tgid") == end.si_pid) return;
        waitid(P_PID, end.si_pid, &end, WEXITED | WNOHANG | WAIT_FLAGS);
        end.si_pid = 0;
    }
}

static void forget_let_go(struct tracer *tracer, uint64_t now) {
    for (const struct slot *slot = tracer->let_go.slots; slot && slot < tracer->let_go.slots + tracer->let_go.capacity;
         slot++)
        if (slot->value && slot->value + SECOND < now) table_remove(&tracer->let_go, slot->a, 0);
}

static void only_interrupt(int signal) { (void)signal; }

static timer_t start_timer(void) {
    timer_t timer;
    sigset_t waking;
    struct sigevent event = {.sigev_notify = SIGEV_THREAD_ID, .sigev_signo = WAKE_SIGNAL};
    event._sigev_un._tid = gettid();
    sigemptyset(&waking);
    sigaddset(&waking, WAKE_SIGNAL);
    pthread_sigmask(SIG_UNBLOCK, &waking, NULL);
    timer_create(CLOCK_MONOTONIC, &event, &timer);
    timer_settime(timer, 0, &(struct itimerspec){to_timespec(ROUND_NS), to_timespec(ROUND_NS)}, NULL);
    return timer;
}

static void *run(void *context) {
    struct tracer *tracer = context;
    timer_t timer = start_timer();
    uint64_t round_due_ns = 0, totals_due_ns = 0;
    thread_hurry(false);
    for (bool last = false; !last;) {
        last = tracer->ending;
        take_requests(tracer);
        siginfo_t stop = {0};
        /* WNOWAIT leaves a signal on its way in with its thread, so it is not lost if pyprof dies here. */
        int failed = waitid(P_ALL, 0, &stop, WSTOPPED | WNOWAIT | WAIT_FLAGS | (last || !tracer->ready ? WNOHANG : 0));
        if (!failed && stop.si_pid) take_stop(tracer, stop.si_pid, stop.si_status);
        else if (failed && errno == ECHILD && tracer->ready && !last) pause();
        tracer->ready = true;
        uint64_t now = now_ns();
        if (now >= round_due_ns) release_killed(tracer), round_due_ns = now + ROUND_NS / 2;
        if (now < totals_due_ns && !last) continue;
        FOR_EACH(struct tracee, tracee, &tracer->tracees) tracee_totals(tracer, tracee, false);
        totals_due_ns = now + TOTALS_NS;
        forget_let_go(tracer, now);
    }
    timer_delete(timer);
    return NULL;
}

int tracer_start(struct tracer *tracer) {
    sigaction(WAKE_SIGNAL, &(struct sigaction){.sa_handler = only_interrupt}, NULL);
    tracer->ending = tracer->ready = false;
    pthread_mutex_lock(&tracer->lock);
    int error = thread_start(&tracer->thread, "tracer", run, tracer);
    pthread_mutex_unlock(&tracer->lock);
    while (!error && !tracer->ready) sleep_until(now_ns() + 100 * US);
    return error;
}

void tracer_stop(struct tracer *tracer) {
    pthread_mutex_lock(&tracer->lock);
    pthread_t thread = tracer->thread;
    tracer->thread = 0;
    pthread_mutex_unlock(&tracer->lock);
    if (!thread) return;
    tracer->ending = true;
    pthread_kill(thread, WAKE_SIGNAL);
    pthread_join(thread, NULL);
    FOR_EACH(struct tracee, tracee, &tracer->tracees) tracer_request(tracer, tracee->pid, tracee->tid, 0);
    table_clear(&tracer->tracees, free);
}

void tracer_free(struct tracer *tracer) {
    walker_free(tracer->walker);
    table_clear(&tracer->let_go, NULL);
    free(tracer->requests.items);
    free(tracer);
}
