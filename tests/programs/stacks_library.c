/* A library with a function that no dynamic symbol names. -DNAME renames the exported spinner. */
#include <time.h>

#ifndef NAME
#define NAME library_spin
#endif

static volatile long sink;

static double cpu_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

__attribute__((noinline)) static void relay_inner(void (*callback)(void)) { callback(); }

void relay_outer(void (*callback)(void)) { relay_inner(callback); }

void NAME(double seconds) {
    for (double end = cpu_seconds() + seconds; cpu_seconds() < end;)
        for (int i = 0; i < 50000; i++) sink += i;
}
