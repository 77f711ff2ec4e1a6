/* Keeps a thread's turns on a busy CPU from all beginning at a tick. timer.h has the rules.
 *
 * The scheduler mostly sees at a tick that a turn is over. A thread that waits for the CPU therefore begins just after
 * one, and if it then sleeps, yields or reads its CPU clock before the next, the timers never see what it did. But the
 * scheduler also chooses afresh whenever a thread wakes. So while a thread that is short of ticks has to wait, threads
 * of ours wake on its CPU at random moments, and do nothing.
 *
 * One would not do. Where the rivals are in another session or control group, a waker that has woken waits as long as the
 * program does, and cannot wake again. So there are many, whose long naps keep ending throughout that wait. */
#include "sampler/timer/timer.h"

#define MAX_MISSED_THREADS 256
/* For each CPU. Together they wake at most 2,000 times a second. */
#define MOST_WAKERS 16
#define LEAST_WAKERS 4
#define LEAST_LONGEST_NAP_NS (8 * MS)
#define LOOK_EVERY_NS (20 * MS) /* for each LOOKED_AT_ONCE threads */
#define LOOKED_AT_ONCE 16
#define WAITING_PART 10 /* of that time. Less can be the work of the wakings themselves */
/* The kernel counts a wait for a CPU only when it is over, so some looks show none. */
#define LINGERS_NS (200 * MS)
/* A thread that is helped is no longer short of ticks. After this much CPU time, or at last, it must show the need again. */
#define HELPED_CPU_NS (4 * SECOND)
#define HELPED_FOR_NS (60 * SECOND)

struct missed_thread *dither_help(struct event_loop *loop, pid_t pid, pid_t tid) {
    struct table *threads = &loop->sampler->timers->dither.threads;
    const struct thread *known = tid > 0 ? table_find(&loop->threads, tid, 0) : NULL;
    if (!known || known->process->pid != pid) return NULL;
    struct missed_thread *thread = table_find(threads, tid, 0);
    if (thread || threads->count == MAX_MISSED_THREADS) return thread;
    struct schedule schedule = schedule_of(pid, tid);
    uint64_t now = now_ns();
    thread = NEW(struct missed_thread);
    *thread = (struct missed_thread){
        pid, tid, schedule, now, schedule.ran_ns + HELPED_CPU_NS, .until_ns = now + HELPED_FOR_NS};
    table_keep(threads, tid, 0, thread);
    return thread;
}

void dither_listen(struct event_loop *loop, struct timer_source *source) {
    for (size_t i = 0; i < TIMER_MAX_ASKERS; i++)
        if (source->header->short_of_ticks[i])
            dither_help(loop, source->pid, atomic_exchange(&source->header->short_of_ticks[i], 0));
}

static void *keep_waking(void *context) {
    struct waker *waker = context;
    thread_hurry(false);
    bool is_there = thread_pin(waker->cpu);
    for (uint64_t now; (now = now_ns()) < waker->until_ns;)
        sleep_until(now + (is_there ? hash_mix(now) % waker->longest_nap_ns : LOOK_EVERY_NS));
    return NULL;
}

/* Keeps the CPU's wakers going, and starts what it lacks if there are then no more than `most` in all. */
static void dither_cpu(struct dither *dither, int cpu, size_t most) {
    struct waker *end = dither->wakers + dither->most_wakers;
    size_t all = 0, here = 0;
    for (struct waker *waker = dither->wakers; waker < end; waker++) {
        if (waker->thread && !pthread_tryjoin_np(waker->thread, NULL)) waker->thread = 0;
        all += !!waker->thread;
        here += waker->thread && waker->cpu == cpu;
    }
    size_t fair = MAX(MIN(dither->most_wakers / dither->threads.count, MOST_WAKERS), LEAST_WAKERS);
    size_t lacking = fair - MIN(here, fair), kept = 0;
    if (all + lacking > MIN(most, dither->most_wakers)) lacking = 0;
    for (struct waker *waker = dither->wakers; waker < end && kept < fair; waker++) {
        if (waker->thread ? waker->cpu != cpu : !lacking) continue;
        kept++;
        waker->until_ns = dither->due_ns + LINGERS_NS;
        waker->longest_nap_ns = MAX(fair * MS, LEAST_LONGEST_NAP_NS);
        if (waker->thread) continue;
        lacking--;
        waker->cpu = cpu;
        thread_start(&waker->thread, "dither", keep_waking, waker);
    }
}

/* Short threads can be strewn over a whole machine, which is not worth the wakings. */
static void dither_around(struct dither *dither, struct missed_thread *thread) {
    int cpu = cpu_to_visit(thread->pid, thread->tid);
    if (cpu < 0) return;
    dither_cpu(dither, cpu, MAX_WAKERS);
    for (size_t i = 0; i < TIMER_MAX_SHORT_CPUS; i++) {
        if (thread->short_cpus[i] > 0)
            dither_cpu(dither, thread->short_cpus[i] - 1, TIMER_MAX_SHORT_CPUS * MOST_WAKERS);
        thread->short_cpus[i] = 0;
    }
}

void dither_tend(struct dither *dither) {
    uint64_t now = now_ns();
    if (now < dither->due_ns) return;
    uint64_t period_ns = (1 + dither->threads.count / LOOKED_AT_ONCE) * LOOK_EVERY_NS;
    dither->due_ns = now + period_ns;
    FOR_EACH(struct missed_thread, thread, &dither->threads) {
        struct schedule before = thread->schedule;
        thread->schedule = schedule_of(thread->pid, thread->tid);
        if (thread->schedule.delayed_ns > before.delayed_ns + period_ns / WAITING_PART) dither_around(dither, thread);
        if (!thread->schedule.ran_ns || thread->schedule.ran_ns > thread->until_ran_ns || now > thread->until_ns)
            free((void *)table_remove(&dither->threads, thread->tid, 0));
    }
}

void dither_end(struct dither *dither) {
    for (size_t i = 0; i < MAX_WAKERS; i++)
        dither->wakers[i].until_ns = 0;
    for (size_t i = 0; i < MAX_WAKERS; i++) {
        if (dither->wakers[i].thread) thread_join_pinned(dither->wakers[i].thread);
        dither->wakers[i].thread = 0;
    }
    table_clear(&dither->threads, free);
}
