/* Which CPUs have rings and a collector thread, and how large the rings are.
 *
 * Events are opened on every CPU, since one that is added later would not be inherited by the threads there are. But
 * on a CPU that the target may not use, all but the sideband have nowhere to write. The first context switch there
 * trips a wire, and the CPU gets its rings and its thread. Python's thread calls this before the start, and the event
 * loop after it, under cpus_lock. */
#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "sampler/perf/perf.h"

#define MAX_CPUS 8192
#define MAX_STACK_BYTES (32u << 10)
#define MIN_STACK_BYTES (4u << 10)
#define SPARE_STACK_BYTES (8u << 10)
#define MIN_RING_BYTES (32u << 10)
#define USUAL_RING_BYTES (512u << 10)
#define MAX_SIDEBAND_BYTES (256u << 10)
#define MAX_TOTALS_BYTES (128u << 10)
/* For all CPUs together, whatever the budget. */
#define ALL_RINGS_BYTES (32u << 20)
#define RING_HOLDS_NS (60 * MS)
/* A rank that may use more CPUs than this shares them with the other ranks, and runs on few of them. */
#define BOUND_RANK_CPUS 4

struct cpu_mask {
    cpu_set_t sets[MAX_CPUS / CPU_SETSIZE];
};

static bool has_cpu(const struct cpu_mask *mask, int cpu) { return CPU_ISSET_S(cpu, sizeof *mask, mask->sets); }

static struct cpu_mask affinity_of(pid_t tid) {
    struct cpu_mask mask = {0};
    if (sched_getaffinity(tid, sizeof mask, mask.sets)) memset(&mask, 0, sizeof mask);
    return mask;
}

static void add_listed_as_online(struct cpu_mask *mask) {
    FILE *list = fopen("/sys/devices/system/cpu/online", "re");
    for (int first, last; list && fscanf(list, "%d", &first) == 1;) {
        if (fscanf(list, "-%d", &last) != 1) last = first;
        for (int cpu = MAX(first, 0); cpu <= last && cpu < MAX_CPUS; cpu++)
            CPU_SET_S(cpu, sizeof *mask, mask->sets);
        if (fgetc(list) != ',') break;
    }
    if (list) fclose(list);
}

/* A thread that asks for every CPU gets those of its cpuset. */
static void *read_cpuset(void *context) {
    struct cpu_mask *mask = memset(context, 0xff, sizeof *mask);
    sched_setaffinity(0, sizeof *mask, mask->sets);
    *mask = affinity_of(0);
    return NULL;
}

/* The list in /sys can be a container's fiction, so the scheduler is asked too. */
static void add_collectors(struct sampler *sampler, const struct cpu_mask *allowed) {
    struct cpu_mask known = {0};
    pthread_t asker;
    if (!thread_start(&asker, "cpuset", read_cpuset, &known)) pthread_join(asker, NULL);
    add_listed_as_online(&known);
    for (int cpu = 0; cpu < MAX_CPUS; cpu++) {
        if (!has_cpu(&known, cpu) && !has_cpu(allowed, cpu)) continue;
        struct collector *collector = NEW(struct collector);
        *collector = (struct collector){sampler, cpu, .lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP};
        PUSH(&sampler->perf->collectors, collector);
    }
}

/* Of one CPU. The smaller rings are in proportion to that of the samples, whether or not there is one. */
struct ring_sizes {
    size_t samples, trace;
};

static size_t at_least_a_page(size_t size) { return MAX(size, (size_t)getpagesize()); }

static size_t sideband_bytes(struct ring_sizes sizes) {
    return at_least_a_page(MIN(sizes.samples / (sizes.samples > MIN_RING_BYTES ? 2 : 4), MAX_SIDEBAND_BYTES));
}

static size_t totals_bytes(struct ring_sizes sizes) {
    return at_least_a_page(MIN(sizes.samples / 8, MAX_TOTALS_BYTES));
}

static size_t bytes_for(const struct event_template *template, struct ring_sizes sizes) {
    switch (template->kind) {
    case SOURCE_SIDEBAND:
    case SOURCE_TRIPWIRE: return sideband_bytes(sizes);
    case SOURCE_TOTAL:
    case SOURCE_COUNTER: return totals_bytes(sizes);
    default: return at_least_a_page(template->kind >= SOURCE_TIMER ? sizes.samples : sizes.trace);
    }
}

struct ring *ring_for(struct collector *collector, const struct event_template *template) {
    switch (template->kind) {
    case SOURCE_SIDEBAND:
    case SOURCE_TRIPWIRE: return &collector->sideband;
    case SOURCE_TOTAL: return &collector->totals;
    case SOURCE_COUNTER: return &collector->counted[template->index];
    default: return template->kind >= SOURCE_TIMER ? &collector->samples : &collector->trace;
    }
}

static size_t locked_bytes(const struct sampler *sampler, struct ring_sizes sizes) {
    size_t page = getpagesize(), totals = 1 + sampler->perf->counters.specs.count;
    return sideband_bytes(sizes) + page + totals * (totals_bytes(sizes) + page) +
           (sampler->options.stacks ? sizes.samples + page : 0) + (sizes.trace ? sizes.trace + page : 0);
}

static bool shrink(struct ring_sizes *sizes) {
    bool is_trace =
        sizes->trace > MIN_RING_BYTES && (sizes->trace > sizes->samples || sizes->samples == MIN_RING_BYTES);
    size_t *size = is_trace ? &sizes->trace : &sizes->samples;
    if (*size == MIN_RING_BYTES) return false;
    *size /= 2;
    return true;
}

/* The sizes with which `cpus` CPUs fit in a budget; the least, if none do. */
static struct ring_sizes sizes_within(const struct sampler *sampler, size_t budget_bytes, size_t cpus) {
    struct ring_sizes sizes = {USUAL_RING_BYTES, sampler->tracing == TRACING_BY_PERF ? MIN_RING_BYTES : 0};
    size_t wanted = RING_HOLDS_NS / sampler->options.interval_ns * MAX_STACK_BYTES;
    while (sizes.samples < wanted && 2 * sizes.samples * cpus <= ALL_RINGS_BYTES)
        sizes.samples *= 2;
    while (sizes.trace && 2 * sizes.trace * cpus <= ALL_RINGS_BYTES)
        sizes.trace *= 2;
    while (locked_bytes(sampler, sizes) * cpus > budget_bytes && shrink(&sizes)) {
    }
    return sizes;
}

static void close_all_but_sideband(struct collector *collector) {
    ring_close(&collector->samples);
    ring_close(&collector->trace);
    ring_close(&collector->totals);
    for (size_t counter = 0; counter < MAX_EVENTS; counter++)
        ring_close(&collector->counted[counter]);
}

static int open_rings(struct collector *collector, struct ring_sizes sizes) {
    struct perf *perf = collector->sampler->perf;
    for (size_t i = 0; i < perf->templates.count; i++) {
        const struct event_template *template = &perf->templates.items[i];
        struct ring *ring = ring_for(collector, template);
        if (ring->page) continue;
        int error = ring_open(ring, collector->cpu, bytes_for(template, sizes), ring == &collector->sideband);
        if (error) return close_all_but_sideband(collector), error;
        ring->totals = perf->exits;
    }
    return 0;
}

static int open_first_rings(struct sampler *sampler, struct ring_sizes sizes, size_t spare_bytes) {
    struct perf *perf = sampler->perf;
    int error = 0;
    for (size_t i = 0; !error && i < perf->collectors.count; i++) {
        struct collector *collector = perf->collectors.items[i];
        bool is_spare = collector->is_spare;
        collector->stack_bytes =
            is_spare ? SPARE_STACK_BYTES : MAX(MIN(sizes.samples / 16, MAX_STACK_BYTES), MIN_STACK_BYTES);
        error = is_spare ? ring_open(&collector->sideband, collector->cpu, spare_bytes, true)
                         : open_rings(collector, sizes);
    }
    for (size_t i = 0; i < perf->collectors.count; i++) {
        struct collector *collector = perf->collectors.items[i];
        if (error) collector_close_rings(collector);
        else
            epoll_ctl(perf->sideband_poll, EPOLL_CTL_ADD, collector->sideband.file,
                      &(struct epoll_event){.events = EPOLLIN});
    }
    return error;
}

/* Where there are spare CPUs, a quarter of the budget is for their sidebands, and another for when they are used. */
int cpus_open(struct sampler *sampler, pid_t pid) {
    struct perf *perf = sampler->perf;
    struct cpu_mask allowed = affinity_of(pid);
    add_collectors(sampler, &allowed);
    /* What comes before a CPU has its rings is lost. CPU time then goes on a marker row, but events are just gone. */
    bool uses_all =
        sampler->follows_all || (!sampler->options.is_rank && (perf->fills_quickly || perf->samples_events));
    perf->waits_for_use = sampler->options.is_rank && CPU_COUNT_S(sizeof allowed, allowed.sets) > BOUND_RANK_CPUS;
    size_t spare = 0, page = getpagesize(), budget_bytes = perf->ring_bytes_left;
    for (size_t i = 0; i < perf->collectors.count; i++) {
        struct collector *collector = perf->collectors.items[i];
        bool is_used = perf->waits_for_use ? collector->cpu == sched_getcpu() : has_cpu(&allowed, collector->cpu);
        spare += collector->is_spare = !uses_all && !is_used;
    }
    size_t used = MAX(perf->collectors.count - spare, 1);
    for (;; budget_bytes /= 2) { /* other programs of the user may have taken some */
        size_t spare_bytes = at_least_a_page(MAX_SIDEBAND_BYTES);
        while (spare_bytes > page && (spare_bytes + page) * spare > budget_bytes / 4)
            spare_bytes /= 2;
        struct ring_sizes sizes = sizes_within(sampler, spare ? budget_bytes / 2 : budget_bytes, used);
        size_t bytes = locked_bytes(sampler, sizes) * used + (spare_bytes + page) * spare;
        int error = open_first_rings(sampler, sizes, spare_bytes);
        perf->ring_bytes_left = budget_bytes - MIN(bytes, budget_bytes);
        if (error != ENOMEM || (!shrink(&sizes) && (!spare || spare_bytes == page))) return error;
    }
}

int collector_start(struct collector *collector) {
    if (collector->is_spare || !(collector->sampler->options.stacks & STACKS_USER)) return 0;
    return thread_start(&collector->thread, "collector", collector_run, collector);
}

/* Gives the CPU's events their rings, and closes its tripwires. */
static void connect_events(struct collector *collector, bool has_rings) {
    struct perf *perf = collector->sampler->perf;
    VECTOR(struct opened) tripwires = {0};
    size_t kept = 0;
    pthread_mutex_lock(&perf->events_lock);
    for (size_t i = 0; i < perf->events.count; i++) {
        struct opened event = perf->events.items[i];
        bool is_here = event.collector == collector;
        if (is_here && event.template->kind == SOURCE_TRIPWIRE) PUSH(&tripwires, event);
        else perf->events.items[kept++] = event;
        struct ring *ring = ring_for(collector, event.template);
        if (is_here && has_rings && ring != &collector->sideband)
            ioctl(event.file, PERF_EVENT_IOC_SET_OUTPUT, ring->file);
    }
    perf->events.count = kept;
    pthread_mutex_unlock(&perf->events_lock);
    for (size_t i = 0; i < tripwires.count; i++)
        close_event(perf, tripwires.items[i]);
    free(tripwires.items);
}

/* Each takes half of what is left of the budget. */
static void bring_into_use(struct collector *collector, pid_t pid) {
    struct sampler *sampler = collector->sampler;
    struct perf *perf = sampler->perf;
    struct ring_sizes sizes = sizes_within(sampler, perf->ring_bytes_left, 2);
    pthread_mutex_lock(&perf->sideband_lock);
    int error;
    while ((error = open_rings(collector, sizes)) == ENOMEM && shrink(&sizes)) {
    }
    collector->is_spare = false;
    pthread_mutex_unlock(&perf->sideband_lock);
    perf->ring_bytes_left -= error ? 0 : MIN(locked_bytes(sampler, sizes), perf->ring_bytes_left);
    if (!error && perf->started) error = collector_start(collector);
    connect_events(collector, collector->totals.page);
    if (error)
        announce(sampler,
                 (struct event){now_ns(), .type = EVENT_TROUBLE, .pid = pid, .trouble = {TROUBLE_CANNOT_WATCH, error}});
}

void cpus_follow(struct sampler *sampler, pid_t pid, pid_t tid) {
    struct perf *perf = sampler->perf;
    struct cpu_mask allowed = tid && !perf->waits_for_use ? affinity_of(tid) : (struct cpu_mask){0};
    pthread_mutex_lock(&perf->cpus_lock);
    for (size_t i = 0; i < perf->collectors.count && !perf->has_stopped; i++) {
        struct collector *collector = perf->collectors.items[i];
        if (collector->is_spare && (collector->visitor || has_cpu(&allowed, collector->cpu)))
            bring_into_use(collector, pid ? pid : collector->visitor);
    }
    pthread_mutex_unlock(&perf->cpus_lock);
}

void collector_close_rings(struct collector *collector) {
    close_all_but_sideband(collector);
    ring_close(&collector->sideband);
}
