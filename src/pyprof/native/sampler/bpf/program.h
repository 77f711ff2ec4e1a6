/* The pieces that the BPF programs have in common.
 *
 * Rules for all of them. They run in the kernel, in the sampled thread's context, often in an interrupt, and never
 * two at once on a CPU. They only read the target, take no page fault and no lock, allocate nothing and wake nobody.
 * They are inherited with the perf event at a fork. A program ends in one of two ways: it publishes a whole snapshot,
 * and the kernel writes no sample; or it hands the sample over, and the kernel does all that it would have done
 * without a program. */
#pragma once

#include "sampler/bpf/assembler.h"
#include "sampler/bpf/maps.h"

struct program {
    struct assembly assembly;
    const struct maps *maps;
    struct label hand_over;
};

/* R6 always points to the CPU's state. */
#define CPU(member) FIELD(R6, struct cpu_state, member)

/* The stack's slots. */
#define CONTEXT AT(STACK, -8, 8)
#define RING AT(STACK, -16, 8)
#define WORD AT(STACK, -24, 8)
#define INDEX AT(STACK, -32, 4)

/* Sets CONTEXT, R6 and RING. Returns the program's assembly. */
struct assembly *program_begin(struct program *program, const struct maps *maps);
/* Hands over, and loads the program. */
int program_end(struct program *program);

/* These may change R0 to R5. */

/* Sets R0 to the entry, or jumps. */
void emit_lookup(struct program *program, int map, struct operand key, struct label missing);
/* Copies from the target's address in R3, or hands over. The first takes the size from R2. */
void emit_read_some(struct program *program, struct operand into);
void emit_read(struct program *program, struct operand into);
/* Replaces the address in R3 with the target's word there, or hands over. */
void emit_read_word(struct program *program);
/* Points a register to the start of the record. */
void emit_record_start(struct program *program, enum bpf_register to);
/* Points one of R7 to R9 to the end of the record, or hands over if there is no room for `wanted` more bytes. */
void emit_record_end(struct program *program, enum bpf_register to, size_t wanted);
void emit_grow_record(struct program *program, size_t bytes);
void emit_publish(struct program *program);
/* Goes on in the program whose slot is in R3. If there is none, or after 32 such calls, it does nothing. */
void emit_tail_call(struct program *program);
