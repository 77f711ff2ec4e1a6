/* The stub for aarch64, which runs on a borrowed thread of the target. It allocates nothing and takes no lock. The rest
 * runs in a tracer task, while that thread is stopped.
 *
 * No jump here leaves every register as it was, so the stub ends in rt_sigreturn, from a frame that pyprof has
 * written. That makes the kernel forget how much of a timeout is left. So a thread in restart_syscall, which reads no
 * argument and puts its result in x0, goes back by a jump through x0. */
#include <elf.h>
#include <linux/futex.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "inject/inject.h"

#define SVC_0 0xd4000001u
#define BRANCH_TYPE 0xc00 /* of PSTATE: the next instruction must be a landing pad */
/* Go keeps a frame pointer just under the stack pointer. */
#define GAP_BYTES 16
/* rt_sigreturn passes over a signal stack with these flags, and leaves the thread's own as it is. */
#define INVALID_STACK_FLAGS (SS_ONSTACK | SS_DISABLE)
/* A sleep that is no longer than this may begin again. */
#define SHORT_SLEEP_NS (15 * MS)

/* Some of these are newer than some C libraries' headers. */
enum { REGSET_SVE = 0x405, REGSET_STREAMING = 0x40b, REGSET_ZA = 0x40c, REGSET_KEYS = 0x40f, REGSET_GCS = 0x410 };
enum { SCALABLE_IS_LIVE = 1, SHADOW_STACK_IS_ON = 1 };

/* The kernel's struct user_sve_header. The registers follow it, as they follow a signal frame's struct sve_context. */
struct scalable_header {
    uint32_t size, most_size;
    uint16_t vector_bytes, most_vector_bytes, flags, unused;
};

/* The stub starts with sp pointing at it. Only as much of its end is written as the records of registers fill. */
struct block {
    struct call call;                                      /* 0 */
    uint64_t errno_location, signals, handled, goes_by_x0; /* 80 */
    siginfo_t unused;                                      /* 112: the kernel's struct rt_sigframe starts here */
    ucontext_t context;
};

#define RECORDS_AT offsetof(struct block, context.uc_mcontext.__reserved)
_Static_assert(offsetof(struct block, context.uc_sigmask) == 280 && offsetof(struct block, context.uc_mcontext.regs) == 424 &&
                   RECORDS_AT == 704 && sizeof(struct scalable_header) == sizeof(struct sve_context), "see below");

__asm__(".section .rodata\n.balign 4\n"
        "stub_start:\n"
        "  mov x19, sp\n"
        "  mov x0, 0\n  add x1, x19, 88\n  add x2, x19, 280\n  mov x3, 8\n  mov x8, 135\n  svc 0\n" /* block signals */
        "  ldr x0, [x19, 56]\n  cbz x0, 1f\n  mov sp, x0\n"
        "1:ldr x16, [x19, 80]\n  blr x16\n  mov x20, x0\n  ldr w21, [x20]\n"
        "  ldp x16, x0, [x19]\n  ldp x1, x2, [x19, 16]\n  ldp x3, x4, [x19, 32]\n  ldr x5, [x19, 48]\n  blr x16\n"
        "  str w21, [x20]\n  mov sp, x19\n"
        "  ldp x1, x2, [x19, 64]\n  cmp x1, 0\n  csel x1, x0, x1, eq\n  cmp x1, 1\n  b.le 2f\n"
        "  str x0, [x1], 8\n  stlr x2, [x1]\n"
        /* If a signal has come that would have ended the system call, that is not made again. */
        "2:add x0, x19, 88\n  mov x1, 8\n  mov x8, 136\n  svc 0\n"
        "  ldp x0, x1, [x19, 88]\n  tst x0, x1\n  b.eq 3f\n"
        "  mov x0, -4\n  str x0, [x19, 424]\n  ldr x0, [x19, 680]\n  add x0, x0, 4\n  str x0, [x19, 680]\n  b 4f\n"
        "3:ldr x0, [x19, 104]\n  cbnz x0, 5f\n"
        "4:add sp, x19, 112\n  mov x8, 139\n  svc 0\n"
        "5:mov x0, 2\n  add x1, x19, 280\n  mov x2, 0\n  mov x3, 8\n  mov x8, 135\n  svc 0\n"
        "  ldr x0, [x19, 688]\n  msr nzcv, x0\n"
        "  add x0, x19, 712\n  ldp w1, w2, [x0], 8\n  msr fpsr, x1\n  msr fpcr, x2\n"
        "  ld1 {v0.16b-v3.16b}, [x0], 64\n  ld1 {v4.16b-v7.16b}, [x0], 64\n"
        "  ld1 {v8.16b-v11.16b}, [x0], 64\n  ld1 {v12.16b-v15.16b}, [x0], 64\n"
        "  ld1 {v16.16b-v19.16b}, [x0], 64\n  ld1 {v20.16b-v23.16b}, [x0], 64\n"
        "  ld1 {v24.16b-v27.16b}, [x0], 64\n  ld1 {v28.16b-v31.16b}, [x0]\n"
        /* Once sp has moved, a signal may overwrite the block. So all is loaded first, and x8 is known. */
        "  add x0, x19, 424\n"
        "  ldp x1, x2, [x0, 8]\n  ldp x3, x4, [x0, 24]\n  ldp x5, x6, [x0, 40]\n  ldr x7, [x0, 56]\n"
        "  ldp x9, x10, [x0, 72]\n  ldp x11, x12, [x0, 88]\n  ldp x13, x14, [x0, 104]\n  ldp x15, x16, [x0, 120]\n"
        "  ldp x17, x18, [x0, 136]\n  ldp x19, x20, [x0, 152]\n  ldp x21, x22, [x0, 168]\n  ldp x23, x24, [x0, 184]\n"
        "  ldp x25, x26, [x0, 200]\n  ldp x27, x28, [x0, 216]\n  ldp x29, x30, [x0, 232]\n"
        "  ldp x8, x0, [x0, 248]\n  mov sp, x8\n  mov x8, 128\n"
        "  ret x0\n" /* unlike br, it needs no landing pad */
        "stub_job:\n"
        "  hint 34\n" /* bti c */
        "  stp x19, x30, [sp, -16]!\n  mov x19, x0\n"
        "  ldr x16, [x19]\n  ldp x0, x1, [x19, 16]\n  blr x16\n  str x0, [x19, 32]\n"
        "  ldr x16, [x19, 8]\n  blr x16\n  str x0, [x19, 40]\n"
        "  mov x1, 1\n  add x2, x19, 48\n  stlr x1, [x2]\n  ldp x19, x30, [sp], 16\n  ret\n"
        "stub_end:\n"
        ".text\n");

extern const uint8_t stub_start[] __attribute__((visibility("hidden"))), stub_job[] __attribute__((visibility("hidden"))),
    stub_end[] __attribute__((visibility("hidden")));

struct stub arch_stub(void) { return (struct stub){stub_start, stub_end - stub_start, stub_job - stub_start}; }

/* The kernel has turned the registers back to before the call, and they no longer show that there was one. */
struct system_call arch_stopped_call(const struct tracee *tracee) {
    struct system_call call = arch_call(&tracee->registers);
    const struct system_call *before = &tracee->asleep_in;
    uint32_t instruction;
    bool is_in_it = call.number == before->number && call.sp == before->sp && call.pc + sizeof instruction == before->pc &&
                    remote_read(tracee->tid, call.pc, &instruction, sizeof instruction) && instruction == SVC_0;
    call.result = -ERESTARTSYS;
    return is_in_it ? call : (struct system_call){.number = -1};
}

static bool is_futex_wait(const struct system_call *call, int command) {
    return call->number == SYS_futex && (call->arguments[1] & FUTEX_CMD_MASK) == (uint64_t)command && call->arguments[3];
}

/* Once such a thread has been let go it sleeps in restart_syscall, where it can be borrowed. */
static bool would_sleep_anew(pid_t tid, const struct system_call *call) {
    uint64_t address = 0;
    if (call->number == SYS_nanosleep) address = call->arguments[0];
    if (call->number == SYS_clock_nanosleep && !(call->arguments[1] & TIMER_ABSTIME)) address = call->arguments[2];
    if (is_futex_wait(call, FUTEX_WAIT)) address = call->arguments[3];
    struct timespec span;
    return address && !(remote_read(tid, address, &span, sizeof span) && !span.tv_sec && (uint64_t)span.tv_nsec <= SHORT_SLEEP_NS);
}

/* Whatever SA_RESTART says. */
static bool is_ended_by_handler(const struct system_call *call) {
    switch (call->number) {
    case SYS_ppoll: case SYS_pselect6: case SYS_nanosleep: case SYS_clock_nanosleep: case SYS_restart_syscall:
    case SYS_rt_sigsuspend: case SYS_rt_sigtimedwait: case SYS_msgrcv: case SYS_semop: case SYS_semtimedop:
    case SYS_epoll_pwait: case CALL_EPOLL_PWAIT2:
        return true;
    }
    return is_futex_wait(call, FUTEX_WAIT) || is_futex_wait(call, FUTEX_WAIT_BITSET);
}

static bool read_regset(pid_t tid, long regset, void *into, size_t size) {
    return !ptrace(PTRACE_GETREGSET, tid, regset, &(struct iovec){into, size});
}

/* SME in use, a shadow stack or protection keys: the frame would have to hold more. */
static bool has_other_state(pid_t tid) {
    struct scalable_header header;
    uint64_t word;
    return (read_regset(tid, REGSET_STREAMING, &header, sizeof header) && header.flags & SCALABLE_IS_LIVE) ||
           (read_regset(tid, REGSET_ZA, &header, sizeof header) && header.size > sizeof header) ||
           (read_regset(tid, REGSET_GCS, &word, sizeof word) && word & SHADOW_STACK_IS_ON) ||
           read_regset(tid, REGSET_KEYS, &word, sizeof word);
}

/* Fills a frame's zeroed room with records of the vector registers. Returns the bytes used, with the mark at the end;
 * or 0. */
static size_t save_vectors(pid_t tid, uint8_t *room, size_t room_bytes) {
    const size_t end_bytes = 16;
    struct user_fpsimd_struct now;
    if (!read_regset(tid, NT_PRFPREG, &now, sizeof now)) return 0;
    struct fpsimd_context fixed = {{FPSIMD_MAGIC, sizeof fixed}, now.fpsr, now.fpcr, {0}};
    memcpy(fixed.vregs, now.vregs, sizeof fixed.vregs);
    memcpy(room, &fixed, sizeof fixed);

    struct scalable_header header;
    if (!read_regset(tid, REGSET_SVE, &header, sizeof header) || !(header.flags & SCALABLE_IS_LIVE))
        return sizeof fixed + end_bytes;
    uint32_t size = (SVE_SIG_CONTEXT_SIZE(sve_vq_from_vl(header.vector_bytes)) + 15) & ~15u;
    size_t used = sizeof fixed + size + end_bytes;
    if (used > room_bytes || !read_regset(tid, REGSET_SVE, room + sizeof fixed, size)) return 0;
    memcpy(room + sizeof fixed, &(struct sve_context){.head = {SVE_MAGIC, size}, .vl = header.vector_bytes}, sizeof header);
    return used;
}

bool arch_divert(const struct injector *injector, const struct call *call, uint64_t handled, struct tracee *tracee) {
    struct user_regs_struct *saved = &tracee->registers;
    struct system_call stopped = arch_stopped_call(tracee);
    if (would_sleep_anew(tracee->tid, &stopped) || has_other_state(tracee->tid)) return false;
    struct block block = {.call = *call,
                          .errno_location = injector->errno_location,
                          .signals = BLOCKED_IN_STUB,
                          .handled = is_ended_by_handler(&stopped) ? handled : 0,
                          .goes_by_x0 = stopped.number == SYS_restart_syscall,
                          .context.uc_stack.ss_flags = INVALID_STACK_FLAGS};
    mcontext_t *context = &block.context.uc_mcontext;
    memcpy(context->regs, saved->regs, sizeof context->regs);
    context->sp = saved->sp, context->pc = saved->pc, context->pstate = saved->pstate;
    size_t vector_bytes = save_vectors(tracee->tid, context->__reserved, sizeof context->__reserved);
    size_t size = RECORDS_AT + vector_bytes;
    /* The kernel wants all of the frame below the end of the address space, where a stack may lie. */
    uint64_t space_end = 1ull << (64 - __builtin_clzll(saved->sp | 1));
    uint64_t address = MIN(saved->sp - GAP_BYTES - size, space_end - sizeof block) & -16ull;
    if (!vector_bytes || pwrite(injector->memory, &block, size, (off_t)address) != (ssize_t)size) return false;
    saved->sp = address;
    saved->pc = injector->stub;
    saved->pstate &= ~BRANCH_TYPE;
    return true;
}
