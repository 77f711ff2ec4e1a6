/* Finds a thread's PyThreadState. Called by the walker's one thread; allocates; takes no lock. */
#include "base/proc.h"
#include "walk/python_walk.h"

#define MAX_INTERPRETERS 256
#define MAX_THREADS 65536
/* A search that finds nothing is not repeated until this many times its cost has passed. */
#define SEARCH_THRIFT 100

struct python_thread *python_thread_of(struct python_walker *walker, const struct python_process *process, pid_t tid) {
    struct python_thread *thread = table_find(&walker->threads, process->serial, tid);
    if (thread) return thread;
    if (walker->threads.count >= walker->max_cached) table_clear(&walker->threads, free);
    table_keep(&walker->threads, process->serial, tid, thread = NEW(struct python_thread));
    char status[STATUS_BYTES];
    proc_read(tid, "status", status, sizeof status);
    int64_t inner = proc_field(status, "NSpid");
    thread->inner_tid = inner > 0 ? inner : tid;
    return thread;
}

bool python_has_subinterpreters(const struct python_runtime *runtime, pid_t tid) {
    uint64_t first = remote_word(tid, runtime->address + runtime->layout->runtime_interpreters);
    return first && remote_word(tid, first + runtime->layout->interpreter_next);
}

struct sighting {
    uint64_t next, native_id;
    bool has_frames;
};

static bool look_at(pid_t tid, const struct python_layout *layout, uint64_t address, pid_t wanted,
                    struct sighting *seen) {
    uint8_t state[512];
    if (!remote_read(tid, address, state, layout->thread_native_id + 8)) return false;
    *seen = (struct sighting){load64(state + layout->thread_next), load64(state + layout->thread_native_id), false};
    if (seen->native_id != (uint64_t)wanted) return true;
    uint64_t frame = load64(state + layout->thread_frame);
    seen->has_frames = layout->cframe_previous ? remote_word(tid, frame + layout->cframe_frame) : frame;
    return true;
}

static void add(struct python_thread *thread, const struct python_runtime *runtime, uint64_t address) {
    if (thread->count < MAX_STATES) thread->states[thread->count++] = (struct python_state){address, *runtime};
}

/* Before 3.12 the state of a thread that has not started yet carries its creator's id, so the search goes
 * on until it finds one with frames. It notes the others that it passes, for their own first walk. */
static void search(struct python_walker *walker, uint64_t serial, const struct python_runtime *runtime,
                   uint64_t interpreter, pid_t tid, struct python_thread *thread) {
    uint64_t address = remote_word(tid, interpreter + runtime->layout->interpreter_threads), idle = 0;
    struct sighting seen;
    for (int step = 0; address && step < MAX_THREADS; step++, address = seen.next) {
        if (!look_at(tid, runtime->layout, address, thread->inner_tid, &seen)) break;
        if (seen.has_frames) return add(thread, runtime, address);
        if (seen.native_id == (uint64_t)thread->inner_tid) idle = address;
        else if (walker->sightings.count < MAX_THREADS) table_put(&walker->sightings, serial, seen.native_id, address);
        else table_clear(&walker->sightings, NULL);
    }
    if (idle) add(thread, runtime, idle);
}

void python_find_states(struct python_walker *walker, const struct python_process *process, pid_t tid,
                        struct python_thread *thread) {
    uint64_t began_ns = now_ns(), sighted = table_remove(&walker->sightings, process->serial, thread->inner_tid);
    struct sighting seen;
    thread->count = 0;
    if (sighted && process->count == 1 && !python_has_subinterpreters(process->runtimes, tid) &&
        look_at(tid, process->runtimes->layout, sighted, thread->inner_tid, &seen) && seen.has_frames)
        return add(thread, process->runtimes, sighted);

    for (size_t i = 0; i < process->count; i++) {
        const struct python_runtime *runtime = &process->runtimes[i];
        uint64_t interpreter = remote_word(tid, runtime->address + runtime->layout->runtime_interpreters);
        for (int step = 0; interpreter && step < MAX_INTERPRETERS && now_ns() - began_ns < 100 * MS; step++) {
            search(walker, process->serial, runtime, interpreter, tid, thread);
            interpreter = remote_word(tid, interpreter + runtime->layout->interpreter_next);
        }
    }
    thread->next_search_ns = began_ns + MIN(SEARCH_THRIFT * (now_ns() - began_ns), SECOND);
}
