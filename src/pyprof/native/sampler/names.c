/* Names that a program gives itself: its threads' by the threading module, and its title in the place of its command
 * line. The kernel reports neither, so they are read soon after a thread or a process appears, and then less and
 * less often. The event loop's thread; it stops nothing. */
#include "sampler/names.h"

#include "sampler/event_loop.h"

#define THRIFT 200 /* time per unit of cost: 0.5% of a core */
#define SAVINGS_NS (20 * MS)
#define FIRST_GAP_NS (4 * MS)
#define LONGEST_GAP_NS SECOND
#define DEFAULT_PREFIX "Thread-"

struct names {
    struct heap heap;
    named_thread_vector listed;
    struct table by_inner_tid; /* to one more than an index in `listed` */
    uint64_t due_ns, paid_until_ns;
    size_t next_slot;
};

void names_expect(struct event_loop *loop, struct process *process) {
    process->names.due_ns = 0;
    process->names.gap_ns = FIRST_GAP_NS;
    if (loop->names) loop->names->due_ns = 0;
}

/* "Thread-3" says less than a name that the thread has given itself with prctl. */
const char *thread_shown_name(const struct thread *thread) {
    const size_t prefix = strlen(DEFAULT_PREFIX);
    if (!thread->python_name) return thread->name;
    bool has_own = strcmp(thread->name, thread->process->name) && strncmp(thread->name, DEFAULT_PREFIX, prefix);
    return has_own && !strncmp(thread->python_name, DEFAULT_PREFIX, prefix) ? thread->name : thread->python_name;
}

void thread_set_python_name(struct event_loop *loop, struct thread *thread, const char *name) {
    if (thread->python_name && !strcmp(thread->python_name, name)) return;
    free(thread->python_name);
    thread->python_name = must(strdup(name));
    if (thread->serial) tree_report_thread(loop, thread);
}

/* The line has an id for each PID namespace from pyprof's down. One thread tells whether there is only one. */
static pid_t inner_tid_of(struct thread *thread) {
    struct name_watch *watch = &thread->process->names;
    char status[STATUS_BYTES];
    if (watch->shares_namespace) return thread->tid;
    if (thread->inner_tid || !proc_read(thread->tid, "status", status, sizeof status)) return thread->inner_tid;
    const char *ids = strstr(status, "\nNSpid:\t");
    watch->shares_namespace = !ids || ids[8 + strcspn(ids + 8, "\t\n")] != '\t';
    return thread->inner_tid = watch->shares_namespace ? thread->tid : proc_field(status, "NSpid");
}

void names_read_threads(struct event_loop *loop, struct process *process) {
    if (!loop->names) loop->names = NEW(struct names);
    struct names *names = loop->names;
    struct python_process python = process_table_get(&loop->sampler->process_table, process->pid).python;
    names->listed.count = 0;
    for (size_t i = 0; i < python.count; i++) {
        heap_begin(&names->heap, python.serial, process->threads->tid, python.runtimes[i].layout);
        heap_try_to_open(&names->heap);
        threading_list(&names->heap, python.runtimes[i].address, i ? NULL : &process->names.search, &names->listed);
        heap_close(&names->heap);
    }
    if (!names->listed.count) return;
    for (size_t i = 0; i < names->listed.count; i++)
        table_put(&names->by_inner_tid, names->listed.items[i].inner_tid, 0, i + 1);
    for (struct thread *thread = process->threads; thread; thread = thread->next) {
        size_t found = inner_tid_of(thread) ? table_get(&names->by_inner_tid, inner_tid_of(thread), 0) : 0;
        if (!found && thread->tid == process->pid) found = table_get(&names->by_inner_tid, 0, 0);
        if (found) thread_set_python_name(loop, thread, names->listed.items[found - 1].name);
    }
    table_clear(&names->by_inner_tid, NULL);
}

uint64_t title_hash(const char *command, size_t size) { return hash_bytes(0, command, size) | 1; }

void names_inherit(struct name_watch *child, const struct name_watch *parent) {
    child->program = parent->former_program ?: parent->program;
    child->title_hash = parent->former_program ? title_hash("", 0) : parent->title_hash;
}

/* Whether a new command line is that of an exec which the trigger has yet to report, and the poller may never see.
 * A fork may have been given the program of its parent's next exec. So one word, under the same name, is its title. */
static bool shows_exec(struct process *process, struct text command, const char *name) {
    uint64_t before = process->names.program, program = proc_program(process->threads->tid);
    if (!program || !before || program == before) return false;
    process->names.program = program;
    if (!process->forked && !process->names.former_program) process->names.former_program = before;
    const char *bytes = command.bytes;
    while (command.size && !bytes[command.size - 1])
        command.size--;
    return !process->forked || strncmp(name, process->name, NAME_BYTES) || memchr(bytes, 0, command.size);
}

static void read_title(struct event_loop *loop, struct process *process) {
    char bytes[COMMAND_BYTES], name[NAME_BYTES + 1];
    size_t size = proc_read(process->threads->tid, "cmdline", bytes, sizeof bytes);
    if (!size || !process->names.title_hash || title_hash(bytes, size) == process->names.title_hash) return;
    process->names.title_hash = title_hash(bytes, size);
    size_t length = proc_read(process->pid, "comm", name, sizeof name);
    if (length) name[length - 1] = 0; /* the newline */
    struct text command = {bytes, size};
    bool is_exec = length && shows_exec(process, command, name);
    struct sampler_event event = {is_exec ? OUTPUT_PROCESS : OUTPUT_TITLE, process->pid, .time_ns = now_ns()};
    event.process.is_early = is_exec && process->names.former_program;
    output_event_text(&loop->sampler->output, event, is_exec ? text_of(name) : command,
                      is_exec ? command : text_of(""));
}

/* A process that has not run has renamed nothing. */
static void look_at(struct event_loop *loop, struct process *process, uint64_t now, bool last) {
    struct name_watch *watch = &process->names;
    uint64_t cpu_ns = process->clock ? clock_ns(process->clock) : now;
    if (!watch->due_ns || cpu_ns != watch->cpu_ns || last) {
        read_title(loop, process);
        if (process->python == PYTHON_WALKED && loop->sampler->options.stacks) names_read_threads(loop, process);
    }
    watch->cpu_ns = cpu_ns;
    watch->due_ns = now + watch->gap_ns;
    watch->gap_ns = MIN(MAX(watch->gap_ns * 3 / 2, FIRST_GAP_NS), LONGEST_GAP_NS);
}

void names_tick(struct event_loop *loop, bool last) {
    if (!loop->names) loop->names = NEW(struct names);
    struct names *names = loop->names;
    const struct table *table = &loop->processes;
    uint64_t now = now_ns(), began_ns = now, due_ns = now + LONGEST_GAP_NS;
    if (!last && (now < names->due_ns || names->paid_until_ns > now + SAVINGS_NS * THRIFT)) return;
    uint64_t cpu_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID), most_ns = last ? SAVINGS_NS : MS;
    size_t passed = 0;
    for (; passed < table->capacity && now - began_ns < most_ns; passed++) {
        struct process *process = (void *)table->slots[names->next_slot++ & (table->capacity - 1)].value;
        if (!process || !process->threads) continue;
        if (last || now >= process->names.due_ns) look_at(loop, process, now, last), now = now_ns();
        due_ns = MIN(due_ns, process->names.due_ns);
    }
    names->due_ns = passed < table->capacity ? 0 : due_ns;
    names->paid_until_ns = MAX(names->paid_until_ns, now) + THRIFT * (clock_ns(CLOCK_THREAD_CPUTIME_ID) - cpu_ns);
}

void names_free(struct names *names) {
    if (!names) return;
    table_clear(&names->heap.kinds, NULL);
    free(names->listed.items);
    free(names);
}
