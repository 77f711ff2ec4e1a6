#pragma once

#include <setjmp.h>
#include <stdint.h>

/* The counter may tick only every 40 ns. The shift lets a hook's cost be a fraction of that. */
static inline uint64_t counter_now(void) {
    uint64_t ticks;
    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(ticks));
    return ticks << 4;
}

/* The stack pointer in a jump buffer, still under the C library's secret. */
static inline uint64_t hidden_stack_pointer(const struct __jmp_buf_tag *buffer) { return buffer->__jmpbuf[13]; }
