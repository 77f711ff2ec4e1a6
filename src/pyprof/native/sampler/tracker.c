/* The tracker's loop. It runs on whichever CPU is free, and the target never waits for it. */
#include "sampler/tracker.h"

#include "sampler/tasks.h"
#include "sampler/perf.h"

#define ROUND_NS (10 * MS)
/* For a rank's recorder that only follows processes. Where every core has a rank, it takes its time from the job. */
#define RANK_ROUND_NS (80 * MS)
/* While a process grows it is looked at more often, in case it exits at its peak. */
#define GROWING_NS (1 * MS)
#define SHORTEST_ROUND_NS (250 * US)
#define TOTALS_REPORTED_NS (100 * MS)

static void take_switch(struct tracker *tracker, const struct event *event) {
    struct thread *thread = table_find(&tracker->threads, event->tid, 0);
    if (!thread) return;
    *(event->switched.out ? &thread->out_ns : &thread->in_ns) = event->time_ns;
    waits_wake(tracker, thread);
    if (tracker->sampler->tracing == TRACING_BY_PERF) trace_take(tracker, event);
}

static void take_events(struct tracker *tracker, uint64_t horizon_ns) {
    event_vector *events = &tracker->events;
    struct perf *perf = tracker->sampler->perf;
    inbox_take(&tracker->sampler->inbox, events);
    size_t taken = 0;
    for (; taken < events->count && events->items[taken].time_ns < horizon_ns; taken++) {
        struct event *event = &events->items[taken];
        switch (event->type) {
        case EVENT_SWITCH: take_switch(tracker, event); break;
        case EVENT_SAMPLE: sample_record(tracker, event); break;
        case EVENT_DROPPED: dropped_add(tracker, event->pid, event->dropped.reason, event->dropped.count); break;
        default: (event->type >= EVENT_ENTER ? trace_take : tree_apply)(tracker, event);
        }
        if (perf && (event->type == EVENT_EXIT || event->type == EVENT_COUNTED)) counters_take(&perf->counters, event);
        event_free(&tracker->sampler->inbox, event);
    }
    if (taken) memmove(events->items, events->items + taken, (events->count -= taken) * sizeof *events->items);
}

static void report_drops(struct tracker *tracker) {
    dropped_report(tracker, 0, tracker->lost);
    FOR_EACH(struct process, process, &tracker->processes) dropped_report(tracker, process->pid, process->dropped);
}

static void report_counters(struct sampler *sampler, uint64_t now, bool last) {
    struct counters *counters = sampler->perf ? &sampler->perf->counters : NULL;
    if (!counters || !counters->specs.count || (now < counters->due_ns && !last)) return;
    counters_report(sampler, 0);
    counters->due_ns = now + counters->poll_ns;
}

static uint64_t round_length_ns(const struct sampler *sampler) {
    const struct options *options = &sampler->options;
    const struct perf *perf = sampler->perf;
    if (options->is_rank && perf && !options->stacks && !sampler->tracing && !perf->counters.specs.count) return RANK_ROUND_NS;
    uint64_t wanted_ns = options->all_states ? options->interval_ns : MAX(20 * options->interval_ns, MS);
    if (perf && perf->fills_quickly) wanted_ns = MIN(wanted_ns, SLOW_CALL_NS);
    return MAX(MIN(wanted_ns, ROUND_NS), SHORTEST_ROUND_NS);
}

static void *run(void *context) {
    struct tracker *tracker = context;
    struct sampler *sampler = tracker->sampler;
    uint64_t round_ns = round_length_ns(sampler), next_ns = 0, totals_due_ns = 0, vitals_due_ns = 0;
    thread_hurry(false);
    for (bool last = false; !last;) {
        last = sampler->stopping;
        sampler->behind = false;
        uint64_t now = now_ns(), horizon_ns = sampler->trigger->flush(sampler);
        last &= !sampler->behind;
        take_events(tracker, last ? UINT64_MAX : horizon_ns);
        if (atomic_exchange(&sampler->should_forget, false)) {
            waits_restart(tracker);
            trace_restart(tracker);
            output_forget(&sampler->output);
        }
        if (sampler->options.all_states) waits_tick(tracker, last);
        tasks_tick(tracker, last);
        if (sampler->tracing == TRACING_BY_PERF && !last) trace_tick(tracker, horizon_ns);
        if (last) FOR_EACH(struct thread, thread, &tracker->threads) trace_leave(tracker, thread, now);
        report_counters(sampler, now, last);
        if (last || now >= totals_due_ns) {
            report_drops(tracker);
            trace_report(tracker, MIN(horizon_ns, now));
            totals_due_ns = now + TOTALS_REPORTED_NS;
        }
        if (now >= vitals_due_ns) vitals_due_ns = now + (vitals_poll(tracker) ? GROWING_NS : ROUND_NS - GROWING_NS);
        if (!last) latecomers_find(tracker);
        tree_settle(tracker, horizon_ns, last);
        output_publish(&sampler->output);
        if (now >= next_ns) next_ns = (now - next_ns < round_ns ? next_ns : now) + round_ns;
        bool is_growing = vitals_due_ns <= now + GROWING_NS && round_ns > 2 * GROWING_NS;
        if (!last && !sampler->behind)
            sampler->trigger->idle(sampler, is_growing ? MIN(next_ns, vitals_due_ns) : next_ns);
    }
    return NULL;
}

int tracker_start(struct sampler *sampler) {
    struct tracker *tracker = sampler->tracker = NEW(struct tracker);
    tracker->sampler = sampler;
    tracker->walker = walker_new(sampler, 1);
    /* The processes that were found first, so that their CPU time counts from here. */
    take_events(tracker, UINT64_MAX);
    output_publish(&sampler->output);
    int error = tasks_start(tracker);
    return error ? error : thread_start(&tracker->thread, "tracker", run, tracker);
}

void tracker_join(struct tracker *tracker) {
    if (tracker->thread) pthread_join(tracker->thread, NULL);
}

void tracker_free(struct tracker *tracker) {
    FOR_EACH(struct process, process, &tracker->processes) space_clear(&process->space);
    FOR_EACH(struct thread, thread, &tracker->threads) table_clear(&thread->sources, NULL);
    table_clear(&tracker->processes, free);
    table_clear(&tracker->threads, free);
    tasks_free(tracker->tasks);
    unwinder_free(&tracker->unwinder);
    walker_free(tracker->walker);
    table_clear(&tracker->tallies, free);
    table_clear(&tracker->by_kernel_tid, NULL);
    free(tracker->calling.items);
    free(tracker->active.items);
    free(tracker->events.items);
    free(tracker->emptied.items);
    free(tracker->stack.items);
    free(tracker);
}
