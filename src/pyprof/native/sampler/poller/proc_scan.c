/* Learns from /proc what perf events would have reported: new threads and processes, execs, mappings and
 * exits. Ids are given out in order and /proc/loadavg shows the last, so a quiet tick costs one read. */
#include <errno.h>
#include <stdio.h>
#include <unistd.h>

#include "base/own.h"
#include "base/proc.h"
#include "sampler/poller/poller.h"

#define MAX_IDS_TRIED 2048
#define FULL_PROC_SCAN_NS SECOND
/* A library can be swapped for one of the same size, so mappings are read again now and then. */
#define MAPPINGS_AGAIN_NS (50 * MS)
/* Work that is repeated on a timer waits at least this many times what it cost. */
#define THRIFT 100

int proc_scan_add(struct poller *poller, pid_t pid, pid_t tid) {
    int kept = 0, file = polled_schedule_open(&kept, pid, tid);
    if (file < 0) return errno == ENOENT ? ESRCH : errno;
    polled_done(kept, file);
    struct polled_process *process = table_find(&poller->processes, pid, 0);
    if (!process) {
        table_keep(&poller->processes, pid, 0, process = NEW(struct polled_process));
        *process = (struct polled_process){pid, .program = proc_program(tid)};
    }
    process->thread_count++;
    struct polled_thread *thread = NEW(struct polled_thread);
    *thread = (struct polled_thread){tid, process, kept, .changed_ns = now_ns(), .runnable = true};
    table_keep(&poller->threads, tid, 0, thread);
    return 0;
}

void proc_scan_remove(struct poller *poller, struct polled_thread *thread) {
    struct polled_process *process = thread->process;
    if (thread->tid == process->pid || !table_get(&poller->threads, process->pid, 0)) {
        PUSH(&poller->leaderless, process->pid);
        process->thread_count++; /* so that it is still known at the next scan of /proc */
    }
    clockid_t clock;
    uint64_t cpu_ns = clock_getcpuclockid(process->pid, &clock) ? 0 : clock_ns(clock);
    announce(poller->sampler, (struct event){now_ns(), .type = EVENT_EXIT, .pid = process->pid,
                                             .tid = thread->tid, .cpu_ns = cpu_ns});
    polled_close(&thread->schedule_file);
    free((void *)table_remove(&poller->threads, thread->tid, 0));
    if (!--process->thread_count) free((void *)table_remove(&poller->processes, process->pid, 0));
}

void proc_scan_note_inherited(void *context, pid_t pid) {
    struct poller *poller = context;
    char status[STATUS_BYTES];
    if (proc_read(pid, "status", status, sizeof status) && proc_field(status, "PPid") == poller->sampler->pid)
        table_put(&poller->inherited, pid, 0, 1);
}

static bool belongs(struct poller *poller, pid_t pid, pid_t parent) {
    if (pid == poller->sampler->pid) return false;
    if (table_get(&poller->processes, pid, 0) || table_get(&poller->processes, parent, 0)) return true;
    if (parent == poller->sampler->pid) /* an orphan of the launched program, if it is neither of these */
        return !is_marked_as_own(pid) && !table_get(&poller->inherited, pid, 0);
    return poller->sampler->follows_all;
}

static void try_id(void *context, pid_t tid) {
    struct poller *poller = context;
    char status[STATUS_BYTES];
    if (table_get(&poller->threads, tid, 0) || !proc_read(tid, "status", status, sizeof status)) return;
    pid_t pid = proc_field(status, "Tgid"), parent = proc_field(status, "PPid");
    if (proc_field(status, "VmRSS") < 0 || !belongs(poller, pid, parent)) return;
    const struct polled_process *known = table_find(&poller->processes, pid, 0);
    const struct polled_process *from = known ? known : table_find(&poller->processes, parent, 0);
    if (proc_scan_add(poller, pid, tid)) return;

    pid_t creator = from ? from->pid : parent;
    announce(poller->sampler, (struct event){now_ns(), .type = EVENT_FORK, .pid = pid, .tid = tid,
                                             .parent = {creator, creator}});
    struct polled_thread *thread = table_find(&poller->threads, tid, 0);
    if (!known) thread->process->program = from ? from->program : 1; /* so that an exec since the fork shows */
    proc_scan_refresh(poller, thread, status);
}

static void try_threads(void *context, pid_t pid) {
    struct poller *poller = context;
    char tasks[64];
    try_id(poller, pid);
    snprintf(tasks, sizeof tasks, "/proc/%d/task", pid);
    if (table_get(&poller->processes, pid, 0)) proc_list(tasks, try_id, poller);
}

/* A thread that calls exec vanishes, and comes back under the id of its process's first, which has ended. */
static void try_leaderless(struct poller *poller) {
    size_t kept = 0;
    for (size_t i = 0; i < poller->leaderless.count; i++) {
        pid_t pid = poller->leaderless.items[i];
        struct polled_process *process = table_find(&poller->processes, pid, 0);
        char status[STATUS_BYTES];
        proc_read(pid, "status", status, sizeof status);
        try_id(poller, pid);
        bool has_unseen_thread = process->thread_count == 1 && proc_field(status, "Threads") > 1;
        if (has_unseen_thread) poller->leaderless.items[kept++] = pid;
        else if (!--process->thread_count) free((void *)table_remove(&poller->processes, pid, 0));
    }
    poller->leaderless.count = kept;
}

void proc_scan_take(struct poller *poller) {
    try_leaderless(poller);
    char text[128] = {0};
    const char *field = pread(poller->last_pid_file, text, sizeof text - 1, 0) > 0 ? strrchr(text, ' ') : NULL;
    pid_t last = field ? atoi(field) : 0;
    uint64_t now = now_ns();
    bool in_order = last >= poller->checked_pid && last - poller->checked_pid <= MAX_IDS_TRIED;
    if (in_order) {
        for (pid_t id = poller->checked_pid + 1; id <= last; id++) try_id(poller, id);
    }
    poller->checked_pid = in_order ? MIN(poller->last_pid, last) : last;
    poller->last_pid = last;
    if (!in_order || now >= poller->next_full_proc_scan_ns) {
        proc_list("/proc", try_threads, poller);
        poller->next_full_proc_scan_ns = now + MAX(FULL_PROC_SCAN_NS, THRIFT * (now_ns() - now));
    }
}

static void hash_region(void *context, const struct region *region) {
    uint64_t *hash = context, facts[] = {region->start, region->end, region->inode, region->file_offset};
    if (region->executable) *hash = hash_bytes(*hash, facts, sizeof facts);
}

bool proc_scan_is_stale(const struct polled_thread *thread) {
    uint64_t program = proc_program(thread->tid);
    return program && program != thread->process->program;
}

void proc_scan_refresh(struct poller *poller, struct polled_thread *thread, const char *status) {
    struct polled_process *process = thread->process;
    uint64_t now = now_ns(), program = proc_program(thread->tid);
    uint64_t name_hash = hash_bytes(0, status, strcspn(status, "\n"));
    uint64_t code_kb = proc_field(status, "VmExe") + proc_field(status, "VmLib");
    if (program && program != process->program) {
        announce_name(poller->sampler, EVENT_EXEC, process->pid, process->pid, now);
        *process = (struct polled_process){process->pid, process->thread_count, program, .held = false};
    } else if (name_hash != thread->name_hash) {
        announce_name(poller->sampler, EVENT_NAME, process->pid, thread->tid, now);
    }
    thread->name_hash = name_hash;
    if (process->held || (code_kb == process->code_kb && now < process->next_mappings_ns)) return;

    uint64_t mappings = 1;
    regions_read(thread->tid, hash_region, &mappings);
    process->next_mappings_ns = now + MAX(MAPPINGS_AGAIN_NS, THRIFT * (now_ns() - now));
    process->code_kb = code_kb;
    if (mappings != process->mappings) announce_mappings(poller->sampler, process->pid, thread->tid, now);
    process->mappings = mappings;
}
