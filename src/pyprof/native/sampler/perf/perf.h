/* The perf-event trigger. Each watched thread has three events per CPU, which its children inherit:
 *
 *   sideband  forks, execs, mappings and exits. Each record wakes the event loop, so process_info.h is up to date
 *   totals    the CPU time of each thread that exits
 *   samples   a task-clock timer that copies the registers and the top of the stack; context switches
 *
 * Each kind writes to a ring per CPU that the target uses (cpus.c). The rings belong to idle events on pyprof itself, and so outlive any
 * one thread of the target.
 *
 * The kernel takes no lock to write to a ring, since only that CPU should. But a thread that exits writes its
 * totals to the rings of all CPUs, and a ring that two CPUs write to at once can stall for good. Threads that
 * inherited one event do take turns, so each event with totals has rings of its own. Threads that descend
 * from different watched threads do not, so `sideband_check_totals` looks for a stall. */
#pragma once

#include <linux/perf_event.h>

#include "sampler/perf/counters.h"

struct ring {
    int file;
    struct perf_event_mmap_page *page;
    size_t size;
    byte_vector joined; /* for a record that wraps around the end */
    bool is_damaged;    /* records were skipped; for the reader to clear */
    atomic_bool was_full; /* or so nearly that records may have been lost; for the event loop to clear */
    uint64_t totals;    /* how many exited threads' it has had */
};

/* ring.c. The caller sees to it that one thread reads a ring at a time. */
int perf_open(struct perf_event_attr *attributes, pid_t tid, int cpu);
int ring_open(struct ring *ring, int cpu, size_t size, bool wake_on_any_record);
/* The oldest record, or NULL. It stays until ring_consume. */
const struct perf_event_header *ring_peek(struct ring *ring);
void ring_consume(struct ring *ring, const struct perf_event_header *record);
uint64_t ring_written(const struct ring *ring);
size_t ring_unread(const struct ring *ring);
void ring_close(struct ring *ring);

/* The fields of sample_type that the kernel adds to the end of every record that is not a sample. */
#define RECORD_IDENTITY (PERF_SAMPLE_TID | PERF_SAMPLE_TIME | PERF_SAMPLE_ID)
struct record_identity {
    uint32_t pid, tid;
    uint64_t time_ns, source;
};

static inline const struct record_identity *identity_of(const struct perf_event_header *record) {
    if (record->type == PERF_RECORD_SAMPLE) return (const void *)(record + 1);
    return (const struct record_identity *)((const char *)record + record->size) - 1;
}

/* What an event is for, which decides its ring. */
enum source {
    SOURCE_SIDEBAND, SOURCE_TRIPWIRE, SOURCE_TOTAL, SOURCE_COUNTER,
    SOURCE_ENTER, SOURCE_LEAVE, SOURCE_WAKE, SOURCE_MINOR_FAULT, SOURCE_MAJOR_FAULT,
    SOURCE_TIMER, SOURCE_BURST, SOURCE_EVENT, /* and one more for each further sampled event */
    MAX_SOURCES = SOURCE_EVENT + MAX_EVENTS,
};

/* An event that is opened for each watched thread, on each CPU. */
struct event_template {
    struct perf_event_attr attributes;
    enum source kind;
    uint32_t index;
};

struct collector {
    struct sampler *sampler;
    int cpu;
    struct ring sideband, samples, trace;
    struct ring totals, counted[MAX_EVENTS];
    bool is_spare;         /* it has only a sideband, until the target runs there */
    _Atomic pid_t visitor; /* a process that has */
    uint32_t stack_bytes; /* copied by the kernel with each sample */
    pthread_t thread;
    bool pinned, real_time;
    atomic_bool left_preempted; /* the last thread of the target to leave this CPU */
    uint64_t contended_ns;      /* when one was last seen to wait for it */
    int turns;                  /* how many it has had since the last sample */
    struct python_walker *walker;
    uint64_t swept_ns;    /* the event loop's */
    pthread_mutex_t lock; /* over `samples` and what follows */
    event_vector events;
    uint64_t throttled_ns;
    _Atomic uint64_t last_snapshot_ns; /* when the BPF program last took a sample on its CPU */
};

struct opened {
    int file;
    bool is_latecomers;
    uint64_t id;
    const struct event_template *template;
    struct collector *collector;
};

#define BURST_PERIOD_NS (125 * US)

struct bursts {
    const struct event_template *template; /* NULL where the interval is short enough without */
    struct table creators;
    VECTOR(struct opened) events;
    VECTOR(int) uninherited;
    bool is_running;
    uint64_t changed_ns, due_ns;
};

struct perf {
    VECTOR(struct collector *) collectors;
    VECTOR(struct event_template) templates;
    struct tracepoints tracepoints;
    struct counters counters;
    uint64_t exits;                /* of threads, as the news has them */
    atomic_bool gets_totals;       /* the kernel has written one */
    _Atomic uint64_t watched_threads; /* with events of their own, and so no totals at their exit */
    pthread_mutex_t events_lock; /* over these two */
    struct table sources;        /* an event's id to its template's index, plus one */
    VECTOR(struct opened) events;
    atomic_bool started;
    struct table unwatched; /* latecomers.c's */
    uint64_t scan_due_ns;
    VECTOR(int) waiting_events; /* those of them that `start` is to enable */
    pthread_mutex_t cpus_lock; /* over the collectors' threads, and these two */
    bool has_stopped;
    size_t ring_bytes_left;
    bool waits_for_use; /* a CPU is spare even if the target may use it */
    atomic_bool has_visitors;
    struct bursts bursts;
    bool kernel_time;
    bool samples_events; /* other than CPU time */
    bool fills_quickly; /* some events come as fast as the target makes them */
    int sideband_poll, stop_signal;
    pthread_mutex_t sideband_lock;
    VECTOR(struct sideband_record { uint64_t time_ns; size_t at; }) sideband_order;
    byte_vector sideband_records;
};

/* perf.c */
int perf_new(struct sampler *sampler, bool kernel_time, size_t ring_bytes);
/* Opens the rings, once all events have been asked for. `pid` is the target, or 0 for pyprof itself. */
int perf_prepare(struct sampler *sampler, pid_t pid);
int open_event(struct sampler *sampler, const struct event_template *template, pid_t tid, struct collector *collector,
               bool at_exec, struct opened *opened);
void close_event(struct perf *perf, struct opened event);

/* cpus.c */
int cpus_open(struct sampler *sampler, pid_t pid);
/* Brings into use the spare CPUs that have had a visitor, and those that a thread may use, if one is given. */
void cpus_follow(struct sampler *sampler, pid_t pid, pid_t tid);
struct ring *ring_for(struct collector *collector, const struct event_template *template);
int collector_start(struct collector *collector);
void collector_close_rings(struct collector *collector);

/* bursts.c, for the event loop */
void bursts_follow(struct sampler *sampler, pid_t creator);
/* Starts or ends a burst if it is time to. Returns when it next is. */
uint64_t bursts_tick(struct sampler *sampler, uint64_t now);
void bursts_end(struct sampler *sampler);

static inline const struct event_template *template_of(struct perf *perf, uint64_t source) {
    pthread_mutex_lock(&perf->events_lock);
    uint64_t found = table_get(&perf->sources, source, 0);
    pthread_mutex_unlock(&perf->events_lock);
    return found ? &perf->templates.items[found - 1] : NULL;
}

/* A program on a tracepoint's event would run for every process. On a hardware event it would run in the
 * counter's interrupt, and when that takes long the kernel lowers perf_event_max_sample_rate for the whole machine. */
static inline bool takes_bpf_program(const struct event_template *template) {
    uint32_t type = template->attributes.type;
    return (template->kind == SOURCE_TIMER || template->kind == SOURCE_EVENT) && template->attributes.sample_period &&
           type == PERF_TYPE_SOFTWARE;
}

/* extra_events.c */
struct perf_event_attr attributes_of(const struct event_spec *spec);

/* latecomers.c */
void latecomers_find(struct event_loop *loop);

/* tracepoints.c, for the event loop. Returns the time until which that is all. */
uint64_t trace_sweep(struct collector *collector, uint64_t horizon_ns);

/* sideband.c. Any thread may call it. */
void sideband_drain(struct sampler *sampler);
/* Reports a ring that lacks the totals of threads that are known to have exited. */
void sideband_check_totals(struct sampler *sampler);

/* dither.c: sleeps until something in the epoll set `poll` is ready. */
void collector_sleep(struct collector *collector, int poll);

/* collector.c */
/* A sample of one of a template's events, with the weight of its fixed period. */
struct sample *sample_new(const struct event_template *template, int cpu, uint64_t source, uint64_t time_ns,
                          bool in_kernel);
void *collector_run(void *collector);
/* For the event loop: takes what the collector has left. Returns the time until which that is all. */
uint64_t collector_sweep(struct collector *collector, uint64_t horizon_ns, bool everything);
