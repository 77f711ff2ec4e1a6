/* Lets the recorder scan a process before this one ends it with SIGTERM, as Pool.terminate ends its workers.
 * Any thread, also in a signal handler and in the child of a vfork. It takes no lock and allocates nothing.
 *
 * No signal's action or mask changes. The sender only waits, outside the agent, and then makes its call as it was
 * given. It waits for a bounded time, and after one wait in vain it never waits again in that recording. */
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/core.h"
#include "agent/heap/heap.h"

#define PATIENCE_NS (5 * SECOND)
#define POLL_NS MS

static int (*real_kill)(pid_t, int), (*real_raise)(int);
static _Atomic uint32_t unanswered_in; /* a recording */

/* Returns whether to go on waiting. `request` is 0 until this thread has had its turn to ask. */
static bool ask(pid_t pid, uint32_t recording, uint64_t *request) {
    agent_check();
    if (agent.recording != recording || !site_totals) return false;
    struct sigterm_notice *notice = &site_totals->sigterm;
    uint64_t answered = __atomic_load_n(&notice->answered, __ATOMIC_ACQUIRE), next = ((answered >> 32) + 1) << 32 | pid;
    if (*request) return answered < *request;
    if (__atomic_compare_exchange_n(&notice->asked, &answered, next, false, __ATOMIC_RELEASE, __ATOMIC_RELAXED))
        *request = next;
    return true;
}

/* With a pid of 0 it is this process. */
static SLOW void await_scan(pid_t pid) {
    KEEP_ERRNO;
    uint32_t recording = agent.recording;
    if (!heap_is_on() || !heap.scans_before_sigterm || unanswered_in == recording || !agent_enter_to_finish()) return;
    uint64_t request = 0, deadline_ns = now_ns() + PATIENCE_NS;
    pid = pid ?: getpid();
    do {
        bool must_wait = ask(pid, recording, &request);
        if (must_wait && now_ns() > deadline_ns) unanswered_in = recording;
        agent_leave();
        if (!must_wait || unanswered_in == recording) return;
        syscall(SYS_nanosleep, &(struct timespec){0, POLL_NS}, NULL);
    } while (agent_enter());
}

PASSES_ON static int on_kill(pid_t pid, int number) {
    if (number == SIGTERM && pid > 0) await_scan(pid);
    return real_kill(pid, number);
}

/* A server that has shut down in its handler often ends this way, so that its parent sees the signal. */
PASSES_ON static int on_raise(int number) {
    if (number == SIGTERM) await_scan(0);
    return real_raise(number);
}

void heap_hook_sigterm(void) {
    static const struct hook hooks[] = {
        {"kill", on_kill, (void **)&real_kill, 0},
        {"raise", on_raise, (void **)&real_raise, 0},
    };
    hooks_bind(hooks, COUNT_OF(hooks));
}
