/* Unwinding x86-64 code that has no unwind table, as hand-written assembly and Go have none. */
#pragma once

#include "walk/cfi.h"

/* Registers go by their numbers in instructions. */
enum { X86_SP = 4, X86_FP = 5, X86_REGISTERS = 16, X86_NONE = 16, X86_MAX_BYTES = 15 };

struct x86_instruction {
    uint16_t opcode; /* the opcode map is in the upper byte */
    bool is_wide, is_vector, has_operands, in_memory;
    uint8_t reg;  /* in some opcodes, its lower three bits choose the operation instead */
    uint8_t base; /* the other operand, or the base of its address; X86_NONE if that is not base plus offset */
    int64_t offset, immediate;
};

/* Reads one instruction. False if it is not one that user code has. */
bool x86_decode(struct cursor *cursor, struct x86_instruction *instruction);

/* The rule at an instruction, from the code between there and a return. NULL unless that is certain; free
 * the result. `after_call` says that the instruction is where a call returns to. */
struct rule *x86_rule(const struct elf *elf, uint64_t address, bool after_call);
/* The same for code that is in no file. */
struct rule *x86_rule_in_process(pid_t tid, uint64_t address, bool after_call);
/* How far above the stack pointer a function keeps its frame pointer, on reaching an address. Negative if
 * that is not fixed, or no way there is found. */
int32_t x86_frame_size(const struct elf *elf, uint64_t function_start, uint64_t address);
