/* Makes a wait again that a tick has cut short. Any thread, also in a signal handler and in the child of a fork or a
 * vfork. timer.h has the rules.
 *
 * A tick that falls as a thread enters a wait has its signal raised when something wakes the thread. If that is a stop,
 * or a signal that another thread takes, the wait would have gone on, but fails with EINTR since our handler runs. And
 * if it is a signal that only the wait's own mask lets in, the kernel puts back the usual mask after our handler, and
 * that signal stays pending. */
#include <poll.h>
#include <semaphore.h>
#include <sys/epoll.h>
#include <sys/select.h>

#include "agent/timer/timer.h"
#include "ptrace/ptrace.h"

typedef const struct timespec *timeout;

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
    int (*usleep)(useconds_t);
    unsigned (*sleep)(unsigned);
} real;

struct wait {
    int error; /* errno before it */
    uint32_t handled;
    uint64_t began_ns, spent_ns; /* of the last call, and 0 unless it has a timeout that counts from then */
    struct timespec left;
};

static struct wait wait_begin(bool is_timed) {
    struct timed_thread *thread = timed_thread;
    if (!thread) return (struct wait){0};
    thread->was_cut = false;
    struct wait wait = {.error = errno, .handled = thread->handled};
    if (is_timed && timer_is_running()) wait.began_ns = now_ns();
    return wait;
}

/* The program's own handler may have ended the call too, and a tick as that handler returns looks just the same. */
static bool goes_on(struct wait *wait, bool was_interrupted, const sigset_t *mask) {
    struct timed_thread *thread = timed_thread;
    if (!thread || !thread->was_cut) return false;
    thread->was_cut = false;
    int error = errno;
    if (!was_interrupted || !timer_enter()) return errno = error, false;
    bool has_missed_signal = mask && signals_pending() & ~load64(mask);
    if (wait->began_ns) wait->began_ns += wait->spent_ns = now_ns() - wait->began_ns;
    bool is_due = has_missed_signal || (!actions_may_run_unseen() && thread->handled == wait->handled);
    timer_leave();
    errno = is_due ? wait->error : error;
    return is_due;
}

static bool is_interruption(int result) { return result == -1 && errno == EINTR; }

static int left_of_ms(const struct wait *wait, int time) {
    return time > 0 ? time - (int)MIN(wait->spent_ns / MS, (uint64_t)time) : time;
}

static timeout left_of(struct wait *wait, timeout time) {
    if (!time) return NULL;
    struct timespec spent = to_timespec(wait->spent_ns);
    struct timespec left = {time->tv_sec - spent.tv_sec, time->tv_nsec - spent.tv_nsec};
    if (left.tv_nsec < 0) left.tv_sec--, left.tv_nsec += SECOND;
    wait->left = left.tv_sec < 0 ? (struct timespec){0} : left;
    return &wait->left;
}

#define WAIT(name, parameters, is_timed, shorten, mask, ...)                   \
    PASSES_ON static int hooked_##name parameters {                            \
        for (struct wait wait = wait_begin(is_timed);; shorten) {              \
            int result = real.name(__VA_ARGS__);                               \
            if (!goes_on(&wait, is_interruption(result), mask)) return result; \
        }                                                                      \
    }
/* The timeout is absolute, or the call itself shortens it. */
#define AS_IT_WAS(name, parameters, mask, ...) WAIT(name, parameters, false, (void)0, mask, __VA_ARGS__)
#define IN_MS(name, parameters, mask, ...) \
    WAIT(name, parameters, time > 0, time = left_of_ms(&wait, time), mask, __VA_ARGS__)
#define IN_TIMESPEC(name, parameters, mask, ...) \
    WAIT(name, parameters, time, time = left_of(&wait, time), mask, __VA_ARGS__)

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
WAIT(usleep, (useconds_t time), true, time -= MIN(wait.spent_ns / US, time), NULL, time)
// clang-format on

/* The kernel notes what is left at any stop, and that must not change what was asked for. */
PASSES_ON static int hooked_nanosleep(timeout time, struct timespec *left) {
    struct timespec own_left = {0}, *noted = left && left == time ? &own_left : left;
    for (struct wait wait = wait_begin(true);; time = left_of(&wait, time)) {
        int result = real.nanosleep(time, noted);
        if (goes_on(&wait, is_interruption(result), NULL)) continue;
        if (noted != left && is_interruption(result)) *left = own_left;
        return result;
    }
}

/* Another clock's time need not pass as ours does. */
PASSES_ON static int hooked_clock_nanosleep(clockid_t clock, int flags, timeout time, struct timespec *left) {
    bool is_relative = !(flags & TIMER_ABSTIME);
    if (is_relative && clock != CLOCK_REALTIME && clock != CLOCK_MONOTONIC && clock != CLOCK_BOOTTIME)
        return real.clock_nanosleep(clock, flags, time, left);
    struct timespec own_left = {0}, *noted = is_relative && left && left == time ? &own_left : left;
    for (struct wait wait = wait_begin(is_relative);; time = left_of(&wait, time)) {
        int error = real.clock_nanosleep(clock, flags, time, noted);
        if (goes_on(&wait, error == EINTR, NULL)) continue;
        if (noted != left && error == EINTR) *left = own_left;
        return error;
    }
}

PASSES_ON static unsigned hooked_sleep(unsigned seconds) {
    struct wait wait = wait_begin(true);
    unsigned unslept = real.sleep(seconds);
    if (!real.nanosleep || !goes_on(&wait, errno == EINTR, NULL)) return unslept;
    struct timespec left;
    return hooked_nanosleep(left_of(&wait, &(struct timespec){seconds, 0}), &left) ? left.tv_sec : 0;
}

/* These are common words, which a library may use for something of its own. */
void waits_bind(void) {
#define HOOK(name)                                              \
    {                                                           \
        #name, hooked_##name, (void **)&real.name, HOOK_IF_SOLE \
    }
    static const struct hook hooks[] = {
        HOOK(pause),      HOOK(sigsuspend),  HOOK(sem_timedwait), HOOK(sem_clockwait), HOOK(select),
        HOOK(pselect),    HOOK(poll),        HOOK(__poll_chk),    HOOK(ppoll),         HOOK(__ppoll_chk),
        HOOK(epoll_wait), HOOK(epoll_pwait), HOOK(epoll_pwait2),  HOOK(nanosleep),     HOOK(clock_nanosleep),
        HOOK(usleep),     HOOK(sleep),
    };
    static struct hook chosen[COUNT_OF(hooks)];
    if (chosen->name) return;
    size_t count = 0;
    for (const struct hook *hook = hooks; hook < hooks + COUNT_OF(hooks); hook++) {
        void *first = library_symbol(NULL, hook->name);
        const struct library *definer = first ? library_at(first) : NULL;
        if (definer && names_c_library(definer->path)) chosen[count++] = *hook;
    }
    hooks_bind(chosen, count);
}
