/* -allthreadstates: where asyncio's tasks and greenlets are suspended. A thread, the reader, passes over each
 * process's tasks as often as its budget allows, and stops nothing. The event loop tells it which processes there
 * are, and writes what it finds. The lock is held only to hand those over, never across a system call. */
#pragma once

#include "sampler/sampler.h"
#include "sampler/tasks/greenlet_pages.h"
#include "walk/greenlet_objects.h"

/* A process that runs Python. */
struct task_host {
    pid_t pid, tid;
    pid_t forked_from; /* 0 unless it is still a copy of its parent */
    uint64_t since_ns;
    struct python_process python;
    struct asyncio_offsets offsets;
    bool has_greenlets;
};

/* What a pass has found, for the event loop to write. */
struct task_change {
    enum { CHANGE_SUSPENDED, CHANGE_RESUMED, CHANGE_RUNNING, CHANGE_PASSES, CHANGE_HOST_GONE } type;
    pid_t pid;
    uint64_t time_ns, id;
    union {
        struct suspension *suspension;
        struct pass_counts counts;
    };
};

struct suspension {
    struct short_text name;
    uint32_t span;
    uint64_t task, signature; /* its address, and its chain's signature */
    size_t count; /* 0 if the chain was not read */
    struct python_frame frames[]; /* innermost first; it holds their codes */
};

typedef VECTOR(struct task_host) host_vector;
typedef VECTOR(struct task_change) change_vector;

/* What the reader keeps of a host. */
struct task_watch {
    struct task_host host;
    struct asyncio asyncio[MAX_RUNTIMES];
    gc_watch_vector collectors[MAX_RUNTIMES];
    struct page_watch pages;      /* in their place, without a GIL */
    uint64_t listed_cpu_ns;       /* the process's CPU time when its greenlets were last all listed */
    struct table tasks;           /* by address, to struct known_task */
    struct table inherited_loops; /* by address */
    uint64_t passed_ns, due_ns, last_cost_ns, counts_due_ns;
    struct pass_counts counts;
    bool is_listed, had_tasks;
};

struct task_reader {
    struct table watches; /* by pid */
    struct python_walker *walker;
    struct heap heap;
    struct await_chain chain;
    address_vector addresses;
    change_vector changes;
    uint64_t last_id;
    _Atomic bool saw_library; /* asyncio or greenlet, in some process. The event loop reads and clears it. */
};

struct tasks {
    uint64_t interval_ns;
    pthread_t thread;
    struct task_reader reader;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    host_vector hosts;
    change_vector changes;
    bool has_new_hosts, stopping;

    /* The event loop's alone: */
    host_vector listed;
    struct table searched; /* to how many mappings a host had when they were searched: by (serial, enum search) */
    change_vector unwritten;
    size_t written;
    uint64_t hosts_due_ns;
};

/* tasks.c: for the event loop. */
int tasks_start(struct event_loop *loop);
/* With `last`, waits for the reader's last pass, and ends every suspension. */
void tasks_tick(struct event_loop *loop, bool last);
void tasks_free(struct tasks *tasks);

/* reader.c */
void *tasks_read(void *tasks);
void tasks_drop_watch(struct task_reader *reader, struct task_watch *watch, uint64_t end_ns);

/* pass.c: for the reader. Both add to reader->changes. */
void tasks_pass(struct task_reader *reader, struct task_watch *watch, uint64_t now);
void tasks_end(struct task_reader *reader, struct task_watch *watch, uint64_t end_ns);
