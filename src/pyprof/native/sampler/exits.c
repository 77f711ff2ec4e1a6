/* Until its parent reaps a process, its status is in /proc. After that Linux 6.15 and later give it to whoever holds
 * a pidfd from before. exits.h has the rules. */
#include "sampler/exits.h"

#include <errno.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/proc.h"

#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434
#endif

/* The first version of struct pidfd_info, from linux/pidfd.h. */
struct exit_info {
    uint64_t mask, cgroup;
    uint32_t ids[11];
    int32_t status;
};

#define GET_INFO _IOWR(0xff, 11, struct exit_info)
#define INFO_EXIT 8
#define FLAG_EXITING 4
#define SHARE_OF_DESCRIPTORS 4 /* the triggers need the rest */

enum { STAT_STATE = 3, STAT_FLAGS = 9, STAT_THREADS = 20, STAT_EXIT_CODE = 52 }; /* see proc_pid_stat(5) */

struct watched {
    int pidfd, status;
};

/* /proc shows a status of 0 to those who may not trace the process. The same check guards its links. */
static bool may_see_status(pid_t pid) {
    char path[32], target;
    snprintf(path, sizeof path, "/proc/%d/cwd", pid);
    return readlink(path, &target, 1) >= 0 || errno == ENOENT;
}

static int status_in_proc(pid_t pid, bool others_may_run) {
    char stat[2048];
    const char *fields[STAT_EXIT_CODE + 1] = {0};
    const char *at = may_see_status(pid) && proc_read(pid, "stat", stat, sizeof stat) ? strrchr(stat, ')') : NULL;
    for (int field = STAT_STATE; at && field <= STAT_EXIT_CODE; field++)
        fields[field] = at = strchr(at + 1, ' ');
    if (!at || !(strtoul(fields[STAT_FLAGS], NULL, 10) & FLAG_EXITING)) return EXIT_NOT_KNOWN;
    if (others_may_run && (atoi(fields[STAT_THREADS]) > 1 || fields[STAT_STATE][1] != 'Z')) return EXIT_NOT_KNOWN;
    return atoi(fields[STAT_EXIT_CODE]);
}

static int status_by_pidfd(int pidfd) {
    struct exit_info info = {.mask = INFO_EXIT};
    return pidfd >= 0 && !ioctl(pidfd, GET_INFO, &info) && info.mask & INFO_EXIT ? info.status : EXIT_NOT_KNOWN;
}

static void watch(struct exits *exits, pid_t pid) {
    struct rlimit limit;
    struct watched *watched = NEW(struct watched);
    bool has_room = !getrlimit(RLIMIT_NOFILE, &limit) && exits->open_count < limit.rlim_cur / SHARE_OF_DESCRIPTORS;
    *watched = (struct watched){has_room ? syscall(SYS_pidfd_open, pid, 0) : -1, EXIT_NOT_KNOWN};
    exits->open_count += watched->pidfd >= 0;
    table_keep(&exits->by_pid, pid, 0, watched);
}

static void forget(void *entry) {
    struct watched *watched = entry;
    if (watched->pidfd >= 0) close(watched->pidfd);
    free(watched);
}

void exits_note(struct exits *exits, const struct event *event) {
    bool is_start = (event->type == EVENT_FORK || event->type == EVENT_FOUND) && event->pid == event->tid;
    if (!is_start && !(event->type == EVENT_EXIT && event->pid == event->tid)) return;
    pthread_mutex_lock(&exits->lock);
    struct watched *watched = table_find(&exits->by_pid, event->pid, 0);
    if (is_start && !watched) watch(exits, event->pid);
    /* On an older kernel this is the only chance, if the parent is waiting. */
    if (!is_start && watched) watched->status = status_in_proc(event->pid, true);
    pthread_mutex_unlock(&exits->lock);
}

int exits_take(struct exits *exits, pid_t pid) {
    pthread_mutex_lock(&exits->lock);
    struct watched *watched = (void *)table_remove(&exits->by_pid, pid, 0);
    exits->open_count -= watched && watched->pidfd >= 0;
    pthread_mutex_unlock(&exits->lock);
    if (!watched) return EXIT_NOT_KNOWN;
    /* In this order, since the parent may reap it at any moment. */
    int unreaped = status_in_proc(pid, false), reaped = status_by_pidfd(watched->pidfd);
    int status = reaped != EXIT_NOT_KNOWN ? reaped : unreaped != EXIT_NOT_KNOWN ? unreaped : watched->status;
    forget(watched);
    return status;
}

void exits_free(struct exits *exits) { table_clear(&exits->by_pid, forget); }
