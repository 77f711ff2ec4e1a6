/* Takes the triggers' events in rounds. It runs on whichever CPU is free, and the target never waits for it. */
#include "sampler/event_loop.h"

#include "sampler/perf/perf.h"
#include "sampler/poller/poller.h"
#include "sampler/tasks/tasks.h"
#include "sampler/timer/timer.h"

#define ROUND_NS (10 * MS)
/* For a rank's recorder that only follows processes. Where every core has a rank, it takes its time from the job. */
#define RANK_ROUND_NS (80 * MS)
/* While a process grows it is looked at more often, in case it exits at its peak. */
#define GROWING_NS (1 * MS)
#define SHORTEST_ROUND_NS (250 * US)
#define TOTALS_REPORTED_NS (100 * MS)
/* Threads that have all only computed for this long are not looked at in every interval. Their next sleep ends that. */
#define CALM_AFTER_NS SECOND

static void take_switch(struct event_loop *loop, const struct event *event) {
    struct thread *thread = table_find(&loop->threads, event->tid, 0);
    if (!thread) return;
    if (event->switched.out) account_on_cpu(thread, event->time_ns);
    if (event->switched.out && thread->in_ns > thread->out_ns)
        thread->account.switched_ns += event->time_ns - thread->in_ns;
    if (event->switched.out && !event->switched.preempted) account_end_stretch(loop, thread, event->time_ns);
    *(event->switched.out ? &thread->out_ns : &thread->in_ns) = event->time_ns;
    if (event->switched.out && !event->switched.preempted) loop->stirred_ns = event->time_ns;
    waits_wake(loop, thread);
    turns_take(loop, event);
    if (loop->sampler->tracing == TRACING_BY_PERF) trace_take(loop, event);
}

static void take_events(struct event_loop *loop, uint64_t horizon_ns) {
    event_vector *events = &loop->events;
    struct perf *perf = loop->sampler->perf;
    inbox_take(&loop->sampler->inbox, events);
    size_t taken = 0;
    for (; taken < events->count && events->items[taken].time_ns < horizon_ns; taken++) {
        struct event *event = &events->items[taken];
        if (loop->sampler->timers) timers_before(loop, event);
        switch (event->type) {
        case EVENT_SWITCH: take_switch(loop, event); break;
        case EVENT_LOOK: turns_take(loop, event); break;
        case EVENT_SAMPLE: sample_record(loop, event); break;
        case EVENT_DROPPED:
        case EVENT_UNSAMPLED:
        case EVENT_CPU_CLOCK: account_take(loop, event); break;
        default: (event->type >= EVENT_ENTER ? trace_take : tree_apply)(loop, event);
        }
        if (perf && (event->type == EVENT_EXIT || event->type == EVENT_COUNTED)) counters_take(&perf->counters, event);
        event_free(&loop->sampler->inbox, event);
    }
    if (taken) memmove(events->items, events->items + taken, (events->count -= taken) * sizeof *events->items);
}

static void report_drops(struct event_loop *loop) {
    dropped_report(loop, 0, loop->lost);
    FOR_EACH(struct process, process, &loop->processes) dropped_report(loop, process->pid, process->dropped);
}

static void report_counters(struct sampler *sampler, uint64_t now, bool last) {
    struct counters *counters = sampler->perf ? &sampler->perf->counters : NULL;
    if (!counters || !counters->specs.count || (now < counters->due_ns && !last)) return;
    counters_report(sampler, 0);
    counters->due_ns = now + counters->poll_ns;
}

static uint64_t round_length_ns(const struct event_loop *loop, uint64_t now) {
    const struct sampler *sampler = loop->sampler;
    const struct options *options = &sampler->options;
    const struct perf *perf = sampler->perf;
    if (options->is_rank && perf && !options->stacks && !sampler->tracing && !perf->counters.specs.count)
        return RANK_ROUND_NS;
    bool is_calm = perf && now > loop->stirred_ns + CALM_AFTER_NS;
    uint64_t wanted_ns = options->all_states && !is_calm ? options->interval_ns : MAX(20 * options->interval_ns, MS);
    if (perf && perf->fills_quickly) wanted_ns = MIN(wanted_ns, SLOW_CALL_NS);
    wanted_ns = MAX(MIN(wanted_ns, ROUND_NS), SHORTEST_ROUND_NS);
    return sampler->timers ? lockstep_round_ns(sampler->timers, now, wanted_ns) : wanted_ns;
}

static void *run(void *context) {
    struct event_loop *loop = context;
    struct sampler *sampler = loop->sampler;
    uint64_t next_ns = 0, totals_due_ns = 0, usage_due_ns = 0;
    thread_hurry(false);
    for (bool last = false; !last;) {
        last = sampler->stopping;
        sampler->behind = false;
        if (sampler->timers) lockstep_look(loop);
        uint64_t now = now_ns(), horizon_ns = sampler->trigger->flush(sampler);
        last &= !sampler->behind;
        if (sampler->timers) timers_collect(loop);
        take_events(loop, last ? UINT64_MAX : horizon_ns);
        if (sampler->timers) timers_settle(loop, horizon_ns, last);
        if (atomic_exchange(&sampler->should_forget, false)) {
            waits_restart(loop);
            trace_restart(loop);
            short_threads_tick(loop, now, true);
            output_forget(&sampler->output);
        }
        if (sampler->options.all_states) waits_tick(loop, last);
        tasks_tick(loop, last);
        names_tick(loop, last);
        if (sampler->tracing == TRACING_BY_PERF && !last) trace_tick(loop, horizon_ns);
        if (last) FOR_EACH(struct thread, thread, &loop->threads) trace_leave(loop, thread, now);
        report_counters(sampler, now, last);
        if (last || now >= totals_due_ns) {
            report_drops(loop);
            trace_report(loop, MIN(horizon_ns, now));
            totals_due_ns = now + TOTALS_REPORTED_NS;
        }
        if (now >= usage_due_ns) usage_due_ns = now + (usage_poll(loop) ? GROWING_NS : ROUND_NS - GROWING_NS);
        if (!last) account_tick(loop, now);
        if (!last) strays_tick(loop, now);
        if (!last) latecomers_find(loop);
        tree_settle(loop, horizon_ns, last);
        reaping_tick(loop, horizon_ns, last);
        output_publish(&sampler->output);
        uint64_t round_ns = round_length_ns(loop, now);
        if (now >= next_ns) {
            next_ns = (now - next_ns < round_ns ? next_ns : now) + round_ns;
            if (sampler->poller) next_ns = poller_between_samples(sampler->poller, next_ns, round_ns);
        }
        bool is_growing = usage_due_ns <= now + GROWING_NS && round_ns > 2 * GROWING_NS;
        uint64_t until_ns = is_growing ? MIN(next_ns, usage_due_ns) : next_ns;
        if (loop->looks_closely) until_ns = MIN(until_ns, now + CLOSE_LOOK_NS);
        if (!last && !sampler->behind) sampler->trigger->idle(sampler, until_ns);
    }
    return NULL;
}

int event_loop_start(struct sampler *sampler) {
    struct event_loop *loop = sampler->loop = NEW(struct event_loop);
    loop->sampler = sampler;
    loop->walker = walker_new(sampler, 1);
    /* The processes that were found first, so that their CPU time counts from here. */
    take_events(loop, UINT64_MAX);
    reaping_start(loop);
    output_publish(&sampler->output);
    int error = tasks_start(loop);
    return error ? error : thread_start(&loop->thread, "tracker", run, loop);
}

void event_loop_join(struct event_loop *loop) {
    if (loop->thread) pthread_join(loop->thread, NULL);
}

void event_loop_free(struct event_loop *loop) {
    accounts_free(loop);
    reaping_free(&loop->reaping);
    free(loop->retired.items);
    FOR_EACH(struct process, process, &loop->processes) space_clear(&process->space);
    FOR_EACH(struct thread, thread, &loop->threads) table_clear(&thread->sources, NULL), free(thread->python_name);
    table_clear(&loop->processes, free);
    table_clear(&loop->threads, free);
    tasks_free(loop->tasks);
    names_free(loop->names);
    unwinder_free(&loop->unwinder);
    walker_free(loop->walker);
    table_clear(&loop->tallies, free);
    table_clear(&loop->by_kernel_tid, NULL);
    free(loop->calling.items);
    free(loop->active.items);
    free(loop->strays.pids.items);
    free(loop->events.items);
    free(loop->emptied.items);
    free(loop->stack.items);
    free(loop);
}
