#include <cpuid.h>
#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "inject/inject.h"

#define RED_ZONE_BYTES 128
#define DIRECTION_FLAG 0x400

/* It lies just under the red zone, and the stub starts with rsp pointing at it. */
struct block {
    struct call call;                                 /* 0 */
    uint64_t errno_location, signals, mask, handled; /* 80 */
    uint64_t r15, r14, r13, r12, rbp, rbx, r11, r10, r9, r8, rax, rcx, rdx, rsi, rdi, flags, pc; /* 112 */
};

_Static_assert(offsetof(struct block, rax) == 192 && offsetof(struct block, pc) == 240, "see below");

/* It does not end in rt_sigreturn, which would make the kernel forget how much of a timeout is left. */
__asm__(".section .rodata\n"
        ".macro stub name, save, restore\n"
        "\\name\\()_start:\n"
        "  mov %rsp, %rbx\n"
        "  xor %edi, %edi\n  lea 88(%rbx), %rsi\n  lea 96(%rbx), %rdx\n" /* block signals */
        "  mov $8, %r10d\n  mov $14, %eax\n  syscall\n"
        "  and $-16, %rsp\n"
        "  mov 56(%rbx), %rbp\n  test %rbp, %rbp\n  jz 1f\n"
        "  mov %rbp, %rsp\n  mov $0x800ff, %eax\n  xor %edx, %edx\n  \\save (%rbp)\n"
        "1:call *80(%rbx)\n  mov %rax, %r12\n  mov (%rax), %r13d\n"
        "  mov 8(%rbx), %rdi\n  mov 16(%rbx), %rsi\n  mov 24(%rbx), %rdx\n"
        "  mov 32(%rbx), %rcx\n  mov 40(%rbx), %r8\n  mov 48(%rbx), %r9\n"
        "  xor %eax, %eax\n  call *(%rbx)\n"
        "  mov %rax, %r14\n  mov %r13d, (%r12)\n"
        "  test %rbp, %rbp\n  jz 2f\n"
        "  mov $0x800ff, %eax\n  xor %edx, %edx\n  \\restore (%rbp)\n"
        "2:mov %rbx, %rsp\n"
        "  mov 64(%rbx), %rax\n  test %rax, %rax\n  cmovz %r14, %rax\n  cmp $1, %rax\n  jle 3f\n"
        "  mov 72(%rbx), %rdx\n  mov %r14, (%rax)\n  mov %rdx, 8(%rax)\n"
        /* If a signal has come that would have ended the system call, that is not made again. */
        "3:lea 88(%rbx), %rdi\n  mov $8, %esi\n  mov $127, %eax\n  syscall\n"
        "  mov 88(%rbx), %rax\n  test %rax, 104(%rbx)\n  jz 4f\n"
        "  movq $-4, 192(%rbx)\n  addq $2, 240(%rbx)\n"
        "4:mov $2, %edi\n  lea 96(%rbx), %rsi\n  xor %edx, %edx\n  mov $8, %r10d\n  mov $14, %eax\n  syscall\n"
        "  add $112, %rsp\n"
        "  pop %r15\n  pop %r14\n  pop %r13\n  pop %r12\n  pop %rbp\n  pop %rbx\n  pop %r11\n  pop %r10\n"
        "  pop %r9\n  pop %r8\n  pop %rax\n  pop %rcx\n  pop %rdx\n  pop %rsi\n  pop %rdi\n"
        "  popfq\n  ret $128\n"
        "\\name\\()_job:\n"
        "  endbr64\n  push %rbx\n  mov %rdi, %rbx\n"
        "  mov 16(%rbx), %rdi\n  mov 24(%rbx), %rsi\n  call *(%rbx)\n  mov %rax, 32(%rbx)\n"
        "  call *8(%rbx)\n  mov %rax, 40(%rbx)\n"
        "  movq $1, 48(%rbx)\n  pop %rbx\n  ret\n"
        "\\name\\()_end:\n"
        ".endm\n"
        "stub xsave, xsave64, xrstor64\n"
        "stub fxsave, fxsave64, fxrstor64\n"
        ".text\n");

#pragma GCC visibility push(hidden)
extern const uint8_t xsave_start[], xsave_job[], xsave_end[], fxsave_start[], fxsave_job[], fxsave_end[];
#pragma GCC visibility pop

/* A CPU without XSAVE, as many virtual machines have, has no registers beyond those that FXSAVE keeps. */
struct stub arch_stub(void) {
    unsigned a, b, c = 0, d;
    __get_cpuid(1, &a, &b, &c, &d);
    if (c & bit_OSXSAVE) return (struct stub){xsave_start, xsave_end - xsave_start, xsave_job - xsave_start};
    return (struct stub){fxsave_start, fxsave_end - fxsave_start, fxsave_job - fxsave_start};
}

struct system_call arch_stopped_call(const struct tracee *tracee) { return tracee->call; }

bool arch_divert(const struct injector *injector, const struct call *call, uint64_t handled, struct tracee *tracee) {
    struct user_regs_struct *saved = &tracee->registers;
    const struct user_regs_struct *r = saved;
    struct block block = {*call,  injector->errno_location, BLOCKED_IN_STUB, 0, 0,      r->r15, r->r14, r->r13,
                          r->r12, r->rbp, r->rbx,           r->r11,     r->r10, r->r9,  r->r8,  r->rax,
                          r->rcx, r->rdx, r->rsi,           r->rdi,     r->eflags,      r->rip};
    /* What the kernel would have done on its way out. */
    long result = (long)saved->orig_rax >= 0 ? (long)saved->rax : 0;
    if (is_restart_result(result)) {
        block.rax = result == -ERESTART_RESTARTBLOCK ? SYS_restart_syscall : saved->orig_rax;
        block.pc -= 2;
        block.handled = result <= -ERESTARTNOHAND ? handled : 0;
    }
    uint64_t address = saved->rsp - RED_ZONE_BYTES - sizeof block;
    if (pwrite(injector->memory, &block, sizeof block, (off_t)address) != sizeof block) return false;
    saved->rsp = address;
    saved->rip = injector->stub;
    saved->orig_rax = -1;
    saved->eflags &= ~DIRECTION_FLAG;
    return true;
}
