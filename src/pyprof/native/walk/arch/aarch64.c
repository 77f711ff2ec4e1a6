/* aarch64. Pure functions. Numbers are from Arm's DWARF supplement and the kernel's asm/perf_regs.h. */
#include <elf.h>

#include "walk/arch.h"

const uint16_t arch_elf_machine = EM_AARCH64;

/* x0 to x30, sp, pc. */
const uint64_t arch_perf_registers = (1ull << 33) - 1;

void arch_from_perf(struct registers *registers, const uint64_t *values) {
    for (unsigned i = 0; i < REGISTER_COUNT; i++) register_set(registers, i, values[i]);
    registers->pc = values[32];
}

uint64_t arch_code_address(uint64_t saved) { return saved & ((1ull << 48) - 1); }

void arch_from_ptrace(struct registers *registers, const struct user_regs_struct *saved) {
    uint64_t values[33];
    memcpy(values, saved, sizeof values);
    arch_from_perf(registers, values);
}

struct system_call arch_system_call(const struct user_regs_struct *saved, uint32_t code) {
    bool after_svc_instruction = code == 0xd4000001;
    return (struct system_call){after_svc_instruction ? (long)saved->regs[8] : -1, (long)saved->regs[0]};
}

/* The result has overwritten the first argument, and the kernel shows its copy of that to no tracer. */
bool arch_restart_call(struct user_regs_struct *saved) {
    (void)saved;
    return false;
}

void arch_set_fourth_argument(struct user_regs_struct *saved, uint64_t value) { saved->regs[3] = value; }
