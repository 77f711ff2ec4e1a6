/* Reads the threads of running processes once, for `pyprof dump`. It uses the event loop's code without its thread:
 * one thread of Python makes all the calls. Stacks are numbered as in a recording, and come with pyprof_drain.
 * After changing a type, run scripts/generate_layouts.py. */
#pragma once

#include <semaphore.h>

#include "sampler/event_loop.h"

/* The fields of struct python_layout that Python uses. */
struct object_layout {
    uint32_t minor, thread_native_id, frame_size, frame_code, frame_instruction, frame_copy;
    uint32_t code_file, code_bytecode, code_copies, object_length, bytes_data;
    uint32_t string_state, string_kind_shift, string_ascii_data, string_data;
};

struct process_snapshot {
    uint32_t python; /* enum python_kind */
    uint32_t version, free_threaded;
    uint64_t runtime; /* the address of _PyRuntime; this and the layout are zero unless the walker knows it */
    struct object_layout layout;
};

enum thread_look {
    LOOK_GONE,
    LOOK_ASLEEP,
    LOOK_STOPPED, /* it was running, and is held until pyprof_snapshot_release */
    LOOK_RUNNING, /* it could not be stopped, so only its Python frames were read */
};

struct frame_snapshot {
    uint64_t address;
    int64_t offset; /* in the bytecode */
};

struct thread_snapshot {
    uint32_t look, reason /* enum wait_reason, if asleep */;
    uint64_t stack; /* 0 if it could not be read */
    int64_t call;   /* -1 for none */
    uint64_t arguments[6];
    uint64_t arrivals; /* on a CPU, so far */
    uint64_t python_state, gil_holder /* a thread state too, or 0 */;
    uint64_t frames, frame_count; /* the stack's Python frames, outermost first; valid until the next call */
};

struct hold {
    struct tracer_task *task; /* NULL while no thread is held */
    sem_t copied, released;
    struct python_walker *walker;
    struct process_info info;
    pid_t tid;
    uint64_t most_ns;
    struct sample *sample;
    bool has_lapsed;
};

/* Where to find a suspended task again. */
struct task_origin {
    pid_t pid;
    uint64_t address, signature;
};

struct snapshot {
    struct event_loop loop;
    struct hold hold;
    VECTOR(struct frame_snapshot) frames;
    struct table task_origins; /* by the number of a suspension */
};

/* The sampler must follow no process, and outlive the snapshot. */
EXPORTED struct snapshot *pyprof_snapshot_new(struct sampler *sampler);
/* Reads a process's mappings through one of its threads. `forked_from` is 0 unless it is a copy of its parent. */
EXPORTED int pyprof_snapshot_process(struct snapshot *snapshot, pid_t pid, pid_t tid, pid_t forked_from,
                                     struct process_snapshot *result);
/* A sleeping thread is never woken. A running one is stopped only if `hold_ns` is not 0, and for no longer. */
EXPORTED void pyprof_snapshot_thread(struct snapshot *snapshot, pid_t pid, pid_t tid, uint64_t hold_ns,
                                     struct thread_snapshot *result);
/* Lets the held thread go, if there is one. False if its time had run out before. */
EXPORTED int pyprof_snapshot_release(struct snapshot *snapshot);
/* Whether a thread has slept since it was read with this count of arrivals. */
EXPORTED int pyprof_snapshot_is_asleep(pid_t pid, pid_t tid, uint64_t arrivals);
/* Asks the threading module about the threads that have been read. Then each has a name, or NULL. */
EXPORTED void pyprof_snapshot_name_threads(struct snapshot *snapshot, pid_t pid);
EXPORTED const char *pyprof_snapshot_thread_name(struct snapshot *snapshot, pid_t tid);
/* Writes the suspended tasks of every process as events. False if some may be missing. */
EXPORTED int pyprof_snapshot_tasks(struct snapshot *snapshot);
/* Reads a task again, and sets only `frames` and `frame_count`. It has none if the task has moved on since. */
EXPORTED void pyprof_snapshot_task_frames(struct snapshot *snapshot, uint64_t suspension,
                                          struct thread_snapshot *result);
/* Makes what has been written available to pyprof_drain. */
EXPORTED void pyprof_snapshot_publish(struct snapshot *snapshot);
EXPORTED void pyprof_snapshot_free(struct snapshot *snapshot);
/* Returns how many bytes of a process's memory, from the start, could be read. */
EXPORTED size_t pyprof_read(pid_t tid, uint64_t address, void *into, size_t size);

/* hold.c: stops hold->tid, and fills hold->sample. False if it could not; then nothing is held. */
bool hold_begin(struct hold *hold);
bool hold_end(struct hold *hold);
