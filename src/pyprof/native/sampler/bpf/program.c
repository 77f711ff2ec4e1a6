/* program.h has the rules. */
#include "sampler/bpf/program.h"

enum { KERNEL_WRITES_SAMPLE = 1 };

struct assembly *program_begin(struct program *program, const struct maps *maps) {
    *program = (struct program){.maps = maps};
    struct assembly *a = &program->assembly;
    program->hand_over = asm_label(a);
    asm_store(a, CONTEXT, R1);
    asm_call(a, GET_SMP_PROCESSOR_ID);
    asm_store(a, INDEX, R0);
    emit_lookup(program, maps->cpus, INDEX, program->hand_over);
    asm_move(a, R6, R0);
    asm_load(a, R0, CPU(ring));
    asm_compute(a, R0, BPF_SUB, 1);
    asm_store(a, INDEX, R0);
    emit_lookup(program, maps->rings, INDEX, program->hand_over);
    asm_store(a, RING, R0);
    return a;
}

int program_end(struct program *program) {
    asm_place(&program->assembly, program->hand_over);
    asm_return(&program->assembly, KERNEL_WRITES_SAMPLE);
    return asm_finish(&program->assembly);
}

void emit_lookup(struct program *program, int map, struct operand key, struct label missing) {
    struct assembly *a = &program->assembly;
    asm_set_map(a, R1, map);
    asm_address(a, R2, key);
    asm_call(a, MAP_LOOKUP_ELEM);
    asm_if(a, R0, BPF_JEQ, 0, missing);
}

void emit_read_some(struct program *program, struct operand into) {
    struct assembly *a = &program->assembly;
    asm_address(a, R1, into);
    asm_call(a, PROBE_READ_USER);
    asm_if(a, R0, BPF_JNE, 0, program->hand_over);
}

void emit_read(struct program *program, struct operand into) {
    asm_set(&program->assembly, R2, into.size);
    emit_read_some(program, into);
}

void emit_read_word(struct program *program) {
    emit_read(program, WORD);
    asm_load(&program->assembly, R3, WORD);
}

void emit_record_start(struct program *program, enum bpf_register to) {
    struct assembly *a = &program->assembly;
    asm_load(a, to, RING);
    asm_load(a, R0, FIELD(to, struct snapshot_ring, head));
    asm_compute(a, R0, BPF_AND, program->maps->ring_bytes - 8);
    asm_combine(a, to, BPF_ADD, R0);
    asm_compute(a, to, BPF_ADD, offsetof(struct snapshot_ring, data));
}

void emit_record_end(struct program *program, enum bpf_register to, size_t wanted) {
    struct assembly *a = &program->assembly;
    emit_record_start(program, to);
    asm_load(a, R0, CPU(size));
    asm_if(a, R0, BPF_JGT, max_record_bytes(program->maps) - wanted, program->hand_over);
    asm_combine(a, to, BPF_ADD, R0);
    asm_compute(a, R0, BPF_ADD, wanted);
    asm_load(a, R1, CPU(room));
    asm_if_registers(a, R0, BPF_JGT, R1, program->hand_over);
}

void emit_grow_record(struct program *program, size_t bytes) {
    struct assembly *a = &program->assembly;
    asm_load(a, R0, CPU(size));
    asm_compute(a, R0, BPF_ADD, bytes);
    asm_store(a, CPU(size), R0);
}

/* The time is taken last, so that the record can be read by the time that it shows. */
void emit_publish(struct program *program) {
    struct assembly *a = &program->assembly;
    asm_call(a, KTIME_GET_NS);
    asm_move(a, R1, R0);
    emit_record_start(program, R2);
    asm_store(a, FIELD(R2, struct record, time_ns), R1);
    asm_load(a, R1, CPU(tag));
    asm_store(a, FIELD(R2, struct record, tag), R1);
    asm_load(a, R1, CPU(size));
    asm_store(a, FIELD(R2, struct record, size), R1);
    asm_load(a, R2, RING);
    asm_load(a, R0, FIELD(R2, struct snapshot_ring, head));
    asm_combine(a, R0, BPF_ADD, R1);
    asm_store_release(a, FIELD(R2, struct snapshot_ring, head), R0);
}

void emit_tail_call(struct program *program) {
    struct assembly *a = &program->assembly;
    asm_load(a, R1, CONTEXT);
    asm_set_map(a, R2, program->maps->programs);
    asm_call(a, TAIL_CALL);
}
