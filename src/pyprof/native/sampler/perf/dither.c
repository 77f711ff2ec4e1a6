/* How a collector sleeps. Its own thread.
 *
 * When a collector leaves a CPU that others want too, the scheduler often gives that to another thread than the one
 * that was sampled, and gives it back at a tick. The next sample then comes exactly one interval after a tick, time and
 * again, and work that is in step with the clock is always caught at the same place. So while the sampled thread waits,
 * the collector wakes at random moments. Each lets the scheduler choose again, so few turns begin at a tick. */
#include <poll.h>
#include <sys/epoll.h>

#include "sampler/perf/perf.h"

#define LEAST_NAP_NS (100 * US)
#define NAPS_VARY_NS (700 * US)
#define MOST_NAPS 32
#define MOST_TURNS 6
#define CONTENDED_FOR_NS (200 * MS)
#define LATELY_NS (50 * MS)

enum outcome { IS_READY, HAD_A_TURN, STILL_WAITS };

/* Until there is a sample, or the thread has had the CPU: then this waking has taken it again. */
static enum outcome nap_while_it_waits(struct collector *collector, int poll) {
    struct epoll_event woken;
    uint64_t written = ring_written(&collector->samples);
    if (now_ns() > collector->contended_ns + CONTENDED_FOR_NS) {
        /* A thread that has its CPU to itself is sampled again before this runs out. */
        if (epoll_wait(poll, &woken, 1, collector->sampler->options.interval_ns / MS + 2)) return IS_READY;
        if (written != ring_written(&collector->samples)) return HAD_A_TURN;
    }
    for (int nap = 0; nap < MOST_NAPS; nap++) {
        struct timespec length = to_timespec(LEAST_NAP_NS + hash_mix(now_ns()) % NAPS_VARY_NS);
        if (ppoll(&(struct pollfd){poll, POLLIN, 0}, 1, &length, NULL)) return IS_READY;
        if (written != ring_written(&collector->samples)) return HAD_A_TURN;
        collector->contended_ns = now_ns();
    }
    return STILL_WAITS;
}

void collector_sleep(struct collector *collector, int poll) {
    struct epoll_event woken;
    bool is_rarely_woken = now_ns() < collector->last_snapshot_ns + LATELY_NS;
    if (!is_rarely_woken && collector->pinned && collector->left_preempted && collector->turns < MOST_TURNS) {
        enum outcome outcome = nap_while_it_waits(collector, poll);
        collector->turns = outcome == HAD_A_TURN ? collector->turns + 1 : 0;
        if (outcome != STILL_WAITS) return;
    }
    collector->turns = 0;
    epoll_wait(poll, &woken, 1, -1);
}
