/* How processes ended, though pyprof is not their parent. It only looks: it waits for no process, and so reaps none.
 * Any thread may call these. The lock is held across calls that do not block. */
#pragma once

#include "sampler/event.h"

#define EXIT_NOT_KNOWN (-1)

struct exits {
    pthread_mutex_t lock;
    struct table by_pid; /* to struct watched */
    size_t open_count;
};

/* Takes note of a process's start or end, as soon as it is known. Other events are ignored. */
void exits_note(struct exits *exits, const struct event *event);
/* The status of a process whose threads have all exited, as wait(2) gives it. The process is then forgotten. */
int exits_take(struct exits *exits, pid_t pid);
void exits_free(struct exits *exits);
