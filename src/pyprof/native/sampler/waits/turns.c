/* Finds long turns by polling one word. The event loop's thread; it only reads the target, and stops nothing.
 *
 * Stacks cannot tell one long callback from many short ones at the same line. CPython's context_ver can: it goes up
 * whenever a thread enters or leaves a contextvars context, as asyncio and uvloop do around every callback, and
 * greenlet raises it at every switch. So a turn lasts for as long as that counter stands still.
 *
 * A look is posted as an event, so that it is taken in order with the thread's context switches. The counter cannot
 * change while the thread is off the CPU, which makes the ends of a turn exact wherever they touch a sleep.
 *
 * On a busy machine this thread can itself lack a CPU. Where the looks were so far apart that a turn may have been
 * missed or mistimed, the whole stretch is written too, as a turn that was never seen. */
#include <sys/syscall.h>

#include "sampler/event_loop.h"

#define FIRST_COUNTER 1 /* of a thread that has never changed its context */
/* So that no turn of 20 ms is lost to the error of measuring it. */
#define SHORTEST_TURN_NS (17500 * US)
/* Of that, so much must have been seen. The rest may be estimated. */
#define SHORTEST_SEEN_NS (8 * MS)
#define LONGEST_ESTIMATE_NS (5 * MS)
/* A turn is in doubt if it may have had this much of its own, and its two ends together are this uncertain. */
#define DOUBTFUL_TURN_NS (22500 * US)
#define DOUBTFUL_ENDS_NS (8 * MS)
/* Past this, a look at every interval is precise enough. */
#define LOOK_CLOSELY_UNTIL_NS (60 * MS)
#define LOOK_AT_SLEEPER_UNTIL_NS (200 * MS)

/* Of context_ver in PyThreadState, from Include/cpython/pystate.h; 0 where there is none. */
static uint32_t counter_offset(const struct python_layout *layout) {
    static const uint16_t by_minor[] = {[7] = 264, [8] = 248, [9] = 248, [10] = 248, [11] = 232, [12] = 216};
    return layout->minor < COUNT_OF(by_minor) ? by_minor[layout->minor] : layout->thread_native_id + 56;
}

struct event turns_begin_look(struct event_loop *loop, struct thread *thread) {
    struct turn_state *turn = &thread->turn;
    if (turn->python_state != thread->python_state) {
        struct process_info info = process_table_get(&loop->sampler->process_table, thread->process->pid);
        uint32_t offset = info.python.count ? counter_offset(info.python.runtimes[0].layout) : 0;
        turn->python_state = thread->python_state;
        turn->counter_address = offset ? thread->python_state + offset : 0;
    }
    if (!turn->counter_address) return (struct event){0};
    uint64_t counter = remote_word(thread->tid, turn->counter_address);
    return (struct event){now_ns(), .type = EVENT_LOOK, .pid = thread->process->pid, .tid = thread->tid,
                          .look = {.counter = counter}};
}

/* Where an idle loop sleeps. */
static bool is_epoll(long call) {
#ifdef SYS_epoll_wait
    if (call == SYS_epoll_wait) return true;
#endif
    return call == SYS_epoll_pwait;
}

bool turns_end_look(struct event_loop *loop, struct thread *thread, struct event event) {
    struct turn_state *turn = &thread->turn;
    const struct wait_state *watch = &thread->watch;
    if (event.look.counter <= FIRST_COUNTER) return false;
    /* This thread lost its CPU meanwhile, so the counter and the clocks may be of different turns. */
    if (now_ns() > event.time_ns + LONGEST_ESTIMATE_NS) return true;
    event.look = (struct look){event.look.counter, watch->schedule.ran_ns, watch->schedule.delayed_ns,
                               loop->waits_looked_ns, watch->wait.id};
    inbox_post_one(&loop->sampler->inbox, event);
    loop->stirred_ns = event.time_ns;

    if (turn->read_counter != event.look.counter) turn->read_since_ns = event.time_ns;
    turn->read_counter = event.look.counter;
    uint64_t age_ns = event.time_ns - turn->read_since_ns;
    /* With perf events, the end of a sleep is in the records of switches. */
    if (event.look.asleep && (loop->sampler->perf || is_epoll(watch->call_number))) return false;
    if (age_ns >= SHORTEST_SEEN_NS && age_ns < LOOK_CLOSELY_UNTIL_NS) loop->looks_closely = true;
    return age_ns < LOOK_AT_SLEEPER_UNTIL_NS;
}

static void end_turn(struct event_loop *loop, struct thread *thread, uint64_t sure_until_ns, uint64_t end_ns,
                     uint64_t delayed_ns) {
    const struct turn_state *turn = &thread->turn;
    struct output *output = &loop->sampler->output;
    if (!turn->last.counter || end_ns < turn->start_ns + SHORTEST_TURN_NS ||
        sure_until_ns < turn->sure_from_ns + SHORTEST_SEEN_NS)
        return;
    uint64_t start_ns = MAX(turn->start_ns, output->origin_ns);
    uint64_t runnable_ns = delayed_ns - MIN(turn->delayed_before_ns, delayed_ns);
    output_event(output, (struct sampler_event){OUTPUT_TURN, thread->process->pid, start_ns,
                                                .turn = {tree_thread_serial(loop, thread), end_ns - start_ns,
                                                         turn->first_seen_ns - start_ns, runnable_ns}});
}

static bool is_off_cpu(const struct event_loop *loop, const struct thread *thread, const struct look *look) {
    bool has_records = loop->sampler->perf && (thread->in_ns || thread->out_ns);
    return has_records ? thread->out_ns > thread->in_ns : look->asleep;
}

/* When the counter can have changed, between the last look and this one. */
static struct range time_of_change(const struct event_loop *loop, const struct thread *thread,
                                   const struct event *event) {
    const struct turn_state *turn = &thread->turn;
    const struct look *look = &event->look;
    struct range change = {turn->last_ns, event->time_ns};
    if (loop->sampler->perf) {
        if (is_off_cpu(loop, thread, look) && thread->out_ns > turn->last_ns) change.end = thread->out_ns;
        if (turn->was_off_cpu && turn->woke_ns) change.start = MIN(turn->woke_ns, change.end);
    } else if (turn->last.asleep) {
        /* With no records of switches, the thread's clocks tell about when it woke. */
        uint64_t awake_ns = look->ran_ns - MIN(turn->last.ran_ns, look->ran_ns);
        uint64_t unseen_ns = MIN(loop->sampler->options.interval_ns, LONGEST_ESTIMATE_NS);
        change.start = MAX(change.start, change.end - MIN(awake_ns + unseen_ns, change.end));
        change.end = MAX(change.start, change.end - MIN(awake_ns, change.end));
    }
    return change;
}

/* `possible` bounds the end of the turn, and so the start of the next. */
static void note_doubt(struct event_loop *loop, struct thread *thread, struct range possible, uint64_t delayed_ns) {
    struct turn_state *turn = &thread->turn;
    struct output *output = &loop->sampler->output;
    uint64_t start_ns = MAX(turn->earliest_ns, output->origin_ns), doubt_ns = possible.end - possible.start;
    uint64_t runnable_ns = delayed_ns - MIN(turn->delayed_at_earliest_ns, delayed_ns);
    if (turn->last.counter && turn->doubt_ns + doubt_ns > DOUBTFUL_ENDS_NS &&
        possible.end >= start_ns + runnable_ns + DOUBTFUL_TURN_NS) {
        uint64_t length_ns = possible.end - start_ns;
        output_event(output, (struct sampler_event){
                                 OUTPUT_TURN, thread->process->pid, start_ns,
                                 .turn = {tree_thread_serial(loop, thread), length_ns, length_ns, runnable_ns}});
    }
    turn->earliest_ns = possible.start;
    /* All the time that the thread has since been off the CPU may be a delay that its clock showed only later. */
    uint64_t off_cpu_ns = turn->was_off_cpu ? turn->earliest_ns - MIN(turn->on_cpu_ns, turn->earliest_ns) : 0;
    turn->delayed_at_earliest_ns =
        turn->last.counter ? MIN(turn->last.delayed_ns + off_cpu_ns, delayed_ns) : delayed_ns;
    turn->doubt_ns = doubt_ns;
}

static void change_turn(struct event_loop *loop, struct thread *thread, const struct event *event) {
    struct turn_state *turn = &thread->turn;
    const struct look *look = &event->look;
    struct range change = {event->time_ns, event->time_ns};
    if (turn->last.counter) change = time_of_change(loop, thread, event);

    /* A loop that wakes starts a callback at once, and one that ends its last goes to sleep at once. */
    uint64_t likely_ns = change.start + (change.end - change.start) / 2;
    if (loop->sampler->perf && turn->last.asleep != look->asleep) likely_ns = look->asleep ? change.end : change.start;
    uint64_t end_ns = MIN(likely_ns, change.start + LONGEST_ESTIMATE_NS), delayed_ns = look->delayed_ns;
    /* A wait for a CPU that came after the turn is no part of it. */
    if (loop->sampler->perf) delayed_ns = MIN(delayed_ns, turn->last.delayed_ns + end_ns - turn->on_cpu_ns);
    end_turn(loop, thread, loop->sampler->perf ? change.start : turn->last_ns, end_ns, delayed_ns);
    struct range possible = change;
    if (!loop->sampler->perf && turn->last.counter)
        possible = (struct range){MAX(turn->last_ns, MIN(look->last_round_ns, change.start)), event->time_ns};
    note_doubt(loop, thread, possible, look->delayed_ns);
    turn->start_ns = MAX(likely_ns, change.end - LONGEST_ESTIMATE_NS);
    turn->sure_from_ns = change.end;
    turn->first_seen_ns = event->time_ns;
    turn->delayed_before_ns = look->delayed_ns;
}

void turns_take(struct event_loop *loop, const struct event *event) {
    struct thread *thread = table_find(&loop->threads, event->tid, 0);
    if (!thread) return;
    struct turn_state *turn = &thread->turn;
    if (event->type == EVENT_SWITCH) {
        if (!event->switched.out && !turn->woke_ns) turn->woke_ns = event->time_ns;
        return;
    }
    if (event->look.counter != turn->last.counter) change_turn(loop, thread, event);
    turn->last = event->look;
    turn->last_ns = event->time_ns;
    turn->woke_ns = 0;
    turn->was_off_cpu = is_off_cpu(loop, thread, &event->look);
    turn->on_cpu_ns = turn->was_off_cpu ? thread->out_ns : event->time_ns;
}

void turns_leave(struct event_loop *loop, struct thread *thread, uint64_t time_ns) {
    struct turn_state *turn = &thread->turn;
    uint64_t end_ns = turn->last_ns;
    if (turn->last.asleep) end_ns = turn->woke_ns ? turn->woke_ns : MAX(time_ns, end_ns);
    /* The kernel adds a wait for a CPU to the thread's clock only when it is over. */
    else if (turn->was_off_cpu) end_ns = MIN(end_ns, thread->out_ns);
    end_turn(loop, thread, end_ns, end_ns, MAX(turn->last.delayed_ns, thread->watch.schedule.delayed_ns));
    *turn = (struct turn_state){0};
}
