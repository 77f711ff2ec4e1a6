/* The poller's loop: which threads to look at, and which of them to sample. */
#include "sampler/poller/poller.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#define FOLLOWING_NS (5 * MS)
/* Threads that have slept this long are looked at in turns. What one of them uses before its turn comes
 * is not lost: samples are owed by CPU time. */
#define DORMANT_AFTER_NS (200 * MS)
#define DORMANT_PER_TICK 48
/* From the poller's timer to its running, if it takes the CPU at once. */
#define WAKING_NS (40 * US)
/* A thread that has had no fair sample for so much CPU time gets any. Most of that time is dropped as late. */
#define UNFAIR_AFTER_NS (4 * MAX_OWED_NS)
/* The machine counts as busy for a while once the poller waits so long for a CPU, at this share of its wakings. */
#define KEPT_WAITING_NS (300 * US)
#define CONTENDED_SHARE 0.1
#define LATENESS_WAKINGS 32
#define CONTENDED_FOR_NS SECOND
/* A poller that waited any longer on a run queue got its CPU from the thread, not from its timer. */
#define QUEUED_SLACK_NS (3 * US)
#define LOAD_PERIOD_NS (20 * MS)
#define CLOCK_SLACK_NS (15 * US) /* reading the scheduler's clock takes this long */

static const struct trigger polling_trigger;

void poller_new(struct sampler *sampler, bool stop_threads) {
    struct poller *poller = sampler->poller = NEW(struct poller);
    sampler->trigger = &polling_trigger;
    poller->sampler = sampler;
    poller->stop_threads = stop_threads;
    poller->last_pid_file = open("/proc/loadavg", O_RDONLY | O_CLOEXEC);
    poller->walker = walker_new(sampler, 1);
    proc_list("/proc", proc_scan_note_inherited, poller);
}

static uint64_t waking_ns(const struct poller *poller) {
    return MAX(WAKING_NS, 2 * poller->least_late_ns); /* some virtual machines are always slow */
}

/* Otherwise the scheduler chose the moment: its tick, say, which work can be in step with. */
static bool woke_on_time(const struct poller *poller) { return poller->woke_ns - poller->due_ns <= waking_ns(poller); }

static bool is_contended(const struct poller *poller) { return poller->woke_ns < poller->contended_until_ns; }

/* A thread that waits for a CPU stands where the scheduler took that away, which is at some system calls far more
 * often than their time deserves. Its place is a fair sample only if the poller's own timer took the CPU. */
static bool was_preempted_by_timer(struct poller *poller, const struct polled_thread *thread) {
    if (is_contended(poller) && poller->queued_ns > 2 * poller->least_queued_ns + QUEUED_SLACK_NS) return false;
    if (!poller->woke_on_cpu_ns) {
        uint64_t present_ns = own_cpu_clock_ns();
        if (!present_ns) return true; /* there is no telling */
        poller->woke_on_cpu_ns = present_ns - (now_ns() - poller->woke_ns);
    }
    uint64_t late_ns = poller->woke_ns - poller->due_ns, due_on_cpu_ns = poller->woke_on_cpu_ns - late_ns;
    return last_ran_ns(thread->tid) - (due_on_cpu_ns - CLOCK_SLACK_NS) <= 2 * waking_ns(poller);
}

static void consider_sample(struct poller *poller, struct polled_thread *thread, bool on_cpu, bool slept) {
    struct process_info info = process_table_get(&poller->sampler->process_table, thread->process->pid);
    uint64_t owed_ns = thread->schedule.ran_ns - MIN(thread->sampled_ns, thread->schedule.ran_ns);
    if (thread->process->held || info.by_timer || is_left_to_py_spy(&info)) {
        thread->sampled_ns = thread->schedule.ran_ns;
        return;
    }
    /* The kernel brings a running thread's CPU time up to date only now and then. A process that has not
     * yet run for an interval is left alone: it is likely on its way to exec, which a tracer can affect. */
    bool is_young = !thread->sampled_ns && thread->tid != thread->process->pid;
    if (owed_ns < poller->sampler->options.interval_ns && !(on_cpu && thread->sampled_ns) && !is_young) return;
    if (thread->schedule.ran_ns < thread->spared_until_ns) return;
    if (thread->just_woken) return; /* a stop would show no work, and might cut its call short */
    bool is_fair = on_cpu ? woke_on_time(poller) || !is_contended(poller)
                          : woke_on_time(poller) && was_preempted_by_timer(poller, thread);
    if (!is_fair && owed_ns < UNFAIR_AFTER_NS && !poller->is_saturated) return;
    poller->may_spin |= on_cpu;
    thread->is_on_grid = on_cpu && !is_contended(poller);
    thread->maybe_just_woken = slept && !on_cpu;
    ptrace_interrupt(poller, thread);
}

static void look_at(struct poller *poller, struct polled_thread *thread, uint64_t now, bool sampling) {
    struct schedule before = thread->schedule;
    char status[STATUS_BYTES];
    if (!schedule_refresh(thread)) return proc_scan_remove(poller, thread);
    /* After an exec the process's id may be another thread's, with a clock of its own. */
    if (thread->schedule.ran_ns < before.ran_ns) thread->sampled_ns = thread->spared_until_ns = thread->schedule.ran_ns;
    if (!thread->runnable && before.arrivals == thread->schedule.arrivals) return;

    if (!thread->runnable && poller->sampler->options.all_states)
        inbox_post_one(&poller->sampler->inbox, (struct event){now, .type = EVENT_SWITCH, .tid = thread->tid});
    proc_read(thread->tid, "status", status, sizeof status);
    if (proc_field(status, "VmRSS") < 0) return proc_scan_remove(poller, thread);
    proc_scan_refresh(poller, thread, status);
    uint64_t sleeps = proc_field(status, "voluntary_ctxt_switches");
    uint64_t preemptions = proc_field(status, "nonvoluntary_ctxt_switches");
    bool slept = sleeps != thread->sleeps, on_cpu = thread->schedule.arrivals > sleeps + preemptions;
    bool ran = before.arrivals != thread->schedule.arrivals;
    thread->just_woken = !on_cpu && preemptions == thread->preemptions && (slept || (thread->just_woken && !ran));
    thread->preemptions = preemptions;
    thread->runnable = strstr(status, "\nState:\tR");
    thread->sleeps = sleeps;
    thread->has_slept |= slept;
    thread->changed_ns = now;
    if (thread->runnable && sampling) consider_sample(poller, thread, on_cpu, slept);
}

static void look_at_threads(struct poller *poller, bool sampling) {
    struct table *table = &poller->threads;
    uint64_t now = now_ns();
    size_t dormant = 0, first = poller->next_dormant;
    for (size_t passed = 0; passed < table->capacity; passed++) {
        struct polled_thread *thread = (void *)table->slots[(first + passed) & (table->capacity - 1)].value;
        if (!thread || thread->seized) continue;
        if (now - thread->changed_ns > DORMANT_AFTER_NS) {
            if (dormant++ >= DORMANT_PER_TICK) continue;
            poller->next_dormant = first + passed + 1;
        }
        look_at(poller, thread, now, sampling);
    }
}

/* So that no thread that has ended is left, be it dormant or passed over because another was removed. */
static void look_for_the_last_time(struct poller *poller) {
    for (size_t count = 0; count != poller->threads.count;) {
        count = poller->threads.count;
        FOR_EACH(struct polled_thread, thread, &poller->threads)
        if (!thread->seized) look_at(poller, thread, now_ns(), false);
    }
}

static void note_own_load(struct poller *poller) {
    uint64_t passed_ns = poller->woke_ns - poller->load_noted_ns;
    if (passed_ns < LOAD_PERIOD_NS) return;
    uint64_t used_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    poller->is_saturated = used_ns - poller->used_ns > passed_ns / 2;
    poller->used_ns = used_ns;
    poller->load_noted_ns = poller->woke_ns;
}

static void note_lateness(struct poller *poller) {
    uint64_t late_ns = poller->woke_ns - poller->due_ns;
    poller->least_late_ns = MIN(poller->least_late_ns, late_ns);
    /* A host that is slow to wake an idle CPU makes it late too, but at no particular point of the target's work. */
    poller->late_share += ((poller->queued_ns > KEPT_WAITING_NS) - poller->late_share) / LATENESS_WAKINGS;
    if (poller->late_share > CONTENDED_SHARE) poller->contended_until_ns = poller->woke_ns + CONTENDED_FOR_NS;
}

static uint64_t own_delay_ns(const struct poller *poller) {
    struct schedule schedule = {0};
    schedule_read(poller->own_schedule_file, &schedule);
    return schedule.delayed_ns;
}

void poller_plan(struct poller *poller, uint64_t sample_due_ns) {
    poller->sample_due_ns = sample_due_ns;
    poller->next_ns = MIN(poller->stop_threads ? sample_due_ns : UINT64_MAX, poller->woke_ns + FOLLOWING_NS);
}

static void sleep_to_next(struct poller *poller) {
    uint64_t before_ns = poller->stop_threads ? own_delay_ns(poller) : 0;
    sleep_until(poller->due_ns = poller->next_ns);
    poller->woke_ns = now_ns();
    poller->queued_ns = poller->stop_threads ? own_delay_ns(poller) - before_ns : 0;
    if (is_contended(poller)) poller->least_queued_ns = MIN(poller->least_queued_ns, poller->queued_ns);
}

static void run(void *context) {
    struct poller *poller = context;
    uint64_t interval_ns = poller->sampler->options.interval_ns;
    thread_hurry(false);
    poller->least_late_ns = poller->least_queued_ns = 8 * WAKING_NS;
    poller->own_schedule_file = open("/proc/thread-self/schedstat", O_RDONLY | O_CLOEXEC);
    poller->woke_ns = now_ns();
    while (!poller->ending) {
        uint64_t began_ns = poller->woke_ns, sample_due_ns = poller->sample_due_ns;
        poller->woke_on_cpu_ns = 0;
        note_lateness(poller);
        bool sampling = poller->stop_threads && began_ns >= sample_due_ns;
        /* A late waking does not move the grid, or each moment after it would be an interval after a tick. */
        if (sampling) sample_due_ns += ((began_ns - sample_due_ns) / interval_ns + 1) * interval_ns;
        poller_plan(poller, sample_due_ns);
        poller->may_move_grid |= sampling;
        poller->may_hold_threads = true;
        poller->may_spin = false;
        proc_scan_take(poller);
        look_at_threads(poller, sampling && !poller->paused);
        ptrace_end_missed_wait(poller);
        ptrace_collect(poller);
        if (poller->paused) ptrace_give_up_calls(poller);
        poller->may_hold_threads = tracees_count() && !tracer_outlives_pyprof();
        poller->posted_until_ns = now_ns();
        note_own_load(poller);
        sleep_to_next(poller);
    }
    if (poller->own_schedule_file >= 0) close(poller->own_schedule_file);
    poller->may_move_grid = false;
    poller->next_ns = now_ns() + 100 * MS;
    ptrace_collect(poller);
    ptrace_give_up_calls(poller);
    look_for_the_last_time(poller);
}

static void *run_as_thread(void *poller) { return run(poller), NULL; }

void poller_pause(struct poller *poller, bool paused) {
    poller->paused = paused;
    for (uint64_t deadline_ns = now_ns() + SECOND; paused && poller->may_hold_threads && now_ns() < deadline_ns;)
        sleep_until(now_ns() + 100 * US);
}

uint64_t poller_between_samples(const struct poller *poller, uint64_t time_ns, uint64_t period_ns) {
    uint64_t interval_ns = poller->sampler->options.interval_ns;
    if (!poller->stop_threads || period_ns % interval_ns) return time_ns;
    return time_ns - (time_ns - poller->sample_due_ns % interval_ns) % interval_ns + interval_ns / 2;
}

static int watch(struct sampler *sampler, pid_t pid, pid_t tid, bool at_exec) {
    int error = proc_scan_add(sampler->poller, pid, tid);
    if (!error) ((struct polled_process *)table_find(&sampler->poller->processes, pid, 0))->held = at_exec;
    return error;
}

static int start(struct sampler *sampler) {
    FOR_EACH(struct polled_thread, thread, &sampler->poller->threads) {
        schedule_refresh(thread);
        thread->sampled_ns = thread->schedule.ran_ns;
    }
    struct poller *poller = sampler->poller;
    poller->is_tracer = poller->stop_threads && !sampler->tracer;
    if (!poller->is_tracer) return thread_start(&poller->thread, "poller", run_as_thread, poller);
    return (poller->task = tracer_task_start("pyprof-poller", run, poller)) ? 0 : errno;
}

static void idle(struct sampler *sampler, uint64_t until_ns) {
    (void)sampler;
    sleep_until(until_ns);
}

static uint64_t flush(struct sampler *sampler) { return sampler->poller->posted_until_ns; }

static void stop(struct sampler *sampler) {
    sampler->poller->ending = true;
    if (sampler->poller->thread) pthread_join(sampler->poller->thread, NULL);
    if (sampler->poller->task) tracer_task_join(sampler->poller->task);
    sampler->poller->posted_until_ns = now_ns();
}

static void release(struct sampler *sampler) {
    struct poller *poller = sampler->poller;
    FOR_EACH(struct polled_thread, thread, &poller->threads) polled_close(&thread->schedule_file);
    table_clear(&poller->threads, free);
    table_clear(&poller->processes, free);
    table_clear(&poller->inherited, NULL);
    close(poller->last_pid_file);
    walker_free(poller->walker);
    free(poller->seized.items);
    free(poller->leaderless.items);
    free(poller);
}

static const struct trigger polling_trigger = {watch, start, idle, flush, stop, release};
