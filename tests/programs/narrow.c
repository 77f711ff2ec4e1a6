/* A 32-bit x86 program that needs no library. It works for a while, and exits with 5. */
void _start(void) {
    for (volatile int i = 0; i < 100000000; i++) {}
    __asm__ volatile("int $0x80" : : "a"(1), "b"(5));
}
