/* By the wall clock, spends a quarter of each kernel tick in `early` and the rest in `late`, and never sleeps. */
#include <time.h>

static long now_ns(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

static volatile long early_turns, late_turns;

__attribute__((noinline)) static void early(long end_ns) {
    while (now_ns(CLOCK_MONOTONIC) < end_ns)
        early_turns++;
}

__attribute__((noinline)) static void late(long end_ns) {
    while (now_ns(CLOCK_MONOTONIC) < end_ns)
        late_turns++;
}

int main(void) {
    struct timespec tick;
    clock_getres(CLOCK_MONOTONIC_COARSE, &tick);
    for (long turn = 0; turn < 2500000000 / tick.tv_nsec; turn++) {
        long start_ns = now_ns(CLOCK_MONOTONIC) / tick.tv_nsec * tick.tv_nsec;
        early(start_ns + tick.tv_nsec / 4);
        late(start_ns + tick.tv_nsec);
    }
    return 0;
}
