/* The tracer's loop. It waits for stops, and the task's timer or a request for a sample ends that wait. */
#include "sampler/syscalls/ptrace_syscalls.h"

#include <errno.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/own.h"

#define TOTALS_NS (200 * MS)
#define STOPS_BETWEEN_SEIZES 8

void pyprof_trace_by_ptrace(struct sampler *sampler) {
    sampler->tracing = TRACING_BY_PTRACE;
    sampler->tracer = NEW(struct tracer);
    sampler->tracer->sampler = sampler;
    sampler->tracer->walker = walker_new(sampler, 1);
}

void tracer_request(struct tracer *tracer, pid_t pid, pid_t tid, uint32_t samples) {
    pthread_mutex_lock(&tracer->lock);
    PUSH(&tracer->requests, (struct request){pid, tid, samples});
    if (samples && tracer->task) tracer_task_wake(tracer->task);
    pthread_mutex_unlock(&tracer->lock);
}

static struct traced_thread *add(struct tracer *tracer, pid_t pid, pid_t tid) {
    struct traced_thread *thread = NEW(struct traced_thread);
    *thread = (struct traced_thread){pid, tid, .has_run = true};
    table_keep(&tracer->threads, tid, 0, thread);
    return thread;
}

static void report(struct tracer *tracer, pid_t pid, enum trouble kind, int error) {
    announce(tracer->sampler, (struct event){now_ns(), .type = EVENT_TROUBLE, .pid = pid, .trouble = {kind, error}});
}

static void let_go(struct tracer *tracer, struct traced_thread *thread, struct tracee *tracee, bool exiting) {
    traced_totals(tracer, thread, false);
    if (exiting && tracer->sampler->poller) /* which may never have seen it */
        announce(tracer->sampler, (struct event){now_ns(), .type = EVENT_EXIT, .pid = thread->pid, .tid = thread->tid});
    table_put(&tracer->let_go, thread->tid, 0, now_ns());
    tracee_release(tracee);
    free((void *)table_remove(&tracer->threads, thread->tid, 0));
}

/* The poller would find it too late for its first calls. */
static struct traced_thread *introduce(struct tracer *tracer, pid_t tid) {
    char status[STATUS_BYTES];
    proc_read(tid, "status", status, sizeof status);
    pid_t pid = proc_field(status, "Tgid"), creator = pid == tid ? proc_field(status, "PPid") : pid;
    if (tracer->sampler->poller)
        announce(tracer->sampler,
                 (struct event){now_ns(), .type = EVENT_FORK, .pid = pid, .tid = tid, .parent = {creator, creator}});
    return add(tracer, pid, tid);
}

static void take_stop(struct tracer *tracer, struct tracee *tracee) {
    struct traced_thread *thread = table_find(&tracer->threads, tracee->tid, 0);
    if (!thread) thread = introduce(tracer, tracee->tid);
    thread->has_run = true;
    if (thread->samples) traced_sample(tracer, thread, tracee, false);
    if (tracee->harm) report(tracer, thread->pid, TROUBLE_INTERRUPTED, tracee->harm);
    if (tracee->event == PTRACE_EVENT_EXIT || (tracee->kind == STOP_ENTRY && !traced_enter(tracer, thread, tracee)))
        return let_go(tracer, thread, tracee, tracee->event == PTRACE_EVENT_EXIT);
    if (thread->entered_ns && (tracee->was_followed || (tracee->kind == STOP_EXIT && !tracee->is_unfinished)))
        traced_leave(tracer, thread, tracee);
    if (tracee->event == PTRACE_EVENT_EXEC && thread->tid == tracer->held) {
        tracer->held = 0;
        traced_totals(tracer, thread, true);
    }
    tracee_resume(tracee);
}

/* False if it must be tried again: a stop would harm the call that it sleeps in, or an earlier task follows that. */
static bool seize(struct tracer *tracer, struct sleeping_thread *thread) {
    if (tracee_find(thread->tid) || table_get(&tracer->let_go, thread->tid, 0)) return true; /* word has come late */
    sleeper_look(&thread->sleeper, thread->tid);
    if (thread->sleeper.verdict != STOP_IS_HARMLESS) return false;
    int error = tracee_seize(thread->tid, &thread->sleeper, true);
    if (!error) {
        traced_totals(tracer, add(tracer, thread->pid, thread->tid), true);
        /* Those that were seized before must not stand still until all are. */
        struct tracee *stopped;
        for (int i = 0; i < STOPS_BETWEEN_SEIZES && (stopped = tracee_next(0, false)); i++) take_stop(tracer, stopped);
        return true;
    }
    char status[STATUS_BYTES];
    proc_read(thread->tid, "status", status, sizeof status);
    pid_t other = proc_field(status, "TracerPid");
    if (proc_field(status, "VmRSS") <= 0 || other == syscall(SYS_gettid)) return true;
    if (other > 0 && is_marked_as_own(other)) return false;
    return report(tracer, thread->pid, TROUBLE_CANNOT_STOP, error), true;
}

static void seize_woken(struct tracer *tracer) {
    for (size_t i = tracer->sleeping.count; i--;)
        if (seize(tracer, &tracer->sleeping.items[i]))
            tracer->sleeping.items[i] = tracer->sleeping.items[--tracer->sleeping.count];
}

static void take_requests(struct tracer *tracer) {
    for (;;) {
        pthread_mutex_lock(&tracer->lock);
        struct request request =
            tracer->requests.count ? tracer->requests.items[--tracer->requests.count] : (struct request){0};
        pthread_mutex_unlock(&tracer->lock);
        if (!request.tid) return;
        struct sleeping_thread unseen = {.pid = request.pid, .tid = request.tid};
        if (!request.samples && !seize(tracer, &unseen)) PUSH(&tracer->sleeping, unseen);
        struct traced_thread *thread = table_find(&tracer->threads, request.tid, 0);
        struct tracee *tracee = tracee_find(request.tid);
        if (!thread || !tracee || !request.samples) continue;
        /* One that is in a call stops when that returns. */
        if (!thread->samples && !tracee->in_call) tracee_interrupt(tracee);
        thread->samples += request.samples;
    }
}

static void end_missed_wait(struct tracer *tracer) {
    struct missed_signal missed;
    if (strays_take(tracer->sampler, &missed)) tracer->sampler->ended_waits += tracee_end_wait(&missed);
}

/* Threads are let go as they exit, but for those that SIGKILL or another's exec takes. */
static void take_totals(struct tracer *tracer) {
    FOR_EACH(struct traced_thread, thread, &tracer->threads) {
        if (tracee_find(thread->tid)) traced_totals(tracer, thread, false);
        else free((void *)table_remove(&tracer->threads, thread->tid, 0));
    }
}

static void forget_let_go(struct tracer *tracer, uint64_t now) {
    for (const struct slot *slot = tracer->let_go.slots; slot && slot < tracer->let_go.slots + tracer->let_go.capacity;
         slot++)
        if (slot->value && slot->value + SECOND < now) table_remove(&tracer->let_go, slot->a, 0);
}

static void run(void *context) {
    struct tracer *tracer = context;
    uint64_t round_due_ns = 0, totals_due_ns = 0;
    thread_hurry(false);
    for (bool last = false; !last;) {
        last = tracer->ending;
        take_requests(tracer);
        end_missed_wait(tracer);
        struct tracee *tracee = tracee_next(0, !last && tracer->ready);
        if (tracee) take_stop(tracer, tracee);
        tracer->ready = true;
        uint64_t now = now_ns();
        if (now >= round_due_ns) tracees_tend(), seize_woken(tracer), round_due_ns = now + TRACER_TICK_NS / 2;
        if (now < totals_due_ns && !last) continue;
        take_totals(tracer);
        totals_due_ns = now + TOTALS_NS;
        forget_let_go(tracer, now);
    }
    for (pid_t tid; !tracer_outlives_pyprof() && (tid = tracees_give_up_one());) {
        const struct traced_thread *thread = table_find(&tracer->threads, tid, 0);
        if (thread) report(tracer, thread->pid, TROUBLE_INTERRUPTED, EAGAIN);
    }
}

int tracer_start(struct tracer *tracer) {
    tracer->ending = tracer->ready = false;
    pthread_mutex_lock(&tracer->lock);
    int error = (tracer->task = tracer_task_start("pyprof-tracer", run, tracer)) ? 0 : errno;
    pthread_mutex_unlock(&tracer->lock);
    while (!error && !tracer->ready) sleep_until(now_ns() + 100 * US);
    return error;
}

void tracer_stop(struct tracer *tracer) {
    pthread_mutex_lock(&tracer->lock);
    struct tracer_task *task = tracer->task;
    tracer->task = NULL;
    pthread_mutex_unlock(&tracer->lock);
    if (!task) return;
    tracer->ending = true;
    tracer_task_wake(task);
    tracer_task_join(task);
    FOR_EACH(struct traced_thread, thread, &tracer->threads) tracer_request(tracer, thread->pid, thread->tid, 0);
    table_clear(&tracer->threads, free);
}

void tracer_free(struct tracer *tracer) {
    walker_free(tracer->walker);
    table_clear(&tracer->let_go, NULL);
    free(tracer->requests.items);
    free(tracer->sleeping.items);
    free(tracer);
}
