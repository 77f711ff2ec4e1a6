/* The reader's thread: decides when each process gets a pass. Its cost is its own CPU time, and an allowance
 * for each change, which others must write. The more a pass costs, the rarer it is. */
#include "sampler/tasks/tasks.h"

#define THRIFT 33                 /* time per unit of cost: 3% of a core */
#define IDLE_THRIFT 300           /* for the processes that have no tasks */
#define SAVINGS_NS (400 * MS)     /* the most cost that can be saved up, for a burst of new tasks */
#define CHANGE_COST_NS (10 * US)
#define SHORTEST_GAP_NS (1 * MS)
#define IDLE_GAP_NS (10 * MS)
#define FIRST_GREENLET_GAP_NS (50 * MS)
#define COUNTS_EVERY_NS (500 * MS)
#define MAX_WAITING_CHANGE 65536

static void post_counts(struct task_reader *reader, struct task_watch *watch, uint64_t now) {
    if (watch->counts.passes)
        PUSH(&reader->changes, (struct task_change){CHANGE_PASSES, watch->host.pid, now, .counts = watch->counts});
    watch->counts = (struct pass_counts){0};
    watch->counts_due_ns = watch->had_tasks ? now + COUNTS_EVERY_NS : 0;
}

void tasks_drop_watch(struct task_reader *reader, struct task_watch *watch, uint64_t end_ns) {
    tasks_end(reader, watch, end_ns);
    post_counts(reader, watch, watch->passed_ns);
    if (watch->had_tasks)
        PUSH(&reader->changes, (struct task_change){CHANGE_HOST_GONE, watch->host.pid, .time_ns = end_ns});
    table_remove(&reader->watches, watch->host.pid, 0);
    table_clear(&watch->inherited_loops, NULL);
    for (size_t i = 0; i < MAX_RUNTIMES; i++) free(watch->asyncio[i].registries.items), free(watch->collectors[i].items);
    greenlet_pages_free(&watch->pages);
    free(watch);
}

/* Its tasks ended at some time since its last pass. */
static void lose_watch(struct task_reader *reader, struct task_watch *watch, uint64_t now) {
    uint64_t gap_ns = now - watch->passed_ns;
    if (watch->tasks.count) {
        watch->counts.passes++;
        watch->counts.span_ns += gap_ns;
        watch->counts.longest_gap_ns = MAX(watch->counts.longest_gap_ns, gap_ns);
    }
    tasks_drop_watch(reader, watch, now - gap_ns / 2);
}

static void take_hosts(struct task_reader *reader, const host_vector *hosts) {
    uint64_t now = now_ns();
    FOR_EACH(struct task_watch, watch, &reader->watches) watch->is_listed = false;
    for (size_t i = 0; i < hosts->count; i++) {
        const struct task_host *host = &hosts->items[i];
        struct task_watch *watch = table_find(&reader->watches, host->pid, 0);
        if (watch && watch->host.python.serial != host->python.serial) lose_watch(reader, watch, now), watch = NULL;
        if (!watch) table_keep(&reader->watches, host->pid, 0, watch = NEW(struct task_watch));
        if (host->has_greenlets != watch->host.has_greenlets) watch->due_ns = 0;
        watch->host = *host;
        watch->is_listed = true;
    }
    while (reader->watches.count > hosts->count)
        FOR_EACH(struct task_watch, watch, &reader->watches)
            if (!watch->is_listed) lose_watch(reader, watch, now);
}

/* One costly pass does not slow the next. The gap varies, so as not to keep step with periodic work. */
static void schedule(const struct tasks *tasks, struct task_watch *watch, uint64_t cost_ns, size_t busy_count) {
    uint64_t usual_ns = MIN(cost_ns, watch->last_cost_ns);
    size_t count = tasks->reader.watches.count;
    uint64_t gap_ns = MAX(usual_ns * THRIFT * MAX(busy_count, 1), SHORTEST_GAP_NS);
    uint64_t idle_gap_ns = MAX(usual_ns * IDLE_THRIFT * count, IDLE_GAP_NS);
    /* The search for greenlets costs most while a program starts, which is just before it makes its first. */
    if (watch->host.has_greenlets) idle_gap_ns = MIN(idle_gap_ns, MAX(gap_ns, FIRST_GREENLET_GAP_NS * count));
    if (!watch->tasks.count) gap_ns = idle_gap_ns;
    gap_ns = MAX(gap_ns, tasks->interval_ns);
    watch->due_ns = watch->passed_ns + gap_ns + hash_mix(watch->passed_ns) % (gap_ns / 2);
    watch->last_cost_ns = cost_ns;
}

struct budget {
    uint64_t cpu_ns;        /* the thread's, when it was last charged */
    uint64_t paid_until_ns; /* when all cost so far will have been earned */
};

static uint64_t charge(struct budget *budget, size_t changes_count) {
    uint64_t cpu_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    uint64_t cost_ns = cpu_ns - budget->cpu_ns + changes_count * CHANGE_COST_NS;
    *budget = (struct budget){cpu_ns, MAX(budget->paid_until_ns, now_ns()) + cost_ns * THRIFT};
    return cost_ns;
}

/* Makes the passes that are due, and returns when the next is. */
static uint64_t make_passes(struct tasks *tasks, struct budget *budget, bool last) {
    struct task_reader *reader = &tasks->reader;
    uint64_t next_ns = UINT64_MAX;
    size_t busy_count = 0;
    FOR_EACH(struct task_watch, watch, &reader->watches) busy_count += watch->tasks.count > 0;
    FOR_EACH(struct task_watch, watch, &reader->watches) {
        uint64_t now = now_ns();
        if (last ? watch->tasks.count > 0 : now >= watch->due_ns) {
            size_t before = reader->changes.count;
            tasks_pass(reader, watch, now);
            schedule(tasks, watch, charge(budget, reader->changes.count - before), busy_count);
            if (now >= watch->counts_due_ns) post_counts(reader, watch, now);
        }
        next_ns = MIN(next_ns, watch->due_ns);
    }
    return MAX(next_ns, budget->paid_until_ns - MIN(budget->paid_until_ns, SAVINGS_NS * THRIFT));
}

/* With the lock held. */
static void post_changes(struct tasks *tasks) {
    APPEND(&tasks->changes, tasks->reader.changes.items, tasks->reader.changes.count);
    tasks->reader.changes.count = 0;
}

void *tasks_read(void *context) {
    struct tasks *tasks = context;
    struct task_reader *reader = &tasks->reader;
    struct budget budget = {0};
    host_vector hosts = {0};
    uint64_t next_ns = UINT64_MAX;
    for (bool last = false; !last;) {
        struct timespec deadline = to_timespec(MIN(next_ns, now_ns() + 60 * SECOND));
        pthread_mutex_lock(&tasks->lock);
        post_changes(tasks);
        if (!tasks->has_new_hosts && !tasks->stopping) pthread_cond_timedwait(&tasks->changed, &tasks->lock, &deadline);
        bool has_new_hosts = tasks->has_new_hosts, backed_up = tasks->changes.count > MAX_WAITING_CHANGE;
        if (has_new_hosts) {
            hosts.count = 0;
            APPEND(&hosts, tasks->hosts.items, tasks->hosts.count);
        }
        tasks->has_new_hosts = false;
        last = tasks->stopping;
        pthread_mutex_unlock(&tasks->lock);

        if (has_new_hosts) take_hosts(reader, &hosts);
        bool in_debt = budget.paid_until_ns > now_ns() + SAVINGS_NS * THRIFT;
        next_ns = last || !(backed_up || in_debt) ? make_passes(tasks, &budget, last) : now_ns() + IDLE_GAP_NS;
    }
    while (reader->watches.count)
        FOR_EACH(struct task_watch, watch, &reader->watches) tasks_drop_watch(reader, watch, watch->passed_ns);
    pthread_mutex_lock(&tasks->lock);
    post_changes(tasks);
    pthread_mutex_unlock(&tasks->lock);
    free(hosts.items);
    return NULL;
}
