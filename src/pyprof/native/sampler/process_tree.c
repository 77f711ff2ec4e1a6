/* The event loop's processes and threads. An event may come twice, when a thread was watched by inheritance
 * and by a scan, so each is harmless the second time. */
#include "base/proc.h"
#include "sampler/bpf/bpf.h"
#include "sampler/event_loop.h"
#include "sampler/perf/counters.h"

/* The records of a thread's CPU time follow that of its exit. */
#define LINGER_NS (30 * MS)
/* Rows can be written for a thread some time after its end. */
#define RETIRED_NS SECOND

static void report_process(struct event_loop *loop, struct process *process, enum sampler_event_type type,
                           uint64_t time_ns) {
    char command[COMMAND_BYTES];
    if (!process->forked) process->names.program = proc_program(process->pid);
    size_t size = process->forked ? 0 : proc_read(process->pid, "cmdline", command, sizeof command);
    if (type == OUTPUT_PROCESS && process->reported && !size) return;
    process->reported = true;
    if (!process->forked) process->names.title_hash = size ? title_hash(command, size) : 0;
    process->lacks_command = !process->forked && !size;
    output_event_text(&loop->sampler->output,
                       (struct sampler_event){type, process->pid, time_ns, .process = {process->parent}},
                       text_of(process->name), (struct text){command, size});
}

void tree_report_thread(struct event_loop *loop, const struct thread *thread) {
    output_event_text(&loop->sampler->output,
                      (struct sampler_event){OUTPUT_THREAD, thread->process->pid,
                                             .thread = {thread->serial, thread->tid}},
                      text_of(thread_shown_name(thread)), text_of(""));
}

uint64_t tree_thread_serial(struct event_loop *loop, struct thread *thread) {
    if (!thread->serial) {
        thread->serial = ++loop->last_serial;
        tree_report_thread(loop, thread);
    }
    return thread->serial;
}

uint64_t tree_ended_serial(struct event_loop *loop, struct process *process, struct ended_thread *ended) {
    if (ended->tid && (!ended->serial || ended->time_ns <= loop->released_ns)) {
        struct thread thread = {ended->tid, process, .serial = 0};
        memcpy(thread.name, ended->name, NAME_BYTES);
        ended->serial = tree_thread_serial(loop, &thread);
        ended->time_ns = MAX(ended->time_ns, loop->released_ns + 1);
        PUSH(&loop->retired, ((struct retired){ended->serial, ended->time_ns}));
    }
    return ended->serial;
}

static void release_retired(struct event_loop *loop, uint64_t horizon_ns) {
    if (horizon_ns < loop->released_ns + RETIRED_NS + RETIRED_NS / 4) return;
    size_t kept = 0;
    loop->released_ns = horizon_ns - RETIRED_NS;
    short_threads_pay(loop, loop->released_ns + 1);
    for (size_t i = 0; i < loop->retired.count; i++) {
        struct retired thread = loop->retired.items[i];
        if (thread.time_ns > loop->released_ns) loop->retired.items[kept++] = thread;
        else output_event(&loop->sampler->output, (struct sampler_event){OUTPUT_THREAD_END, .thread_end = {thread.serial}});
    }
    loop->retired.count = kept;
}

void tree_trouble(struct event_loop *loop, struct process *process, enum trouble trouble, int error) {
    if (process && process->troubles >> trouble & 1) return;
    if (process) process->troubles |= 1u << trouble;
    output_event(&loop->sampler->output,
                  (struct sampler_event){OUTPUT_TROUBLE, process ? process->pid : 0, .trouble = {trouble, error}});
}

static void remove_thread(struct event_loop *loop, struct thread *thread, uint64_t time_ns) {
    struct process *process = thread->process;
    waits_leave(loop, thread, time_ns);
    trace_leave(loop, thread, time_ns);
    if (loop->sampler->bpf) teach_forget_thread(loop->sampler->bpf, thread->tid);
    account_end_thread(loop, thread, time_ns);
    if (thread->serial) PUSH(&loop->retired, ((struct retired){thread->serial, time_ns}));
    if ((*thread->link = thread->next)) thread->next->link = thread->link;
    table_remove(&loop->threads, thread->tid, 0);
    table_clear(&thread->sources, NULL);
    free(thread->python_name);
    free(thread);
    if (process->threads) return;
    process->emptied_ns = time_ns;
    PUSH(&loop->emptied, process->pid);
}

static void take_total(struct event_loop *loop, struct process *process, const struct event *event) {
    process->exited_threads_ns += event->cpu_ns;
    short_thread_used(loop, process, event);
}

static void take_exit(struct event_loop *loop, struct thread *thread, uint64_t time_ns) {
    struct process *process = thread->process;
    struct event total = {.tid = thread->tid, .cpu_ns = short_thread_untold_ns(loop, thread, time_ns)};
    remove_thread(loop, thread, time_ns);
    if (total.cpu_ns) take_total(loop, process, &total);
}

static struct thread *add_thread(struct event_loop *loop, struct process *process, pid_t tid, uint64_t time_ns) {
    struct thread *thread = table_find(&loop->threads, tid, 0);
    if (thread && thread->process == process) return thread;
    if (thread) remove_thread(loop, thread, time_ns);
    table_keep(&loop->threads, tid, 0, thread = NEW(struct thread));
    *thread = (struct thread){tid, process, process->threads, &process->threads, .serial = 0};
    if (thread->next) thread->next->link = &thread->next;
    memcpy(thread->name, process->name, NAME_BYTES);
    process->threads = thread;
    process->emptied_ns = 0;
    waits_wake(loop, thread);
    names_expect(loop, process);
    return thread;
}

static void end_process(struct event_loop *loop, struct process *process) {
    account_close(loop, process, process->emptied_ns);
    reaping_close(loop, process);
    unjoined_report(loop, process);
    dropped_report(loop, process->pid, process->dropped);
    if (loop->sampler->perf) counters_report(loop->sampler, process->pid);
    usage_report(loop, process, process->emptied_ns, true);
    process_table_remove(&loop->sampler->process_table, process->pid, process->emptied_ns);
    table_remove(&loop->processes, process->pid, 0);
    space_clear(&process->space);
    free(process);
}

/* A copy that can be walked wins over one that cannot. */
static void note_python(struct event_loop *loop, struct process *process, const struct image *image) {
    if (!image || !image->python.kind || process->python == PYTHON_WALKED || process->python == image->python.kind)
        return;
    const struct python_build *build = &image->python;
    process->python = build->kind;
    output_event(
        &loop->sampler->output,
        (struct sampler_event){OUTPUT_PYTHON, process->pid,
                               .python = {build->kind, build->version, build->free_threaded}});
}

static void take_birth(struct event_loop *loop, const struct event *event) {
    struct process *process = table_find(&loop->processes, event->pid, 0);
    const struct thread *creator = table_find(&loop->threads, event->parent.tid, 0);
    bool forked = event->type == EVENT_FORK;
    if (!process) {
        table_keep(&loop->processes, event->pid, 0, process = NEW(struct process));
        *process = (struct process){event->pid, ++loop->last_serial, .parent = event->parent.pid,
                                    .since_ns = event->time_ns};
        usage_begin(process, !forked);
        reaping_add(loop, process, !forked);
    }
    bool is_new = !table_get(&loop->threads, event->tid, 0);
    struct thread *thread = add_thread(loop, process, event->tid, event->time_ns);
    if (is_new) account_begin(loop, thread, event);
    if (is_new && !forked) trace_found(loop, thread);
    if (!forked || !is_new) return;
    if (creator) memcpy(thread->name, creator->name, NAME_BYTES);
    if (process->reported) return;

    const struct process *parent = table_find(&loop->processes, event->parent.pid, 0);
    memcpy(process->name, thread->name, NAME_BYTES);
    process->forked = parent;
    if (parent) names_inherit(&process->names, &parent->names);
    report_process(loop, process, OUTPUT_PROCESS, event->time_ns);
    if (parent) space_copy(&process->space, &parent->space);
    process->has_llvmlite = parent && parent->has_llvmlite;
    for (size_t i = 0; parent && parent->python && i < process->space.count; i++)
        note_python(loop, process, process->space.items[i].image);
}

static void take_exec(struct event_loop *loop, struct process *process, const struct event *event) {
    /* The other threads are gone, and this one has taken the process's id. */
    struct thread *thread = add_thread(loop, process, event->tid, event->time_ns);
    if (loop->sampler->perf) { /* the poller sees an exec late, and sees for itself which threads have gone */
        while (thread->next) remove_thread(loop, thread->next, event->time_ns);
        while (process->threads != thread) remove_thread(loop, process->threads, event->time_ns);
    }
    if (process->forked || !process->space.count)
        process->peak_before_bytes = process->peak_bytes = 0; /* not its own */
    process->forked = process->by_timer = process->has_llvmlite = false;
    process->python = PYTHON_NONE;
    process->space_serial = ++loop->last_serial;
    space_clear(&process->space);
    memcpy(process->name, event->name, NAME_BYTES);
    memcpy(thread->name, event->name, NAME_BYTES);
    free(thread->python_name);
    thread->python_name = NULL;
    thread->inner_tid = 0;
    process->names.search = (struct bookmark){0};
    process->names.former_program = 0;
    names_expect(loop, process);
    if (thread->serial) tree_report_thread(loop, thread);
    report_process(loop, process, process->reported ? OUTPUT_EXEC : OUTPUT_PROCESS, event->time_ns);
}

static void take_name(struct event_loop *loop, struct thread *thread, const struct event *event) {
    struct process *process = thread->process;
    if (strncmp(thread->name, event->name, NAME_BYTES)) names_expect(loop, process);
    memcpy(thread->name, event->name, NAME_BYTES);
    if (thread->serial) tree_report_thread(loop, thread);
    if (process->reported) return;
    memcpy(process->name, event->name, NAME_BYTES);
    report_process(loop, process, OUTPUT_PROCESS, process->since_ns);
}

/* Records were lost, so what /proc says now is the best there is. */
static void look_again(struct event_loop *loop, uint64_t time_ns) {
    FOR_EACH(struct process, process, &loop->processes) {
        for (struct thread *thread = process->threads, *next; thread; thread = next) {
            char name[NAME_BYTES];
            next = thread->next;
            if (!proc_read(thread->tid, "comm", name, sizeof name)) remove_thread(loop, thread, time_ns);
        }
        if (process->threads) announce_mappings(loop->sampler, process->pid, process->threads->tid, time_ns);
    }
}

struct thread *tree_thread(struct event_loop *loop, const struct event *event) {
    struct thread *thread = table_find(&loop->threads, event->tid, 0);
    char status[STATUS_BYTES];
    if (thread && thread->process->pid == event->pid) return thread;
    if (event->tid <= 0 || !proc_read(event->tid, "status", status, sizeof status) || proc_field(status, "VmRSS") < 0)
        return NULL;
    if (!table_get(&loop->processes, event->pid, 0))
        announce_mappings(loop->sampler, event->pid, event->tid, now_ns());
    announce_found(loop->sampler, event->pid, event->tid, proc_field(status, "PPid"));
    return NULL;
}

void tree_apply(struct event_loop *loop, const struct event *event) {
    if (event->type == EVENT_FOUND || event->type == EVENT_FORK) return take_birth(loop, event);
    if (event->type == EVENT_OUTSIDER) return reaping_add_outsider(loop, event->pid);
    struct process *process = table_find(&loop->processes, event->pid, 0);
    struct thread *thread = table_find(&loop->threads, event->tid, 0);
    if (event->type == EVENT_TROUBLE) {
        tree_trouble(loop, process, event->trouble.kind, event->trouble.error);
        if (event->trouble.kind == TROUBLE_LOST_RECORDS) look_again(loop, event->time_ns);
    }
    if (!process) return;
    switch (event->type) {
    case EVENT_EXEC: take_exec(loop, process, event); break;
    case EVENT_NAME:
        if (thread) take_name(loop, thread, event);
        break;
    case EVENT_MAP:
        space_map(&process->space, event->mapping);
        note_python(loop, process, event->mapping.image);
        process->has_llvmlite |= event->mapping.image && strstr(event->mapping.image->path, "/libllvmlite.");
        /* The kernel reports an exec before it lays out the arguments, and maps libraries after. */
        if (process->lacks_command) report_process(loop, process, OUTPUT_PROCESS, event->time_ns);
        break;
    case EVENT_EXIT:
        process->cpu_ns = MAX(process->cpu_ns, event->cpu_ns);
        if (thread) take_exit(loop, thread, event->time_ns);
        break;
    case EVENT_CPU_USED: take_total(loop, process, event); break;
    default: break;
    }
}

void tree_settle(struct event_loop *loop, uint64_t horizon_ns, bool last) {
    size_t kept = 0;
    for (size_t i = 0; i < loop->emptied.count; i++) {
        struct process *process = table_find(&loop->processes, loop->emptied.items[i], 0);
        if (!process || process->threads) continue;
        bool due = last || process->emptied_ns + LINGER_NS < horizon_ns;
        if (due && !usage_read(process)) {
            end_process(loop, process);
            continue;
        }
        if (process->emptied_ns + 10 * LINGER_NS < horizon_ns) tree_trouble(loop, process, TROUBLE_LET_GO, 0);
        loop->emptied.items[kept++] = process->pid;
    }
    loop->emptied.count = kept;
    if (last) FOR_EACH(struct process, process, &loop->processes) {
        usage_read(process);
        account_close(loop, process, process->threads ? horizon_ns : process->emptied_ns);
        reaping_close(loop, process);
        dropped_report(loop, process->pid, process->dropped);
        unjoined_report(loop, process);
        usage_report(loop, process, horizon_ns, false);
    }
    if (last) short_threads_tick(loop, horizon_ns, true);
    release_retired(loop, horizon_ns);
}
