/* The table of what triggers must know about each process. process_info.h has the rules. */
#include "sampler/process_info.h"

#define FIRST_STACK_BYTES (128u << 10)
#define MAX_STACK_BYTES (1u << 20)

static void put(struct process_table *table, pid_t pid, const struct process_info *changed) {
    struct process_info *info = table_find(&table->infos, pid, 0);
    if (!info) table_keep(&table->infos, pid, 0, info = NEW(struct process_info));
    bool was_idle = !table->needing_reads;
    table->needing_reads += needs_reading(changed) - needs_reading(info);
    *info = *changed;
    if (was_idle && table->needing_reads) pthread_cond_broadcast(&table->changed);
}

static struct process_info get(const struct process_table *table, pid_t pid) {
    const struct process_info *info = table_find(&table->infos, pid, 0);
    return info ? *info : (struct process_info){0};
}

static const struct python_layout *kept_layout(struct process_table *table, const struct python_layout *layout) {
    uint64_t hash = hash_bytes(0, layout, sizeof *layout);
    if (!table_get(&table->layouts, hash, 0))
        table_keep(&table->layouts, hash, 0, memcpy(NEW(struct python_layout), layout, sizeof *layout));
    return table_find(&table->layouts, hash, 0);
}

static void add_runtime(struct process_table *table, pid_t pid, const struct mapping *mapping) {
    const struct python_build *build = &mapping->image->python;
    struct python_runtime runtime = {mapping->bias + build->runtime, kept_layout(table, &build->layout)};
    struct process_info info = get(table, pid);
    for (size_t i = 0; i < info.python.count; i++)
        if (info.python.runtimes[i].address == runtime.address) return;
    info.python.count = MIN(info.python.count + 1, MAX_RUNTIMES);
    info.python.runtimes[info.python.count - 1] = runtime;
    info.python.serial = ++table->last_serial;
    info.stack_bytes = MAX(info.stack_bytes, FIRST_STACK_BYTES);
    put(table, pid, &info);
}

void process_table_set_foreign(struct process_table *table, pid_t pid, bool foreign) {
    pthread_mutex_lock(&table->lock);
    struct process_info info = get(table, pid);
    info.has_foreign_python = foreign;
    if (foreign || table_get(&table->infos, pid, 0)) put(table, pid, &info);
    pthread_mutex_unlock(&table->lock);
}

void process_table_set_by_timer(struct process_table *table, pid_t pid, bool by_timer) {
    pthread_mutex_lock(&table->lock);
    struct process_info info = get(table, pid);
    info.by_timer = by_timer;
    if (by_timer || table_get(&table->infos, pid, 0)) put(table, pid, &info);
    pthread_mutex_unlock(&table->lock);
}

void process_table_apply(struct process_table *table, const struct event *event) {
    enum python_kind kind =
        event->type == EVENT_MAP && event->mapping.image ? event->mapping.image->python.kind : PYTHON_NONE;
    if (kind == PYTHON_FOREIGN) return process_table_set_foreign(table, event->pid, true);
    pthread_mutex_lock(&table->lock);
    if (event->type == EVENT_EXEC || (event->type == EVENT_FORK && event->pid == event->tid)) {
        struct process_info info = event->type == EVENT_FORK ? get(table, event->parent.pid) : (struct process_info){0};
        info.python.serial = ++table->last_serial;
        info.since_ns = event->time_ns;
        info.by_timer = false;
        put(table, event->pid, &info);
    } else if (kind == PYTHON_WALKED) {
        add_runtime(table, event->pid, &event->mapping);
    } else if (event->type == EVENT_MAP && event->mapping.image && event->mapping.image->owner_guide) {
        struct process_info info = get(table, event->pid);
        info.python.owner_guide = event->mapping.bias + event->mapping.image->owner_guide;
        put(table, event->pid, &info);
    }
    pthread_mutex_unlock(&table->lock);
}

struct process_info process_table_get(struct process_table *table, pid_t pid) {
    pthread_mutex_lock(&table->lock);
    struct process_info info = get(table, pid);
    pthread_mutex_unlock(&table->lock);
    return info;
}

void process_table_want_more_stack(struct process_table *table, pid_t pid, size_t copied) {
    pthread_mutex_lock(&table->lock);
    struct process_info info = get(table, pid);
    info.stack_bytes = MAX(info.stack_bytes, MIN(MAX(4 * copied, FIRST_STACK_BYTES), MAX_STACK_BYTES));
    put(table, pid, &info);
    pthread_mutex_unlock(&table->lock);
}

void process_table_remove(struct process_table *table, pid_t pid, uint64_t ended_ns) {
    pthread_mutex_lock(&table->lock);
    if (get(table, pid).since_ns <= ended_ns) { /* else the pid is a new process's already */
        put(table, pid, &(struct process_info){0});
        free((void *)table_remove(&table->infos, pid, 0));
    }
    pthread_mutex_unlock(&table->lock);
}

bool process_table_await_readers(struct process_table *table) {
    if (!table->needing_reads) {
        pthread_mutex_lock(&table->lock);
        while (!table->needing_reads && !table->closed) pthread_cond_wait(&table->changed, &table->lock);
        pthread_mutex_unlock(&table->lock);
    }
    return !table->closed;
}

void process_table_close(struct process_table *table) {
    pthread_mutex_lock(&table->lock);
    table->closed = true;
    pthread_cond_broadcast(&table->changed);
    pthread_mutex_unlock(&table->lock);
}

void process_table_free(struct process_table *table) {
    table_clear(&table->infos, free);
    table_clear(&table->layouts, free);
}
