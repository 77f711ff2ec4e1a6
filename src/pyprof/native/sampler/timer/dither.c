/* Keeps a thread's turns on a busy CPU from all beginning at a tick. timer.h has the rules.
 *
 * The scheduler mostly sees at a tick that a turn is over. A thread that waits for the CPU therefore begins just after
 * one, and if it then sleeps, yields or reads its CPU clock before the next, the timers never see what it did. But the
 * scheduler also chooses afresh whenever a thread wakes. So while a thread that is short of ticks has to wait, a thread
 * of ours wakes on its CPU at random moments, and does nothing. */
#include "sampler/timer/timer.h"

#define MAX_MISSED_THREADS 256
#define LOOK_EVERY_NS (20 * MS) /* for each LOOKED_AT_ONCE threads */
#define LOOKED_AT_ONCE 16
#define WAITING_PART 10 /* of that time. Less can be the work of the wakings themselves */
/* The kernel counts a wait for a CPU only when it is over, so some looks show none. */
#define LINGERS_NS (200 * MS)
/* A thread that is helped is no longer short of ticks. After this much CPU time, or at last, it must show the need again. */
#define HELPED_CPU_NS (4 * SECOND)
#define HELPED_FOR_NS (60 * SECOND)

struct missed_thread {
    pid_t pid, tid;
    struct schedule schedule;
    uint64_t until_ran_ns, until_ns;
};

void dither_listen(struct event_loop *loop, struct timer_source *source) {
    struct table *threads = &loop->sampler->timers->dither.threads;
    for (size_t i = 0; i < TIMER_MAX_ASKERS; i++) {
        pid_t tid = source->header->short_of_ticks[i] ? atomic_exchange(&source->header->short_of_ticks[i], 0) : 0;
        const struct thread *known = tid > 0 ? table_find(&loop->threads, tid, 0) : NULL;
        if (!known || known->process->pid != source->pid) continue;
        if (threads->count == MAX_MISSED_THREADS || table_get(threads, tid, 0)) continue;
        struct missed_thread *thread = NEW(struct missed_thread);
        struct schedule schedule = schedule_of(source->pid, tid);
        *thread = (struct missed_thread){source->pid, tid, schedule, schedule.ran_ns + HELPED_CPU_NS,
                                         now_ns() + HELPED_FOR_NS};
        table_keep(threads, tid, 0, thread);
    }
}

static void *keep_waking(void *context) {
    struct waker *waker = context;
    thread_hurry(false);
    bool is_there = thread_pin(waker->cpu);
    for (uint64_t now; (now = now_ns()) < waker->until_ns;)
        sleep_until(now + (is_there ? dither_nap_ns() : LOOK_EVERY_NS));
    return NULL;
}

static void dither_cpu(struct dither *dither, int cpu, uint64_t until_ns) {
    struct waker *unused = NULL;
    for (struct waker *waker = dither->wakers; waker < dither->wakers + MAX_DITHERED_CPUS; waker++) {
        if (waker->thread && !pthread_tryjoin_np(waker->thread, NULL)) waker->thread = 0;
        if (!waker->thread) unused = waker;
        if (!waker->thread || waker->cpu != cpu) continue;
        waker->until_ns = until_ns;
        return;
    }
    if (!unused) return;
    unused->cpu = cpu;
    unused->until_ns = until_ns;
    thread_start(&unused->thread, "dither", keep_waking, unused);
}

void dither_tend(struct dither *dither) {
    uint64_t now = now_ns();
    if (now < dither->due_ns) return;
    uint64_t period_ns = (1 + dither->threads.count / LOOKED_AT_ONCE) * LOOK_EVERY_NS;
    dither->due_ns = now + period_ns;
    FOR_EACH(struct missed_thread, thread, &dither->threads) {
        struct schedule before = thread->schedule;
        thread->schedule = schedule_of(thread->pid, thread->tid);
        if (thread->schedule.delayed_ns > before.delayed_ns + period_ns / WAITING_PART) {
            int cpu = cpu_to_visit(thread->pid, thread->tid);
            if (cpu >= 0) dither_cpu(dither, cpu, dither->due_ns + LINGERS_NS);
        }
        if (!thread->schedule.ran_ns || thread->schedule.ran_ns > thread->until_ran_ns || now > thread->until_ns)
            free((void *)table_remove(&dither->threads, thread->tid, 0));
    }
}

void dither_end(struct dither *dither) {
    for (size_t i = 0; i < MAX_DITHERED_CPUS; i++)
        dither->wakers[i].until_ns = 0;
    for (size_t i = 0; i < MAX_DITHERED_CPUS; i++) {
        if (dither->wakers[i].thread) thread_join_pinned(dither->wakers[i].thread);
        dither->wakers[i].thread = 0;
    }
    table_clear(&dither->threads, free);
}
