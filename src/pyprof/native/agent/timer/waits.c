/* Decides whether a wait goes on, and for how long. waits.h says why. */
#include "agent/timer/waits.h"

#include <sys/syscall.h>
#include <unistd.h>

static struct timed_thread *own_record(void) { return timer_is_on() ? timed_thread : NULL; }

struct wait wait_begin(bool is_timed) {
    struct timed_thread *thread = own_record();
    if (!thread) return (struct wait){0};
    thread->was_cut = false;
    struct wait wait = {.error = errno, .handled = thread->handled};
    if (is_timed) wait.began_ns = now_ns();
    return wait;
}

/* Where the kernel could not, it fails the call at a stop too. It never writes to a zero, which threads may share. */
static bool was_shortened(struct timespec *time) {
    if (!time || !(time->tv_sec | time->tv_nsec)) return true;
    struct timespec left = *time;
    bool is_writable = !syscall(SYS_clock_gettime, CLOCK_MONOTONIC, time);
    if (is_writable) *time = left;
    return is_writable;
}

/* The program's own handler may have ended the call too, and a tick as that handler returns looks just the same. */
bool wait_goes_on(struct wait *wait, bool was_interrupted, const void *mask) {
    struct timed_thread *thread = own_record();
    if (!thread || !thread->was_cut) return false;
    thread->was_cut = false;
    int error = errno;
    if (!was_interrupted || !timer_enter()) return errno = error, false;
    bool has_missed_signal = mask && signals_pending() & ~load64(mask);
    if (wait->began_ns) wait->began_ns += wait->spent_ns = now_ns() - wait->began_ns;
    bool is_due = has_missed_signal ||
                  (!actions_may_run_unseen() && was_shortened(wait->kernels_left) && thread->handled == wait->handled);
    timer_leave();
    errno = is_due ? wait->error : error;
    return is_due;
}

int wait_left_ms(const struct wait *wait, int time) {
    return time > 0 ? time - (int)MIN(wait->spent_ns / MS, (uint64_t)time) : time;
}

timeout wait_left(struct wait *wait, timeout time) {
    if (!time) return NULL;
    struct timespec spent = to_timespec(wait->spent_ns);
    struct timespec left = {time->tv_sec - spent.tv_sec, time->tv_nsec - spent.tv_nsec};
    if (left.tv_nsec < 0) left.tv_sec--, left.tv_nsec += SECOND;
    wait->left = left.tv_sec < 0 ? (struct timespec){0} : left;
    return &wait->left;
}

/* The kernel notes what is left at any stop, and that must not change what was asked for. And another clock's time
 * need not pass as ours does. */
PASSES_ON int wait_sleep(sleep_function *call, int interrupted, clockid_t clock, int flags, timeout time,
                         struct timespec *left) {
    bool is_relative = !(flags & TIMER_ABSTIME);
    if (is_relative && clock != CLOCK_REALTIME && clock != CLOCK_MONOTONIC && clock != CLOCK_BOOTTIME)
        return call(clock, flags, time, left);
    struct timespec own_left = {0}, *noted = is_relative && left && left == time ? &own_left : left;
    for (struct wait wait = wait_begin(is_relative);; time = wait_left(&wait, time)) {
        int result = call(clock, flags, time, noted);
        if (wait_goes_on(&wait, result == interrupted, NULL)) continue;
        if (noted != left && result == interrupted) *left = own_left;
        return result;
    }
}
