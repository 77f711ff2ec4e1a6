/* The names that programs give to their threads and processes. For the event loop's thread. */
#pragma once

#include "walk/threading.h"

#define COMMAND_BYTES 4096

struct event_loop;
struct names;
struct process;
struct thread;

/* What is kept of a process. */
struct name_watch {
    uint64_t due_ns, gap_ns, cpu_ns;
    uint64_t title_hash;     /* of the command line that was last reported; 0 until one is */
    uint64_t program;        /* whose command line that was */
    uint64_t former_program; /* the one before it, while the trigger has yet to report the exec; or 0 */
    struct bookmark search;
    bool shares_namespace; /* it is known to be in pyprof's PID namespace */
};

/* The process is new, has a new thread, or has changed a name that the kernel keeps. */
void names_expect(struct event_loop *loop, struct process *process);
/* A fork begins as a copy of what its parent was, by the trigger's account. */
void names_inherit(struct name_watch *child, const struct name_watch *parent);
void names_tick(struct event_loop *loop, bool last);
/* Gives the threads of one process their names at once. */
void names_read_threads(struct event_loop *loop, struct process *process);
void names_free(struct names *names);
uint64_t title_hash(const char *command, size_t size);
const char *thread_shown_name(const struct thread *thread);
void thread_set_python_name(struct event_loop *loop, struct thread *thread, const char *name);
