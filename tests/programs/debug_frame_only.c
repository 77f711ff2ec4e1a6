/* A function that keeps its caller's stack pointer in a register, which only its unwind table tells. */
__asm__(".cfi_sections .debug_frame\n"
        ".text\n"
        ".type hidden_frame, @function\n"
        "hidden_frame:\n"
        ".cfi_startproc\n"
        "    mov %rsp, %r11\n"
        ".cfi_def_cfa_register %r11\n"
        "    sub %rsi, %rsp\n"
        "1:  dec %rdi\n"
        "    jnz 1b\n"
        "    mov %r11, %rsp\n"
        ".cfi_def_cfa_register %rsp\n"
        "    ret\n"
        ".cfi_endproc\n"
        ".size hidden_frame, . - hidden_frame\n");

void hidden_frame(long turns, long room);

static __attribute__((noinline)) void middle(void) { hidden_frame(400000000, 256); }

int main(void) { middle(); }
