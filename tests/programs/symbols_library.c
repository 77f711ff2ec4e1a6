/* Functions whose names, lines and inlining the symbol tests know. It builds as a library or a program. */
#include <stdlib.h>
#include <unistd.h>

#ifndef EXPORTED
#define EXPORTED exported
#endif

volatile long sink;

static inline __attribute__((always_inline)) void inner(void) {
    sink += getpid(); /* in inner */
}

static inline __attribute__((always_inline)) void middle(void) {
    inner(); /* in middle */
}

long EXPORTED(long rounds);

static __attribute__((noinline)) long hidden(long rounds, long step) {
    for (long round = 0; round < rounds; round++)
        sink += step;
    return sink;
}

long EXPORTED(long rounds) {
    middle(); /* in exported */
    if (__builtin_expect(rounds < 0, 0))
        abort();
    return hidden(rounds, 3) + 1;
}

long __exported_alias(long rounds) __attribute__((weak, alias("aliased")));

long aliased(long rounds) {
    return rounds * sink;
}

__attribute__((noinline, visibility("hidden"))) long after_aliased(long rounds) {
    return rounds - sink;
}

int main(int count, char **words) {
    (void)words;
    return EXPORTED(count) + after_aliased(count) == 0;
}
