/* A library that allocates on a stack of its own, whose first frame says that it has no caller. */
#include <stdlib.h>
#include <ucontext.h>

static ucontext_t caller, fiber;
static char stack[1 << 18];
static void *volatile block;

static __attribute__((noipa)) void on_fiber(void) { block = malloc(5000000); }

static void first_frame(void) {
#ifdef __x86_64__
    __asm__ volatile(".cfi_undefined rip");
#else
    __asm__ volatile(".cfi_undefined x30");
#endif
    on_fiber();
    setcontext(&caller);
}

void visit_fiber(void) {
    getcontext(&fiber);
    fiber.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack};
    makecontext(&fiber, first_frame, 0);
    swapcontext(&caller, &fiber);
}
