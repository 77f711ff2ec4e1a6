#pragma once

#include <setjmp.h>
#include <stdint.h>

static inline uint64_t counter_now(void) { return __builtin_ia32_rdtsc(); }

/* The stack pointer in a jump buffer, still under the C library's secret. */
static inline uint64_t hidden_stack_pointer(const struct __jmp_buf_tag *buffer) {
    uint64_t saved = buffer->__jmpbuf[6];
    return saved >> 17 | saved << 47;
}
