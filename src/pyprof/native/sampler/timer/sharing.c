/* Shares a process between the timers and perf events that see only user time. timer.h has the rules.
 *
 * The timers fire at the tick, so they always catch work that keeps step with it at the same point. perf events do
 * not. So those sample the user time and the timers the rest, with a sample for each of perf's that was late. */
#include "sampler/timer/timer.h"

#define FIRST_INTERVALS 5 /* a brief process has its share only of the timers' samples */
#define MISSING_PART 25
#define LEAST_MISSING_INTERVALS 8
#define JUDGED_INTERVALS 256
#define TRIED_AGAIN_NS (5 * SECOND)

static bool falls_short(const struct sharing *sharing, uint64_t used_ns, uint64_t interval_ns) {
    uint64_t missing_ns = used_ns - MIN(sharing->sampled_ns, used_ns);
    return missing_ns > LEAST_MISSING_INTERVALS * interval_ns + used_ns / MISSING_PART;
}

void sharing_decide(struct timer_source *source, const struct process *process, uint64_t interval_ns) {
    struct sharing *sharing = &source->sharing;
    uint64_t now = now_ns(), used_ns = process->cpu_ns - sharing->cpu_ns;
    if (!is_shared_at(sharing, now)) {
        bool is_due = sharing->until_ns ? now > sharing->until_ns + TRIED_AGAIN_NS
                                        : sharing->sampled_ns >= FIRST_INTERVALS * interval_ns;
        if (is_due) *sharing = (struct sharing){now, UINT64_MAX, .cpu_ns = process->cpu_ns};
    } else if (process->account.has_short_threads || used_ns > JUDGED_INTERVALS * interval_ns) {
        /* The count begins afresh. It lacks the time of short threads, which short_threads.c sees to. */
        *sharing = (struct sharing){sharing->from_ns, UINT64_MAX, .cpu_ns = process->cpu_ns};
    } else if (falls_short(sharing, used_ns, interval_ns)) {
        sharing->until_ns = now;
    }
    /* What the clock has beyond perf's samples is time in the kernel, whether or not ticks have found it. */
    int64_t missing = (int64_t)(process->cpu_ns - sharing->cpu_ns - sharing->sampled_ns) / (int64_t)interval_ns;
    source->header->missed_in_kernel = MIN(missing - source->header->wanted_samples - 1, LEAST_MISSING_INTERVALS);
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
