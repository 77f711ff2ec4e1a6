/* Opens, starts and closes the perf trigger. Called from Python's thread, but for `idle` and `flush`. */
#include "sampler/perf.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define MAX_STACK_BYTES (32u << 10)
#define MIN_RING_BYTES (128u << 10)
#define ALL_RINGS_BYTES (32u << 20)
#define RING_HOLDS_NS (60 * MS)
/* A record is stamped a little before it can be read. */
#define WRITING_NS (200 * US)

static const struct trigger perf_trigger;

static void add_online_cpus(struct sampler *sampler) {
    FILE *list = fopen("/sys/devices/system/cpu/online", "re");
    int first = 0, last = (int)sysconf(_SC_NPROCESSORS_ONLN) - 1;
    for (bool more = true; more;) {
        if (list && fscanf(list, "%d", &first) == 1 && fscanf(list, "-%d", &last) != 1) last = first;
        for (int cpu = first; cpu <= last; cpu++) {
            struct collector *collector = NEW(struct collector);
            *collector = (struct collector){sampler, cpu, .lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP};
            PUSH(&sampler->perf->collectors, collector);
        }
        more = list && fgetc(list) == ',';
    }
    if (list) fclose(list);
}

static int open_rings(struct sampler *sampler, size_t size) {
    struct perf *perf = sampler->perf;
    int error = 0;
    for (size_t i = 0; !error && i < perf->collectors.count; i++) {
        struct collector *collector = perf->collectors.items[i];
        error = ring_open(&collector->news, collector->cpu, MIN(size / 2, 256u << 10), true);
        if (!error && sampler->options.stacks) error = ring_open(&collector->samples, collector->cpu, size, false);
    }
    for (size_t i = 0; i < perf->collectors.count; i++) {
        struct collector *collector = perf->collectors.items[i];
        if (error) ring_close(&collector->news), ring_close(&collector->samples);
        else epoll_ctl(perf->news_poll, EPOLL_CTL_ADD, collector->news.file, &(struct epoll_event){.events = EPOLLIN});
    }
    perf->stack_bytes = MIN(size / 16, MAX_STACK_BYTES);
    return error;
}

int perf_new(struct sampler *sampler, bool kernel_time) {
    struct perf *perf = sampler->perf = NEW(struct perf);
    sampler->trigger = &perf_trigger;
    perf->kernel_time = kernel_time;
    perf->news_poll = epoll_create1(EPOLL_CLOEXEC);
    perf->stop_signal = eventfd(0, EFD_CLOEXEC);
    if (perf->news_poll < 0 || perf->stop_signal < 0) return errno;
    add_online_cpus(sampler);

    size_t size = 4 * MIN_RING_BYTES, wanted = RING_HOLDS_NS / sampler->options.interval_ns * MAX_STACK_BYTES;
    while (size < wanted && 2 * size * perf->collectors.count <= ALL_RINGS_BYTES) size *= 2;
    int error;
    while ((error = open_rings(sampler, size)) == ENOMEM && size > MIN_RING_BYTES) size /= 2;
    return error;
}

static int open_event(struct perf *perf, struct perf_event_attr attributes, pid_t tid, int cpu, const struct ring *ring) {
    attributes.type = PERF_TYPE_SOFTWARE;
    attributes.config = PERF_COUNT_SW_TASK_CLOCK;
    attributes.sample_type |= RECORD_IDENTITY;
    attributes.inherit = attributes.sample_id_all = attributes.exclude_hv = 1;
    attributes.exclude_kernel = !perf->kernel_time;
    int event = perf_open(&attributes, tid, cpu);
    if (event < 0) return errno;
    PUSH(&perf->events, event);
    if (attributes.disabled && !attributes.enable_on_exec) PUSH(&perf->waiting_events, event);
    return ioctl(event, PERF_EVENT_IOC_SET_OUTPUT, ring->file) ? errno : 0;
}

static int watch(struct sampler *sampler, pid_t pid, pid_t tid, bool at_exec) {
    (void)pid;
    struct perf *perf = sampler->perf;
    /* With inherit_stat, each thread that exits leaves a record of the CPU time that it used. */
    struct perf_event_attr news = {.disabled = at_exec, .enable_on_exec = at_exec, .inherit_stat = 1,
                                   .task = 1, .comm = 1, .comm_exec = 1, .mmap = 1, .mmap2 = 1};
    struct perf_event_attr samples = {.disabled = 1, .enable_on_exec = at_exec, .context_switch = 1,
                                      .sample_period = sampler->options.interval_ns, .wakeup_events = 1};
    if (sampler->options.stacks & STACKS_KERNEL) {
        samples.sample_type |= PERF_SAMPLE_CALLCHAIN;
        samples.exclude_callchain_user = 1;
    }
    if (sampler->options.stacks & STACKS_USER) {
        samples.sample_type |= PERF_SAMPLE_REGS_USER | PERF_SAMPLE_STACK_USER;
        samples.sample_regs_user = arch_perf_registers;
        samples.sample_stack_user = perf->stack_bytes;
    }
    int error = 0;
    for (size_t i = 0; !error && i < perf->collectors.count; i++) {
        struct collector *collector = perf->collectors.items[i];
        error = open_event(perf, news, tid, collector->cpu, &collector->news);
        if (!error && sampler->options.stacks) error = open_event(perf, samples, tid, collector->cpu, &collector->samples);
    }
    return error;
}

static int start(struct sampler *sampler) {
    struct perf *perf = sampler->perf;
    int error = 0;
    for (size_t i = 0; !error && sampler->options.stacks & STACKS_USER && i < perf->collectors.count; i++)
        error = thread_start(&perf->collectors.items[i]->thread, "collector", collector_run, perf->collectors.items[i]);
    for (size_t i = 0; i < perf->waiting_events.count; i++) ioctl(perf->waiting_events.items[i], PERF_EVENT_IOC_ENABLE, 0);
    return error;
}

static void idle(struct sampler *sampler, uint64_t until_ns) {
    struct pollfd news = {sampler->perf->news_poll, POLLIN, 0};
    for (uint64_t now; (now = now_ns()) < until_ns;) {
        struct timespec left = to_timespec(until_ns - now);
        if (ppoll(&news, 1, &left, NULL) > 0) news_drain(sampler);
    }
}

static uint64_t flush(struct sampler *sampler) {
    struct perf *perf = sampler->perf;
    uint64_t horizon_ns = now_ns() - WRITING_NS;
    news_drain(sampler);
    for (size_t i = 0; i < perf->collectors.count; i++) {
        uint64_t left_ns = collector_sweep(perf->collectors.items[i], horizon_ns, sampler->stopping);
        horizon_ns = MIN(horizon_ns, left_ns);
    }
    return horizon_ns;
}

static void stop(struct sampler *sampler) {
    struct perf *perf = sampler->perf;
    for (size_t i = 0; i < perf->events.count; i++) ioctl(perf->events.items[i], PERF_EVENT_IOC_DISABLE, 0);
    roster_close(&sampler->roster);
    eventfd_write(perf->stop_signal, 1);
    for (size_t i = 0; i < perf->collectors.count; i++)
        if (perf->collectors.items[i]->thread) pthread_join(perf->collectors.items[i]->thread, NULL);
}

static void release(struct sampler *sampler) {
    struct perf *perf = sampler->perf;
    for (size_t i = 0; i < perf->events.count; i++) close(perf->events.items[i]);
    for (size_t i = 0; i < perf->collectors.count; i++) {
        struct collector *collector = perf->collectors.items[i];
        ring_close(&collector->news);
        ring_close(&collector->samples);
        walker_free(collector->walker);
        free(collector->events.items);
        free(collector);
    }
    close(perf->news_poll);
    close(perf->stop_signal);
    free(perf->collectors.items);
    free(perf->events.items);
    free(perf->waiting_events.items);
    free(perf->news_order.items);
    free(perf->news_records.items);
    free(perf);
}

static const struct trigger perf_trigger = {watch, start, idle, flush, stop, release};
