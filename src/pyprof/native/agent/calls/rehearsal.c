/* Measures what the hook costs, by making calls that do nothing, with it and without. It runs inside
 * agent_enter, once for each kind of call, and for well under a millisecond. A fork's child keeps the result. */
#include "agent/calls/calls.h"

#define ROUNDS 15

uint64_t rehearse_bare(rehearsal_round *round, void *subject) {
    uint64_t quickest = UINT64_MAX;
    for (int i = 0; i < ROUNDS; i++) {
        uint64_t start = ticks_now();
        if (!round(subject)) return 0;
        uint64_t lasted = ticks_now() - start;
        quickest = MIN(quickest, lasted);
    }
    return MAX(quickest, 1);
}

/* The time that passed between the start and the end of the calls that a round makes over and over. */
static uint64_t ticks_inside(const struct counter *counter) {
    uint64_t ticks = 0;
    FOR_EACH(struct edge, edge, &counter->edges) if (edge->calls > 1) ticks += edge->own;
    FOR_EACH(struct edge, edge, &counter->edges) edge->calls = edge->own = 0;
    return ticks;
}

bool rehearse_hooked(enum call_kind kind, uint64_t bare_ticks, rehearsal_round *round, void *subject) {
    struct counter *real = this_counter, *counter = counter_new_rehearsal();
    uint64_t quickest = UINT64_MAX, inside = 0;
    bool went_well = true;
    call_costs[kind] = (struct call_cost){0};
    this_counter = counter;
    for (int i = 0; i < ROUNDS && went_well; i++) {
        uint64_t start = ticks_now();
        went_well = round(subject);
        uint64_t lasted = ticks_now() - start, within = ticks_inside(counter);
        if (lasted < quickest) quickest = lasted, inside = MIN(within, lasted);
    }
    this_counter = real;
    counter_free(counter);
    if (!went_well || quickest <= bare_ticks) return false;
    uint64_t cost = (quickest - bare_ticks) / REHEARSED_CALLS, inner = cost * inside / quickest;
    call_costs[kind] = (struct call_cost){cost - inner, inner};
    return true;
}
