#include "sampler/roster.h"

#define FIRST_STACK_BYTES (128u << 10)
#define MAX_STACK_BYTES (1u << 20)

static void put(struct roster *roster, pid_t pid, const struct subject *changed) {
    struct subject *subject = table_find(&roster->subjects, pid, 0);
    if (!subject) table_keep(&roster->subjects, pid, 0, subject = NEW(struct subject));
    bool was_idle = !roster->needing_reads;
    roster->needing_reads += needs_reading(changed) - needs_reading(subject);
    *subject = *changed;
    if (was_idle && roster->needing_reads) pthread_cond_broadcast(&roster->changed);
}

static struct subject get(const struct roster *roster, pid_t pid) {
    const struct subject *subject = table_find(&roster->subjects, pid, 0);
    return subject ? *subject : (struct subject){0};
}

static const struct python_layout *kept_layout(struct roster *roster, const struct python_layout *layout) {
    uint64_t hash = hash_bytes(0, layout, sizeof *layout);
    if (!table_get(&roster->layouts, hash, 0))
        table_keep(&roster->layouts, hash, 0, memcpy(NEW(struct python_layout), layout, sizeof *layout));
    return table_find(&roster->layouts, hash, 0);
}

static void add_runtime(struct roster *roster, pid_t pid, const struct mapping *mapping) {
    const struct python_build *build = &mapping->image->python;
    struct python_runtime runtime = {mapping->bias + build->runtime, kept_layout(roster, &build->layout)};
    struct subject subject = get(roster, pid);
    for (size_t i = 0; i < subject.python.count; i++)
        if (subject.python.runtimes[i].address == runtime.address) return;
    subject.python.count = MIN(subject.python.count + 1, MAX_RUNTIMES);
    subject.python.runtimes[subject.python.count - 1] = runtime;
    subject.python.serial = ++roster->last_serial;
    subject.stack_bytes = MAX(subject.stack_bytes, FIRST_STACK_BYTES);
    put(roster, pid, &subject);
}

void roster_set_foreign(struct roster *roster, pid_t pid, bool foreign) {
    pthread_mutex_lock(&roster->lock);
    struct subject subject = get(roster, pid);
    subject.has_foreign_python = foreign;
    if (foreign || table_get(&roster->subjects, pid, 0)) put(roster, pid, &subject);
    pthread_mutex_unlock(&roster->lock);
}

void roster_apply(struct roster *roster, const struct event *event) {
    enum python_kind kind =
        event->type == EVENT_MAP && event->mapping.image ? event->mapping.image->python.kind : PYTHON_NONE;
    if (kind == PYTHON_FOREIGN) return roster_set_foreign(roster, event->pid, true);
    pthread_mutex_lock(&roster->lock);
    if (event->type == EVENT_EXEC || (event->type == EVENT_FORK && event->pid == event->tid)) {
        struct subject subject = event->type == EVENT_FORK ? get(roster, event->parent.pid) : (struct subject){0};
        subject.python.serial = ++roster->last_serial;
        subject.since_ns = event->time_ns;
        put(roster, event->pid, &subject);
    } else if (kind == PYTHON_WALKED) {
        add_runtime(roster, event->pid, &event->mapping);
    }
    pthread_mutex_unlock(&roster->lock);
}

struct subject roster_get(struct roster *roster, pid_t pid) {
    pthread_mutex_lock(&roster->lock);
    struct subject subject = get(roster, pid);
    pthread_mutex_unlock(&roster->lock);
    return subject;
}

void roster_want_more_stack(struct roster *roster, pid_t pid, size_t copied) {
    pthread_mutex_lock(&roster->lock);
    struct subject subject = get(roster, pid);
    subject.stack_bytes = MAX(subject.stack_bytes, MIN(MAX(4 * copied, FIRST_STACK_BYTES), MAX_STACK_BYTES));
    put(roster, pid, &subject);
    pthread_mutex_unlock(&roster->lock);
}

void roster_remove(struct roster *roster, pid_t pid, uint64_t ended_ns) {
    pthread_mutex_lock(&roster->lock);
    if (get(roster, pid).since_ns <= ended_ns) { /* else the pid is a new process's already */
        put(roster, pid, &(struct subject){0});
        free((void *)table_remove(&roster->subjects, pid, 0));
    }
    pthread_mutex_unlock(&roster->lock);
}

bool roster_await_readers(struct roster *roster) {
    if (!roster->needing_reads) {
        pthread_mutex_lock(&roster->lock);
        while (!roster->needing_reads && !roster->closed) pthread_cond_wait(&roster->changed, &roster->lock);
        pthread_mutex_unlock(&roster->lock);
    }
    return !roster->closed;
}

void roster_close(struct roster *roster) {
    pthread_mutex_lock(&roster->lock);
    roster->closed = true;
    pthread_cond_broadcast(&roster->changed);
    pthread_mutex_unlock(&roster->lock);
}

void roster_free(struct roster *roster) {
    table_clear(&roster->subjects, free);
    table_clear(&roster->layouts, free);
}
