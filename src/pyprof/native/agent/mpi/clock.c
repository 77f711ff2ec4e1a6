/* Sets a thread's clock, and measures the length of a tick. It takes no lock. */
#include "agent/mpi/clock.h"

#define GOOD_FOR_NS (500 * US)
#define MEASURED_OVER_NS (10 * MS)

/* A reading that took longer than this was interrupted. */
enum { MOST_READING_TICKS = 2048 };

uint64_t mpi_set_clock(struct thread_clock *clock) {
    uint64_t before = counter_now();
    struct moment now = {.ns = now_ns(), .tick = counter_now()};
    clock->good_for_ticks = 0;
    if (now.tick - before > MOST_READING_TICKS) return now.ns;
    uint64_t span_ns = now.ns - clock->measured.ns;
    if (span_ns >= MEASURED_OVER_NS) {
        bool has_both_ends = clock->measured.ns && now.tick > clock->measured.tick;
        clock->tick_ns = has_both_ends ? 0x1p32 * span_ns / (now.tick - clock->measured.tick) : 0;
        clock->measured = now;
    }
    clock->set = now;
    if (clock->tick_ns) clock->good_for_ticks = (GOOD_FOR_NS << 32) / clock->tick_ns;
    return now.ns;
}
