/* Applies a rule to one frame. Pure: it allocates nothing and reads only the copy of the stack. */
#include "walk/cfi.h"

struct frame {
    const struct rule *rule;
    const struct window *stack;
    const struct registers *registers;
    uint64_t address; /* the canonical frame address */
    bool off_stack;
};

static bool fetch(struct frame *frame, uint64_t address, uint64_t *value) {
    const uint8_t *bytes = window_at(frame->stack, address, sizeof *value);
    if (bytes) *value = load64(bytes);
    else if (address >= frame->stack->address) frame->off_stack = true;
    return bytes;
}

static bool from_register(const struct frame *frame, uint64_t number, uint64_t offset, uint64_t *value) {
    if (!register_known(frame->registers, number)) return false;
    *value = frame->registers->value[number] + offset;
    return true;
}

static bool combine(uint8_t code, uint64_t *left, uint64_t right) {
    switch (code) {
    case 0x1a: *left &= right; return true;
    case 0x1c: *left -= right; return true;
    case 0x1e: *left *= right; return true;
    case 0x21: *left |= right; return true;
    case 0x22: *left += right; return true;
    case 0x24: *left <<= right & 63; return true;
    case 0x25: *left >>= right & 63; return true;
    case 0x2a: *left = (int64_t)*left >= (int64_t)right; return true;
    }
    return false;
}

/* The operations that compilers and hand-written assembly use in unwind tables. None jumps. */
static bool evaluate(struct frame *frame, const struct recipe *recipe, uint64_t *value) {
    const uint8_t *expressions = (const uint8_t *)(frame->rule->recipes + frame->rule->count);
    struct cursor cursor = cursor_over(expressions + recipe->offset, recipe->size, 0);
    uint64_t stack[16] = {frame->address}, *top = stack;
    while (cursor_more(&cursor)) {
        uint8_t code = read_unsigned(&cursor, 1);
        if (top == stack + COUNT_OF(stack) - 1) return false;
        if (code >= 0x30 && code <= 0x4f) *++top = code - 0x30;
        else if (code >= 0x70 && code <= 0x8f)
            cursor.failed |= !from_register(frame, code - 0x70, read_sleb(&cursor), ++top);
        else if (code >= 0x08 && code <= 0x0f)
            *++top = (code & 1 ? read_signed : read_unsigned)(&cursor, 1u << (code - 8) / 2);
        else if (code == 0x10 || code == 0x11) *++top = read_leb(&cursor, code == 0x11);
        else if (code == 0x06) cursor.failed |= !fetch(frame, *top, top);
        else if (code == 0x23) *top += read_uleb(&cursor);
        else if (top > stack && (code == 0x13 || combine(code, top - 1, *top))) top--;
        else return false;
    }
    *value = *top;
    return !cursor.failed;
}

static bool recover(struct frame *frame, const struct recipe *recipe, uint64_t *value) {
    switch (recipe->kind) {
    case AT_OFFSET: return fetch(frame, frame->address + recipe->offset, value);
    case IS_OFFSET: *value = frame->address + recipe->offset; return true;
    case IN_REGISTER: return from_register(frame, recipe->source, recipe->offset, value);
    case AT_EXPRESSION: return evaluate(frame, recipe, value) && fetch(frame, *value, value);
    case IS_EXPRESSION: return evaluate(frame, recipe, value);
    }
    return false;
}

/* Nearly every frame only has registers saved at offsets. Those depend on no other, so no copy is needed. */
static bool step_in_place(const struct rule *rule, const struct window *stack, struct registers *registers) {
    if (rule->frame.kind != IN_REGISTER || !register_known(registers, rule->frame.source)) return false;
    uint64_t address = registers->value[rule->frame.source] + rule->frame.offset;
    const struct recipe *end = rule->recipes + rule->count;
    bool returns = false;
    for (const struct recipe *recipe = rule->recipes; recipe < end; recipe++) {
        uint64_t slot = address + recipe->offset;
        if (recipe->kind != AT_OFFSET || slot < registers->value[REGISTER_SP] || !window_at(stack, slot, 8)) return false;
        returns |= recipe->target == rule->return_register;
    }
    if (!returns) return false;
    const struct window from = *stack;
    register_set(registers, REGISTER_SP, address);
    for (const struct recipe *recipe = rule->recipes; recipe < end; recipe++)
        register_set(registers, recipe->target, load64(from.bytes + (address + recipe->offset - from.address)));
    registers->pc = arch_code_address(registers->value[rule->return_register]);
    return true;
}

enum step cfi_step(const struct rule *rule, const struct window *stack, struct registers *registers) {
    if (step_in_place(rule, stack, registers)) return STEP_MADE;
    struct frame frame = {rule, stack, registers, 0, false};
    for (size_t i = 0; i < rule->count; i++)
        if (rule->recipes[i].target == rule->return_register && rule->recipes[i].kind == UNDEFINED)
            return STEP_OUTERMOST;
    if (!recover(&frame, &rule->frame, &frame.address)) return frame.off_stack ? STEP_OFF_STACK : STEP_FAILED;

    struct registers caller = *registers;
    register_set(&caller, REGISTER_SP, frame.address);
    for (const struct recipe *recipe = rule->recipes; recipe < rule->recipes + rule->count; recipe++) {
        uint64_t value;
        /* In an epilogue the table still names the slot of a register that has been popped. */
        bool popped = recipe->kind == AT_OFFSET && recipe->target != rule->return_register &&
                      frame.address + recipe->offset < registers->value[REGISTER_SP];
        if (popped) continue;
        if (recover(&frame, recipe, &value)) register_set(&caller, recipe->target, value);
        else caller.known &= ~(1u << recipe->target);
    }
    if (!register_known(&caller, rule->return_register) || !register_known(&caller, REGISTER_SP))
        return frame.off_stack ? STEP_OFF_STACK : STEP_FAILED;
    caller.pc = arch_code_address(caller.value[rule->return_register]);
    *registers = caller;
    return STEP_MADE;
}
