/* Makes a wait again that a tick has cut short. Any thread, also in a signal handler and in the child of a fork or a
 * vfork. timer.h has the rules.
 *
 * A tick that falls as a thread enters a wait has its signal raised when something wakes the thread. If that is a stop,
 * or a signal that another thread takes, the wait would have gone on, but fails with EINTR since our handler runs. And
 * if it is a signal that only the wait's own mask lets in, the kernel puts back the usual mask after our handler, and
 * that signal stays pending. */
#pragma once

#include "agent/timer/timer.h"

typedef const struct timespec *timeout;

struct wait {
    int error; /* errno before it */
    uint32_t handled;
    uint64_t began_ns, spent_ns; /* of the last call, and 0 unless it has a timeout that counts from then */
    struct timespec left;
    struct timespec *kernels_left; /* the program's timeout, if the kernel is to shorten it in place */
};

struct wait wait_begin(bool is_timed);
/* Whether the call is to be made again. `mask` is the one that it waited under, or NULL for the thread's. */
bool wait_goes_on(struct wait *wait, bool was_interrupted, const void *mask);
/* What then remains of the timeout that the last call had. */
int wait_left_ms(const struct wait *wait, int time);
timeout wait_left(struct wait *wait, timeout time);

/* Has the arguments of clock_nanosleep, and returns `interrupted` for EINTR. */
typedef int sleep_function(clockid_t, int, timeout, struct timespec *);
int wait_sleep(sleep_function *call, int interrupted, clockid_t clock, int flags, timeout time, struct timespec *left);

static inline bool is_interruption(long result) { return result == -1 && errno == EINTR; }
