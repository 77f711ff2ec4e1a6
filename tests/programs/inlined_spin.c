/* Spends its time in a static function, at a line that is inlined into it. */
#include <stdlib.h>
#include <time.h>

struct mixing_state_of_the_generator {
    unsigned long value, multiplier, increment, rounds_so_far;
};

static inline __attribute__((always_inline)) void stir(volatile struct mixing_state_of_the_generator *state) {
    // clang-format off
    for (int i = 0; i < 100000; i++) state->value = state->value * 31 + 7; /* hot */
    // clang-format on
}

static __attribute__((noinline)) void spin(clock_t ticks) {
    volatile struct mixing_state_of_the_generator state = {1, 2, 3, 4};
    while (clock() < ticks)
        stir(&state); /* call */
}

int main(void) {
    spin(CLOCKS_PER_SEC / 5);
    return EXIT_SUCCESS;
}
