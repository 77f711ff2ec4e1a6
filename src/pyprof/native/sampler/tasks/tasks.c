/* Writes the changes that the reader found in asyncio's tasks. The event loop's thread: it does a bounded amount in
 * each round, so that samples never wait long. */
#include "sampler/tasks/tasks.h"

#include "sampler/event_loop.h"

#define HOSTS_EVERY_NS (10 * MS)
#define FRAMES_PER_ROUND 4096
#define MAX_SEARCHED 4096

enum search { FOR_ASYNCIO, FOR_GREENLET };

int tasks_start(struct event_loop *loop) {
    const struct options *options = &loop->sampler->options;
    if (!options->all_states || !options->stacks) return 0;
    struct tasks *tasks = loop->tasks = NEW(struct tasks);
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&tasks->changed, &monotonic);
    pthread_condattr_destroy(&monotonic);
    tasks->interval_ns = options->interval_ns;
    tasks->reader.walker = walker_new(loop->sampler, 1);
    return thread_start(&tasks->thread, "tasks", tasks_read, tasks);
}

static void find_offsets(struct tasks *tasks, const struct process *process, struct task_host *host) {
    uint64_t serial = host->python.serial;
    for (size_t i = 0; i < tasks->hosts.count && !host->offsets.task_node; i++)
        if (tasks->hosts.items[i].python.serial == serial) host->offsets = tasks->hosts.items[i].offsets;
    if (host->offsets.task_node || table_get(&tasks->searched, serial, FOR_ASYNCIO) == process->space.count) return;
    if (tasks->searched.count > MAX_SEARCHED) table_clear(&tasks->searched, NULL);
    table_put(&tasks->searched, serial, FOR_ASYNCIO, process->space.count);
    for (size_t i = 0; i < process->space.count; i++) asyncio_identify(process->space.items[i].image, &host->offsets);
}

static bool has_greenlets(struct tasks *tasks, const struct process *process, uint64_t serial) {
    const uint64_t found = UINT64_MAX;
    uint64_t known = table_get(&tasks->searched, serial, FOR_GREENLET);
    if (known == found || known == process->space.count) return known == found;
    known = process->space.count;
    for (size_t i = 0; i < process->space.count; i++)
        if (process->space.items[i].image && process->space.items[i].image->is_greenlet) known = found;
    if (tasks->searched.count > MAX_SEARCHED) table_clear(&tasks->searched, NULL);
    table_put(&tasks->searched, serial, FOR_GREENLET, known);
    return known == found;
}

static void keep_runtimes_with_tasks(struct python_process *python) {
    size_t kept = 0;
    for (size_t i = 0; i < python->count; i++)
        if (python->runtimes[i].layout->minor >= FIRST_MINOR_WITH_TASKS) python->runtimes[kept++] = python->runtimes[i];
    python->count = kept;
}

/* Only this thread changes tasks->hosts, so it may read them without the lock. */
static void list_hosts(struct event_loop *loop, struct tasks *tasks) {
    host_vector *listed = &tasks->listed;
    listed->count = 0;
    FOR_EACH(struct process, process, &loop->processes) {
        if (process->python != PYTHON_WALKED || !process->threads) continue;
        RESERVE(listed, listed->count + 1);
        struct task_host *host = memset(&listed->items[listed->count], 0, sizeof *host); /* it is compared as bytes */
        host->pid = process->pid;
        host->tid = table_get(&loop->threads, process->pid, 0) ? process->pid : process->threads->tid;
        host->forked_from = process->forked ? process->parent : 0;
        host->since_ns = process->since_ns;
        host->python = process_table_get(&loop->sampler->process_table, process->pid).python;
        keep_runtimes_with_tasks(&host->python);
        host->has_greenlets = has_greenlets(tasks, process, host->python.serial);
        bool publishes = false;
        for (size_t i = 0; i < host->python.count; i++) publishes |= host->python.runtimes[i].layout->minor >= 14;
        if (publishes) find_offsets(tasks, process, host);
        listed->count += host->python.count > 0;
    }
    if (listed->count == tasks->hosts.count &&
        (!listed->count || !memcmp(listed->items, tasks->hosts.items, listed->count * sizeof *listed->items)))
        return;
    pthread_mutex_lock(&tasks->lock);
    tasks->hosts.count = 0;
    APPEND(&tasks->hosts, listed->items, listed->count);
    tasks->has_new_hosts = true;
    pthread_mutex_unlock(&tasks->lock);
    pthread_cond_signal(&tasks->changed);
}

static uint64_t take_stack(struct event_loop *loop, pid_t pid, struct suspension *suspension) {
    const struct short_text *name = &suspension->name;
    mixed_stack *stack = &loop->stack;
    stack->count = 0;
    for (size_t i = 0; i < suspension->count; i++) PUSH(stack, (struct mixed_frame){.python = &suspension->frames[i]});
    if (!stack->count) PUSH(stack, (struct mixed_frame){.marker = MARKER_UNREAD});
    uint64_t id = output_task_stack(&loop->sampler->output, pid, (struct text){name->bytes, name->size},
 name->is_bytes ? TEXT_IS_UTF8 : name->width,
                                    name->cut, stack);
    for (size_t i = 0; i < suspension->count; i++) code_release(suspension->frames[i].code);
    free(suspension);
    return id;
}

/* Returns how much work it was, in frames. */
static size_t write_change(struct event_loop *loop, const struct task_change *change) {
    struct sampler_event event = {OUTPUT_TASKS_GONE, change->pid, change->time_ns, .task_resumed = {change->id}};
    size_t frames = 1;
    if (change->type == CHANGE_SUSPENDED) {
        frames += change->suspension->count;
        event.type = OUTPUT_TASK_SUSPENDED;
        event.task_suspended.suspension = change->id;
        event.task_suspended.span = change->suspension->span;
        event.task_suspended.stack = take_stack(loop, change->pid, change->suspension);
    } else if (change->type == CHANGE_RESUMED) {
        event.type = OUTPUT_TASK_RESUMED;
    } else if (change->type == CHANGE_RUNNING) {
        event.type = OUTPUT_TASK_RUNNING;
        event.task_running.stack = take_stack(loop, change->pid, change->suspension);
    } else if (change->type == CHANGE_PASSES) {
        event.type = OUTPUT_TASK_PASSES;
        event.task_passes = change->counts;
    }
    output_event(&loop->sampler->output, event);
    return frames;
}

static void stop_reader(struct tasks *tasks) {
    pthread_mutex_lock(&tasks->lock);
    tasks->stopping = true;
    pthread_mutex_unlock(&tasks->lock);
    pthread_cond_signal(&tasks->changed);
    if (tasks->thread) pthread_join(tasks->thread, NULL);
    tasks->thread = 0;
}

void tasks_tick(struct event_loop *loop, bool last) {
    struct tasks *tasks = loop->tasks;
    if (!tasks) return;
    uint64_t now = now_ns();
    if (atomic_exchange(&tasks->reader.saw_library, false)) loop->stirred_ns = now;
    if (last || now >= tasks->hosts_due_ns) {
        list_hosts(loop, tasks);
        tasks->hosts_due_ns = now + MAX(HOSTS_EVERY_NS, MIN(200 * (now_ns() - now), 100 * MS));
    }
    if (last) stop_reader(tasks);
    else if (loop->sampler->output.backed_up) return;

    if (tasks->written == tasks->unwritten.count) tasks->written = tasks->unwritten.count = 0;
    if (last || !tasks->unwritten.count) {
        pthread_mutex_lock(&tasks->lock);
        APPEND(&tasks->unwritten, tasks->changes.items, tasks->changes.count);
        tasks->changes.count = 0;
        pthread_mutex_unlock(&tasks->lock);
    }
    for (size_t frames = 0; tasks->written < tasks->unwritten.count && (last || frames < FRAMES_PER_ROUND);)
        frames += write_change(loop, &tasks->unwritten.items[tasks->written++]);
}

void tasks_free(struct tasks *tasks) {
    if (!tasks) return;
    struct task_reader *reader = &tasks->reader;
    stop_reader(tasks);
    walker_free(reader->walker);
    table_clear(&reader->watches, NULL);
    table_clear(&reader->heap.kinds, NULL);
    table_clear(&tasks->searched, NULL);
    void *arrays[] = {reader->chain.frames.items, reader->addresses.items, reader->changes.items, tasks->hosts.items,
                      tasks->changes.items,          tasks->listed.items,     tasks->unwritten.items};
    for (size_t i = 0; i < COUNT_OF(arrays); i++) free(arrays[i]);
    pthread_cond_destroy(&tasks->changed);
    free(tasks);
}
