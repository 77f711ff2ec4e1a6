/* Which stopped threads may call malloc and dlopen. */
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "inject/inject.h"

#define STACK_BYTES (256u << 10)
#define LOCK_IS_CONTENDED 2

/* The C library waits for its own locks in one way, and for conditions, semaphores and threads in another. */
static bool is_waiting_for_program(struct system_call call) {
    const uint64_t *arguments = call.arguments;
    switch (call.number) {
    case SYS_futex:
        return call.result < 0 && !((arguments[1] & FUTEX_CMD_MASK) == FUTEX_WAIT && (uint32_t)arguments[2] == LOCK_IS_CONTENDED);
#ifdef SYS_poll
    case SYS_poll: case SYS_select: case SYS_pause:
#endif
    case SYS_ppoll: case SYS_pselect6: case SYS_nanosleep: case SYS_clock_nanosleep: case SYS_restart_syscall:
    case SYS_wait4: case SYS_waitid: case SYS_rt_sigsuspend: case SYS_flock: case SYS_fcntl: case SYS_msgrcv:
    case SYS_mq_timedreceive:
        return true;
    case SYS_read: case SYS_write: /* an allocator may read /proc, but does not wait for it */
        return call.result < 0;
    case SYS_openat: /* of a named pipe */
        return call.result <= -512;
    }
    return call_rule(call.number) && (call_rule(call.number)->timeout || call.result < 0);
}

static bool is_named(const struct image *image, const char *start) {
    return image && !strncmp(basename(image->path), start, strlen(start));
}

static bool is_c_library(const struct injector *injector, const struct image *image) {
    return image == injector->libc || is_named(image, "libpthread") || is_named(image, "[vdso]");
}

static bool is_off_limits(const struct injector *injector, const struct image *image, bool is_waiting) {
    bool is_allocator = image == injector->allocator && image != injector->libc;
    return (is_allocator && !(is_waiting && !is_named(image, "lib"))) || is_named(image, "ld-") || is_named(image, "libdl");
}

/* The stack must be the program's own code, entered from the C library, with no frame of that library in
 * between (a callback, or a signal handler); and on top either nothing, or a call that waits. */
bool is_safe_point(struct injector *injector, const struct tracee *tracee) {
    struct registers registers = {0};
    arch_from_ptrace(&registers, &tracee->registers);
    if (registers.pc - injector->stub < arch_stub().size) return false;
    uint8_t *copy = must(malloc(STACK_BYTES));
    ssize_t size = pread(injector->memory, copy, STACK_BYTES, (off_t)registers.value[REGISTER_SP]);
    struct window stack = {registers.value[REGISTER_SP], MAX(size, 0), copy};
    enum unwound unwound = unwind(&injector->unwinder, &injector->space, registers, &stack);
    free(copy);

    const struct native_frame *frames = injector->unwinder.frames.items;
    size_t first = 0, end = injector->unwinder.frames.count;
    bool is_waiting = is_waiting_for_program(arch_stopped_call(tracee));
    while (is_waiting && first < end && is_c_library(injector, frames[first].image)) first++;
    size_t innermost_own = first;
    while (first < end && !is_c_library(injector, frames[first].image))
        if (is_off_limits(injector, frames[first++].image, is_waiting)) return false;
    if (first == innermost_own) return false;
    /* Without a call of the C library at either end, it may be a goroutine's stack, with no room to spare. */
    if (first == end) return innermost_own > 0 || unwound == UNWOUND_OFF_STACK || unwound == UNWOUND_TOO_DEEP;
    while (first < end && is_c_library(injector, frames[first].image)) first++;
    return end - first <= 1; /* _start */
}
