/* -allthreadstates: the long turns of each thread. A turn is one callback of an event loop, one run of a greenlet, or
 * the time between two of those. All of it belongs to the event loop's thread. */
#pragma once

#include "base/proc.h"
#include "sampler/event.h"

/* While a turn may still end near the least length that is kept, the event loop looks this often. */
#define CLOSE_LOOK_NS (1 * MS)

struct turn_state {
    /* As of the newest look. */
    uint64_t python_state, counter_address;
    uint64_t read_counter, read_since_ns;

    /* As of the last event that was taken, which is a little earlier. */
    struct look last;
    uint64_t last_ns, woke_ns; /* that look's time, and the first switch onto a CPU after it */
    bool was_off_cpu;
    uint64_t on_cpu_ns; /* the last moment, up to that look, at which it had a CPU */
    uint64_t start_ns, first_seen_ns, sure_from_ns, delayed_before_ns;
    /* The earliest that the turn can have begun, by how much that is in doubt, and the thread's delay until then. */
    uint64_t earliest_ns, doubt_ns, delayed_at_earliest_ns;
};

struct event_loop;
struct thread;

/* These two go around a reading of the thread's schedule. The second says whether the next round must look again. */
struct event turns_begin_look(struct event_loop *loop, struct thread *thread);
bool turns_end_look(struct event_loop *loop, struct thread *thread, struct event look);
/* For EVENT_LOOK and EVENT_SWITCH. */
void turns_take(struct event_loop *loop, const struct event *event);
void turns_leave(struct event_loop *loop, struct thread *thread, uint64_t time_ns);
