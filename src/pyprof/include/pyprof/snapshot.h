/* Snapshots of this process's spans, and their export as Chrome's Trace Event JSON.
 *
 * Rules: any thread, but no signal handler: these allocate, and wait for one another. No span waits for them.
 */
#ifndef PYPROF_SNAPSHOT_H
#define PYPROF_SNAPSHOT_H

#include <stdio.h>

#include "calls.h"

/* With the lock held. Returns whether there is anything to read. */
static inline int pyprof_ready_to_read_(pyprof_core_t_ *core, pyprof_reading_ *out) {
    pyprof_region_ *region = PYPROF_LOAD_(&core->region);
    pyprof_reader_ *cleared = &core->cleared;
    if (region && !cleared->cursors) {
        cleared->region = region;
        cleared->chunks = region->chunks;
        cleared->caught_up_ns = region->created_ns;
        cleared->cursors = (pyprof_cursor_ *)calloc(region->chunks, sizeof(pyprof_cursor_));
        out->no_memory = !cleared->cursors;
    }
    return cleared->cursors != NULL;
}

/* Only moves the place from which snapshots read, so a recorder loses nothing by it. */
static inline void pyprof_clear_(void) {
    pyprof_core_t_ *core = pyprof_core_();
    pyprof_reading_ passed;
    memset(&passed, 0, sizeof passed);
    pthread_mutex_lock(&core->reading);
    if (pyprof_ready_to_read_(core, &passed))
        pyprof_read_finished_(&core->cleared, &passed, INT64_MAX, SIZE_MAX, pyprof_now_ns_());
    pthread_mutex_unlock(&core->reading);
    free(passed.records);
}

static inline void pyprof_read_own_(pyprof_reading_ *out) {
    pyprof_core_t_ *core = pyprof_core_();
    memset(out, 0, sizeof *out);
    pthread_mutex_lock(&core->reading);
    if (pyprof_ready_to_read_(core, out)) {
        pyprof_reader_ reader = core->cleared;
        size_t size_bytes = reader.chunks * sizeof(pyprof_cursor_);
        if ((reader.cursors = (pyprof_cursor_ *)malloc(size_bytes))) {
            memcpy(reader.cursors, core->cleared.cursors, size_bytes);
            reader.next_chunk = PYPROF_LOAD_(&reader.region->tickets); /* the oldest, which goes first */
            pyprof_read_open_(reader.region, out, pyprof_now_ns_());
            pyprof_read_finished_(&reader, out, 0, SIZE_MAX, pyprof_now_ns_());
            free(reader.cursors);
        } else {
            out->no_memory = 1;
        }
    }
    pthread_mutex_unlock(&core->reading);
}

static inline int pyprof_event_order_(const void *first, const void *second) {
    const pyprof_event *one = (const pyprof_event *)first, *other = (const pyprof_event *)second;
    if (one->start_ns != other->start_ns) return one->start_ns < other->start_ns ? -1 : 1;
    if (one->tid != other->tid) return one->tid < other->tid ? -1 : 1;
    if (one->open != other->open) return one->open ? -1 : 1;
    return (one->end_ns < other->end_ns) - (one->end_ns > other->end_ns);
}

static inline const char *pyprof_copy_text_(char **room, const char *text, size_t size_bytes, const char *if_empty) {
    if (!size_bytes) return if_empty;
    char *copy = (char *)memcpy(*room, text, size_bytes);
    copy[size_bytes] = 0;
    *room += size_bytes + 1;
    return copy;
}

static inline void pyprof_unpack_(const pyprof_record_ *record, pyprof_event *event, char **room) {
    const char *name = (const char *)(record + 1), *category = name + record->name_bytes;
    memset(event, 0, sizeof *event);
    event->kind = (pyprof_kind)(record->kind & ~PYPROF_OPEN_);
    event->open = !!(record->kind & PYPROF_OPEN_);
    event->tid = record->tid;
    event->name = pyprof_copy_text_(room, name, record->name_bytes, "");
    event->category = pyprof_copy_text_(room, category, record->category_bytes, PYPROF_DEFAULT_CATEGORY_);
    event->args = pyprof_copy_text_(room, category + record->category_bytes, record->args_bytes, "{}");
    event->start_ns = record->start_ns;
    event->end_ns = record->end_ns;
    int64_t own_ns = record->end_ns - record->start_ns;
    if (event->kind == PYPROF_KIND_SPAN) event->own_ns = own_ns > record->number ? own_ns - record->number : 0;
    if (event->kind == PYPROF_KIND_COUNTER) memcpy(&event->value, &record->number, sizeof event->value);
}

/* Whether an open span ended while the snapshot was being taken, and is there a second time. */
static inline int pyprof_is_there_again_(const pyprof_event *event, const pyprof_event *end) {
    for (const pyprof_event *next = event + 1; event->open && next < end && next->start_ns == event->start_ns; next++)
        if (next->tid == event->tid && !next->open && !strcmp(next->name, event->name)) return 1;
    return 0;
}

/* One allocation: the snapshot, its gaps, its events, their text. */
static inline const pyprof_snapshot *pyprof_snapshot_(void) {
    pyprof_reading_ read;
    pyprof_read_own_(&read);
    size_t count = 0, at = 0;
    for (; at < read.size_bytes; count++) at += ((pyprof_record_ *)(void *)(read.records + at))->size_bytes;
    size_t size_bytes = sizeof(pyprof_snapshot) + 2 * sizeof(pyprof_gap) + read.size_bytes +
                        count * (sizeof(pyprof_event) + 3 - sizeof(pyprof_record_));
    pyprof_snapshot *snapshot = read.no_memory ? NULL : (pyprof_snapshot *)calloc(1, size_bytes);
    if (snapshot) {
        pyprof_gap *gaps = (pyprof_gap *)(snapshot + 1);
        pyprof_event *events = (pyprof_event *)(gaps + 2);
        char *room = (char *)(events + count);
        at = 0;
        for (size_t index = 0; index < count; index++) {
            const pyprof_record_ *record = (pyprof_record_ *)(void *)(read.records + at);
            pyprof_unpack_(record, &events[index], &room);
            at += record->size_bytes;
        }
        qsort(events, count, sizeof *events, pyprof_event_order_);
        for (const pyprof_event *event = events; event < events + count; event++)
            if (!pyprof_is_there_again_(event, events + count)) events[snapshot->event_count++] = *event;
        if (read.overwritten.events) gaps[snapshot->gap_count++] = read.overwritten;
        if (read.dropped.events) gaps[snapshot->gap_count++] = read.dropped;
        snapshot->pid = getpid();
        snapshot->events = events;
        snapshot->gaps = gaps;
        snapshot->unmatched_stops = read.unmatched_stops;
    }
    free(read.records);
    return snapshot;
}

static inline void pyprof_print_time_(FILE *file, const char *key, int64_t time_ns) {
    fprintf(file, ",\"%s\":%lld.%03d", key, (long long)(time_ns / 1000), (int)(time_ns % 1000));
}

static inline void pyprof_print_event_(FILE *file, int pid, const pyprof_event *event, char phase, size_t id) {
    char text[PYPROF_ESCAPED_BYTES_ * (PYPROF_NAME_BYTES_ + PYPROF_CATEGORY_BYTES_) + 64];
    char *limit = text + sizeof text - 32, *at = pyprof_put_string_(text, event->name, limit);
    *pyprof_put_string_(pyprof_put_text_(at, ",\"cat\":"), event->category, limit) = 0;
    fprintf(file, "%s\n{\"name\":%s,\"ph\":\"%c\",\"pid\":%d,\"tid\":%d", id > 1 || phase == 'e' ? "," : "", text,
            phase, pid, event->tid);
    pyprof_print_time_(file, "ts", phase == 'e' ? event->end_ns : event->start_ns);
    if (phase == 'X') pyprof_print_time_(file, "dur", event->end_ns - event->start_ns);
    if (phase == 'b' || phase == 'e') fprintf(file, ",\"id\":\"0x%x%08zx\"", (unsigned)pid, id);
    if (phase == 'i') fputs(",\"s\":\"t\"", file);
    *pyprof_put_real_(text, event->value) = 0;
    if (phase == 'C') fprintf(file, ",\"args\":{\"value\":%s}}", text);
    else fprintf(file, ",\"args\":%s}", phase == 'e' ? "{}" : event->args);
}

static inline int pyprof_export_chrome_(const pyprof_snapshot *snapshot, const char *path) {
    if (!snapshot) return errno = ENOMEM, -1;
    FILE *file = fopen(path, "we");
    if (!file) return -1;
    size_t id = 0;
    fputs("{\"traceEvents\":[", file);
    for (size_t index = 0; index < snapshot->event_count; index++) {
        const pyprof_event *event = &snapshot->events[index];
        char phase = event->kind == PYPROF_KIND_SPAN && event->open ? 'B' : "XbiC"[event->kind];
        pyprof_print_event_(file, snapshot->pid, event, phase, ++id);
        if (phase == 'b' && !event->open) pyprof_print_event_(file, snapshot->pid, event, 'e', id);
    }
    for (size_t index = 0; index < snapshot->gap_count; index++) {
        const pyprof_gap *gap = &snapshot->gaps[index];
        char args[64];
        snprintf(args, sizeof args, "{\"events\":%llu}", (unsigned long long)gap->events);
        pyprof_event event = {PYPROF_KIND_ASYNC, 0, snapshot->pid, "[gap]", "pyprof", args, gap->start_ns, gap->end_ns,
                              0, 0};
        pyprof_print_event_(file, snapshot->pid, &event, 'b', ++id);
        pyprof_print_event_(file, snapshot->pid, &event, 'e', id);
    }
    fputs("\n]}\n", file);
    int failed = ferror(file);
    return fclose(file) || failed ? -1 : 0;
}

#endif
