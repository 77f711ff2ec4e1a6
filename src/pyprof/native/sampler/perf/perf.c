/* Opens, starts and closes the perf trigger. Called from Python's thread, but for `idle`, `flush`, and the
 * `watch` of a latecomer, which are the event loop's. */
#include "sampler/perf/perf.h"

#include <errno.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "sampler/bpf/bpf.h"

#define SHORTEST_NAP_NS (100 * US)
/* A record is stamped a little before it can be read. */
#define WRITING_NS (200 * US)

static const struct trigger perf_trigger;

int perf_new(struct sampler *sampler, bool kernel_time, size_t ring_bytes) {
    struct perf *perf = sampler->perf = NEW(struct perf);
    sampler->trigger = &perf_trigger;
    perf->kernel_time = kernel_time;
    perf->ring_bytes_left = ring_bytes;
    perf->events_lock = (pthread_mutex_t)PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP;
    perf->sideband_poll = epoll_create1(EPOLL_CLOEXEC);
    perf->stop_signal = eventfd(0, EFD_CLOEXEC);
    return perf->sideband_poll < 0 || perf->stop_signal < 0 ? errno : 0;
}

static void ask_for_stacks(const struct collector *collector, struct perf_event_attr *attributes) {
    const struct sampler *sampler = collector->sampler;
    attributes->wakeup_events = 1;
    if (sampler->options.stacks & STACKS_KERNEL) {
        attributes->sample_type |= PERF_SAMPLE_CALLCHAIN;
        attributes->exclude_callchain_user = 1;
    }
    if (sampler->options.stacks & STACKS_USER) {
        attributes->sample_type |= PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
        attributes->sample_regs_user = arch_perf_registers;
        attributes->sample_stack_user = collector->stack_bytes;
    }
}

int open_event(struct sampler *sampler, const struct event_template *template, pid_t tid, struct collector *collector,
               bool at_exec, struct opened *opened) {
    struct perf *perf = sampler->perf;
    struct ring *ring = ring_for(collector, template);
    struct perf_event_attr attributes = template->attributes;
    bool waits = !at_exec && template->kind > SOURCE_TOTAL && !perf->started;
    attributes.sample_type |= RECORD_IDENTITY;
    attributes.inherit = attributes.sample_id_all = 1;
    attributes.disabled |= at_exec || waits;
    attributes.enable_on_exec = at_exec;
    if (template->kind >= SOURCE_TIMER) ask_for_stacks(collector, &attributes);
    int event = perf_open(&attributes, tid, collector->cpu);
    if (event < 0) return errno;
    *opened = (struct opened){event, perf->started, 0, template, collector};
    ioctl(event, PERF_EVENT_IOC_ID, &opened->id);
    size_t event_number = template->kind == SOURCE_EVENT ? template->index + 1 : 0;
    if (sampler->bpf && takes_bpf_program(template))
        bpf_attach(sampler->bpf, event, opened->id, event_number, tid, collector->cpu);
    pthread_mutex_lock(&perf->events_lock);
    table_put(&perf->sources, opened->id, 0, template - perf->templates.items + 1);
    pthread_mutex_unlock(&perf->events_lock);
    int error = ring->page && ioctl(event, PERF_EVENT_IOC_SET_OUTPUT, ring->file) ? errno : 0;
    if (error) close_event(perf, *opened);
    else if (waits) PUSH(&perf->waiting_events, event);
    return error;
}

void close_event(struct perf *perf, struct opened event) {
    close(event.file);
    pthread_mutex_lock(&perf->events_lock);
    table_remove(&perf->sources, event.id, 0);
    pthread_mutex_unlock(&perf->events_lock);
}

static int open_on_cpu(struct sampler *sampler, pid_t tid, struct collector *collector, bool at_exec) {
    struct perf *perf = sampler->perf;
    for (size_t i = 0; i < perf->templates.count; i++) {
        const struct event_template *template = &perf->templates.items[i];
        if (template->kind == SOURCE_BURST || (template->kind == SOURCE_TRIPWIRE && !collector->is_spare)) continue;
        struct opened opened;
        int error = open_event(sampler, template, tid, collector, at_exec, &opened);
        if (error == ENOENT && template->kind == SOURCE_EVENT) continue; /* it is of another type of core */
        if (error) return error;
        pthread_mutex_lock(&perf->events_lock);
        PUSH(&perf->events, opened);
        pthread_mutex_unlock(&perf->events_lock);
    }
    return 0;
}

/* Without -timeprofiler, the timer is there for its records of context switches, and to catch a thread that
 * works in a slow system call. */
static void add_own_templates(struct sampler *sampler) {
    struct perf *perf = sampler->perf;
    struct perf_event_attr clock = {
        .type = PERF_TYPE_SOFTWARE, .config = PERF_COUNT_SW_TASK_CLOCK, .exclude_kernel = !perf->kernel_time};
    struct event_template sideband = {clock, SOURCE_SIDEBAND, 0}, total = {clock, SOURCE_TOTAL, 0},
                          timer = {clock, SOURCE_TIMER, 0};
    /* With inherit_stat, each thread that exits leaves a record of the CPU time that it used. */
    total.attributes.inherit_stat = 1;
    sideband.attributes.config = PERF_COUNT_SW_DUMMY;
    struct event_template tripwire = {sideband.attributes, SOURCE_TRIPWIRE, 0}, burst = {clock, SOURCE_BURST, 0};
    tripwire.attributes.context_switch = 1;
    burst.attributes.sample_period = BURST_PERIOD_NS;
    burst.attributes.disabled = 1;
    sideband.attributes.task = sideband.attributes.comm = sideband.attributes.comm_exec = 1;
    sideband.attributes.mmap = sideband.attributes.mmap2 = 1;
    timer.attributes.context_switch = 1;
    if (sampler->options.cpu_time) {
        timer.attributes.sample_period = sampler->options.interval_ns;
    } else if (sampler->tracing == TRACING_BY_PERF) {
        timer.attributes.sample_period = MAX(sampler->options.interval_ns, 5 * SLOW_CALL_NS);
        timer.attributes.exclude_user = 1;
    }
    PUSH(&perf->templates, sideband);
    PUSH(&perf->templates, tripwire);
    PUSH(&perf->templates, total);
    if (sampler->options.stacks) PUSH(&perf->templates, timer);
    if (!sampler->options.stacks || !sampler->options.cpu_time || sampler->options.interval_ns < 2 * BURST_PERIOD_NS)
        return;
    PUSH(&perf->templates, burst);
    perf->bursts.template = &perf->templates.items[perf->templates.count - 1];
}

int perf_prepare(struct sampler *sampler, pid_t pid) {
    add_own_templates(sampler);
    return cpus_open(sampler, pid);
}

static int watch(struct sampler *sampler, pid_t pid, pid_t tid, bool at_exec) {
    struct perf *perf = sampler->perf;
    cpus_follow(sampler, pid, tid);
    perf->watched_threads++;
    int error = 0;
    for (size_t i = 0; !error && i < perf->collectors.count; i++)
        error = open_on_cpu(sampler, tid, perf->collectors.items[i], at_exec);
    return error ? error : counters_open(sampler, pid, tid, !perf->started, at_exec);
}

static int start(struct sampler *sampler) {
    struct perf *perf = sampler->perf;
    int error = 0;
    pthread_mutex_lock(&perf->cpus_lock);
    for (size_t i = 0; !error && i < perf->collectors.count; i++) error = collector_start(perf->collectors.items[i]);
    for (size_t i = 0; i < perf->waiting_events.count; i++)
        ioctl(perf->waiting_events.items[i], PERF_EVENT_IOC_ENABLE, 0);
    perf->started = true;
    pthread_mutex_unlock(&perf->cpus_lock);
    return error;
}

/* The time in which the timer can fill a quarter of the smallest ring. */
static uint64_t longest_nap_ns(const struct sampler *sampler) {
    const struct perf *perf = sampler->perf;
    uint64_t nap_ns = SECOND, period_ns = perf->bursts.is_running ? BURST_PERIOD_NS : sampler->options.interval_ns;
    for (size_t i = 0; i < perf->collectors.count; i++) {
        const struct collector *collector = perf->collectors.items[i];
        if (collector->samples.page) nap_ns = MIN(nap_ns, period_ns * collector->samples.size / collector->stack_bytes / 4);
    }
    return MAX(nap_ns, SHORTEST_NAP_NS);
}

static bool is_filling(const struct ring *ring) { return ring->page && ring_unread(ring) >= ring->size / 8; }

static bool has_filling_ring(const struct perf *perf) {
    for (size_t i = 0; i < perf->collectors.count; i++)
        if (is_filling(&perf->collectors.items[i]->samples) || is_filling(&perf->collectors.items[i]->trace)) return true;
    return false;
}

/* A ring of samples cannot be waited on here: it wakes its reader at each one, at the target's expense. */
static void idle(struct sampler *sampler, uint64_t until_ns) {
    struct perf *perf = sampler->perf;
    struct pollfd sideband = {perf->sideband_poll, POLLIN, 0};
    for (uint64_t now; (now = now_ns()) < until_ns;) {
        if (atomic_exchange(&perf->has_visitors, false)) cpus_follow(sampler, 0, 0);
        uint64_t burst_ns = bursts_tick(sampler, now);
        struct timespec left = to_timespec(MIN(MIN(until_ns, burst_ns) - now, longest_nap_ns(sampler)));
        if (ppoll(&sideband, 1, &left, NULL) > 0) sideband_drain(sampler);
        if (has_filling_ring(perf)) return;
    }
}

static uint64_t flush(struct sampler *sampler) {
    struct perf *perf = sampler->perf;
    uint64_t horizon_ns = now_ns() - (sampler->stopping ? 0 : WRITING_NS);
    sideband_drain(sampler);
    if (atomic_exchange(&perf->has_visitors, false)) cpus_follow(sampler, 0, 0);
    if (sampler->stopping) bursts_end(sampler);
    else bursts_tick(sampler, now_ns());
    if (sampler->bpf) snapshots_post(sampler);
    for (size_t i = 0; i < perf->collectors.count; i++) {
        uint64_t left_ns = collector_sweep(perf->collectors.items[i], horizon_ns, sampler->stopping);
        horizon_ns = trace_sweep(perf->collectors.items[i], MIN(horizon_ns, left_ns));
        /* The kernel tells of a loss only with the next record, which may never come. */
        if (atomic_exchange(&perf->collectors.items[i]->samples.was_full, false))
            inbox_post_one(&sampler->inbox, (struct event){now_ns(), .type = EVENT_DROPPED, .dropped = {DROP_OVERFLOW, 0}});
    }
    return horizon_ns;
}

static void stop(struct sampler *sampler) {
    struct perf *perf = sampler->perf;
    pthread_mutex_lock(&perf->cpus_lock);
    perf->has_stopped = true;
    pthread_mutex_unlock(&perf->cpus_lock);
    pthread_mutex_lock(&perf->events_lock);
    for (size_t i = 0; i < perf->events.count; i++) ioctl(perf->events.items[i].file, PERF_EVENT_IOC_DISABLE, 0);
    pthread_mutex_unlock(&perf->events_lock);
    sideband_check_totals(sampler);
    process_table_close(&sampler->process_table);
    eventfd_write(perf->stop_signal, 1);
    for (size_t i = 0; i < perf->collectors.count; i++)
        if (perf->collectors.items[i]->thread) pthread_join(perf->collectors.items[i]->thread, NULL);
}

static void release(struct sampler *sampler) {
    struct perf *perf = sampler->perf;
    bursts_end(sampler);
    for (size_t i = 0; i < perf->events.count; i++) close(perf->events.items[i].file);
    for (size_t i = 0; i < perf->collectors.count; i++) {
        struct collector *collector = perf->collectors.items[i];
        collector_close_rings(collector);
        walker_free(collector->walker);
        free(collector->events.items);
        free(collector);
    }
    close(perf->sideband_poll);
    close(perf->stop_signal);
    free(perf->collectors.items);
    counters_free(&perf->counters);
    table_clear(&perf->sources, NULL);
    table_clear(&perf->unwatched, NULL);
    free(perf->templates.items);
    free(perf->events.items);
    free(perf->bursts.events.items);
    free(perf->bursts.uninherited.items);
    free(perf->waiting_events.items);
    free(perf->sideband_order.items);
    free(perf->sideband_records.items);
    free(perf);
}

static const struct trigger perf_trigger = {watch, start, idle, flush, stop, release};
