/* The waits that a program makes through `syscall`, as Rust's and C++'s libraries do. waits.h says why. */
#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/timer/waits.h"
#include "ptrace/calls.h"

/* Places of arguments, from 1. An absolute timeout has none, and the kernel itself shortens `time_left`. */
struct bare_wait {
    short number;
    uint8_t time_ms, time, time_left, mask, boxed_mask;
};

static const struct bare_wait bare_waits[] = {
    {SYS_futex, .time = 4},
    {SYS_ppoll, .time_left = 3, .mask = 4},
    {SYS_pselect6, .time_left = 5, .boxed_mask = 6},
    {SYS_epoll_pwait, .time_ms = 4, .mask = 5},
    {CALL_EPOLL_PWAIT2, .time = 4, .mask = 5},
    {SYS_rt_sigsuspend, .mask = 1},
    {.number = SYS_msgrcv},
    {.number = SYS_msgsnd},
    {.number = SYS_nanosleep},
    {.number = SYS_clock_nanosleep},
#ifdef SYS_poll
    {SYS_poll, .time_ms = 3},
    {SYS_epoll_wait, .time_ms = 4},
    {SYS_select, .time_left = 5},
    {.number = SYS_pause},
#endif
};

static const struct bare_wait *bare_wait_of(long number) {
    for (size_t i = 0; i < COUNT_OF(bare_waits); i++)
        if (bare_waits[i].number == number) return &bare_waits[i];
    return NULL;
}

/* Without a timeout, the kernel makes a futex's wait again by itself. */
bool timer_watches_wait(long number, long second, long fourth) {
    long operation = second & FUTEX_CMD_MASK;
    if (!timer_is_on()) return false;
    if (number == SYS_futex) return fourth && (operation == FUTEX_WAIT || operation == FUTEX_WAIT_BITSET);
    return bare_wait_of(number);
}

static syscall_function *_Atomic real_syscall;

PASSES_ON static int call_nanosleep(clockid_t clock, int flags, timeout time, struct timespec *left) {
    (void)clock, (void)flags;
    return real_syscall(SYS_nanosleep, (long)time, (long)left, 0, 0, 0, 0) ? errno : 0;
}

PASSES_ON static int call_clock_nanosleep(clockid_t clock, int flags, timeout time, struct timespec *left) {
    return real_syscall(SYS_clock_nanosleep, clock, flags, (long)time, (long)left, 0, 0) ? errno : 0;
}

/* Only after EINTR is it certain that the kernel could read it. */
static const void *mask_of(const struct bare_wait *form, const long *given) {
    if (form->mask) return (void *)given[form->mask];
    return form->boxed_mask && given[form->boxed_mask] ? *(void **)given[form->boxed_mask] : NULL;
}

PASSES_ON long timer_wait(syscall_function *call, long number, long a, long b, long c, long d, long e, long f) {
    if (!real_syscall) real_syscall = call;
    if (number == SYS_nanosleep)
        return wait_sleep(call_nanosleep, EINTR, CLOCK_MONOTONIC, 0, (timeout)a, (void *)b) ? -1 : 0;
    if (number == SYS_clock_nanosleep)
        return wait_sleep(call_clock_nanosleep, EINTR, (clockid_t)a, (int)b, (timeout)c, (void *)d) ? -1 : 0;
    struct bare_wait form = *bare_wait_of(number);
    if (number == SYS_futex && (b & FUTEX_CMD_MASK) == FUTEX_WAIT_BITSET) form.time = 0;
    long given[] = {0, a, b, c, d, e, f};
    for (struct wait wait = wait_begin(given[form.time] || (int)given[form.time_ms] > 0);;) {
        long result = call(number, given[1], given[2], given[3], given[4], given[5], given[6]);
        bool was_interrupted = is_interruption(result);
        wait.kernels_left = (void *)given[form.time_left];
        if (!wait_goes_on(&wait, was_interrupted, was_interrupted ? mask_of(&form, given) : NULL)) return result;
        given[form.time_ms] = wait_left_ms(&wait, (int)given[form.time_ms]);
        given[form.time] = (long)wait_left(&wait, (timeout)given[form.time]);
    }
}
