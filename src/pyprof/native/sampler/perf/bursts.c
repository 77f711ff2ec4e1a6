/* The extra samples that short_threads.c asks for. A thread that creates short ones gets a second timer, with a short
 * period, which they inherit. It runs in bursts, so that it takes about as many samples as the first. The event
 * loop's thread. */
#include <sys/ioctl.h>
#include <unistd.h>

#include "sampler/perf/perf.h"

#define BURST_NS (2 * MS)
#define MOST_CREATORS 16

static void set_running(const struct bursts *bursts, size_t first) {
    for (size_t i = first; i < bursts->events.count; i++)
        ioctl(bursts->events.items[i].file, bursts->is_running ? PERF_EVENT_IOC_ENABLE : PERF_EVENT_IOC_DISABLE, 0);
}

/* Where one thread gives its CPU to another that has inherited all its events, the kernel swaps their events instead
 * of stopping and starting them. A short thread then ends with the creator's timer, half run down, and the creator is
 * hardly sampled. One event that is not inherited prevents that. */
static void keep_timers_apart(struct bursts *bursts, pid_t creator) {
    struct perf_event_attr attributes = {
        .type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_DUMMY, .exclude_kernel = 1, .exclude_hv = 1};
    int event = perf_open(&attributes, creator, -1);
    if (event >= 0) PUSH(&bursts->uninherited, event);
}

void bursts_follow(struct sampler *sampler, pid_t creator) {
    struct perf *perf = sampler->perf;
    struct bursts *bursts = &perf->bursts;
    if (!bursts->template || sampler->stopping || table_get(&bursts->creators, creator, 0)) return;
    if (bursts->creators.count == MOST_CREATORS) bursts_end(sampler); /* some have ended since */
    if (!bursts->creators.count) bursts->changed_ns = bursts->due_ns = 0;
    table_put(&bursts->creators, creator, 0, 1);
    keep_timers_apart(bursts, creator);
    size_t first = bursts->events.count;
    for (size_t i = 0; i < perf->collectors.count; i++) {
        struct opened event;
        if (!perf->collectors.items[i]->samples.page) continue;
        if (open_event(sampler, bursts->template, creator, perf->collectors.items[i], false, &event)) break;
        PUSH(&bursts->events, event);
    }
    if (bursts->is_running) set_running(bursts, first);
}

uint64_t bursts_tick(struct sampler *sampler, uint64_t now) {
    struct bursts *bursts = &sampler->perf->bursts;
    if (!bursts->events.count) return UINT64_MAX;
    if (now < bursts->due_ns) return bursts->due_ns;
    bursts->is_running = !bursts->is_running;
    set_running(bursts, 0);
    /* The pause goes by how long the burst really was, and varies, so that no work is in step with it. */
    uint64_t pause_ns = MIN(now - bursts->changed_ns, 4 * BURST_NS) * (sampler->options.interval_ns / BURST_PERIOD_NS);
    bursts->changed_ns = now;
    return bursts->due_ns = now + (bursts->is_running ? BURST_NS : pause_ns / 2 + hash_mix(now) % (pause_ns + 1));
}

void bursts_end(struct sampler *sampler) {
    struct perf *perf = sampler->perf;
    struct bursts *bursts = &perf->bursts;
    while (bursts->events.count)
        close_event(perf, bursts->events.items[--bursts->events.count]);
    while (bursts->uninherited.count)
        close(bursts->uninherited.items[--bursts->uninherited.count]);
    table_clear(&bursts->creators, NULL);
    bursts->is_running = false;
}
