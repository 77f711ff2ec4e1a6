/* x86-64. Pure functions, for the signal handler. */
#include "agent/timer/timer.h"

#define HAS_RESTORER 0x04000000 /* SA_RESTORER */
#define SYSCALL_BYTES 2

/* Unwinders know a signal frame by these very bytes, where there is no table. */
void return_from_signal(void);
__asm__(".text\n  nop\n.globl return_from_signal\n.hidden return_from_signal\n.type return_from_signal, @function\n"
        "return_from_signal:\n  movq $15, %rax\n  syscall\n.size return_from_signal, . - return_from_signal\n");

__asm__(".text\n.globl call_on_stack\n.hidden call_on_stack\n.type call_on_stack, @function\n"
        "call_on_stack:\n.cfi_startproc\n"
        "  push %rbp\n.cfi_def_cfa_offset 16\n.cfi_offset %rbp, -16\n  mov %rsp, %rbp\n.cfi_def_cfa_register %rbp\n"
        "  mov %rdx, %rsp\n  call *%rsi\n  leave\n.cfi_def_cfa %rsp, 8\n  ret\n"
        ".cfi_endproc\n.size call_on_stack, . - call_on_stack\n");

void action_set_restorer(struct kernel_action *action) {
    action->flags |= HAS_RESTORER;
    action->restorer = return_from_signal;
}

void registers_from_context(struct registers *registers, const ucontext_t *context) {
    static const uint8_t in_perf_order[] = {REG_RAX, REG_RBX, REG_RCX, REG_RDX, REG_RSI, REG_RDI,
                                            REG_RBP, REG_RSP, REG_RIP, REG_R8,  REG_R9,  REG_R10,
                                            REG_R11, REG_R12, REG_R13, REG_R14, REG_R15};
    uint64_t values[COUNT_OF(in_perf_order)];
    for (size_t i = 0; i < COUNT_OF(values); i++)
        values[i] = context->uc_mcontext.gregs[in_perf_order[i]];
    arch_from_perf(registers, values);
}

uint64_t context_position(const ucontext_t *context) {
    return hash_mix(context->uc_mcontext.gregs[REG_RIP]) ^ context->uc_mcontext.gregs[REG_RSP];
}

/* The instruction leaves the address of the next one in rcx. */
struct restarted_call context_restarted_call(const ucontext_t *context) {
    const greg_t *saved = context->uc_mcontext.gregs;
    return (struct restarted_call){saved[REG_RCX] == saved[REG_RIP] + SYSCALL_BYTES ? saved[REG_RAX] : -1,
                                   {saved[REG_RDI], saved[REG_RSI], saved[REG_RDX], saved[REG_R10]}};
}

void context_interrupt_call(ucontext_t *context) {
    context->uc_mcontext.gregs[REG_RAX] = -EINTR;
    context->uc_mcontext.gregs[REG_RIP] += SYSCALL_BYTES;
}
