/* The monotonic clock, which is read twice in each call and would be most of its cost.
 *
 * Each thread reads the clock itself about every half millisecond, and in between goes by the CPU's counter, if
 * the kernel trusts that. The two agree to within a microsecond. */
#pragma once

#include "agent/mpi/state.h"

#if defined(__x86_64__)
#include "agent/calls/arch/x86_64.h"
#else
#include "agent/calls/arch/aarch64.h"
#endif

uint64_t mpi_set_clock(struct thread_clock *clock);

static inline uint64_t mpi_now_ns(void) {
    struct thread_clock *clock = &mpi_thread.row->clock;
    if (UNLIKELY(!mpi.counts_ticks)) return now_ns();
    uint64_t ticks = counter_now() - clock->set.tick;
    return LIKELY(ticks < clock->good_for_ticks) ? clock->set.ns + (ticks * clock->tick_ns >> 32) : mpi_set_clock(clock);
}
