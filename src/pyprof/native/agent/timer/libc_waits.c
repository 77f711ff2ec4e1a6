/* Hooks on the C library's waits. waits.h says why. */
#include <poll.h>
#include <semaphore.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <unistd.h>

#include "agent/timer/waits.h"

static struct {
    int (*pause)(void);
    int (*sigsuspend)(const sigset_t *);
    int (*sem_timedwait)(sem_t *, timeout);
    int (*sem_clockwait)(sem_t *, clockid_t, timeout);
    int (*select)(int, fd_set *, fd_set *, fd_set *, struct timeval *);
    int (*pselect)(int, fd_set *, fd_set *, fd_set *, timeout, const sigset_t *);
    int (*poll)(struct pollfd *, nfds_t, int);
    int (*__poll_chk)(struct pollfd *, nfds_t, int, size_t);
    int (*ppoll)(struct pollfd *, nfds_t, timeout, const sigset_t *);
    int (*__ppoll_chk)(struct pollfd *, nfds_t, timeout, const sigset_t *, size_t);
    int (*epoll_wait)(int, struct epoll_event *, int, int);
    int (*epoll_pwait)(int, struct epoll_event *, int, int, const sigset_t *);
    int (*epoll_pwait2)(int, struct epoll_event *, int, timeout, const sigset_t *);
    int (*nanosleep)(timeout, struct timespec *);
    int (*clock_nanosleep)(clockid_t, int, timeout, struct timespec *);
    int (*thrd_sleep)(timeout, struct timespec *);
    ssize_t (*msgrcv)(int, void *, size_t, long, int);
    int (*msgsnd)(int, const void *, size_t, int);
    int (*usleep)(useconds_t);
    unsigned (*sleep)(unsigned);
} real;

#define WAIT(name, parameters, is_timed, shorten, mask, ...)                        \
    PASSES_ON static int hooked_##name parameters {                                 \
        for (struct wait wait = wait_begin(is_timed);; shorten) {                   \
            int result = real.name(__VA_ARGS__);                                    \
            if (!wait_goes_on(&wait, is_interruption(result), mask)) return result; \
        }                                                                           \
    }
/* The timeout is absolute, or the call itself shortens it. */
#define AS_IT_WAS(name, parameters, mask, ...) WAIT(name, parameters, false, (void)0, mask, __VA_ARGS__)
#define IN_MS(name, parameters, mask, ...) \
    WAIT(name, parameters, time > 0, time = wait_left_ms(&wait, time), mask, __VA_ARGS__)
#define IN_TIMESPEC(name, parameters, mask, ...) \
    WAIT(name, parameters, time, time = wait_left(&wait, time), mask, __VA_ARGS__)

// clang-format off
AS_IT_WAS(pause, (void), NULL, )
AS_IT_WAS(sigsuspend, (const sigset_t *mask), mask, mask)
AS_IT_WAS(sem_timedwait, (sem_t *semaphore, timeout time), NULL, semaphore, time)
AS_IT_WAS(sem_clockwait, (sem_t *semaphore, clockid_t clock, timeout time), NULL, semaphore, clock, time)
AS_IT_WAS(select, (int count, fd_set *in, fd_set *out, fd_set *odd, struct timeval *time), NULL, count, in, out, odd, time)
IN_TIMESPEC(pselect, (int count, fd_set *in, fd_set *out, fd_set *odd, timeout time, const sigset_t *mask), mask,
            count, in, out, odd, time, mask)
IN_MS(poll, (struct pollfd *files, nfds_t count, int time), NULL, files, count, time)
IN_MS(__poll_chk, (struct pollfd *files, nfds_t count, int time, size_t size), NULL, files, count, time, size)
IN_TIMESPEC(ppoll, (struct pollfd *files, nfds_t count, timeout time, const sigset_t *mask), mask, files, count, time, mask)
IN_TIMESPEC(__ppoll_chk, (struct pollfd *files, nfds_t count, timeout time, const sigset_t *mask, size_t size), mask,
            files, count, time, mask, size)
IN_MS(epoll_wait, (int file, struct epoll_event *events, int most, int time), NULL, file, events, most, time)
IN_MS(epoll_pwait, (int file, struct epoll_event *events, int most, int time, const sigset_t *mask), mask,
      file, events, most, time, mask)
IN_TIMESPEC(epoll_pwait2, (int file, struct epoll_event *events, int most, timeout time, const sigset_t *mask), mask,
            file, events, most, time, mask)
AS_IT_WAS(msgsnd, (int queue, const void *message, size_t size, int flags), NULL, queue, message, size, flags)
WAIT(usleep, (useconds_t time), true, time -= MIN(wait.spent_ns / US, time), NULL, time)
// clang-format on

PASSES_ON static ssize_t hooked_msgrcv(int queue, void *message, size_t size, long type, int flags) {
    for (struct wait wait = wait_begin(false);;) {
        ssize_t result = real.msgrcv(queue, message, size, type, flags);
        if (!wait_goes_on(&wait, is_interruption(result), NULL)) return result;
    }
}

PASSES_ON static int hooked_clock_nanosleep(clockid_t clock, int flags, timeout time, struct timespec *left) {
    return wait_sleep(real.clock_nanosleep, EINTR, clock, flags, time, left);
}

PASSES_ON static int call_nanosleep(clockid_t clock, int flags, timeout time, struct timespec *left) {
    (void)clock, (void)flags;
    return real.nanosleep(time, left) ? errno : 0;
}

PASSES_ON static int hooked_nanosleep(timeout time, struct timespec *left) {
    return wait_sleep(call_nanosleep, EINTR, CLOCK_MONOTONIC, 0, time, left) ? -1 : 0;
}

PASSES_ON static int call_thrd_sleep(clockid_t clock, int flags, timeout time, struct timespec *left) {
    (void)clock, (void)flags;
    return real.thrd_sleep(time, left);
}

PASSES_ON static int hooked_thrd_sleep(timeout time, struct timespec *left) {
    return wait_sleep(call_thrd_sleep, -1, CLOCK_MONOTONIC, 0, time, left);
}

PASSES_ON static unsigned hooked_sleep(unsigned seconds) {
    struct wait wait = wait_begin(true);
    unsigned unslept = real.sleep(seconds);
    if (!real.nanosleep || !wait_goes_on(&wait, errno == EINTR, NULL)) return unslept;
    struct timespec left;
    return hooked_nanosleep(wait_left(&wait, &(struct timespec){seconds, 0}), &left) ? left.tv_sec : 0;
}

void waits_bind(void) {
#define HOOK(name)                                              \
    {                                                           \
        #name, hooked_##name, (void **)&real.name, HOOK_IF_SOLE \
    }
    static const struct hook hooks[] = {
        HOOK(pause),      HOOK(sigsuspend),  HOOK(sem_timedwait), HOOK(sem_clockwait), HOOK(select),
        HOOK(pselect),    HOOK(poll),        HOOK(__poll_chk),    HOOK(ppoll),         HOOK(__ppoll_chk),
        HOOK(epoll_wait), HOOK(epoll_pwait), HOOK(epoll_pwait2),  HOOK(nanosleep),     HOOK(clock_nanosleep),
        HOOK(usleep),     HOOK(sleep),       HOOK(thrd_sleep),    HOOK(msgrcv),        HOOK(msgsnd),
    };
    static struct hook chosen[COUNT_OF(hooks)];
    hooks_bind_c_librarys(hooks, COUNT_OF(hooks), chosen);
}
