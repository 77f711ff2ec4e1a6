/* Finds processes that do much of their work in threads of about a tick or less. timer.h has the rules.
 *
 * A tick finds such a thread as often as its time deserves, which perf events cannot, so sharing.c leaves them to the
 * timers. But on a busy CPU each would begin just after a tick and end before the next, so they need dither.c's help,
 * and end too soon to ask for it. */
#include "sampler/timer/timer.h"

#define JUDGED_INTERVALS 4
#define LEAST_PART 12
#define LINGERS_NS SECOND

void short_work_judge(struct event_loop *loop, struct timer_source *source, const struct process *process) {
    struct short_work *work = &source->short_work;
    struct timer_header *header = source->header;
    uint64_t used_ns = process->cpu_ns - work->cpu_ns, short_ns = header->short_ns;
    if (used_ns < JUDGED_INTERVALS * loop->sampler->options.interval_ns) return;
    bool is_much = short_ns - work->short_ns > used_ns / LEAST_PART;
    *work = (struct short_work){process->cpu_ns, short_ns, is_much ? now_ns() + LINGERS_NS : work->until_ns};
    struct missed_thread *creator = is_much ? dither_help(loop, source->pid, header->short_creator) : NULL;
    for (size_t i = 0; creator && i < TIMER_MAX_SHORT_CPUS; i++)
        if (header->short_cpus[i]) creator->short_cpus[i] = atomic_exchange(&header->short_cpus[i], 0);
}
