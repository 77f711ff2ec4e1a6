/* The BPF program that ends a snapshot: it copies the thread state and the chain of frames, for one layout of CPython.
 * program.h has the rules. It makes no sense of the frames, which is the walker's job. But a code object may be gone
 * by the time that the walker runs, so each is recognised here, by a fingerprint of what the collector read earlier. */
#include "sampler/bpf/program.h"

#define MULTIPLIER 0x9e3779b97f4a7c15
#define MAX_PIECES (sizeof(struct code_copy) / 4)
#define COPIES_HEADER_BYTES 8

#define FRAME(member) FIELD(R7, struct copied_frame, member)
#define IN_FRAME(offset, size) AT(R7, (int)(offsetof(struct copied_frame, bytes) + (offset)), size)
#define CODE(member) FIELD(R9, struct code_entry, member)

static bool has_serial_number(const struct python_layout *layout) { return layout->minor >= 12; }

/* The pieces of a struct code_copy that never change while the code lives: those that code_matches compares. */
static size_t fingerprinted(const struct python_layout *layout, struct range *pieces) {
    struct range parts[] = {{layout->object_type, layout->object_type + 16},
                            {code_fixed_start(layout), layout->code_lines + 8},
                            {offsetof(struct code_copy, endings), sizeof(struct code_copy)}};
    size_t count = 0;
    for (size_t i = 0; i < COUNT_OF(parts) - has_serial_number(layout); i++)
        for (uint64_t at = parts[i].start; at < parts[i].end; at = pieces[count++].end)
            pieces[count] = (struct range){at, at + (at % 8 ? 4 : 8)};
    return count;
}

uint64_t fingerprint_of(const struct python_code *code, const struct python_layout *layout) {
    struct code_copy copy = {0};
    memcpy(copy.header, code->header, sizeof copy.header);
    for (int which = 0; which < CODE_NAMES; which++)
        memcpy(copy.endings[which], code->endings[which].bytes, code->endings[which].size);
    struct range pieces[MAX_PIECES];
    uint64_t hash = 0;
    for (size_t i = 0, count = fingerprinted(layout, pieces); i < count; i++) {
        uint64_t word = 0;
        memcpy(&word, (const uint8_t *)&copy + pieces[i].start, pieces[i].end - pieces[i].start);
        hash = (hash ^ word) * MULTIPLIER;
        hash ^= hash >> 32;
    }
    return hash;
}

/* The same, into R0. */
static void emit_fingerprint(struct program *program, const struct python_layout *layout) {
    struct assembly *a = &program->assembly;
    struct range pieces[MAX_PIECES];
    asm_set(a, R0, 0);
    asm_set(a, R2, (int64_t)MULTIPLIER);
    for (size_t i = 0, count = fingerprinted(layout, pieces); i < count; i++) {
        asm_load(a, R1, AT(R6, CPU(copy).offset + pieces[i].start, pieces[i].end - pieces[i].start));
        asm_combine(a, R0, BPF_XOR, R1);
        asm_combine(a, R0, BPF_MUL, R2);
        asm_move(a, R1, R0);
        asm_compute(a, R1, BPF_RSH, 32);
        asm_combine(a, R0, BPF_XOR, R1);
    }
}

/* A function and its caller often share their file, and then the copy is there already. */
static void emit_read_ending(struct program *program, int which) {
    struct assembly *a = &program->assembly;
    struct operand into = CPU(copy.endings[which]);
    struct label done = asm_label(a);
    asm_load(a, R3, CODE(endings[which].address));
    asm_load(a, R0, CPU(ending_addresses[which]));
    asm_if_registers(a, R3, BPF_JEQ, R0, done);
    asm_store(a, CPU(ending_addresses[which]), R3);
    for (size_t at = 0; at < into.size; at += 8)
        asm_store_value(a, AT(R6, into.offset + at, 8), 0);
    asm_load(a, R2, CODE(endings[which].size));
    asm_if(a, R2, BPF_JGT, into.size, program->hand_over);
    emit_read_some(program, into);
    asm_place(a, done);
}

/* Leaves the frame's code in the CPU's state, or hands over. */
static void emit_recognise_code(struct program *program, const struct python_layout *layout) {
    struct assembly *a = &program->assembly;
    struct label done = asm_label(a);
    asm_load(a, R0, IN_FRAME(layout->frame_code, 8));
    asm_compute(a, R0, BPF_AND, ~(int32_t)STACK_REFERENCE_TAGS);
    asm_load(a, R1, CPU(code.address));
    asm_if_registers(a, R0, BPF_JEQ, R1, done); /* recursion */
    asm_store(a, CPU(code.address), R0);
    emit_lookup(program, program->maps->codes, CPU(code), program->hand_over);
    asm_move(a, R9, R0);
    asm_load(a, R3, CPU(code.address));
    emit_read(program, AT(R6, CPU(copy.header).offset, code_header_size(layout)));
    for (int which = 0; which < CODE_NAMES && !has_serial_number(layout); which++)
        emit_read_ending(program, which);
    emit_fingerprint(program, layout);
    asm_load(a, R1, CODE(fingerprint));
    asm_if_registers(a, R0, BPF_JNE, R1, program->hand_over);
    asm_load(a, R0, CODE(id));
    asm_store(a, CPU(code_id), R0);
    asm_place(a, done);
}

/* In a free-threaded build each thread may run a copy of its own. */
static void emit_find_bytecode(struct program *program, const struct python_layout *layout) {
    struct assembly *a = &program->assembly;
    struct label done = asm_label(a);
    asm_load(a, R3, IN_FRAME(layout->frame_copy, 4));
    asm_if(a, R3, BPF_JEQ, 0, done);
    asm_compute(a, R3, BPF_MUL, 8);
    asm_load(a, R0, AT(R6, CPU(copy.header).offset + layout->code_copies, 8));
    asm_combine(a, R3, BPF_ADD, R0);
    asm_compute(a, R3, BPF_ADD, COPIES_HEADER_BYTES);
    emit_read_word(program);
    asm_store(a, FRAME(bytecode), R3);
    asm_place(a, done);
}

/* Notes if the address in R3 is on the stack that was copied. */
static void emit_note_anchor(struct program *program) {
    struct assembly *a = &program->assembly;
    struct label elsewhere = asm_label(a);
    asm_move(a, R0, R3);
    asm_load(a, R1, CPU(stack_start));
    asm_combine(a, R0, BPF_SUB, R1);
    asm_load(a, R1, CPU(stack_bytes));
    asm_if_registers(a, R0, BPF_JGE, R1, elsewhere);
    asm_store_value(a, CPU(is_anchored), true);
    asm_place(a, elsewhere);
}

/* Finds the innermost frame. A state with none is for the collector, as the thread may be running another. */
static void emit_copy_state(struct program *program, const struct python_layout *layout) {
    struct assembly *a = &program->assembly;
    emit_record_start(program, R8);
    asm_load(a, R0, FIELD(R8, struct snapshot_record, subject.space_serial));
    asm_store(a, CPU(code.space_serial), R0);
    asm_store_value(a, CPU(code.address), -1);
    for (int which = 0; which < CODE_NAMES; which++)
        asm_store_value(a, CPU(ending_addresses[which]), -1);
    asm_store_value(a, CPU(is_anchored), layout->has_frame_objects);

    emit_record_end(program, R7, copied_state_size(layout));
    asm_load(a, R3, FIELD(R8, struct snapshot_record, subject.state));
    emit_read(program, AT(R7, 0, copied_state_size(layout)));
    emit_grow_record(program, copied_state_size(layout));
    asm_load(a, R0, AT(R7, layout->thread_native_id, 8));
    asm_load(a, R1, FIELD(R8, struct snapshot_record, subject.owner));
    asm_if_registers(a, R0, BPF_JNE, R1, program->hand_over);

    asm_load(a, R3, AT(R7, layout->thread_frame, 8));
    if (layout->cframe_previous) {
        emit_note_anchor(program);
        asm_compute(a, R3, BPF_ADD, layout->cframe_frame);
        emit_read_word(program);
    }
    asm_if(a, R3, BPF_JEQ, 0, program->hand_over);
    asm_store(a, CPU(frame), R3);
}

/* Copies the next frame to R7. */
static void emit_copy_frame(struct program *program, const struct python_layout *layout) {
    struct assembly *a = &program->assembly;
    struct label has_code = asm_label(a), done = asm_label(a);
    asm_load(a, R3, CPU(frame));
    asm_store(a, FRAME(address), R3);
    emit_read(program, IN_FRAME(0, layout->frame_size));
    emit_grow_record(program, copied_frame_size(layout));
    if (!layout->has_frame_objects && !layout->frame_is_entry) {
        asm_load(a, R0, IN_FRAME(layout->frame_owner, 1));
        asm_if(a, R0, BPF_JLT, FIRST_ENTRY_OWNER, has_code);
        asm_store_value(a, FRAME(code_id), 0);
        asm_load(a, R3, FRAME(address));
        emit_note_anchor(program);
        asm_jump(a, done);
    }
    asm_place(a, has_code);
    emit_recognise_code(program, layout);
    asm_load(a, R0, CPU(code_id));
    asm_store(a, FRAME(code_id), R0);
    asm_store_value(a, FRAME(bytecode), 0);
    if (layout->frame_copy) emit_find_bytecode(program, layout);
    asm_place(a, done);
}

int load_frames_program(const struct maps *maps, const struct python_layout *layout) {
    struct program program;
    struct assembly *a = program_begin(&program, maps);
    struct label begun = asm_label(a), next_frame = asm_label(a), outermost = asm_label(a);
    asm_load(a, R0, CPU(frame));
    asm_if(a, R0, BPF_JNE, 0, begun);
    emit_copy_state(&program, layout);

    asm_place(a, begun);
    emit_record_end(&program, R7, FRAMES_PER_CALL * copied_frame_size(layout));
    asm_set(a, R8, FRAMES_PER_CALL);
    asm_place(a, next_frame);
    emit_copy_frame(&program, layout);
    asm_load(a, R0, IN_FRAME(layout->frame_previous, 8));
    asm_if(a, R0, BPF_JEQ, 0, outermost);
    asm_store(a, CPU(frame), R0);
    asm_compute(a, R7, BPF_ADD, copied_frame_size(layout));
    asm_compute(a, R8, BPF_SUB, 1);
    asm_if(a, R8, BPF_JNE, 0, next_frame);
    emit_record_start(&program, R8);
    asm_load(a, R3, FIELD(R8, struct snapshot_record, subject.program));
    emit_tail_call(&program);
    asm_jump(a, program.hand_over);

    asm_place(a, outermost);
    asm_load(a, R0, CPU(is_anchored));
    asm_if(a, R0, BPF_JEQ, 0, program.hand_over);
    emit_publish(&program);
    asm_return(a, 0);
    return program_end(&program);
}
