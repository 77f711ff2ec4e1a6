/* snapshot.h has the rules. Allocates; takes only the locks of the sampler's tables. */
#include "sampler/snapshot/snapshot.h"

#include <errno.h>
#include <unistd.h>

#include "sampler/tasks/tasks.h"
#include "sampler/waits/reasons.h"

/* A thread that has only just woken is often asleep again a moment later, and then needs no stop. */
#define LOOKS 4
#define BETWEEN_LOOKS_NS (200 * US)
#define ATTEMPTS 6
#define TASKS_PATIENCE_NS (3 * SECOND)
#define MOST_PASSES 2000
/* A process that has hardly run is likely on its way to exec, which a tracer can affect. */
#define YOUNG_NS (2 * MS)

size_t pyprof_read(pid_t tid, uint64_t address, void *into, size_t size) {
    return remote_read_some(tid, address, into, size);
}

struct snapshot *pyprof_snapshot_new(struct sampler *sampler) {
    struct snapshot *snapshot = NEW(struct snapshot);
    snapshot->loop.sampler = sampler;
    snapshot->loop.walker = snapshot->hold.walker = walker_new(sampler, 1);
    return snapshot;
}

static struct thread *thread_of(struct event_loop *loop, struct process *process, pid_t tid) {
    struct thread *thread = table_find(&loop->threads, tid, 0);
    if (thread) return thread;
    table_keep(&loop->threads, tid, 0, thread = NEW(struct thread));
    /* The first stays the first: memory is read through it. */
    struct thread **link = process->threads ? &process->threads->next : &process->threads;
    *thread = (struct thread){tid, process, *link, .serial = 0};
    return *link = thread;
}

static struct object_layout object_layout(const struct python_layout *all) {
    return (struct object_layout){
        all->minor,      all->thread_native_id, all->frame_size,        all->frame_code,        all->frame_instruction,
        all->frame_copy, all->code_file,        all->code_bytecode,     all->code_copies,       all->object_length,
        all->bytes_data, all->string_state,     all->string_kind_shift, all->string_ascii_data, all->string_data};
}

struct mapper {
    struct sampler *sampler;
    struct process *process;
    struct process_snapshot *result;
};

static void add_region(void *context, const struct region *region) {
    struct mapper *mapper = context;
    struct process *process = mapper->process;
    if (!region->executable) return;
    struct event event = {.type = EVENT_MAP, .pid = process->pid};
    event.mapping = image_cache_map(&mapper->sampler->image_cache, process->threads->tid, region);
    process_table_apply(&mapper->sampler->process_table, &event);
    space_map(&process->space, event.mapping);
    const struct python_build *build = event.mapping.image ? &event.mapping.image->python : NULL;
    uint64_t runtime = build && build->kind == PYTHON_WALKED ? event.mapping.bias + build->runtime : 0;
    /* Of several copies of CPython, the one that has an interpreter is in use. */
    bool is_in_use = runtime && remote_word(process->threads->tid, runtime + build->layout.runtime_interpreters);
    if (is_in_use || (build && build->kind && process->python != PYTHON_WALKED)) {
        process->python = build->kind;
        *mapper->result =
            (struct process_snapshot){build->kind, build->version, build->free_threaded, .runtime = runtime};
        if (runtime) mapper->result->layout = object_layout(&build->layout);
    }
    image_release(event.mapping.image);
}

int pyprof_snapshot_process(struct snapshot *snapshot, pid_t pid, pid_t tid, pid_t forked_from,
                            struct process_snapshot *result) {
    struct event_loop *loop = &snapshot->loop;
    if (table_get(&loop->processes, pid, 0)) return EEXIST;
    struct process *process = NEW(struct process);
    *process = (struct process){pid, ++loop->last_serial, .parent = forked_from, .forked = forked_from};
    table_keep(&loop->processes, pid, 0, process);
    thread_of(loop, process, tid);
    *result = (struct process_snapshot){0};
    return regions_read(tid, add_region, &(struct mapper){loop->sampler, process, result}) ? 0 : errno;
}

static bool read_schedule(pid_t pid, pid_t tid, struct schedule *schedule) {
    int file = thread_open(pid, tid, "schedstat");
    bool is_read = file >= 0 && schedule_read(file, schedule);
    if (file >= 0) close(file);
    return is_read;
}

/* A thread that has been woken, and waits for a CPU, has the arrivals that it had. Its call says "running". */
int pyprof_snapshot_is_asleep(pid_t pid, pid_t tid, uint64_t arrivals) {
    char call[256];
    struct schedule schedule = {0};
    bool is_in_kernel = proc_read(tid, "syscall", call, sizeof call) && call[0] != 'r';
    read_schedule(pid, tid, &schedule);
    return is_in_kernel && schedule.arrivals == arrivals;
}

static uint64_t gil_holder(const struct python_state *state, struct gil gil, pid_t tid) {
    /* From 3.11 the field is that of the last holder, whether or not the GIL is taken. */
    bool is_taken =
        state->runtime.layout->has_frame_objects || (uint32_t)remote_word(tid, gil.futexes.start + GIL_LOCKED) == 1;
    return is_taken ? remote_word(tid, gil.holder) : 0;
}

static bool read_sleeper(struct event_loop *loop, struct thread *thread, struct sample *sample,
                         struct blocked_call *call, struct schedule *schedule) {
    pid_t pid = thread->process->pid;
    for (int look = 0; look < LOOKS; look++) {
        if (look) sleep_until(now_ns() + BETWEEN_LOOKS_NS);
        struct schedule after = {0};
        read_schedule(pid, thread->tid, schedule);
        bool is_asleep = capture_sleeper(loop, thread, call, sample);
        waits_leave(loop, thread, 0); /* it closes the thread's files */
        read_schedule(pid, thread->tid, &after);
        if (is_asleep && after.arrivals == schedule->arrivals) return true;
        sample_clear(sample);
        *sample = (struct sample){0};
    }
    return false;
}

static enum thread_look read_runner(struct snapshot *snapshot, struct thread *thread, struct sample *sample,
                                    uint64_t hold_ns) {
    struct hold *hold = &snapshot->hold;
    char status[STATUS_BYTES];
    proc_read(thread->tid, "status", status, sizeof status);
    if (proc_field(status, "VmRSS") < 0) return LOOK_GONE;
    hold->info = process_table_get(&snapshot->loop.sampler->process_table, thread->process->pid);
    hold->tid = thread->tid;
    hold->most_ns = hold_ns;
    hold->sample = sample;
    if (hold_ns && hold_begin(hold)) return LOOK_STOPPED;
    *sample = (struct sample){.reading = READ_RUNNING};
    capture_running(hold->walker, &hold->info, thread->tid, sample);
    return LOOK_RUNNING;
}

static void list_frames(struct snapshot *snapshot, struct thread_snapshot *result) {
    const mixed_stack *stack = &snapshot->loop.stack;
    snapshot->frames.count = 0;
    for (size_t i = result->stack ? stack->count : 0; i--;) {
        const struct python_frame *frame = stack->items[i].python;
        if (frame) PUSH(&snapshot->frames, (struct frame_snapshot){frame->object, frame->offset});
    }
    result->frames = (uint64_t)snapshot->frames.items;
    result->frame_count = snapshot->frames.count;
}

static void read_thread(struct snapshot *snapshot, struct thread *thread, uint64_t hold_ns,
                        struct thread_snapshot *result) {
    struct event_loop *loop = &snapshot->loop;
    struct sample sample = {0};
    struct blocked_call call = {.number = -1};
    struct schedule schedule = {0};
    *result = (struct thread_snapshot){.look = LOOK_ASLEEP, .call = -1};
    if (!read_sleeper(loop, thread, &sample, &call, &schedule)) {
        bool is_young = thread->tid == thread->process->pid && schedule.ran_ns < YOUNG_NS;
        result->look = read_runner(snapshot, thread, &sample, is_young ? 0 : hold_ns);
    }
    const struct python_state *state = &loop->walker->state;
    /* A thread that runs is walked twice, and a second walk that failed has left the walker with no state. */
    bool has_state = sample.python_state && state->address;
    struct gil gil = has_state ? python_gil(state, thread->tid) : (struct gil){0};
    if (has_state) result->gil_holder = gil_holder(state, gil, thread->tid);
    result->python_state = sample.python_state;
    if (result->look == LOOK_ASLEEP) {
        result->reason = reason_of(thread->tid, &call, gil.futexes);
        if (result->reason == NOT_A_WAIT) result->reason = WAIT_OTHER;
        result->call = call.number;
        result->arrivals = schedule.arrivals;
        memcpy(result->arguments, call.arguments, sizeof call.arguments);
    }
    enum drop why;
    if (result->look != LOOK_GONE) result->stack = sample_stack(loop, thread, &sample, &why);
    list_frames(snapshot, result);
    sample_clear(&sample);
}

/* It tries again if the thread was between two frames, or had more stack than was copied. */
void pyprof_snapshot_thread(struct snapshot *snapshot, pid_t pid, pid_t tid, uint64_t hold_ns,
                            struct thread_snapshot *result) {
    struct event_loop *loop = &snapshot->loop;
    struct process *process = table_find(&loop->processes, pid, 0);
    *result = (struct thread_snapshot){.look = LOOK_GONE};
    for (int attempt = 0; process && attempt < ATTEMPTS; attempt++) {
        hold_end(&snapshot->hold);
        size_t stack_bytes = process_table_get(&loop->sampler->process_table, pid).stack_bytes;
        read_thread(snapshot, thread_of(loop, process, tid), hold_ns, result);
        bool was_short = process_table_get(&loop->sampler->process_table, pid).stack_bytes > stack_bytes;
        if (result->look == LOOK_GONE || (result->stack && !was_short)) return;
    }
}

int pyprof_snapshot_release(struct snapshot *snapshot) { return hold_end(&snapshot->hold); }

void pyprof_snapshot_name_threads(struct snapshot *snapshot, pid_t pid) {
    struct process *process = table_find(&snapshot->loop.processes, pid, 0);
    if (process) names_read_threads(&snapshot->loop, process);
}

const char *pyprof_snapshot_thread_name(struct snapshot *snapshot, pid_t tid) {
    const struct thread *thread = table_find(&snapshot->loop.threads, tid, 0);
    return thread ? thread->python_name : NULL;
}

/* A fork is read after its parent, whose tasks it may list too. */
static void pass_host(struct tasks *tasks, const struct task_host *host, uint64_t deadline_ns) {
    struct task_reader *reader = &tasks->reader;
    if (table_get(&reader->watches, host->pid, 0)) return;
    struct task_watch *watch = NEW(struct task_watch);
    table_keep(&reader->watches, host->pid, 0, watch);
    for (size_t i = 0; i < tasks->hosts.count; i++)
        if (tasks->hosts.items[i].pid == host->forked_from) pass_host(tasks, &tasks->hosts.items[i], deadline_ns);
    watch->host = *host;
    watch->host.since_ns = now_ns();
    /* Greenlets are found among all the objects, a part of the heap at each pass. */
    for (int pass = 0; !pass || (watch->counts.failures && now_ns() < deadline_ns && pass < MOST_PASSES); pass++) {
        watch->counts.failures = 0;
        tasks_pass(reader, watch, now_ns());
    }
}

int pyprof_snapshot_tasks(struct snapshot *snapshot) {
    struct event_loop *loop = &snapshot->loop;
    if (loop->tasks) return true;
    uint64_t deadline_ns = now_ns() + TASKS_PATIENCE_NS;
    struct tasks *tasks = loop->tasks = NEW(struct tasks);
    struct task_reader *reader = &tasks->reader;
    reader->walker = walker_new(loop->sampler, 1);
    tasks_tick(loop, true); /* lists the hosts */
    for (size_t i = 0; i < tasks->hosts.count; i++)
        pass_host(tasks, &tasks->hosts.items[i], deadline_ns);
    for (size_t i = 0; i < reader->changes.count; i++) {
        const struct task_change *change = &reader->changes.items[i];
        if (change->type != CHANGE_SUSPENDED) continue;
        struct task_origin *origin = NEW(struct task_origin);
        *origin = (struct task_origin){change->pid, change->suspension->task, change->suspension->signature};
        table_keep(&snapshot->task_origins, change->id, 0, origin);
    }
    APPEND(&tasks->changes, reader->changes.items, reader->changes.count);
    tasks_tick(loop, true);
    bool is_whole = true;
    FOR_EACH(struct task_watch, watch, &reader->watches) is_whole &= !watch->counts.failures;
    while (reader->watches.count)
        FOR_EACH(struct task_watch, watch, &reader->watches) tasks_drop_watch(reader, watch, now_ns());
    return is_whole;
}

static void list_task_frames(struct snapshot *snapshot, const struct task_host *host,
                             const struct task_origin *origin) {
    struct task_reader *reader = &snapshot->loop.tasks->reader;
    const struct await_chain *chain = &reader->chain;
    for (size_t i = 0; i < host->python.count && !snapshot->frames.count; i++) {
        heap_begin(&reader->heap, host->python.serial, host->tid, host->python.runtimes[i].layout);
        heap_refresh(&reader->heap);
        chain_read(&reader->heap, &host->offsets, origin->address, &reader->chain);
        if (chain->state != TASK_SUSPENDED || chain->signature != origin->signature) continue;
        for (size_t j = 0; j < chain->frames.count; j++)
            PUSH(&snapshot->frames, (struct frame_snapshot){chain->frames.items[j].address, 0});
    }
}

void pyprof_snapshot_task_frames(struct snapshot *snapshot, uint64_t suspension, struct thread_snapshot *result) {
    const struct task_origin *origin = table_find(&snapshot->task_origins, suspension, 0);
    const struct tasks *tasks = snapshot->loop.tasks;
    snapshot->frames.count = 0;
    for (size_t i = 0; origin && i < tasks->hosts.count; i++)
        if (tasks->hosts.items[i].pid == origin->pid) list_task_frames(snapshot, &tasks->hosts.items[i], origin);
    result->frames = (uint64_t)snapshot->frames.items;
    result->frame_count = snapshot->frames.count;
}

void pyprof_snapshot_publish(struct snapshot *snapshot) { output_publish(&snapshot->loop.sampler->output); }

static void free_thread(void *thread) {
    free(((struct thread *)thread)->python_name);
    free(thread);
}

static void free_process(void *process) {
    space_clear(&((struct process *)process)->space);
    free(process);
}

void pyprof_snapshot_free(struct snapshot *snapshot) {
    struct event_loop *loop = &snapshot->loop;
    hold_end(&snapshot->hold);
    tasks_free(loop->tasks);
    table_clear(&snapshot->task_origins, free);
    table_clear(&loop->threads, free_thread);
    names_free(loop->names);
    table_clear(&loop->processes, free_process);
    walker_free(loop->walker);
    unwinder_free(&loop->unwinder);
    free(loop->stack.items);
    free(snapshot->frames.items);
    free(snapshot);
}
