/* Stacks that reach one call of malloc with one stack pointer. Each by_* function takes ROUNDS blocks of its own size. */
#include <alloca.h>
#include <stdint.h>
#include <stdlib.h>

#define ROUNDS 1000
#define FRAME __attribute__((noipa, optimize("no-optimize-sibling-calls", "no-stack-clash-protection")))

static uintptr_t floor_address;

FRAME static void take(size_t size) {
    void *volatile block = malloc(size);
    free(block);
}

/* They differ only in a return address that is far from the allocation. */
FRAME static void nest(int depth, size_t size) { depth ? nest(depth - 1, size) : take(size); }
FRAME static void by_left(size_t size) { nest(30, size); }
FRAME static void by_right(size_t size) { nest(30, size); }

/* It skips to a fixed depth, over the return addresses that a deeper call has left. Only its frame pointer tells. */
FRAME static void skip(size_t size) {
    void *volatile skipped = alloca((uintptr_t)__builtin_frame_address(0) - floor_address);
    take(size);
    (void)skipped;
}

FRAME static void by_detour(size_t size) {
    volatile char room[256];
    room[0] = 0;
    skip(size + room[0]);
}

int main(void) {
    void (*const volatile callers[])(size_t) = {by_left, by_right, by_detour, skip};
    floor_address = (uintptr_t)__builtin_frame_address(0) - 8192;
    for (volatile int turn = 0; turn < 4 * ROUNDS; turn++)
        callers[turn % 4](100 * (turn % 4 + 1));
}
