/* System calls in the registers of x86-64. Pure functions. */
#include <errno.h>

#include "ptrace/internal.h"

const uint8_t arch_call_instruction[] = {0x0f, 0x05};
const size_t arch_call_instruction_bytes = sizeof arch_call_instruction;
const bool arch_keeps_first_argument = true;

struct system_call arch_call(const struct user_regs_struct *saved) {
    return (struct system_call){saved->orig_rax, {saved->rdi, saved->rsi, saved->rdx, saved->r10, saved->r8, saved->r9},
                                saved->rsp, saved->rip, saved->rax};
}

void arch_set_result(struct user_regs_struct *saved, long result) { saved->rax = result; }

void arch_keep_hidden_registers(struct user_regs_struct *saved, const struct user_regs_struct *now) {
    (void)saved, (void)now;
}

static void set_arguments(struct user_regs_struct *saved, const uint64_t *arguments) {
    saved->rdi = arguments[0], saved->rsi = arguments[1], saved->rdx = arguments[2];
    saved->r10 = arguments[3], saved->r8 = arguments[4], saved->r9 = arguments[5];
}

void arch_set_call(struct user_regs_struct *saved, const struct system_call *call) {
    set_arguments(saved, call->arguments);
    saved->rip = call->pc - sizeof arch_call_instruction;
    saved->rax = call->number;
    saved->orig_rax = -1;
}

/* The kernel looks at the result only after the tracer has had its turn. */
void arch_restart_call(struct user_regs_struct *saved, const struct system_call *call) {
    set_arguments(saved, call->arguments);
    saved->rax = -ERESTARTNOHAND;
}

void arch_interrupt_call(struct user_regs_struct *saved, uint64_t pc) {
    saved->rip = pc;
    saved->rax = -EINTR;
}
