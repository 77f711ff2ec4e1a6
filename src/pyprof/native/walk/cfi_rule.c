/* The call frame instructions of DWARF 5, section 6.4.2. Allocates the result; takes no lock. */
#include "walk/cfi.h"

#define MAX_REMEMBERED 8

struct row {
    struct recipe frame, registers[REGISTER_COUNT];
};

struct machine {
    struct row row, initial, remembered[MAX_REMEMBERED];
    size_t depth;
    uint64_t location;
    uint8_t expressions[1024];
    size_t expressions_size;
};

static void set(struct machine *machine, uint64_t target, struct recipe recipe) {
    if (target < REGISTER_COUNT) machine->row.registers[target] = recipe; /* vector registers do not matter */
}

static void restore(struct machine *machine, uint64_t target) {
    if (target < REGISTER_COUNT) machine->row.registers[target] = machine->initial.registers[target];
}

static struct recipe offset(enum recipe_kind kind, uint64_t bytes) {
    return (struct recipe){.kind = kind, .offset = (int32_t)bytes};
}

static struct recipe in_register(uint64_t source, uint64_t bytes) {
    return (struct recipe){.kind = IN_REGISTER, .source = MIN(source, UINT8_MAX), .offset = (int32_t)bytes};
}

static struct recipe expression(struct machine *machine, enum recipe_kind kind, struct cursor *cursor) {
    uint64_t size = read_uleb(cursor);
    if (size > UINT8_MAX) cursor->failed = true;
    if (!cursor_skip(cursor, size)) return (struct recipe){0};
    /* A long function repeats a few expressions many times. */
    uint8_t *kept = memmem(machine->expressions, machine->expressions_size, cursor->at - size, size);
    if (!kept && size <= sizeof machine->expressions - machine->expressions_size) {
        kept = memcpy(machine->expressions + machine->expressions_size, cursor->at - size, size);
        machine->expressions_size += size;
    }
    cursor->failed = !kept;
    return (struct recipe){.kind = kind, .size = size, .offset = kept ? kept - machine->expressions : 0};
}

/* The instructions whose first operand is a register. */
static void run_on_register(struct machine *machine, uint8_t code, struct cursor *cursor, uint64_t scale) {
    uint64_t number = read_uleb(cursor);
    struct recipe *frame = &machine->row.frame;
    switch (code) {
    case 0x05: set(machine, number, offset(AT_OFFSET, read_uleb(cursor) * scale)); break;
    case 0x06: restore(machine, number); break;
    case 0x07: set(machine, number, offset(UNDEFINED, 0)); break;
    case 0x08: set(machine, number, offset(SAME, 0)); break;
    case 0x09: set(machine, number, in_register(read_uleb(cursor), 0)); break;
    case 0x0c: *frame = in_register(number, read_uleb(cursor)); break;
    case 0x0d: *frame = in_register(number, frame->offset); break;
    case 0x10: set(machine, number, expression(machine, AT_EXPRESSION, cursor)); break;
    case 0x11: set(machine, number, offset(AT_OFFSET, read_sleb(cursor) * scale)); break;
    case 0x12: *frame = in_register(number, read_sleb(cursor) * scale); break;
    case 0x14: set(machine, number, offset(IS_OFFSET, read_uleb(cursor) * scale)); break;
    case 0x15: set(machine, number, offset(IS_OFFSET, read_sleb(cursor) * scale)); break;
    case 0x16: set(machine, number, expression(machine, IS_EXPRESSION, cursor)); break;
    case 0x2f: set(machine, number, offset(AT_OFFSET, -read_uleb(cursor) * scale)); break;
    default: cursor->failed = true;
    }
}

static bool run(struct machine *machine, const struct eh_function *function, struct cursor cursor, uint64_t address) {
    uint64_t scale = function->data_alignment;
    struct recipe *frame = &machine->row.frame;
    while (cursor_more(&cursor) && machine->location <= address) {
        uint8_t code = read_unsigned(&cursor, 1), operand = code & 0x3f;
        switch (code & 0xc0 ? code & 0xc0 : code) {
        case 0x40: machine->location += operand * function->code_alignment; break;
        case 0x80: set(machine, operand, offset(AT_OFFSET, read_uleb(&cursor) * scale)); break;
        case 0xc0: restore(machine, operand); break;
        case 0x00: case 0x2d: break; /* nop; aarch64's signed return address, which is always stripped */
        case 0x01: machine->location = eh_read_pointer(&cursor, function->pointer_encoding); break;
        case 0x02: case 0x03: case 0x04:
            machine->location += read_unsigned(&cursor, 1u << (code - 2)) * function->code_alignment;
            break;
        case 0x0a:
            if (machine->depth == MAX_REMEMBERED) return false;
            machine->remembered[machine->depth++] = machine->row;
            break;
        case 0x0b:
            if (!machine->depth) return false;
            machine->row = machine->remembered[--machine->depth];
            break;
        case 0x0e: *frame = in_register(frame->source, read_uleb(&cursor)); break;
        case 0x13: *frame = in_register(frame->source, read_sleb(&cursor) * scale); break;
        case 0x0f: *frame = expression(machine, IS_EXPRESSION, &cursor); break;
        case 0x2e: read_uleb(&cursor); break; /* the size of outgoing arguments */
        default: run_on_register(machine, code, &cursor, scale);
        }
    }
    return !cursor.failed;
}

struct rule *cfi_rule(struct eh_function *function, uint64_t address) {
    struct machine machine = {.location = function->start};
    if (function->return_register >= REGISTER_COUNT || !run(&machine, function, function->common_program, address))
        return NULL;
    machine.initial = machine.row;
    if (!run(&machine, function, function->program, address)) return NULL;

    size_t count = 0;
    for (unsigned i = 0; i < REGISTER_COUNT; i++) count += machine.row.registers[i].kind != SAME;
    struct rule *rule = must(malloc(sizeof *rule + count * sizeof(struct recipe) + machine.expressions_size));
    *rule = (struct rule){.function_start = function->start,
                          .frame = machine.row.frame,
                          .return_register = function->return_register,
                          .is_signal_frame = function->is_signal_frame};
    for (unsigned i = 0; i < REGISTER_COUNT; i++) {
        machine.row.registers[i].target = i;
        if (machine.row.registers[i].kind != SAME) rule->recipes[rule->count++] = machine.row.registers[i];
    }
    memcpy(rule->recipes + count, machine.expressions, machine.expressions_size);
    return rule;
}
