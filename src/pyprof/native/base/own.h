/* Tells pyprof's own helper processes from a launched program's orphans, as both are its children. The mark
 * is a resource limit that Linux no longer enforces: it is inherited, and can be read from outside. */
#pragma once

#include <stdbool.h>
#include <sys/resource.h>

#define OWN_MARK 0x70797072

static inline void mark_as_own(pid_t pyprof) {
    struct rlimit limit;
    if (getrlimit(RLIMIT_LOCKS, &limit)) return;
    limit.rlim_cur = OWN_MARK + pyprof;
    setrlimit(RLIMIT_LOCKS, &limit);
}

static inline bool is_marked_as_own(pid_t pid) {
    struct rlimit theirs, ours;
    return !prlimit(pid, RLIMIT_LOCKS, NULL, &theirs) && !getrlimit(RLIMIT_LOCKS, &ours) &&
           theirs.rlim_cur == ours.rlim_cur;
}
