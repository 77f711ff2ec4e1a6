/* System calls in the registers of aarch64. Pure functions. */
#include <errno.h>

#include "ptrace/internal.h"

const uint8_t arch_call_instruction[] = {0x01, 0x00, 0x00, 0xd4};
const size_t arch_call_instruction_bytes = sizeof arch_call_instruction;
const bool arch_keeps_first_argument = false;

/* The registers do not tell whether it was in a call at all: the instruction before its pc does. */
struct system_call arch_call(const struct user_regs_struct *saved) {
    struct system_call call = {saved->regs[8], {0}, saved->sp, saved->pc, saved->regs[0]};
    memcpy(call.arguments, saved->regs, sizeof call.arguments);
    return call;
}

void arch_set_result(struct user_regs_struct *saved, long result) { saved->regs[0] = result; }

/* At a call's entry and exit the kernel shows in x7 which of the two it is. */
void arch_keep_hidden_registers(struct user_regs_struct *saved, const struct user_regs_struct *now) {
    saved->regs[7] = now->regs[7];
}

void arch_set_call(struct user_regs_struct *saved, const struct system_call *call) {
    memcpy(saved->regs, call->arguments, sizeof call->arguments);
    saved->regs[8] = call->number;
    saved->pc = call->pc - sizeof arch_call_instruction;
}

/* The kernel has decided before the stop. So a handler runs as if its signal had come just before the call. */
void arch_restart_call(struct user_regs_struct *saved, const struct system_call *call) { arch_set_call(saved, call); }

void arch_interrupt_call(struct user_regs_struct *saved, uint64_t pc) {
    saved->pc = pc;
    saved->regs[0] = -EINTR;
}
