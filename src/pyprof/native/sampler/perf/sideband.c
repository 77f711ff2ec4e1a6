/* Turns records of forks, execs, mappings and exits into events. It holds sideband_lock, and opens the files
 * that were mapped, while their process is still likely to be there. */
#include <errno.h>
#include <sys/sysmacros.h>

#include "sampler/perf/perf.h"

struct task_record {
    uint32_t pid, parent_pid, tid, parent_tid;
};

struct name_record {
    uint32_t pid, tid;
    char name[];
};

struct map_record {
    uint32_t pid, tid;
    uint64_t start, size, file_offset;
    uint32_t major, minor;
    uint64_t inode, generation;
    uint32_t protection, flags;
    char path[];
};

static uint64_t cpu_time_of(pid_t pid) {
    clockid_t clock;
    return clock_getcpuclockid(pid, &clock) ? 0 : clock_ns(clock);
}

static void translate(struct sampler *sampler, const struct perf_event_header *record) {
    const struct record_identity *identity = identity_of(record);
    const struct task_record *task = (const void *)(record + 1);
    const struct name_record *named = (const void *)(record + 1);
    const struct map_record *map = (const void *)(record + 1);
    struct event event = {identity->time_ns, .pid = named->pid, .tid = named->tid};
    const struct event_template *template = template_of(sampler->perf, identity->source);
    int error = 0;
    switch (record->type) {
    case PERF_RECORD_FORK:
        event.type = EVENT_FORK;
        event.tid = task->tid;
        event.parent.pid = task->parent_pid;
        event.parent.tid = task->parent_tid;
        error = counters_open(sampler, event.pid, event.tid, false, false);
        break;
    case PERF_RECORD_EXIT:
        sampler->perf->exits++;
        event.type = EVENT_EXIT;
        event.tid = task->tid;
        event.cpu_ns = event.pid == event.tid ? cpu_time_of(event.pid) : 0;
        break;
    case PERF_RECORD_COMM:
        event.type = record->misc & PERF_RECORD_MISC_COMM_EXEC ? EVENT_EXEC : EVENT_NAME;
        memcpy(event.name, named->name, strnlen(named->name, NAME_BYTES - 1));
        break;
    case PERF_RECORD_MMAP2:
        event.type = EVENT_MAP;
        event.mapping = image_cache_map(&sampler->image_cache, event.tid,
                                  &(struct region){map->start, map->start + map->size, map->file_offset,
                                                   makedev(map->major, map->minor), map->inode, true, map->path});
        break;
    case PERF_RECORD_READ:
        sampler->perf->gets_totals = true;
        if (template && template->kind == SOURCE_COUNTER) {
            event.type = EVENT_COUNTED;
            event.counted.index = template->index;
            event.counted.count = load64(named->name);
        } else {
            event.type = EVENT_CPU_USED;
            event.cpu_ns = load64(named->name);
        }
        break;
    case PERF_RECORD_LOST:
        event = (struct event){identity->time_ns, .type = EVENT_TROUBLE, .trouble = {TROUBLE_LOST_RECORDS, 0}};
        break;
    default: return;
    }
    announce(sampler, event);
    if (error && error != ESRCH)
        announce(sampler, (struct event){event.time_ns, .type = EVENT_TROUBLE, .pid = event.pid,
                                         .trouble = {TROUBLE_CANNOT_WATCH, error}});
}

static int by_time(const void *a, const void *b) {
    const struct sideband_record *left = a, *right = b;
    if (left->time_ns != right->time_ns) return left->time_ns < right->time_ns ? -1 : 1;
    return left->at < right->at ? -1 : 1;
}

static void gather(struct sampler *sampler, struct ring *ring, uint64_t now) {
    struct perf *perf = sampler->perf;
    for (const struct perf_event_header *record; (record = ring_peek(ring)) && identity_of(record)->time_ns <= now;) {
        PUSH(&perf->sideband_order,
             (struct sideband_record){identity_of(record)->time_ns, perf->sideband_records.count});
        APPEND(&perf->sideband_records, record, record->size);
        ring->totals += record->type == PERF_RECORD_READ;
        ring_consume(ring, record);
    }
    if (ring->is_damaged)
        announce(sampler, (struct event){now, .type = EVENT_TROUBLE, .trouble = {TROUBLE_LOST_RECORDS, 0}});
    ring->is_damaged = false;
}

void sideband_drain(struct sampler *sampler) {
    struct perf *perf = sampler->perf;
    pthread_mutex_lock(&perf->sideband_lock);
    /* Whatever caused a record older than this is in some ring already. A newer one waits its turn. */
    uint64_t now = now_ns();
    perf->sideband_order.count = perf->sideband_records.count = 0;
    for (size_t i = 0; i < perf->collectors.count; i++) {
        struct collector *collector = perf->collectors.items[i];
        const struct perf_event_header *visit = collector->is_spare ? ring_peek(&collector->sideband) : NULL;
        if (visit) {
            collector->visitor = MAX(identity_of(visit)->pid, 1);
            perf->has_visitors = true;
        }
        gather(sampler, &collector->sideband, now);
        gather(sampler, &collector->totals, now);
        for (size_t counter = 0; counter < perf->counters.specs.count; counter++)
            gather(sampler, &collector->counted[counter], now);
    }
    if (perf->sideband_order.count)
        qsort(perf->sideband_order.items, perf->sideband_order.count, sizeof(struct sideband_record), by_time);
    for (size_t i = 0; i < perf->sideband_order.count; i++)
        translate(sampler, (const void *)(perf->sideband_records.items + perf->sideband_order.items[i].at));
    pthread_mutex_unlock(&perf->sideband_lock);
}

void sideband_check_totals(struct sampler *sampler) {
    struct perf *perf = sampler->perf;
    bool has_stalled = false;
    sideband_drain(sampler);
    pthread_mutex_lock(&perf->sideband_lock);
    uint64_t excused = perf->watched_threads + perf->collectors.count; /* each CPU may have an exit under way */
    for (size_t i = 0; i < perf->collectors.count; i++) {
        const struct collector *collector = perf->collectors.items[i];
        has_stalled |= collector->totals.page && collector->totals.totals + excused < perf->exits;
        for (size_t counter = 0; counter < perf->counters.specs.count; counter++)
            has_stalled |= collector->counted[counter].page &&
                           collector->counted[counter].totals + excused < perf->exits;
    }
    pthread_mutex_unlock(&perf->sideband_lock);
    /* Where the kernel writes none at all, short_threads.c makes do without, but counters cannot. */
    if (has_stalled && (perf->gets_totals || perf->counters.specs.count))
        announce(sampler, (struct event){now_ns(), .type = EVENT_TROUBLE, .trouble = {TROUBLE_LOST_TOTALS, 0}});
}
