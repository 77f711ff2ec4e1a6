/* The tracker's loop. It runs on whichever CPU is free, and the target never waits for it. */
#include "sampler/tracker.h"

#define ROUND_NS (10 * MS)
/* While a process grows it is looked at more often, in case it exits at its peak. */
#define GROWING_NS (1 * MS)
#define DROPS_REPORTED_NS (250 * MS)

static void take_switch(struct tracker *tracker, const struct event *event) {
    struct thread *thread = table_find(&tracker->threads, event->tid, 0);
    if (!thread) return;
    *(event->switched.out ? &thread->out_ns : &thread->in_ns) = event->time_ns;
    thread->preempted = event->switched.preempted;
}

static void take_events(struct tracker *tracker, uint64_t horizon_ns) {
    event_vector *events = &tracker->events;
    inbox_take(&tracker->sampler->inbox, events);
    size_t taken = 0;
    for (; taken < events->count && events->items[taken].time_ns < horizon_ns; taken++) {
        struct event *event = &events->items[taken];
        switch (event->type) {
        case EVENT_SWITCH: take_switch(tracker, event); break;
        case EVENT_SAMPLE: sample_record(tracker, event); break;
        case EVENT_DROPPED: dropped_add(tracker, event->pid, event->dropped.reason, event->dropped.count); break;
        default: tree_apply(tracker, event);
        }
        event_free(&tracker->sampler->inbox, event);
    }
    if (taken) memmove(events->items, events->items + taken, (events->count -= taken) * sizeof *events->items);
}

static void report_drops(struct tracker *tracker) {
    dropped_report(tracker, 0, tracker->lost);
    FOR_EACH(struct process, process, &tracker->processes) dropped_report(tracker, process->pid, process->dropped);
}

static void *run(void *context) {
    struct tracker *tracker = context;
    struct sampler *sampler = tracker->sampler;
    uint64_t round_ns = MAX(MIN(ROUND_NS, 20 * sampler->options.interval_ns), MS), drops_due_ns = 0;
    thread_hurry(false);
    for (bool last = false; !last;) {
        last = sampler->stopping;
        uint64_t began_ns = now_ns(), horizon_ns = sampler->trigger->flush(sampler);
        take_events(tracker, last ? UINT64_MAX : horizon_ns);
        if (last || began_ns >= drops_due_ns) {
            report_drops(tracker);
            drops_due_ns = began_ns + DROPS_REPORTED_NS;
        }
        tree_settle(tracker, horizon_ns, last);
        output_publish(&sampler->output);
        while (!last && vitals_poll(tracker) && now_ns() + 2 * GROWING_NS < began_ns + round_ns)
            sampler->trigger->idle(sampler, now_ns() + GROWING_NS);
        if (!last) sampler->trigger->idle(sampler, began_ns + round_ns);
    }
    return NULL;
}

int tracker_start(struct sampler *sampler) {
    struct tracker *tracker = sampler->tracker = NEW(struct tracker);
    tracker->sampler = sampler;
    /* The processes that were found first, so that their CPU time counts from here. */
    take_events(tracker, UINT64_MAX);
    output_publish(&sampler->output);
    return thread_start(&tracker->thread, "tracker", run, tracker);
}

void tracker_join(struct tracker *tracker) {
    if (tracker->thread) pthread_join(tracker->thread, NULL);
}

void tracker_free(struct tracker *tracker) {
    FOR_EACH(struct process, process, &tracker->processes) space_clear(&process->space);
    FOR_EACH(struct thread, thread, &tracker->threads) table_clear(&thread->sources, NULL);
    table_clear(&tracker->processes, free);
    table_clear(&tracker->threads, free);
    unwinder_free(&tracker->unwinder);
    free(tracker->events.items);
    free(tracker->emptied.items);
    free(tracker->stack.items);
    free(tracker);
}
