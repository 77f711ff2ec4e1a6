/* aarch64. For the signal handler; nothing here allocates or takes a lock. */
#include "agent/timer/timer.h"

#define SVC_0 0xd4000001u

__asm__(".text\n.balign 4\n.globl call_on_stack\n.hidden call_on_stack\n.type call_on_stack, %function\n"
        "call_on_stack:\n.cfi_startproc\n"
        "  stp x29, x30, [sp, -16]!\n.cfi_def_cfa_offset 16\n.cfi_offset 29, -16\n.cfi_offset 30, -8\n"
        "  mov x29, sp\n.cfi_def_cfa_register 29\n  mov sp, x2\n  blr x1\n  mov sp, x29\n"
        "  ldp x29, x30, [sp], 16\n.cfi_def_cfa 31, 0\n.cfi_restore 29\n.cfi_restore 30\n  ret\n"
        ".cfi_endproc\n.size call_on_stack, . - call_on_stack\n");

/* The kernel uses the vDSO's. */
void action_set_restorer(struct kernel_action *action) { (void)action; }

void registers_from_context(struct registers *registers, const ucontext_t *context) {
    uint64_t values[33] = {[31] = context->uc_mcontext.sp, [32] = context->uc_mcontext.pc};
    memcpy(values, context->uc_mcontext.regs, sizeof context->uc_mcontext.regs);
    arch_from_perf(registers, values);
}

uint64_t context_position(const ucontext_t *context) {
    return hash_mix(context->uc_mcontext.pc) ^ context->uc_mcontext.sp;
}

struct restarted_call context_restarted_call(const ucontext_t *context) {
    uint32_t instruction = 0;
    struct iovec into = {&instruction, sizeof instruction}, from = {(void *)context->uc_mcontext.pc, into.iov_len};
    process_vm_readv(timed_thread->tid, &into, 1, &from, 1, 0);
    struct restarted_call call = {.number = instruction == SVC_0 ? (long)context->uc_mcontext.regs[8] : -1};
    memcpy(call.arguments, context->uc_mcontext.regs, sizeof call.arguments);
    return call;
}

void context_interrupt_call(ucontext_t *context) {
    context->uc_mcontext.regs[0] = -EINTR;
    context->uc_mcontext.pc += sizeof SVC_0;
}
