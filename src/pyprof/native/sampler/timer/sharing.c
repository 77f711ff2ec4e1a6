/* Shares a process between the timers and perf events that see only user time. timer.h has the rules.
 *
 * The timers fire at the tick, so they always catch work that keeps step with it at the same point. perf events do
 * not. So those sample the user time and the timers the rest, with a sample for each of perf's that was late. */
#include "sampler/timer/timer.h"

#define FIRST_INTERVALS 5 /* a brief process has its share only of the timers' samples */
#define MOST_OWED_INTERVALS 3
#define LATELY_NS (200 * MS)
#define TRIED_AGAIN_NS (5 * SECOND)

static void begin_count(struct timer_source *source, const struct process *process, uint64_t from_ns) {
    source->header->missed_in_kernel = 0;
    source->sharing = (struct sharing){from_ns, UINT64_MAX, process->cpu_ns, process->account.on_cpu_ns,
                                       .last_cpu_ns = process->cpu_ns};
}

/* What the clock has beyond perf's samples is time in the kernel, whether ticks find it too seldom or too often. If
 * none finds it, it is left for a marker row. perf's timer also counts time that a hypervisor takes, as the context
 * switches do, so there are too many samples only if those say so too. Returns whether any time was left. */
static bool balance(struct timer_source *source, const struct process *process, int64_t interval_ns) {
    struct sharing *sharing = &source->sharing;
    int64_t sampled_ns = sharing->sampled_ns + source->header->wanted_samples * interval_ns;
    int64_t missing_ns = process->cpu_ns - sharing->cpu_ns - sampled_ns;
    int64_t surplus_ns = -MAX(missing_ns, (int64_t)(process->account.on_cpu_ns - sharing->on_cpu_ns - sampled_ns));
    /* The clock and the samples can be a round apart. */
    int64_t slack_ns = interval_ns + (process->cpu_ns - sharing->last_cpu_ns) / 2;
    int64_t owed_ns = MAX(missing_ns - slack_ns, 0) - MAX(surplus_ns - slack_ns, 0);
    int64_t most_ns = MOST_OWED_INTERVALS * interval_ns + slack_ns;
    sharing->last_cpu_ns = process->cpu_ns;
    sharing->sampled_ns += MAX(owed_ns - most_ns, 0);
    source->header->missed_in_kernel = MAX(MIN(owed_ns, most_ns) / interval_ns, INT16_MIN);
    return owed_ns > most_ns;
}

static bool is_perf_failing(const struct event_loop *loop, const struct process *process, uint64_t now) {
    const uint64_t *lost_ns = loop->accounts.lost_ns;
    return process->troubles & (1u << TROUBLE_CANNOT_WATCH | 1u << TROUBLE_LET_GO) ||
           MAX(lost_ns[DROP_OVERFLOW], lost_ns[DROP_THROTTLED]) + LATELY_NS > now;
}

void sharing_decide(struct event_loop *loop, struct timer_source *source, const struct process *process) {
    struct sharing *sharing = &source->sharing;
    uint64_t now = now_ns(), interval_ns = loop->sampler->options.interval_ns;
    bool is_better_alone = has_short_work(source, now) && !source->keeps_step;
    if (!is_shared_at(sharing, now)) {
        bool is_due = now > source->alone_until_ns && sharing->sampled_ns >= FIRST_INTERVALS * interval_ns;
        if (is_due && !is_better_alone) begin_count(source, process, now);
    } else if (is_better_alone) {
        sharing->until_ns = now;
    } else if (process->account.has_short_threads && process->account.last_ended.time_ns + LATELY_NS > now) {
        begin_count(source, process, sharing->from_ns); /* their time is for short_threads.c to see to */
    } else if (balance(source, process, interval_ns) && is_perf_failing(loop, process, now)) {
        sharing->until_ns = now;
        source->alone_until_ns = now + TRIED_AGAIN_NS;
    }
    source->header->is_kernel_only = is_shared_at(sharing, now);
}

bool timers_make_up(struct event_loop *loop, const struct process *process, const struct sample *sample) {
    struct timers *timers = loop->sampler->timers;
    struct timer_source *source = timers ? table_find(&timers->sources, process->pid, 0) : NULL;
    if (!source || source->end || !is_shared_at(&source->sharing, sample->taken_ns)) return false;
    source->sharing.sampled_ns -= MIN(loop->sampler->options.interval_ns, source->sharing.sampled_ns);
    source->header->wanted_samples++;
    return true;
}
