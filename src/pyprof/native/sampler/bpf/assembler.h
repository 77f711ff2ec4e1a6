/* An assembler for BPF, so that the build needs no second compiler. The instruction set is RFC 9669's. Each function
 * adds one instruction, and the destination comes first. Allocates; an assembly belongs to one thread. */
#pragma once

#include <linux/bpf.h>

#include "base/base.h"

/* A helper takes its arguments from R1 on, returns in R0, and keeps R6 to R9. The stack is below STACK. */
enum bpf_register { R0, R1, R2, R3, R4, R5, R6, R7, R8, R9, STACK };

/* See bpf-helpers(7). Older headers lack some of the numbers. */
enum helper {
    MAP_LOOKUP_ELEM = 1,
    KTIME_GET_NS = 5,
    GET_SMP_PROCESSOR_ID = 8,
    TAIL_CALL = 12,
    GET_CURRENT_PID_TGID = 14,
    GET_STACK = 67,
    PROBE_READ_USER = 112,
    PROBE_READ_KERNEL = 113,
    GET_CURRENT_TASK_BTF = 158,
    TASK_PT_REGS = 175,
};

/* Memory at an offset from a register. */
struct operand {
    enum bpf_register base;
    int offset;
    size_t size;
};

#define AT(base, offset, size) ((struct operand){base, offset, size})
#define FIELD(base, type, member) AT(base, offsetof(type, member), sizeof((type *)0)->member)

struct label {
    size_t number;
};

struct assembly {
    VECTOR(struct bpf_insn) code;
    VECTOR(size_t) places; /* of the labels */
    VECTOR(struct jump {
        size_t from;
        struct label to;
    })
    jumps;
};

void asm_set(struct assembly *assembly, enum bpf_register to, int64_t value);
void asm_set_map(struct assembly *assembly, enum bpf_register to, int map);
void asm_move(struct assembly *assembly, enum bpf_register to, enum bpf_register from);
/* `operation` is BPF_ADD or the like. */
void asm_compute(struct assembly *assembly, enum bpf_register to, int operation, int32_t value);
void asm_combine(struct assembly *assembly, enum bpf_register to, int operation, enum bpf_register with);

void asm_address(struct assembly *assembly, enum bpf_register to, struct operand of);
void asm_load(struct assembly *assembly, enum bpf_register to, struct operand from);
void asm_store(struct assembly *assembly, struct operand to, enum bpf_register from);
void asm_store_value(struct assembly *assembly, struct operand to, int32_t value);
/* Other CPUs see all earlier stores before this one. It may change `from`. */
void asm_store_release(struct assembly *assembly, struct operand to, enum bpf_register from);

struct label asm_label(struct assembly *assembly);
void asm_place(struct assembly *assembly, struct label label);
void asm_jump(struct assembly *assembly, struct label to);
/* `test` is BPF_JEQ or the like. */
void asm_if(struct assembly *assembly, enum bpf_register left, int test, int32_t right, struct label to);
void asm_if_registers(struct assembly *assembly, enum bpf_register left, int test, enum bpf_register right,
                      struct label to);
void asm_call(struct assembly *assembly, enum helper helper);
void asm_return(struct assembly *assembly, int32_t value);

/* Gives the program to the kernel, and frees the assembly. Returns its descriptor, or a negative errno. */
int asm_finish(struct assembly *assembly);
