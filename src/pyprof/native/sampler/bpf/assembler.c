/* Encodes BPF instructions. assembler.h has the rules. */
#include "sampler/bpf/assembler.h"

#include "sampler/bpf/kernel.h"

#define ATOMIC_EXCHANGE 0xe1

static void emit(struct assembly *assembly, int code, enum bpf_register to, enum bpf_register from, int offset,
                 int32_t value) {
    PUSH(&assembly->code, ((struct bpf_insn){code, to, from, offset, value}));
}

static int width(struct operand operand) {
    return operand.size == 1 ? BPF_B : operand.size == 2 ? BPF_H : operand.size == 4 ? BPF_W : BPF_DW;
}

/* It takes two slots. Its source register says what the value means. */
static void set_wide(struct assembly *assembly, enum bpf_register to, int meaning, uint64_t value) {
    emit(assembly, BPF_LD | BPF_DW | BPF_IMM, to, meaning, 0, (int32_t)value);
    emit(assembly, 0, 0, 0, 0, (int32_t)(value >> 32));
}

void asm_set(struct assembly *assembly, enum bpf_register to, int64_t value) {
    if (value == (int32_t)value) asm_compute(assembly, to, BPF_MOV, (int32_t)value);
    else set_wide(assembly, to, 0, value);
}

void asm_set_map(struct assembly *assembly, enum bpf_register to, int map) {
    set_wide(assembly, to, BPF_PSEUDO_MAP_FD, map);
}

void asm_move(struct assembly *assembly, enum bpf_register to, enum bpf_register from) {
    asm_combine(assembly, to, BPF_MOV, from);
}

void asm_compute(struct assembly *assembly, enum bpf_register to, int operation, int32_t value) {
    emit(assembly, BPF_ALU64 | operation | BPF_K, to, 0, 0, value);
}

void asm_combine(struct assembly *assembly, enum bpf_register to, int operation, enum bpf_register with) {
    emit(assembly, BPF_ALU64 | operation | BPF_X, to, with, 0, 0);
}

void asm_address(struct assembly *assembly, enum bpf_register to, struct operand of) {
    if (to != of.base) asm_move(assembly, to, of.base);
    if (of.offset) asm_compute(assembly, to, BPF_ADD, of.offset);
}

void asm_load(struct assembly *assembly, enum bpf_register to, struct operand from) {
    emit(assembly, BPF_LDX | BPF_MEM | width(from), to, from.base, from.offset, 0);
}

void asm_store(struct assembly *assembly, struct operand to, enum bpf_register from) {
    emit(assembly, BPF_STX | BPF_MEM | width(to), to.base, from, to.offset, 0);
}

void asm_store_value(struct assembly *assembly, struct operand to, int32_t value) {
    emit(assembly, BPF_ST | BPF_MEM | width(to), to.base, 0, to.offset, value);
}

/* x86-64 keeps stores in order, so it does without an instruction that Linux has only from 5.12. */
void asm_store_release(struct assembly *assembly, struct operand to, enum bpf_register from) {
#ifdef __x86_64__
    asm_store(assembly, to, from);
#else
    emit(assembly, BPF_STX | BPF_XADD | width(to), to.base, from, to.offset, ATOMIC_EXCHANGE);
#endif
}

struct label asm_label(struct assembly *assembly) {
    PUSH(&assembly->places, 0);
    return (struct label){assembly->places.count - 1};
}

void asm_place(struct assembly *assembly, struct label label) {
    assembly->places.items[label.number] = assembly->code.count;
}

static void emit_jump(struct assembly *assembly, int code, enum bpf_register left, enum bpf_register right,
                      int32_t value, struct label to) {
    PUSH(&assembly->jumps, ((struct jump){assembly->code.count, to}));
    emit(assembly, BPF_JMP | code, left, right, 0, value);
}

void asm_jump(struct assembly *assembly, struct label to) { emit_jump(assembly, BPF_JA, 0, 0, 0, to); }

void asm_if(struct assembly *assembly, enum bpf_register left, int test, int32_t right, struct label to) {
    emit_jump(assembly, test | BPF_K, left, 0, right, to);
}

void asm_if_registers(struct assembly *assembly, enum bpf_register left, int test, enum bpf_register right,
                      struct label to) {
    emit_jump(assembly, test | BPF_X, left, right, 0, to);
}

void asm_call(struct assembly *assembly, enum helper helper) { emit(assembly, BPF_JMP | BPF_CALL, 0, 0, 0, helper); }

void asm_return(struct assembly *assembly, int32_t value) {
    asm_set(assembly, R0, value);
    emit(assembly, BPF_JMP | BPF_EXIT, 0, 0, 0, 0);
}

int asm_finish(struct assembly *assembly) {
    for (size_t i = 0; i < assembly->jumps.count; i++) {
        struct jump jump = assembly->jumps.items[i];
        assembly->code.items[jump.from].off = (int16_t)(assembly->places.items[jump.to.number] - jump.from - 1);
    }
    int program = program_load(assembly->code.items, assembly->code.count);
    free(assembly->code.items);
    free(assembly->places.items);
    free(assembly->jumps.items);
    return program;
}
