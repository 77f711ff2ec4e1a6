/* Sleeps three calls deep, in a system call of its own, so that no callee has saved the frame pointer. */
#include <string.h>
#include <sys/syscall.h>
#include <time.h>

#define NAMED __attribute__((noinline))

NAMED static long nap(long length_ns) {
    struct timespec length = {0, length_ns};
    long result;
    __asm__ volatile("syscall" : "=a"(result) : "a"(SYS_nanosleep), "D"(&length), "S"(0) : "rcx", "r11", "memory");
    return result + strlen((char *volatile){""});
}

NAMED static long middle(long length_ns) { return nap(length_ns) + 1; }

int main(int count, char **words) { return (void)words, middle(count * 400000000l) != 1; }
