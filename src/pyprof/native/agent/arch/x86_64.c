#include "agent/core.h"
#include "walk/arch.h"

_Static_assert(offsetof(struct registers, value) == 8 && offsetof(struct registers, known) == 144, "see below");

/* The registers that a call keeps are rbx, rbp, rsp and r12 to r15. */
__asm__(".text\n.globl registers_here\n.hidden registers_here\n.type registers_here, @function\n"
        "registers_here:\n.cfi_startproc\n"
        "  mov (%rsp), %rax\n  mov %rax, (%rdi)\n"
        "  mov %rbx, 32(%rdi)\n  mov %rbp, 56(%rdi)\n"
        "  lea 8(%rsp), %rax\n  mov %rax, 64(%rdi)\n"
        "  mov %r12, 104(%rdi)\n  mov %r13, 112(%rdi)\n  mov %r14, 120(%rdi)\n  mov %r15, 128(%rdi)\n"
        "  movl $0xf0c8, 144(%rdi)\n  ret\n"
        ".cfi_endproc\n.size registers_here, . - registers_here\n");

/* dlsym goes by its return address, so this must jump to it. See loading.c. */
__asm__(".globl hooked_dlsym\n.hidden hooked_dlsym\n.type hooked_dlsym, @function\n"
        "hooked_dlsym:\n.cfi_startproc\n  endbr64\n"
        "  sub $24, %rsp\n.cfi_adjust_cfa_offset 24\n  mov %rdi, (%rsp)\n  mov %rsi, 8(%rsp)\n"
        "  call before_dlsym\n"
        "  mov (%rsp), %rdi\n  mov 8(%rsp), %rsi\n  add $24, %rsp\n.cfi_adjust_cfa_offset -24\n  jmp *%rax\n"
        ".cfi_endproc\n.size hooked_dlsym, . - hooked_dlsym\n");

/* See own_calls.c. */
__asm__(".globl enter_kernel\n.hidden enter_kernel\n.type enter_kernel, @function\n"
        "enter_kernel:\n.cfi_startproc\n"
        "  mov %rdi, %rax\n  mov (%rsi), %rdi\n  mov 16(%rsi), %rdx\n  mov 24(%rsi), %r10\n"
        "  mov 32(%rsi), %r8\n  mov 40(%rsi), %r9\n  mov 8(%rsi), %rsi\n  syscall\n"
        "  xor %edi, %edi\n  xor %esi, %esi\n  xor %edx, %edx\n  xor %r10d, %r10d\n  xor %r8d, %r8d\n  xor %r9d, %r9d\n"
        "  ret\n.cfi_endproc\n.size enter_kernel, . - enter_kernel\n");
