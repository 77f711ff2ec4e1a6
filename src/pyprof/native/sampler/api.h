/* What pyprof's Python calls, through ctypes. native/sampler.py mirrors this file: change both together.
 * One thread makes all the calls. Functions that can fail return 0 or an errno. */
#pragma once

#include "base/base.h"

#define EXPORTED __attribute__((visibility("default")))

enum stacks { STACKS_USER = 1, STACKS_KERNEL = 2 };

struct options {
    uint64_t origin_ns;   /* CLOCK_MONOTONIC at the bundle's time 0 */
    uint64_t interval_ns;
    uint32_t stacks;      /* bits of enum stacks; 0 only follows the processes */
    uint32_t nonblocking;
    uint32_t all_states; /* waiting threads too */
};

/* What has happened since the last drain. It stays valid until the next. */
struct drained {
    const void *reports; /* each a struct report and its text */
    size_t reports_size;
    const void *stacks;  /* three int64 each: id, parent, location */
    size_t stacks_size;
    const void *samples; /* three int64 each: time_ns, thread, stack */
    size_t samples_size;
    const void *waits;   /* eight int64 each: id, start_ns, end_ns, thread, stack, reason, GIL holder, its stack */
    size_t waits_size;
};

enum report_type {
    REPORT_PROCESS,   /* numbers: parent pid. text: name, then the command line if it is known */
    REPORT_EXEC,      /* text: the same */
    REPORT_VITALS,    /* numbers: cpu_ns, peak_rss_bytes, whether it has ended */
    REPORT_PYTHON,    /* numbers: enum python_kind, version, free-threaded */
    REPORT_THREAD,    /* numbers: thread, tid. text: name. Again when it is renamed */
    REPORT_THREAD_END, /* numbers: thread */
    REPORT_IMAGE,     /* numbers: image, a descriptor to own or -1, holds CPython. text: path, build id */
    REPORT_NATIVE,    /* numbers: location, image or 0, address, function start or 0 */
    REPORT_PYTHON_LINE, /* numbers: location, line or 0, first line, bytecode offset. text: name, file */
    REPORT_KERNEL,    /* numbers: location, address */
    REPORT_MARKER,    /* numbers: location, enum marker */
    REPORT_DROPPED,   /* numbers: enum drop, samples. pid is 0 if it is not known */
    REPORT_TROUBLE,   /* numbers: enum trouble, errno */
    REPORT_FORGOT,    /* numbers: the last location and the last stack, which nothing later refers to */
    REPORT_TASK_NAME, /* numbers: location, bytes per character or 0 if unread, whether it is cut. text: name */
    REPORT_TASK_SUSPENDED, /* numbers: suspension, stack */
    REPORT_TASK_RESUMED,   /* numbers: suspension */
    REPORT_TASK_PASSES,    /* numbers: struct pass_counts */
    REPORT_TASKS_GONE,     /* the last of these about a process */
};

enum wait_reason {
    WAIT_NETWORK, WAIT_PIPE, WAIT_TERMINAL, WAIT_CHILD, WAIT_FILE, WAIT_SLEEP, WAIT_OTHER,
    WAIT_GIL, WAIT_LOCK, WAIT_STOPPED, WAIT_RUNNABLE,
};

enum drop { DROP_OVERFLOW, DROP_THROTTLED, DROP_LATE, DROP_UNREADABLE, DROP_KINDS };

enum trouble {
    TROUBLE_CANNOT_WATCH, /* a thread's events could not be opened */
    TROUBLE_CANNOT_READ,  /* a Python process's memory is closed to pyprof */
    TROUBLE_LET_GO,       /* the kernel closed a live process's events: it changed its privileges */
    TROUBLE_READ_RUNNING, /* frames were read while their thread ran, though that was not asked for */
    TROUBLE_CANNOT_STOP, /* ptrace was refused */
    TROUBLE_INTERRUPTED, /* a stop made a system call fail, and it could not be made again */
    TROUBLE_LOST_NEWS,    /* records of forks, exits or mappings were lost */
};

struct report {
    int32_t type, pid;
    int64_t time_ns;
    int64_t numbers[4];
    uint32_t first_text_size, second_text_size;
};

struct sampler;

/* probes.c: each tries one thing on pyprof's own process, and changes nothing. */
EXPORTED int pyprof_try_perf(int kernel_time);
EXPORTED int pyprof_try_ptrace(void);
EXPORTED int pyprof_try_reading(void);
EXPORTED int pyprof_try_real_time(void);

/* Whether a child is pyprof's own helper: one that it started after pyprof_new. */
EXPORTED int pyprof_is_own(pid_t pid);

EXPORTED struct sampler *pyprof_new(const struct options *options);
/* Sets up perf events. Without `kernel_time`, the kernel discards samples that land in it. */
EXPORTED int pyprof_use_perf(struct sampler *sampler, int kernel_time);
/* Without perf events, finds processes and threads by polling. With `stop_threads`, samples by ptrace. */
EXPORTED void pyprof_use_polling(struct sampler *sampler, int stop_threads);
/* Follows a process that is being held before exec. */
EXPORTED int pyprof_await_exec(struct sampler *sampler, pid_t pid);
/* Follows a running process and its descendants; with 0, every process but pyprof. */
EXPORTED int pyprof_attach(struct sampler *sampler, pid_t pid);
EXPORTED int pyprof_start(struct sampler *sampler);
EXPORTED void pyprof_drain(struct sampler *sampler, struct drained *drained);
/* Takes native stacks of a process that would be left to py-spy. */
EXPORTED void pyprof_sample_anyway(struct sampler *sampler, pid_t pid);
/* Asks that locations and stacks be numbered afresh, so that the old ones can be deleted. */
EXPORTED void pyprof_forget(struct sampler *sampler);
/* Called before pyprof itself is suspended, so that no thread of the target is left stopped meanwhile. */
EXPORTED void pyprof_pause(struct sampler *sampler, int paused);
/* Lets go of every process. One more drain gives the rest. */
EXPORTED void pyprof_stop(struct sampler *sampler);
EXPORTED void pyprof_free(struct sampler *sampler);
