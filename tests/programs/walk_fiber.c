/* Runs a callback on a stack of its own, as a library of fibers does; and spins in C. */
#include <stdlib.h>
#include <time.h>
#include <ucontext.h>

#define STACK_BYTES (1 << 20)

void on_fiber(void (*callback)(void)) {
    ucontext_t caller, fiber;
    getcontext(&fiber);
    fiber.uc_stack = (stack_t){.ss_sp = malloc(STACK_BYTES), .ss_size = STACK_BYTES};
    fiber.uc_link = &caller;
    makecontext(&fiber, callback, 0);
    swapcontext(&caller, &fiber);
    free(fiber.uc_stack.ss_sp);
}

static void (*pending)(void);

/* It says that it has no caller, as Boost's fibers do, so the native stack is whole and lacks the outer loops. */
static void begin_outermost(void) {
#ifdef __x86_64__
    __asm__ volatile(".cfi_undefined rip");
#else
    __asm__ volatile(".cfi_undefined x30");
#endif
    pending();
    pending = NULL;
}

void on_whole_fiber(void (*callback)(void)) {
    pending = callback;
    on_fiber(begin_outermost);
}

void spin_in_c(void) {
    for (clock_t end = clock() + CLOCKS_PER_SEC / 4; clock() < end;)
        for (volatile int i = 0; i < 100000; i++) {
        }
}

/* The pointer is to the thread state's current frame, which then leads nowhere. The caller holds the GIL. */
void spin_with_broken_frames(void **frame) {
    void *kept = *frame;
    *(void *volatile *)frame = (void *)8;
    spin_in_c();
    *frame = kept;
}
