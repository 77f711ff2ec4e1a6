/* A thread's first sample comes after a whole interval, so its time after the last has none: all of it, if the thread
 * is shorter. Where that is much of a program, the trigger takes extra samples of young threads. Those that turn out
 * to lie after their thread's last ordinary sample share that time among them, as the kernel counted it.
 *
 * The threads of a process are one pool. Brief processes are another, all together. accounting.h has the rules. */
#include "sampler/event_loop.h"
#include "sampler/perf/perf.h"

/* An extra sample is used for this long. */
#define KEPT_NS (400 * MS)
#define MOST_CREDIT_NS SECOND
#define MOST_PER_THREAD 64
/* Extra samples are taken once the time without any is this many intervals, and this part of all CPU time. */
#define LEAST_INTERVALS 4
#define LEAST_PART 25
#define UNWANTED_AFTER_NS SECOND

static struct tail_pool *pool_of(struct event_loop *loop, struct process *process, pid_t tid) {
    return tid == process->pid ? &loop->accounts.processes : &process->account.pool;
}

/* One is taken for each interval or so. The bound is loose, and keeps time that they cannot hit, in the kernel or in
 * still shorter threads, from going to the code that they can. */
static uint64_t most_that_one_stands_for_ns(const struct sampler *sampler) {
    uint64_t interval_ns = sampler->options.interval_ns;
    if (!sampler->perf) return 16 * interval_ns; /* on a busy machine ptrace has few fair moments */
    return sampler->perf->kernel_time ? 4 * interval_ns : 2 * interval_ns;
}

int64_t tail_pool_take(struct tail_pool *pool, struct process *process, int64_t time_ns) {
    if (!pool->samples.count) return 0;
    int64_t taken_ns = MIN(time_ns, pool->credit_ns);
    pool->credit_ns -= taken_ns;
    pool->owed_ns += taken_ns;
    process->account.on_rows_ns += taken_ns;
    return taken_ns;
}

void short_thread_sample(struct event_loop *loop, struct thread *thread, const struct sample *sample) {
    struct thread_account *account = &thread->account;
    enum drop why;
    if (!is_short(account, loop->sampler->options.interval_ns) || account->tail.count >= MOST_PER_THREAD) return;
    if (loop->sampler->output.backed_up || is_for_py_spy(loop, thread->process)) return;
    uint64_t stack = sample_stack(loop, thread, sample, &why);
    if (stack) PUSH(&account->tail, (struct tail_sample){sample->taken_ns, .stack = stack});
}

void short_thread_ended(struct event_loop *loop, struct thread *thread, uint64_t time_ns) {
    struct process *process = thread->process;
    struct tail_pool *pool = pool_of(loop, process, thread->tid);
    struct accounts *accounts = &loop->accounts;
    if (is_for_py_spy(loop, process)) return;
    for (size_t i = 0; i < thread->account.tail.count; i++) {
        struct tail_sample sample = thread->account.tail.items[i];
        sample.thread = tree_thread_serial(loop, thread);
        sample.ended_ns = time_ns;
        PUSH(&pool->samples, sample);
        pool->credit_ns = MIN(pool->credit_ns + most_that_one_stands_for_ns(loop->sampler), MOST_CREDIT_NS);
    }
    process->account.has_short_threads |= thread->tid != process->pid;
    if (!loop->sampler->perf || (process->by_timer && !process->is_shared)) return;

    /* The kernel's totals for it follow, one for each CPU. */
    table_put(&accounts->ended[0], thread->tid, 0, 1);
    process->account.unmatched_ns += thread->account.on_rows_ns;
    uint64_t least_ns = MAX(LEAST_INTERVALS * loop->sampler->options.interval_ns, accounts->sampled_ns / LEAST_PART);
    if (accounts->tails_ns < least_ns) return;
    accounts->wanted_ns = time_ns;
    if (table_get(&loop->threads, thread->account.creator, 0)) bursts_follow(loop->sampler, thread->account.creator);
}

/* Linux 5.13 to 6.18 write no totals at a thread's exit. Its context switches give much the same. */
uint64_t short_thread_untold_ns(const struct event_loop *loop, const struct thread *thread, uint64_t time_ns) {
    const struct sampler *sampler = loop->sampler;
    const struct thread_account *account = &thread->account;
    if (!sampler->perf || sampler->perf->gets_totals || !account->creator) return 0;
    if (!is_short(account, sampler->options.interval_ns)) return 0;
    return account->switched_ns + (thread->in_ns > thread->out_ns ? time_ns - MIN(thread->in_ns, time_ns) : 0);
}

void short_thread_used(struct event_loop *loop, struct process *process, const struct event *event) {
    struct accounts *accounts = &loop->accounts;
    if (!table_get(&accounts->ended[0], event->tid, 0) && !table_get(&accounts->ended[1], event->tid, 0)) return;
    /* A thread can have more rows than time: the kernel may hand it a timer that another has half run down. */
    uint64_t matched_ns = MIN(process->account.unmatched_ns, event->cpu_ns), tail_ns = event->cpu_ns - matched_ns;
    process->account.unmatched_ns -= matched_ns;
    accounts->tails_ns += tail_ns;
    if (process->account.surplus) tail_ns -= tail_ns / THINNED_ONE_IN;
    tail_pool_take(pool_of(loop, process, event->tid), process, tail_ns);
}

void tail_pool_pay(struct event_loop *loop, struct tail_pool *pool, uint64_t kept_from_ns) {
    int64_t interval_ns = loop->sampler->options.interval_ns, count = pool->owed_ns / interval_ns;
    if (!pool->samples.count) return;
    /* Evenly through the samples, from a start that differs each time. */
    double start = (double)(hash_mix(++loop->accounts.turn) % 1024) / 1024;
    for (int64_t i = 0; i < count; i++) {
        const struct tail_sample *sample = &pool->samples.items[(size_t)((i + start) * pool->samples.count / count)];
        output_sample(&loop->sampler->output, sample->time_ns, sample->thread, sample->stack);
    }
    pool->owed_ns -= count * interval_ns;
    size_t kept = 0;
    for (size_t i = 0; i < pool->samples.count; i++)
        if (pool->samples.items[i].ended_ns >= kept_from_ns) pool->samples.items[kept++] = pool->samples.items[i];
    pool->samples.count = kept;
    if (kept) return;
    free(pool->samples.items);
    *pool = (struct tail_pool){.owed_ns = pool->owed_ns};
}

void short_threads_pay(struct event_loop *loop, uint64_t kept_from_ns) {
    tail_pool_pay(loop, &loop->accounts.processes, kept_from_ns);
    FOR_EACH(struct process, process, &loop->processes) tail_pool_pay(loop, &process->account.pool, kept_from_ns);
}

void short_threads_tick(struct event_loop *loop, uint64_t now, bool forget) {
    struct accounts *accounts = &loop->accounts;
    short_threads_pay(loop, forget ? UINT64_MAX : now - MIN(KEPT_NS, now));
    if (forget) FOR_EACH(struct thread, thread, &loop->threads) thread->account.tail.count = 0;
    table_clear(&accounts->ended[1], NULL);
    accounts->ended[1] = accounts->ended[0];
    accounts->ended[0] = (struct table){0};
    accounts->tails_ns -= accounts->tails_ns / 4;
    accounts->sampled_ns -= accounts->sampled_ns / 4;
    if (loop->sampler->perf && now > accounts->wanted_ns + UNWANTED_AFTER_NS) bursts_end(loop->sampler);
}
