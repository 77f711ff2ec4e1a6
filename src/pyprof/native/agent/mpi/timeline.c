/* Chooses the calls that get a row in the timeline, so that the recorder's work is bounded whatever the rate.
 *
 * Each row is a debt, which time pays off: 200 rows a second at first, and 10 in a long run. While the debt
 * is small every call is listed. As it grows, a call must take longer, or follow a longer gap: a rank that
 * comes late makes a short call after a long gap. Some collectives are listed anyway, chosen by their
 * sequence so that the ranks agree. */
#include "agent/mpi/state.h"

enum { FREE_ROWS = 2000, ROWS_PER_LEVEL = 50, HIGHEST_LEVEL = 24 };

#define SHORTEST_NS (20 * US)
#define ALWAYS_LISTED_NS (10 * MS)

static void pay(uint64_t now) {
    uint64_t period = MIN(MAX((now - mpi.debt.began_ns) / FREE_ROWS, 5 * MS), 100 * MS);
    uint64_t rows = (now - mpi.debt.paid_until_ns) / period;
    mpi.debt.rows -= MIN(rows, mpi.debt.rows);
    mpi.debt.paid_until_ns += rows * period;
    mpi.debt.period_ns = period;
    agent_check();
}

static bool is_wanted(const struct visit *visit, uint64_t end_ns) {
    const struct header *header = &visit->header;
    if (mpi.debt.rows < FREE_ROWS && !visit->found_nothing) return true;
    unsigned level = (MAX(mpi.debt.rows, FREE_ROWS) - FREE_ROWS) / ROWS_PER_LEVEL;
    uint64_t long_ns = MIN(SHORTEST_NS << level, ALWAYS_LISTED_NS);
    if (end_ns - header->start_ns >= long_ns || header->start_ns - mpi_thread.row->last_end_ns >= long_ns) return true;
    return visit->call->kind <= KIND_ABORT || (header->sequence && !(hash_mix(header->sequence) & ((2u << level) - 1)));
}

bool mpi_list(const struct visit *visit, uint64_t end_ns) {
    if (UNLIKELY(end_ns > mpi.debt.paid_until_ns + mpi.debt.period_ns)) pay(end_ns);
    if (LIKELY(!is_wanted(visit, end_ns))) return false;
    mpi.debt.rows += mpi.debt.rows < FREE_ROWS + HIGHEST_LEVEL * ROWS_PER_LEVEL;
    uint64_t gap_ns = visit->header.start_ns - mpi_thread.row->last_end_ns;
    struct timeline_event event = {0, visit->header, end_ns, gap_ns, visit->bytes, agent_tid()};
    ring_put(mpi.timeline, &event, sizeof event);
    return true;
}
