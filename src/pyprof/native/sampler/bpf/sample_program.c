/* The BPF programs that begin a snapshot: who was sampled, the registers, and the C stack. program.h has the rules. */
#include "sampler/bpf/program.h"

#define THREAD(member) FIELD(R7, struct thread_entry, member)
#define SNAPSHOT(member) FIELD(R8, struct snapshot_record, member)

/* The kernel's struct bpf_perf_event_data has the interrupted registers, and then the period. */
#define INTERRUPTED(context, index) AT(context, 8 * (index), 8)
#define PERIOD(context) INTERRUPTED(context, SAVED_REGISTERS)

/* Linux 6.1 and 6.2 prepare the kernel's stack only if the attached program itself has a call of GET_STACK. Otherwise
 * that helper, in a program after a tail call, follows a pointer that nobody has set. This call need never run. */
static void emit_ask_for_kernel_stack(struct program *program) {
    struct assembly *a = &program->assembly;
    asm_load(a, R1, CONTEXT);
    asm_address(a, R2, WORD);
    asm_set(a, R3, WORD.size);
    asm_set(a, R4, 0);
    asm_call(a, GET_STACK);
}

/* A program cannot ask which event it runs for, so each has this one of its own, which says. */
int load_event_program(const struct maps *maps, uint32_t tag) {
    struct program program;
    struct assembly *a = program_begin(&program, maps);
    asm_store_value(a, CPU(tag), tag);
    asm_set(a, R3, SAMPLE_PROGRAM);
    emit_tail_call(&program);
    if (maps->kernel_stack_bytes) emit_ask_for_kernel_stack(&program);
    return program_end(&program);
}

static void emit_begin_record(struct program *program) {
    struct assembly *a = &program->assembly;
    asm_load(a, R1, RING);
    asm_load(a, R0, FIELD(R1, struct snapshot_ring, tail));
    asm_load(a, R1, FIELD(R1, struct snapshot_ring, head));
    asm_combine(a, R0, BPF_SUB, R1);
    asm_compute(a, R0, BPF_ADD, program->maps->ring_bytes);
    asm_store(a, CPU(room), R0);
    asm_if(a, R0, BPF_JSLT, sizeof(struct snapshot_record) + program->maps->kernel_stack_bytes, program->hand_over);
    emit_record_start(program, R8);
}

/* Sets R7. Of an unknown thread it leaves a note, from which the sampler learns the kernel's id for it. */
static void emit_find_thread(struct program *program) {
    struct assembly *a = &program->assembly;
    struct label unknown = asm_label(a), found = asm_label(a);
    asm_call(a, GET_CURRENT_PID_TGID);
    asm_store(a, SNAPSHOT(record.kernel_id), R0);
    emit_lookup(program, program->maps->threads, SNAPSHOT(record.kernel_id), unknown);
    asm_move(a, R7, R0);
    asm_jump(a, found);

    asm_place(a, unknown);
    asm_store_value(a, CPU(size), sizeof(struct record));
    emit_publish(program);
    asm_jump(a, program->hand_over);

    asm_place(a, found);
    for (size_t at = 0; at < sizeof(struct subject); at += 8) {
        asm_load(a, R0, AT(R7, THREAD(subject).offset + at, 8));
        asm_store(a, AT(R8, SNAPSHOT(subject).offset + at, 8), R0);
    }
}

static void emit_check_guards(struct program *program) {
    struct assembly *a = &program->assembly;
    struct label done = asm_label(a);
    for (size_t i = 0; i < MAX_GUARDS; i++) {
        asm_load(a, R3, THREAD(guards[i].address));
        asm_if(a, R3, BPF_JEQ, 0, done);
        emit_read_word(program);
        asm_load(a, R0, THREAD(guards[i].mask));
        asm_combine(a, R3, BPF_AND, R0);
        asm_load(a, R0, THREAD(guards[i].value));
        asm_if_registers(a, R3, BPF_JNE, R0, program->hand_over);
    }
    asm_place(a, done);
}

/* The user's registers, which the thread saved as it entered the kernel. The helpers are Linux 5.15's. */
static void emit_kernel_mode(struct program *program) {
    struct assembly *a = &program->assembly;
    asm_store_value(a, SNAPSHOT(in_kernel), true);
    asm_call(a, GET_CURRENT_TASK_BTF);
    asm_move(a, R1, R0);
    asm_call(a, TASK_PT_REGS);
    asm_move(a, R3, R0);
    asm_set(a, R2, SNAPSHOT(registers).size);
    asm_address(a, R1, SNAPSHOT(registers));
    asm_call(a, PROBE_READ_KERNEL);
    asm_if(a, R0, BPF_JNE, 0, program->hand_over);
    if (!program->maps->kernel_stack_bytes) return;
    asm_load(a, R1, CONTEXT);
    asm_address(a, R2, AT(R8, sizeof(struct snapshot_record), 0));
    asm_set(a, R3, program->maps->kernel_stack_bytes);
    asm_set(a, R4, 0);
    asm_call(a, GET_STACK);
    asm_if(a, R0, BPF_JSLE, 0, program->hand_over);
    asm_store(a, SNAPSHOT(kernel_stack_bytes), R0);
}

static void emit_copy_registers(struct program *program, bool serves_kernel_mode) {
    struct assembly *a = &program->assembly;
    struct label user_mode = asm_label(a), done = asm_label(a);
    asm_store_value(a, SNAPSHOT(kernel_stack_bytes), 0);
    asm_load(a, R1, CONTEXT);
    asm_load(a, R0, PERIOD(R1));
    asm_store(a, SNAPSHOT(period), R0);
    asm_load(a, R0, INTERRUPTED(R1, SAVED_PC));
    asm_if(a, R0, BPF_JSGE, 0, user_mode); /* the kernel has the upper half of the addresses */
    if (serves_kernel_mode) emit_kernel_mode(program);
    asm_jump(a, serves_kernel_mode ? done : program->hand_over);

    asm_place(a, user_mode);
    asm_store_value(a, SNAPSHOT(in_kernel), false);
    for (size_t i = 0; i < SAVED_REGISTERS; i++) {
        asm_load(a, R0, INTERRUPTED(R1, i));
        asm_store(a, SNAPSHOT(registers[i]), R0);
    }
    asm_place(a, done);
}

/* From the stack pointer to the end. On any other stack the difference is out of bounds, or cannot be read. */
static void emit_copy_stack(struct program *program) {
    struct assembly *a = &program->assembly;
    size_t start = sizeof(struct snapshot_record) + program->maps->kernel_stack_bytes;
    asm_load(a, R3, SNAPSHOT(registers[SAVED_SP]));
    asm_load(a, R2, THREAD(stack_end));
    asm_combine(a, R2, BPF_SUB, R3);
    asm_if(a, R2, BPF_JGT, max_record_bytes(program->maps) - start, program->hand_over);
    asm_store(a, CPU(stack_start), R3);
    asm_store(a, CPU(stack_bytes), R2);
    asm_store(a, SNAPSHOT(stack_bytes), R2);
    asm_address(a, R0, AT(R2, start + 7, 0));
    asm_compute(a, R0, BPF_AND, ~7);
    asm_store(a, CPU(size), R0);
    asm_load(a, R1, CPU(room));
    asm_if_registers(a, R0, BPF_JGT, R1, program->hand_over);
    emit_read_some(program, AT(R8, start, 0));
}

int load_sample_program(const struct maps *maps, bool serves_kernel_mode) {
    struct program program;
    struct assembly *a = program_begin(&program, maps);
    struct label runs_python = asm_label(a);
    emit_begin_record(&program);
    emit_find_thread(&program);
    emit_check_guards(&program);
    emit_copy_registers(&program, serves_kernel_mode);
    emit_copy_stack(&program);
    asm_load(a, R3, SNAPSHOT(subject.program));
    asm_if(a, R3, BPF_JNE, 0, runs_python);
    emit_publish(&program);
    asm_return(a, 0);

    asm_place(a, runs_python);
    asm_store_value(a, CPU(frame), 0);
    emit_tail_call(&program);
    return program_end(&program);
}
