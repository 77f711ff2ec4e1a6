/* Prints the nanoseconds that one turn costs: clocks, first (in new memory), scope (in used memory), or off. */
#include <pyprof.h>

#include <stdio.h>
#include <string.h>
#include <time.h>

enum { SPANS = 500000 };

static double cpu_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1e9 + now.tv_nsec;
}

static void scopes(void) {
    for (int turn = 0; turn < SPANS; turn++) {
        PYPROF_SCOPE("load");
    }
}

static void clocks(void) {
    struct timespec now;
    for (int turn = 0; turn < 2 * SPANS; turn++) clock_gettime(CLOCK_MONOTONIC, &now);
}

int main(int count, char **arguments) {
    if (count != 2) return 2;
    if (!strcmp(arguments[1], "off")) PYPROF_DISABLE();
    if (!strcmp(arguments[1], "scope")) scopes(), scopes();
    double began_ns = cpu_ns();
    (strcmp(arguments[1], "clocks") ? scopes : clocks)();
    printf("%f\n", (cpu_ns() - began_ns) / SPANS);
    return 0;
}
