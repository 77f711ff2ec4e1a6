/* Tells the agent's system calls from the program's, for -systemtrace. The mark is in the upper half of an
 * argument that the kernel does not read, or reads as an int. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/syscall.h>

/* It depends on the call, so that a signal handler which finds it left in a register does not pass it on. */
static inline uint64_t own_call_mark(long number) { return (0x70797000ull + number) << 32; }

static inline int own_call_argument(long number) { return number == SYS_mmap ? 4 : number == SYS_process_vm_readv ? 0 : 5; }

static inline bool is_own_call(long number, const uint64_t arguments[6]) {
    return arguments[own_call_argument(number)] >> 32 << 32 == own_call_mark(number);
}
