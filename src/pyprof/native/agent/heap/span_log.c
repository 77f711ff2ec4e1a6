/* Tells the recorder when, on which thread and for which asynchronous span each sampled block was allocated. The
 * recorder has the spans, so it works out whose the block is. Nothing is logged until the process makes a span.
 *
 * Any thread, under the site totals' lock. It allocates only its ring; a fork's child starts with none. */
#include "agent/heap/heap.h"

#define SPAN_LOG_EVENTS (1u << 17)

struct span_allocation {
    uint64_t stamp; /* the ring's */
    uint64_t time_ns, bytes;
    uint32_t stack, serial, tid, is_sampled;
};

static struct span_log {
    struct ring *ring;
    uint64_t draws;
    bool has_no_room;
} span_log;

void span_log_start(void) {
    span_log = (struct span_log){.draws = now_ns()};
    if ((heap.logs_for_spans = agent_setting("heap.spans"))) spans_watch();
}

/* -leaks records every native block, which would be millions of events a second. Those under two steps are sampled
 * here: rounding at random to whole steps keeps the expected sum. */
static uint64_t in_whole_steps(uint64_t bytes) {
    uint32_t random = (hash_mix(++span_log.draws) >> 32) * heap.step_bytes >> 32;
    return bytes + random < heap.step_bytes ? 0 : (bytes + random) / heap.step_bytes * heap.step_bytes;
}

void span_log_add(const struct block *block, uint32_t stack, uint64_t bytes) {
    bool is_sampled = block->samples;
    if (!is_sampled && block->allocator != BY_MMAP && bytes < 2 * (uint64_t)heap.step_bytes)
        bytes = in_whole_steps(bytes), is_sampled = true;
    if (!bytes || span_log.has_no_room) return;
    if (!span_log.ring) span_log.ring = ring_open(KIND_SPAN_LOG, sizeof(struct span_allocation), SPAN_LOG_EVENTS);
    if (!span_log.ring) return (void)(span_log.has_no_room = true); /* piece_open has told the recorder */
    struct span_allocation event = {0, now_ns(), bytes, stack, span_of_last_stack(), agent_tid(), is_sampled};
    ring_put(span_log.ring, &event, sizeof event);
}
