/* Counts the runs of the handlers that the relay does not serve, so that waits.c can tell whether one has ended a wait.
 * Any thread, also in a signal handler and in the child of a fork or a vfork. timer.h has the rules.
 *
 * A stand-in counts, and then jumps to its handler, which finds the stack and the flags as they would have been. It
 * serves that one function for good, so a library that no hook has reached may save it, call it or put it back. */
#include "agent/timer/timer.h"

typedef void full_handler(int, siginfo_t *, void *);

#define EIGHT(form, n) form(n##0) form(n##1) form(n##2) form(n##3) form(n##4) form(n##5) form(n##6) form(n##7)
#define EACH_IN_OCTAL(form) \
    EIGHT(form, 00)         \
    EIGHT(form, 01) EIGHT(form, 02) EIGHT(form, 03) EIGHT(form, 04) EIGHT(form, 05) EIGHT(form, 06) EIGHT(form, 07)

static _Atomic sighandler_t served[64];

#define STAND_IN(at)                                                                   \
    PASSES_ON static void stand_in_##at(int number, siginfo_t *about, void *context) { \
        if (timer_is_on() && timed_thread) timed_thread->handled++;                    \
        ((full_handler *)(void *)served[at])(number, about, context);                  \
    }
EACH_IN_OCTAL(STAND_IN)

#define NAMED(at) stand_in_##at,
static full_handler *const stand_ins[COUNT_OF(served)] = {EACH_IN_OCTAL(NAMED)};

sighandler_t counting_hide(sighandler_t handler) {
    for (size_t at = 0; at < COUNT_OF(served) && served[at]; at++)
        if ((void *)handler == (void *)stand_ins[at]) return served[at];
    return handler;
}

sighandler_t counting_stand_in(sighandler_t handler) {
    handler = counting_hide(handler);
    for (size_t at = 0; at < COUNT_OF(served); at++) {
        sighandler_t found = NULL;
        if (atomic_compare_exchange_strong(&served[at], &found, handler) || found == handler)
            return (void *)stand_ins[at];
    }
    return NULL;
}
