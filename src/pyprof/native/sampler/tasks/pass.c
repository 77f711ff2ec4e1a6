/* One pass over a process's tasks, by the reader's thread. Only changes are passed on. Each came at some
 * time since the last pass, and is dated halfway. Allocates; takes no lock. */
#include "sampler/tasks/tasks.h"
#include "walk/span_owner.h"

#define TASKS_PER_GROUP 64
#define REREADS 3
#define RUNNING_TOLD_EVERY_NS (5 * MS)

struct known_task {
    uint64_t address, signature, name_hash;
    uint64_t id; /* of its suspension; 0 while it runs */
    uint64_t first_seen_ns, seen_ns;
    bool is_native;
    uint64_t quiet_since_ns; /* when it was last not running, or was reported as running */
    uint32_t span;
};

static void resume(struct task_reader *reader, const struct task_watch *watch, struct known_task *task, uint64_t ns) {
    if (task->id) PUSH(&reader->changes, (struct task_change){CHANGE_RESUMED, watch->host.pid, ns, .id = task->id});
    task->id = 0;
}

static void suspend(struct task_reader *reader, struct task_watch *watch, struct known_task *task, uint64_t ns) {
    struct await_chain *chain = &reader->chain;
    if (chain->state == TASK_SUSPENDED && !chain_resolve(chain, &reader->heap, reader->walker)) chain_give_up(chain);
    size_t count = chain->state == TASK_SUSPENDED ? reader->walker->frames.count : 0;
    struct suspension *suspension = must(malloc(sizeof *suspension + count * sizeof *suspension->frames));
    suspension->name = chain->name;
    suspension->span = task->span;
    suspension->task = task->address;
    suspension->signature = chain->signature;
    suspension->count = count;
    for (size_t i = 0; i < count; i++) code_hold((suspension->frames[i] = reader->walker->frames.items[i]).code);
    task->id = ++reader->last_id;
    PUSH(&reader->changes,
         (struct task_change){CHANGE_SUSPENDED, watch->host.pid, ns, task->id, .suspension = suspension});
}

/* Names the task that may be holding up its loop. Returns its new quiet_since_ns. */
static uint64_t tell_if_running(struct task_reader *reader, const struct task_watch *watch,
                                const struct known_task *task, uint64_t now) {
    uint64_t since_ns = task->quiet_since_ns ? task->quiet_since_ns : watch->passed_ns;
    if (reader->chain.state != TASK_RUNNING) return now;
    if (now < since_ns + RUNNING_TOLD_EVERY_NS) return since_ns;
    struct suspension *named = NEW(struct suspension);
    named->name = reader->chain.name;
    PUSH(&reader->changes, (struct task_change){CHANGE_RUNNING, watch->host.pid, now_ns(), .suspension = named});
    return now;
}

/* A chain counts once two readings in a row agree on it. The first may be the last pass's. */
static void read_twice(struct task_reader *reader, const struct task_watch *watch, uint64_t address, uint64_t known) {
    struct await_chain *chain = &reader->chain;
    for (int reading = 0; reading <= REREADS; reading++) {
        if (reading) heap_refresh(&reader->heap);
        chain_read(&reader->heap, &watch->host.offsets, address, chain);
        if (chain->state < TASK_SUSPENDED || (chain->state == TASK_SUSPENDED && chain->signature == known)) return;
        known = chain->signature;
    }
    chain_give_up(chain);
}

static uint64_t word_of_heap(void *heap, uint64_t address) { return heap_word(heap, address); }

/* The asynchronous span that owns the task whose chain has just been read, or 0. */
static uint32_t span_of_task(struct task_reader *reader, const struct task_watch *watch) {
    struct owner_guide guide;
    uint64_t address = watch->host.python.owner_guide, field = reader->chain.context_field;
    if (!address || !field || !heap_read(&reader->heap, address, &guide, sizeof guide) || !guide.variable) return 0;
    return owner_in_context(&guide, heap_word(&reader->heap, field), word_of_heap, &reader->heap);
}

static void look_at(struct task_reader *reader, struct task_watch *watch, uint64_t address, uint64_t expected,
                    uint64_t now, uint64_t changed_ns) {
    struct known_task *task = table_find(&watch->tasks, address, 0);
    const struct await_chain *chain = &reader->chain;
    read_twice(reader, watch, address, expected);
    if (chain->state == TASK_GONE || table_get(&watch->inherited_loops, chain->loop, 0)) return;
    if (!task) table_keep(&watch->tasks, address, 0, task = NEW(struct known_task));
    if (task->name_hash != chain->name_hash) task->first_seen_ns = now;
    uint32_t span = chain->state == TASK_RUNNING ? 0 : span_of_task(reader, watch);
    if (task->signature != chain->signature || task->span != span) {
        task->address = address;
        task->span = span;
        resume(reader, watch, task, changed_ns);
        if (chain->state >= TASK_SUSPENDED) suspend(reader, watch, task, changed_ns);
    }
    *task = (struct known_task){address, chain->signature, chain->name_hash, task->id, task->first_seen_ns, now,
                                chain->is_native, tell_if_running(reader, watch, task, now), span};
}

/* New tasks get their first reading together, since neighbours share pages. */
static void look_at_group(struct task_reader *reader, struct task_watch *watch, const uint64_t *addresses, size_t count,
                          uint64_t now, uint64_t changed_ns) {
    uint64_t expected[TASKS_PER_GROUP];
    bool has_new = false;
    for (size_t i = 0; i < count; i++) {
        const struct known_task *task = table_find(&watch->tasks, addresses[i], 0);
        if (!task) chain_read(&reader->heap, &watch->host.offsets, addresses[i], &reader->chain);
        expected[i] = task ? task->signature : reader->chain.signature;
        has_new |= !task;
    }
    if (has_new) heap_refresh(&reader->heap);
    for (size_t i = 0; i < count; i++) look_at(reader, watch, addresses[i], expected[i], now, changed_ns);
    heap_refresh(&reader->heap);
}

/* Before 3.14 a fork lists its parent's tasks, which will never run in it. One that the parent had before the
 * fork gives their loop away. */
static void find_inherited_loops(struct task_reader *reader, struct task_watch *watch) {
    const struct task_watch *parent = table_find(&reader->watches, watch->host.forked_from, 0);
    for (size_t i = 0; parent && i < reader->addresses.count; i++) {
        const struct known_task *task = table_find(&parent->tasks, reader->addresses.items[i], 0);
        if (!task || task->first_seen_ns >= watch->host.since_ns) continue;
        const struct await_chain *chain = &reader->chain;
        chain_read(&reader->heap, &watch->host.offsets, task->address, &reader->chain);
        if (chain->state != TASK_GONE && chain->loop && chain->name_hash == task->name_hash)
            table_put(&watch->inherited_loops, chain->loop, 0, true);
    }
}

static int by_address(const void *a, const void *b) { return (load64(a) > load64(b)) - (load64(a) < load64(b)); }

/* A process that has not run has made none. */
static bool list_greenlets(struct task_reader *reader, struct task_watch *watch, size_t index) {
    clockid_t clock;
    if (!watch->host.has_greenlets) return true;
    uint64_t cpu_ns = clock_getcpuclockid(watch->host.pid, &clock) ? 0 : clock_ns(clock);
    bool has_run = !cpu_ns || cpu_ns != watch->listed_cpu_ns;
    if (!has_run && !greenlet_pages_pending(&watch->pages)) return true;
    uint64_t runtime = watch->host.python.runtimes[index].address;
    heap_try_to_open(&reader->heap);
    bool whole = reader->heap.layout->object_length > 16
                     ? greenlet_pages_search(&reader->heap, &watch->pages, has_run, &reader->addresses)
                     : greenlets_list(&reader->heap, runtime, &watch->collectors[index], &reader->addresses);
    heap_close(&reader->heap);
    watch->listed_cpu_ns = whole && watch->host.python.count == 1 ? cpu_ns : 0;
    heap_refresh(&reader->heap);
    return whole;
}

/* A listing can miss a task while others come and go, so those that are known are asked themselves. */
static bool pass_runtime(struct task_reader *reader, struct task_watch *watch, size_t index, uint64_t now,
                         uint64_t changed_ns) {
    const struct python_runtime *runtime = &watch->host.python.runtimes[index];
    struct asyncio *asyncio = &watch->asyncio[index];
    address_vector *addresses = &reader->addresses;
    heap_begin(&reader->heap, watch->host.python.serial, watch->host.tid, runtime->layout);
    asyncio->offsets = watch->host.offsets;
    addresses->count = 0;
    bool whole = list_greenlets(reader, watch, index);
    bool has_greenlets = watch->host.has_greenlets && heap_word(&reader->heap, runtime->address + runtime->layout->runtime_interpreters);
    watch->counts.failures += !(asyncio_list(&reader->heap, runtime->address, asyncio, addresses) && whole);
    if (!asyncio->imported && !has_greenlets) return false;
    reader->saw_library = true;
    if (!watch->passed_ns) find_inherited_loops(reader, watch);
    if (watch->tasks.count <= MAX_TASKS)
        FOR_EACH(struct known_task, task, &watch->tasks)
            if (task->is_native) PUSH(addresses, task->address);
    if (addresses->count) qsort(addresses->items, addresses->count, sizeof *addresses->items, by_address);
    size_t count = 0;
    for (size_t i = 0; i < addresses->count; i++)
        if (!count || addresses->items[i] != addresses->items[count - 1])
            addresses->items[count++] = addresses->items[i];
    for (size_t at = 0; at < count; at += TASKS_PER_GROUP)
        look_at_group(reader, watch, addresses->items + at, MIN(count - at, TASKS_PER_GROUP), now, changed_ns);
    return true;
}

/* Forgets the tasks that were not seen at a time. */
static void forget_others(struct task_reader *reader, struct task_watch *watch, uint64_t seen_ns, uint64_t end_ns) {
    address_vector *gone = &reader->addresses;
    gone->count = 0;
    FOR_EACH(struct known_task, task, &watch->tasks) {
        if (task->seen_ns == seen_ns) continue;
        resume(reader, watch, task, end_ns);
        PUSH(gone, task->address);
    }
    for (size_t i = 0; i < gone->count; i++) free((void *)table_remove(&watch->tasks, gone->items[i], 0));
    if (!watch->tasks.count) table_clear(&watch->tasks, NULL);
}

void tasks_pass(struct task_reader *reader, struct task_watch *watch, uint64_t now) {
    uint64_t gap_ns = watch->passed_ns ? now - watch->passed_ns : 0, changed_ns = now - gap_ns / 2;
    bool has_tasks = watch->tasks.count;
    /* Of several copies of CPython, the first that has imported asyncio or greenlet is the one in use. */
    for (size_t i = 0; i < watch->host.python.count; i++)
        if (pass_runtime(reader, watch, i, now, changed_ns)) break;
    forget_others(reader, watch, now, changed_ns);
    watch->passed_ns = now;
    if (!has_tasks && !watch->tasks.count) return;
    watch->had_tasks = true;
    watch->counts.passes++;
    watch->counts.span_ns += gap_ns;
    watch->counts.longest_gap_ns = MAX(watch->counts.longest_gap_ns, gap_ns);
}

void tasks_end(struct task_reader *reader, struct task_watch *watch, uint64_t end_ns) {
    forget_others(reader, watch, 0, end_ns);
}
