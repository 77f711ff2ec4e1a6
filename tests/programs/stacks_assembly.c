/* Spins in assembly that is laid out as BLAS kernels are: it has no unwind table, keeps its caller's stack
 * pointer in rbx, and counts in the frame pointer's register. */
#include <time.h>

void kernel(long rounds);

__asm__(".text; .globl kernel; .type kernel, @function; kernel:\n"
        "    sub $96, %rsp; mov %rbx, (%rsp); mov %rbp, 8(%rsp)\n"
        "    mov %rsp, %rbx; sub $9000, %rsp; and $-4096, %rsp\n"
        "    mov %rdi, %rbp\n"
        "1:  test %rbp, %rbp; jz 2f\n"
        "    mulpd %xmm0, %xmm1; movaps %xmm1, 64(%rsp); dec %rbp; jmp 1b\n"
        "2:  mov %rbx, %rsp; mov (%rsp), %rbx; mov 8(%rsp), %rbp; add $96, %rsp; ret\n"
        ".size kernel, . - kernel");

/* Its array makes its own unwinding depend on the frame pointer that the kernel saved. */
__attribute__((noipa)) static void driver(int size) {
    volatile char array[size];
    for (array[0] = 0; clock() < CLOCKS_PER_SEC / 3;) kernel(100000 + array[0]);
}

int main(int count, char **words) {
    (void)words;
    driver(count);
    return 0;
}
