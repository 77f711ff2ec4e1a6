/* Call frame information: how to get from a frame at one address to its caller. */
#pragma once

#include "walk/arch.h"
#include "walk/eh_frame.h"
#include "walk/memory.h"

enum recipe_kind { SAME, UNDEFINED, AT_OFFSET, IS_OFFSET, IN_REGISTER, AT_EXPRESSION, IS_EXPRESSION };

/* How to recover one value. IN_REGISTER is `source` plus `offset`; an expression is `size` bytes at
 * `offset` in the rule's expressions. */
struct recipe {
    uint8_t kind, target, source, size;
    int32_t offset;
};

/* One row of the table, in one allocation: the recipes, then the bytes of their expressions. */
struct rule {
    uint64_t function_start;
    struct recipe frame; /* the canonical frame address: the caller's stack pointer */
    uint8_t return_register, count;
    bool is_signal_frame;
    bool is_from_code; /* there was no table, and it was worked out from the instructions */
    int32_t frame_size; /* from x86_frame_size, once that has been needed */
    bool has_frame_size;
    struct recipe recipes[];
};

/* Runs a function's program up to an address. Returns NULL if it is malformed; free the result. */
struct rule *cfi_rule(struct eh_function *function, uint64_t address);

enum step { STEP_MADE, STEP_OUTERMOST, STEP_OFF_STACK, STEP_FAILED };

/* Turns a frame's registers into its caller's, reading nothing but `stack`. */
enum step cfi_step(const struct rule *rule, const struct window *stack, struct registers *registers);
