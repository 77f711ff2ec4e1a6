/* Finds the processes and threads that are already running. Allocates; takes no lock of its own. */
#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/proc.h"
#include "sampler/syscalls/ptrace_syscalls.h"

/* What is created during a scan may or may not inherit its parent's events, so the scan is repeated. A
 * target that never stops creating threads cannot be caught up with, and by now its creators are watched. */
#define MAX_SCANS 4

void announce(struct sampler *sampler, struct event event) {
    process_table_apply(&sampler->process_table, &event);
    exits_note(&sampler->exits, &event);
    inbox_post_one(&sampler->inbox, event);
    bool is_new = event.type == EVENT_FORK || event.type == EVENT_FOUND;
    if (is_new && sampler->tracer) tracer_request(sampler->tracer, event.pid, event.tid, 0);
}

void announce_name(struct sampler *sampler, enum event_type type, pid_t pid, pid_t tid, uint64_t time_ns) {
    char name[NAME_BYTES + 1];
    struct event event = {time_ns, .type = type, .pid = pid, .tid = tid};
    size_t size = proc_read(tid, "comm", name, sizeof name);
    if (size) memcpy(event.name, name, size - 1); /* less the newline */
    announce(sampler, event);
}

void announce_found(struct sampler *sampler, pid_t pid, pid_t tid, pid_t parent) {
    uint64_t time_ns = now_ns();
    announce(sampler, (struct event){time_ns, .type = EVENT_FOUND, .pid = pid, .tid = tid, .parent = {parent, parent}});
    announce_name(sampler, EVENT_NAME, pid, tid, time_ns);
}

static void announce_outsider(struct sampler *sampler, pid_t pid) {
    inbox_post_one(&sampler->inbox, (struct event){now_ns(), .type = EVENT_OUTSIDER, .pid = pid});
}

struct mapper {
    struct sampler *sampler;
    struct event event;
};

static void announce_region(void *context, const struct region *region) {
    struct mapper *mapper = context;
    if (!region->executable) return;
    mapper->event.mapping = image_cache_map(&mapper->sampler->image_cache, mapper->event.tid, region);
    announce(mapper->sampler, mapper->event);
}

void announce_mappings(struct sampler *sampler, pid_t pid, pid_t tid, uint64_t time_ns) {
    regions_read(tid, announce_region, &(struct mapper){sampler, {time_ns, .type = EVENT_MAP, .pid = pid, .tid = tid}});
}

struct scan {
    struct sampler *sampler;
    pid_t root, pid, parent;
    struct table parents;  /* pid to its parent's, plus one */
    struct table seen;     /* tids */
    pid_t new_thread;      /* one of the current process's, if it has any */
    bool has_lost_leader;  /* the current process's first thread was found dead just now */
    VECTOR(pid_t) pids;
    bool found_new;
    int root_error;
};

static void note_process(void *context, pid_t pid) {
    struct scan *scan = context;
    char text[1024], state;
    int parent;
    unsigned flags;
    proc_read(pid, "stat", text, sizeof text);
    const char *rest = strrchr(text, ')');
    if (!rest || sscanf(rest, ") %c %d %*d %*d %*d %*d %u", &state, &parent, &flags) != 3) return;
    if (flags & 0x00200000 || pid == getpid()) return; /* PF_KTHREAD */
    table_put(&scan->parents, pid, 0, parent + 1);
    PUSH(&scan->pids, pid);
}

static pid_t parent_of(const struct scan *scan, pid_t pid) { return (pid_t)table_get(&scan->parents, pid, 0) - 1; }

static bool descends(const struct scan *scan, pid_t pid) {
    for (size_t step = 0; pid > 0 && pid != scan->root && step < scan->pids.count; step++)
        pid = parent_of(scan, pid);
    return pid == scan->root;
}

static void watch_thread(void *context, pid_t tid) {
    struct scan *scan = context;
    struct sampler *sampler = scan->sampler;
    char status[STATUS_BYTES];
    if (table_get(&scan->seen, tid, 0)) return;
    table_put(&scan->seen, tid, 0, 1);
    proc_read(tid, "status", status, sizeof status);
    bool is_alive = proc_field(status, "VmRSS") >= 0;
    scan->found_new |= is_alive;
    int error = is_alive ? sampler->trigger->watch(sampler, scan->pid, tid, false) : ESRCH;
    if (error == ESRCH) {
        scan->has_lost_leader |= tid == scan->pid;
        return;
    }
    if (error && scan->pid == scan->root) scan->root_error = error;
    announce_found(sampler, scan->pid, tid, scan->parent);
    if (error)
        announce(sampler, (struct event){now_ns(), .type = EVENT_TROUBLE, .pid = scan->pid,
                                         .trouble = {TROUBLE_CANNOT_WATCH, error}});
    scan->new_thread = tid;
}

static void watch_process(struct scan *scan, pid_t pid, pid_t parent) {
    char tasks[64];
    snprintf(tasks, sizeof tasks, "/proc/%d/task", pid);
    scan->pid = pid;
    scan->new_thread = 0;
    scan->has_lost_leader = false;
    scan->parent = parent;
    proc_list(tasks, watch_thread, scan);
    if (scan->has_lost_leader && !scan->new_thread) announce_outsider(scan->sampler, pid);
    /* After the threads are watched, so that no mapping falls between this list and their records. */
    if (scan->new_thread) announce_mappings(scan->sampler, pid, scan->new_thread, now_ns());
}

void attach_process(struct sampler *sampler, pid_t pid, pid_t parent) {
    struct scan scan = {.sampler = sampler, .found_new = true};
    for (int pass = 0; scan.found_new && pass < MAX_SCANS; pass++) {
        scan.found_new = false;
        watch_process(&scan, pid, parent);
    }
    table_clear(&scan.seen, NULL);
}

struct pid_namespace {
    ino_t inode; /* 0 if it may not be read */
    size_t depth;
    bool is_first; /* the process that was asked about is its first */
};

static struct pid_namespace pid_namespace_of(pid_t pid) {
    char path[48], status[STATUS_BYTES];
    struct stat file;
    snprintf(path, sizeof path, "/proc/%d/ns/pid", pid);
    proc_read(pid, "status", status, sizeof status);
    struct pid_namespace found = {stat(path, &file) ? 0 : file.st_ino, 0, proc_field(status, "NSpid") == 1};
    const char *ids = strstr(status, "\nNSpid:");
    while (ids && *++ids && *ids != '\n')
        found.depth += *ids == '\t';
    return found;
}

static bool may_be_within(struct pid_namespace inner, struct pid_namespace outer) {
    return inner.depth > outer.depth || (inner.depth == outer.depth && (!inner.inode || inner.inode == outer.inode));
}

/* The first process of a PID namespace adopts orphans that never descended from it, such as those of `docker exec`. */
static void announce_adoptable(const struct scan *scan) {
    VECTOR(struct pid_namespace) adopting = {0};
    for (size_t i = 0; i < scan->pids.count; i++) {
        if (!descends(scan, scan->pids.items[i])) continue;
        struct pid_namespace own = pid_namespace_of(scan->pids.items[i]);
        if (own.is_first) PUSH(&adopting, own);
    }
    for (size_t i = 0; adopting.count && i < scan->pids.count; i++) {
        if (descends(scan, scan->pids.items[i])) continue;
        struct pid_namespace other = pid_namespace_of(scan->pids.items[i]);
        bool is_adoptable = false;
        for (size_t j = 0; j < adopting.count; j++)
            is_adoptable |= may_be_within(other, adopting.items[j]);
        if (is_adoptable) announce_outsider(scan->sampler, scan->pids.items[i]);
    }
    free(adopting.items);
}

int attach_tree(struct sampler *sampler, pid_t root) {
    struct scan scan = {.sampler = sampler, .root = root, .found_new = true};
    for (int pass = 0; scan.found_new && !scan.root_error && pass < MAX_SCANS; pass++) {
        scan.found_new = false;
        scan.pids.count = 0;
        proc_list("/proc", note_process, &scan);
        if (root) watch_process(&scan, root, parent_of(&scan, root));
        if (root && !pass && !scan.found_new) scan.root_error = ESRCH;
        for (size_t i = 0; i < scan.pids.count; i++)
            if (scan.pids.items[i] != root && (!root || descends(&scan, scan.pids.items[i])))
                watch_process(&scan, scan.pids.items[i], parent_of(&scan, scan.pids.items[i]));
    }
    if (root && !scan.root_error) announce_adoptable(&scan);
    table_clear(&scan.parents, NULL);
    table_clear(&scan.seen, NULL);
    free(scan.pids.items);
    return scan.root_error;
}
