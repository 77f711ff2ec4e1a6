/* A file of a thread in /proc that is read again and again. Its descriptor is kept while there are plenty;
 * after that the file is opened for each read. So no number of threads is too many. Any thread may call it. */
#pragma once

#include <sys/resource.h>
#include <unistd.h>

#include "base/proc.h"

/* `kept` is 0 while no descriptor is kept. Returns one to read from, or -1; give it to `polled_done`. */
static inline int polled_open(int *kept, pid_t pid, pid_t tid, const char *name) {
    if (*kept) return *kept;
    struct rlimit limit;
    int file = thread_open(pid, tid, name);
    if (file > 0 && !getrlimit(RLIMIT_NOFILE, &limit) && (rlim_t)file + 64 < limit.rlim_cur / 2) *kept = file;
    return file;
}

static inline void polled_done(int kept, int file) {
    if (file >= 0 && !kept) close(file);
}

static inline void polled_close(int *kept) {
    if (*kept) close(*kept);
    *kept = 0;
}

static inline bool has_schedstat(void) {
    static _Atomic int answer;
    if (!answer) answer = access("/proc/self/schedstat", F_OK) ? -1 : 1;
    return answer > 0;
}

static inline int polled_schedule_open(int *kept, pid_t pid, pid_t tid) {
    return polled_open(kept, pid, tid, has_schedstat() ? "schedstat" : "stat");
}

static inline bool polled_schedule(int *kept, pid_t pid, pid_t tid, struct schedule *schedule) {
    int file = polled_schedule_open(kept, pid, tid);
    bool read = file >= 0 && (has_schedstat() ? schedule_read : schedule_read_roughly)(file, schedule);
    polled_done(*kept, file);
    return read;
}
