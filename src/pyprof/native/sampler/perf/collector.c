/* A thread per CPU, pinned to it. A sample wakes it, and it takes the CPU from the thread that was sampled,
 * so that thread stands still while its Python frames are read. It copies, posts, and sleeps again: all of
 * its time is taken from the target. While no process needs reading it is not woken at all, and the
 * event loop empties the ring in batches. */
#include <sched.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "sampler/bpf/bpf.h"
#include "sampler/perf/perf.h"
#include "walk/cursor.h"

/* How long the event loop leaves a sample for the collector to come for. */
#define PATIENCE_NS (20 * MS)

struct sample *sample_new(const struct event_template *template, int cpu, uint64_t source, uint64_t time_ns,
                          bool in_kernel) {
    struct sample *sample = NEW(struct sample);
    sample->taken_ns = time_ns;
    sample->source = source;
    sample->slot = cpu * MAX_SOURCES + template->kind + template->index;
    sample->weight = 1;
    sample->is_extra = template->kind == SOURCE_BURST;
    sample->in_kernel = in_kernel;
    sample->has_program = takes_bpf_program(template);
    if (template->kind == SOURCE_EVENT) {
        sample->event = template->index + 1;
        sample->weight = template->attributes.sample_period;
        sample->in_kernel |= template->attributes.type == PERF_TYPE_SOFTWARE; /* a fault shows the user's registers */
    }
    return sample;
}

static struct sample *parse_sample(const struct collector *collector, const struct perf_event_header *record,
                                   const struct event_template *template) {
    const struct record_identity *identity = identity_of(record);
    uint32_t stacks = collector->sampler->options.stacks;
    struct cursor cursor = cursor_over((const uint8_t *)record, record->size, 0);
    bool in_kernel = (record->misc & PERF_RECORD_MISC_CPUMODE_MASK) == PERF_RECORD_MISC_KERNEL;
    struct sample *sample = sample_new(template, collector->cpu, identity->source, identity->time_ns, in_kernel);
    cursor_skip(&cursor, sizeof *record + sizeof *identity);
    if (template->attributes.freq) sample->weight = read_unsigned(&cursor, 8);
    for (uint64_t left = stacks & STACKS_KERNEL ? read_unsigned(&cursor, 8) : 0; left--;) {
        uint64_t address = read_unsigned(&cursor, 8);
        if (address < PERF_CONTEXT_MAX) PUSH(&sample->kernel, address);
    }
    if (!(stacks & STACKS_USER) || read_unsigned(&cursor, 8) == PERF_SAMPLE_REGS_ABI_NONE) return sample;
    sample->has_registers = true;
    arch_from_perf(&sample->registers, (const uint64_t *)cursor.at);
    cursor_skip(&cursor, 8 * __builtin_popcountll(arch_perf_registers));
    uint64_t room = read_unsigned(&cursor, 8);
    sample->sampled_size = room ? load64(cursor.at + room) : 0;
    APPEND(&sample->stack, cursor.at, sample->sampled_size);
    return sample;
}

static void read_rest(struct collector *collector, struct event *event) {
    struct sampler *sampler = collector->sampler;
    struct sample *sample = event->sample;
    struct process_info info = process_table_get(&sampler->process_table, event->pid);
    if (!info.python.serial) { /* so new that the event loop has not heard of it */
        sideband_drain(sampler);
        info = process_table_get(&sampler->process_table, event->pid);
    }
    bool cut = sample->sampled_size == collector->stack_bytes && info.stack_bytes;
    if (!sample->has_registers || (!info.python.count && !cut)) return;

    /* A read sleeps if the thread was caught holding its memory map's lock, and then the thread runs on. */
    for (int attempt = 0; attempt < 2; attempt++) {
        uint64_t written = ring_written(&collector->samples);
        sample->read_start_ns = now_ns();
        sample->stack.count = sample->sampled_size;
        if (cut) capture_stack(collector->walker, event->tid, sample, info.stack_bytes);
        (collector->pinned ? capture : capture_running)(collector->walker, &info, event->tid, sample);
        if (!collector->pinned || written == ring_written(&collector->samples)) break;
    }
    if (sampler->bpf && sample->has_program && info.python.count && sample->python_result != WALK_FAILED)
        sample->lesson = lesson_new(collector->walker, &info.python, event->tid);
    sample->reading = collector->pinned ? READ_PREEMPTED : READ_RUNNING;
    sample->by_real_time = collector->real_time;
    event->time_ns = now_ns();
}

static void translate(struct collector *collector, const struct perf_event_header *record, bool may_read) {
    const struct record_identity *identity = identity_of(record);
    struct event event = {identity->time_ns, .pid = identity->pid, .tid = identity->tid};
    const struct event_template *template;
    switch (record->type) {
    case PERF_RECORD_SAMPLE:
        if (!(template = template_of(collector->sampler->perf, identity->source))) return;
        if (collector->sampler->timers && process_table_get(&collector->sampler->process_table, event.pid).by_timer)
            return;
        event.type = EVENT_SAMPLE;
        event.sample = parse_sample(collector, record, template);
        if (may_read) read_rest(collector, &event);
        break;
    case PERF_RECORD_SWITCH:
        event.type = EVENT_SWITCH;
        event.switched.out = record->misc & PERF_RECORD_MISC_SWITCH_OUT;
        event.switched.preempted = record->misc & PERF_RECORD_MISC_SWITCH_OUT_PREEMPT;
        collector->left_preempted = event.switched.preempted;
        event.switched.cpu = collector->cpu;
        break;
    case PERF_RECORD_LOST:
        event = (struct event){event.time_ns, .type = EVENT_DROPPED,
                               .dropped = {DROP_OVERFLOW, load64((const uint64_t *)(record + 1) + 1)}};
        break;
    case PERF_RECORD_THROTTLE: collector->throttled_ns = event.time_ns; return;
    case PERF_RECORD_UNTHROTTLE:
        /* Throttling ends at the next tick, which is at most 10 ms away unless the thread slept. */
        event.type = EVENT_DROPPED;
        event.dropped.reason = DROP_THROTTLED;
        event.dropped.count =
            MIN(event.time_ns - collector->throttled_ns, 10 * MS) / collector->sampler->options.interval_ns;
        break;
    default: return;
    }
    PUSH(&collector->events, event);
}

static bool is_for_collector(struct collector *collector, const struct perf_event_header *record) {
    const struct record_identity *identity = identity_of(record);
    if (record->type != PERF_RECORD_SAMPLE || !collector->thread || now_ns() - identity->time_ns > PATIENCE_NS)
        return false;
    struct process_info info = process_table_get(&collector->sampler->process_table, identity->pid);
    return needs_reading(&info);
}

static uint64_t drain(struct collector *collector, bool may_read, bool everything) {
    uint64_t left_ns = UINT64_MAX;
    uint64_t end = collector->samples.page ? ring_written(&collector->samples) : 0;
    for (const struct perf_event_header *record; (record = ring_peek(&collector->samples));) {
        if (collector->samples.page->data_tail >= end || (!everything && is_for_collector(collector, record))) {
            left_ns = identity_of(record)->time_ns;
            break;
        }
        translate(collector, record, may_read);
        ring_consume(&collector->samples, record);
    }
    if (collector->events.count)
        inbox_post(&collector->sampler->inbox, collector->events.items, collector->events.count);
    collector->events.count = 0;
    return left_ns;
}

/* It does not wait for the lock: the collector would have to wake it, at the target's expense. */
uint64_t collector_sweep(struct collector *collector, uint64_t horizon_ns, bool everything) {
    if (pthread_mutex_trylock(&collector->lock)) return collector->swept_ns;
    uint64_t left_ns = drain(collector, false, everything);
    pthread_mutex_unlock(&collector->lock);
    return collector->swept_ns = MIN(left_ns, horizon_ns);
}

/* With --nonblocking it keeps off the CPU that it reads for. */
static bool pin(int cpu, bool nonblocking) {
    cpu_set_t *set = must(CPU_ALLOC(cpu + 4096));
    size_t size = CPU_ALLOC_SIZE(cpu + 4096);
    memset(set, nonblocking ? 0xff : 0, size);
    if (nonblocking) CPU_CLR_S(cpu, size, set);
    else CPU_SET_S(cpu, size, set);
    bool done = !sched_setaffinity(0, size, set);
    CPU_FREE(set);
    return done && !nonblocking;
}

void *collector_run(void *context) {
    struct collector *collector = context;
    struct sampler *sampler = collector->sampler;
    collector->walker = walker_new(sampler, sampler->perf->collectors.count);
    collector->pinned = pin(collector->cpu, sampler->options.nonblocking);
    collector->real_time = thread_hurry(collector->pinned);

    struct epoll_event woken = {.events = EPOLLIN};
    int poll = epoll_create1(EPOLL_CLOEXEC);
    epoll_ctl(poll, EPOLL_CTL_ADD, collector->samples.file, &woken);
    epoll_ctl(poll, EPOLL_CTL_ADD, sampler->perf->stop_signal, &woken);
    while (poll >= 0 && process_table_await_readers(&sampler->process_table)) {
        collector_sleep(collector, poll);
        pthread_mutex_lock(&collector->lock);
        drain(collector, true, true);
        pthread_mutex_unlock(&collector->lock);
    }
    close(poll);
    return NULL;
}
