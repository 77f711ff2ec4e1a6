#include "agent/core.h"
#include "walk/arch.h"

_Static_assert(offsetof(struct registers, value) == 8 && offsetof(struct registers, known) == 264, "see below");

/* The registers that a call keeps are x19 to x29 and sp. */
__asm__(".text\n.balign 4\n.globl registers_here\n.hidden registers_here\n.type registers_here, %function\n"
        "registers_here:\n.cfi_startproc\n"
        "  str x30, [x0]\n"
        "  stp x19, x20, [x0, 160]\n  stp x21, x22, [x0, 176]\n  stp x23, x24, [x0, 192]\n"
        "  stp x25, x26, [x0, 208]\n  stp x27, x28, [x0, 224]\n  stp x29, x30, [x0, 240]\n"
        "  mov x1, sp\n  str x1, [x0, 256]\n"
        "  mov w1, 0xfff80000\n  str w1, [x0, 264]\n  ret\n"
        ".cfi_endproc\n.size registers_here, . - registers_here\n");

/* dlsym goes by its return address, so this must jump to it. See loading.c. */
__asm__(".globl hooked_dlsym\n.hidden hooked_dlsym\n.type hooked_dlsym, %function\n"
        "hooked_dlsym:\n.cfi_startproc\n  hint 34\n" /* bti c */
        "  stp x29, x30, [sp, -32]!\n.cfi_def_cfa_offset 32\n.cfi_offset 29, -32\n.cfi_offset 30, -24\n"
        "  stp x0, x1, [sp, 16]\n  bl before_dlsym\n  mov x16, x0\n  ldp x0, x1, [sp, 16]\n"
        "  ldp x29, x30, [sp], 32\n.cfi_def_cfa_offset 0\n.cfi_restore 29\n.cfi_restore 30\n  br x16\n"
        ".cfi_endproc\n.size hooked_dlsym, . - hooked_dlsym\n");

/* See own_calls.c. */
__asm__(".globl enter_kernel\n.hidden enter_kernel\n.type enter_kernel, %function\n"
        "enter_kernel:\n.cfi_startproc\n"
        "  mov x8, x0\n  ldp x4, x5, [x1, 32]\n  ldp x2, x3, [x1, 16]\n  ldp x0, x1, [x1]\n  svc 0\n"
        "  mov x1, 0\n  mov x2, 0\n  mov x3, 0\n  mov x4, 0\n  mov x5, 0\n"
        "  ret\n.cfi_endproc\n.size enter_kernel, . - enter_kernel\n");
