/* Spins in two compilation units, three times as long in this one. */
#include <time.h>

#include "grind_inline.h"

unsigned long other(unsigned long value);

static double cpu_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

volatile unsigned long never;

__attribute__((noinline)) unsigned long hot(unsigned long value) {
    for (int i = 0; i < 200000; i++) {
        value = stir(value);
        if (never) never = value / never;
    }
    return value;
}

int main(void) {
    unsigned long value = 1;
    while (cpu_seconds() < 0.3) value = hot(value);
    while (cpu_seconds() < 0.4) value = other(value);
    return value == 0;
}
