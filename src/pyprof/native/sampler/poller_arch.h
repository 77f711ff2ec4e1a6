/* What the poller needs of a stopped thread's registers to finish a system call. Pure functions. */
#pragma once

#include <sys/syscall.h>

#include "sampler/poller.h"

#if defined(__x86_64__)
static inline bool arch_returning_call(const struct user_regs_struct *saved, struct returning_call *call) {
    *call = (struct returning_call){saved->orig_rax, saved->rax, {saved->rdi, saved->rsi, saved->rdx, saved->r10}};
    return call->number >= 0;
}

static inline void arch_set_result(struct user_regs_struct *saved, long result) { saved->rax = result; }

static inline const uint8_t *arch_find_call_instruction(const uint8_t *code, size_t size) {
    return memmem(code, size, "\x0f\x05", 2);
}

static inline void arch_set_exec(struct user_regs_struct *saved, uint64_t pc, uint64_t path, uint64_t arguments,
                                 uint64_t environment) {
    saved->rip = pc;
    saved->rax = SYS_execve;
    saved->orig_rax = -1;
    saved->rdi = path;
    saved->rsi = arguments;
    saved->rdx = environment;
}
#else
/* The result has overwritten the first argument, so it is not known which file the call was about. */
#define arch_returning_call(saved, call) (*(call) = (struct returning_call){0}, false)
/* So these are never reached. */
#define arch_set_result(saved, result) ((void)(result))
#define arch_find_call_instruction(code, size) ((void)(size), (const uint8_t *)NULL)
#define arch_set_exec(...) abort()
#endif
