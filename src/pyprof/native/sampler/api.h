/* What pyprof's Python calls, through ctypes. After changing a type, run scripts/generate_layouts.py.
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
    uint32_t cpu_time;   /* whether CPU time is sampled: other instruments take stacks too */
    uint32_t is_rank;     /* the host may have a recorder for each of its CPUs */
};

#define MAX_EVENTS 48 /* an event is opened once for each type of core */

/* An event of perf_event_open(2). */
struct event_spec {
    uint64_t config[3];
    uint32_t type, exclude_user, exclude_kernel;
};

/* The ids of raw_syscalls:sys_enter, sys_exit and sched:sched_wakeup, and where their fields are. */
struct tracepoints {
    uint32_t enter, leave, wake;
    uint32_t number_at, arguments_at, result_at, woken_at;
};

#define NOT_KNOWN INT64_MIN
#define TEXT_IS_UTF8 3 /* in the place of a character's size */

enum rows { ROWS_EVENTS, ROWS_CALLS, ROWS_STATES, ROWS_FAULTS, ROW_KINDS };

struct row {
    int64_t time_ns, thread;
    union {
        struct { int64_t stack, index, count; } event;
        struct { int64_t duration_ns, number, result, stack /* or 0 */, file /* or 0 */; } call;
        struct { int64_t duration_ns, code /* enum tally_code */, cpu /* or -1 */; } state;
        struct { int64_t is_major; } fault;
    };
};

struct stack_row { int64_t id, parent, location; };
struct sample_row { int64_t time_ns, thread, stack; };
struct wait_row { int64_t id, start_ns, end_ns, thread, stack, reason, gil_holder, holder_stack; };
struct tally_row { int64_t thread /* or 0 */, code, stack, count, errors, total_ns, longest_ns; };

/* What a tally is of. From 0 up it is a system call's number. */
enum tally_code {
    TALLY_RUNNING = -1, TALLY_RUNNABLE = -2, TALLY_BLOCKED = -3, TALLY_PREEMPTED = -4,
    TALLY_MINOR_FAULT = -5, TALLY_MAJOR_FAULT = -6,
    TALLY_LOST = -7,     /* records that never reached pyprof, so that the other tallies are too low */
    TALLY_UNLISTED = -8, /* what is in the tallies, but has no row */
};

/* What has happened since the last drain. It stays valid until the next. */
struct drained {
    struct drained_rows {
        const void *items;
        size_t size;
    } events /* each a struct sampler_event and its text */, stacks, samples, waits, rows[ROW_KINDS];
};

/* Each has the fields of the member of struct sampler_event that has its name. Up to two texts follow the struct. */
enum sampler_event_type {
    OUTPUT_PROCESS,     /* text: name, then the command line if it is known. Again when that is */
    OUTPUT_EXEC,        /* text: the same */
    OUTPUT_USAGE,
    OUTPUT_BPF_SAMPLES, /* all that the program has taken of the process */
    OUTPUT_TITLE,       /* text: the command line, which the process has written over */
    OUTPUT_PYTHON,
    OUTPUT_THREAD,      /* text: name. Again when it is renamed */
    OUTPUT_THREAD_END,
    OUTPUT_IMAGE,       /* text: path, build id */
    OUTPUT_NATIVE,
    OUTPUT_PYTHON_CODE, /* text: name and file, the start of the line table */
    OUTPUT_PYTHON_LINE,
    OUTPUT_KERNEL,
    OUTPUT_MARKER,
    OUTPUT_DROPPED,     /* pid is 0 if it is not known */
    OUTPUT_UNSAMPLED,   /* marker rows for CPU time in which no sample was taken */
    OUTPUT_TROUBLE,
    OUTPUT_FORGOT,      /* nothing later refers to these ids, or to lower ones */
    OUTPUT_TASK_NAME,   /* text: name */
    OUTPUT_TASK_SUSPENDED,
    OUTPUT_TASK_RESUMED,
    OUTPUT_TASK_PASSES,
    OUTPUT_TASKS_GONE,  /* the last of these about a process */
    OUTPUT_COUNT,       /* all since the last for that counter */
    OUTPUT_TALLY,       /* text: a struct tally_row */
    OUTPUT_CALL,
    OUTPUT_FILE,        /* text: its name. Only the rows of the same drain refer to it */
    OUTPUT_BYTECODE,    /* text, the first time: bytecode, exception table */
    OUTPUT_TURN,        /* time_ns is its start */
    OUTPUT_TASK_RUNNING,
    OUTPUT_SPAN_SIGHTING,
    OUTPUT_UNSEEN, /* the totals so far, from reaping.h. What is new arose from time_ns on */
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
    TROUBLE_NO_TIMER,    /* the other trigger samples a process; in place of an errno, an enum timer_end */
    TROUBLE_LOST_RECORDS,    /* records of forks, exits or mappings were lost */
    TROUBLE_LOST_TOTALS,  /* the CPU time and counts of some threads that exited never came */
    /* Many stacks could not be joined, mostly for this cause. The event has their percentage for an errno. */
    TROUBLE_NO_STATE, TROUBLE_BROKEN_FRAMES, TROUBLE_MISFIT_FRAMES,
};

struct sampler_event {
    int32_t type, pid;
    int64_t time_ns;
    union {
        struct { uint64_t parent_pid, is_early /* it shows an exec that the trigger has yet to report */; } process;
        struct { uint64_t cpu_ns, peak_rss_bytes, has_ended, status /* of wait(2), plus 1; or 0 */; } usage;
        struct { uint64_t samples; } bpf_samples;
        struct { uint64_t kind /* enum python_kind */, version, free_threaded; } python;
        struct { uint64_t thread, tid; } thread;
        struct { uint64_t thread; } thread_end;
        struct { uint64_t image, descriptor /* to own, or -1 */, holds_python, is_interpreter; } image;
        struct { uint64_t location, image /* or 0 */, address, function_start /* or 0 */; } native;
        struct { uint64_t location, line /* or 0 */, code, offset /* in the bytecode */; } python_line;
        struct { uint64_t code, first_line, minor_version, name_size; } python_code;
        struct { uint64_t location, value /* an address; an enum marker; a system call */; } kernel, marker, call;
        struct { uint64_t reason /* enum drop */, samples; } dropped;
        struct { uint64_t marker, intervals; } unsampled;
        struct { uint64_t trouble, errno_value; } trouble;
        struct { uint64_t last_location, last_stack; } forgot;
        struct { uint64_t location, character_bytes /* 0 if it was not read */, is_cut; } task_name;
        struct { uint64_t suspension, stack, span /* or 0 */; } task_suspended;
        struct { uint64_t thread, span /* or 0 */; } span_sighting;
        struct { uint64_t suspension; } task_resumed;
        struct { uint64_t stack; } task_running;
        struct { uint64_t thread, length_ns, seen_after_ns, runnable_ns; } turn;
        struct pass_counts { uint64_t passes, span_ns, longest_gap_ns, failures; } task_passes;
        struct { uint64_t counter, amount, enabled_ns, running_ns; } count;
        struct { uint64_t length_ns, cpu_ns, rows_ns, ended_ns; } unseen;
        struct { uint64_t file; } file;
        struct { uint64_t location, code, minor_version; } bytecode;
    };
    uint32_t first_text_size, second_text_size;
};

struct sampler;

/* probes.c: each tries one thing on pyprof's own process, and changes nothing. */
EXPORTED int pyprof_try_perf(int kernel_time);
EXPORTED int pyprof_try_ptrace(void);
EXPORTED int pyprof_try_timer(void); /* EINTR if its signal cuts a call short */
EXPORTED int pyprof_try_reading(void);
EXPORTED int pyprof_try_real_time(void);
EXPORTED int pyprof_try_event(const struct event_spec *spec, int sampled);

/* A descriptor for the root of a tracefs that only pyprof sees, or a negative errno. */
EXPORTED int pyprof_mount_tracefs(void);

/* Whether a child is pyprof's own helper: one that it started after pyprof_new. */
EXPORTED int pyprof_is_own(pid_t pid);

EXPORTED struct sampler *pyprof_new(const struct options *options);
/* Sets up perf events. Without `kernel_time`, the kernel discards samples that land in it. The rings lock
 * no more than `ring_bytes` in all, unless the smallest need more. */
EXPORTED int pyprof_use_perf(struct sampler *sampler, int kernel_time, uint64_t ring_bytes);
/* Opens perf's rings as for a target, and follows none. */
EXPORTED int pyprof_try_rings(struct sampler *sampler);
/* After pyprof_use_perf, and before any process is followed: a BPF program takes the samples that it can. */
EXPORTED int pyprof_use_bpf(struct sampler *sampler);
/* Without perf events, finds processes and threads by polling. With `stop_threads`, samples by ptrace. */
EXPORTED void pyprof_use_polling(struct sampler *sampler, int stop_threads);
/* Beside either of those: takes the samples of the agent's timers, which send their memory to this abstract socket.
 * With `may_share`, perf events sample user time in their place while that works well. With `may_give_way`,
 * ptrace takes over a process whose work keeps step with the tick. A busy machine may need `spare_threads` more threads. */
EXPORTED int pyprof_use_timers(struct sampler *sampler, const char *socket_name, int may_share, int may_give_way, int spare_threads);
/* These come before any process is followed, and all but the last need perf events. Events are numbered
 * in the order of pyprof_count's calls, or by `index`. A period of 0 adapts. */
EXPORTED void pyprof_count(struct sampler *sampler, const struct event_spec *spec, uint64_t poll_ns);
EXPORTED void pyprof_sample_event(struct sampler *sampler, const struct event_spec *spec, uint32_t index,
                                  uint64_t period);
EXPORTED void pyprof_trace_by_perf(struct sampler *sampler, const struct tracepoints *tracepoints);
EXPORTED void pyprof_trace_by_ptrace(struct sampler *sampler);
/* Follows a process that is being held before exec. */
EXPORTED int pyprof_await_exec(struct sampler *sampler, pid_t pid);
/* Follows a running process and its descendants; with 0, every process but pyprof. */
EXPORTED int pyprof_attach(struct sampler *sampler, pid_t pid);
/* Has the speed of the target's CPUs measured, as speed.h says. Before pyprof_start. */
EXPORTED void pyprof_measure_speed(struct sampler *sampler);
EXPORTED int pyprof_start(struct sampler *sampler);
EXPORTED void pyprof_drain(struct sampler *sampler, struct drained *drained);
/* Frees what the last drain gave, once it is copied. */
EXPORTED void pyprof_release(struct sampler *sampler);
/* Takes native stacks of a process that would be left to py-spy. */
EXPORTED void pyprof_sample_anyway(struct sampler *sampler, pid_t pid);
/* Copies the text that a process's linecache module has under a file name, in UTF-8, and returns its size: 0 if there
 * is none, or it does not fit. `cell` gets its number as a cell of IPython, or 0. */
EXPORTED size_t pyprof_cached_source(struct sampler *sampler, pid_t pid, const char *file, uint8_t *into, size_t size,
                                     uint32_t *cell);
/* Copies the `__file__` of a module that a process has imported, and returns its size, or 0. */
EXPORTED size_t pyprof_module_file(struct sampler *sampler, pid_t pid, const char *module, uint8_t *into, size_t size);
/* Asks that locations and stacks be numbered afresh, so that the old ones can be deleted. */
EXPORTED void pyprof_forget(struct sampler *sampler);
/* Called before pyprof itself is suspended, so that no thread of the target is left stopped meanwhile. */
EXPORTED void pyprof_pause(struct sampler *sampler, int paused);
/* Lets go of every process. One more drain gives the rest. */
EXPORTED void pyprof_stop(struct sampler *sampler);
/* After pyprof_stop: how long speed.c's work took, or 0 if that was not measured. */
EXPORTED uint64_t pyprof_probe_ns(const struct sampler *sampler);
EXPORTED void pyprof_free(struct sampler *sampler);

struct scan_outcome;
struct lost;

/* Scans a running process for lost blocks, after pyprof_stop. It gives an entry for each site, to be freed. */
EXPORTED void pyprof_scan(pid_t pid, uint64_t ledger_address, struct scan_outcome *outcome, struct lost **lost,
                          uint64_t *site_count);
EXPORTED void pyprof_free_lost(struct lost *lost);
/* Takes a survey (scan/survey.h) of a running process, without stopping it. NULL if it cannot. */
EXPORTED void *pyprof_survey(pid_t pid, uint64_t totals_address, uint64_t *size);
EXPORTED void pyprof_free_survey(void *survey);
