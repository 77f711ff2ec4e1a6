/* Ends the timers before the C library starts a thread for itself. Any thread. timer.h has the rules.
 *
 * No hook sees such a thread start, so it would have no timer. And from glibc 2.34 a process's first new thread puts
 * glibc's handler in place of ours, which would go on getting the ticks and mend none of their effects. */
#include "agent/timer/timer.h"

/* None has more than four arguments, and all of those are in registers. */
typedef int starter(long, long, long, long);

static bool asks_for_thread(long event) {
    return event && ((const struct sigevent *)event)->sigev_notify == SIGEV_THREAD;
}

#define STARTER(name, condition)                                              \
    static starter *real_##name;                                              \
    PASSES_ON static int hooked_##name(long a, long second, long c, long d) { \
        if (timer_is_on() && (condition)) timer_end(TIMER_END_LIBC_THREAD);   \
        return real_##name(a, second, c, d);                                  \
    }

// clang-format off
#define EACH_STARTER(form) \
    form(aio_read, true) form(aio_read64, true) form(aio_write, true) form(aio_write64, true) \
    form(aio_fsync, true) form(aio_fsync64, true) form(lio_listio, true) form(lio_listio64, true) \
    form(getaddrinfo_a, true) form(timer_create, asks_for_thread(second)) form(mq_notify, asks_for_thread(second))
EACH_STARTER(STARTER)
// clang-format on

void libc_threads_bind(void) {
#define HOOK(name, condition) {#name, hooked_##name, (void **)&real_##name, HOOK_IF_SOLE},
    static const struct hook hooks[] = {EACH_STARTER(HOOK)};
    static struct hook chosen[COUNT_OF(hooks)];
    hooks_bind_c_librarys(hooks, COUNT_OF(hooks), chosen);
}
