/* Finds a thread's PyThreadState. Called by the walker's one thread; allocates; takes no lock. */
#include "base/proc.h"
#include "walk/frame_objects.h"

#define MAX_INTERPRETERS 256
#define MAX_THREADS 65536
/* A search that finds nothing is not repeated until this many times its cost has passed. */
#define SEARCH_THRIFT 100
#define MAX_EVIDENCE_NS (20 * MS)

void python_thread_free(void *thread) {
    free(((struct python_thread *)thread)->outer.items);
    free(thread);
}

struct python_thread *python_thread_of(struct python_walker *walker, const struct python_process *process, pid_t tid) {
    struct python_thread *thread = table_find(&walker->threads, process->serial, tid);
    if (thread) return thread;
    if (walker->threads.count >= walker->max_cached) table_clear(&walker->threads, python_thread_free);
    table_keep(&walker->threads, process->serial, tid, thread = NEW(struct python_thread));
    if (walker->own_pid) return thread->inner_tid = tid, thread->is_main = tid == walker->own_pid, thread;
    char status[STATUS_BYTES];
    proc_read(tid, "status", status, sizeof status);
    int64_t inner = proc_field(status, "NSpid");
    thread->inner_tid = inner > 0 ? inner : tid;
    thread->is_main = proc_field(status, "Tgid") == tid;
    return thread;
}

/* After a fork 2.7 keeps the states of the threads that are gone, and a new thread can get the pthread_t of
 * one of them. A search that came before the new thread had claimed its own state found that one. */
bool python_thread_is_settled(const struct python_thread *thread) {
    return thread->count && (thread->states[0].runtime.layout->minor != PYTHON_2_7 || thread->searches >= 2);
}

bool python_has_subinterpreters(const struct python_runtime *runtime, pid_t tid) {
    uint64_t first = remote_word(tid, runtime->address + runtime->layout->runtime_interpreters);
    return first && remote_word(tid, first + runtime->layout->interpreter_next);
}

struct sighting {
    uint64_t address, next, owner, native_id;
    bool has_started;
};

static bool look_at(pid_t tid, const struct python_layout *layout, uint64_t address, pid_t wanted,
                    struct sighting *seen) {
    uint8_t state[512];
    if (!remote_read(tid, address, state, layout->thread_native_id + 8)) return false;
    uint64_t owner = load64(state + layout->thread_native_id);
    *seen = (struct sighting){address, load64(state + layout->thread_next), owner,
                              layout->has_frame_objects ? (uint64_t)pthread_kernel_id(tid, owner) : owner, false};
    if (seen->native_id != (uint64_t)wanted) return true;
    uint64_t frame = load64(state + layout->thread_frame);
    seen->has_started = layout->cframe_previous ? remote_word(tid, frame + layout->cframe_frame) : frame;
    /* It is nearer the head of the list than any that a thread before it has left with the same pthread_t. */
    if (layout->minor == PYTHON_2_7 && load32(state + layout->thread_gilstate_counter)) seen->has_started = true;
    return true;
}

struct search {
    struct python_walker *walker;
    uint64_t serial;
    pid_t tid;
    const struct window *stack;
    struct python_thread *thread;
    struct python_state former[MAX_STATES]; /* what the thread had before */
    size_t former_count;
    size_t running; /* how many of thread->states, from the first, had frames; the others give way to such */
};

static struct python_state state_of(const struct python_runtime *runtime, const struct sighting *seen) {
    return (struct python_state){.address = seen->address, .runtime = *runtime, .owner = seen->owner};
}

static void add(struct search *search, struct python_state state, bool is_running) {
    struct python_thread *thread = search->thread;
    if ((is_running ? search->running : thread->count) == MAX_STATES) return;
    if (state.runtime.layout->has_frame_objects) frame_objects_locate_globals(&state, search->tid);
    size_t at = is_running ? search->running++ : thread->count;
    thread->count = MIN(thread->count + 1, MAX_STATES);
    memmove(thread->states + at + 1, thread->states + at, (thread->count - 1 - at) * sizeof state);
    thread->states[at] = state;
}

static bool runs_as_recorded(struct search *search, const struct python_runtime *runtime, const struct sighting *seen) {
    struct python_state state = state_of(runtime, seen);
    return seen->has_started && python_state_place(search->walker, &state, search->stack) != STATE_ELSEWHERE;
}

/* Before 3.12 the state of a thread that has not started yet carries its creator's id, so the search goes
 * on until it finds one with frames. It notes the others that it passes, for their own first walk. */
static bool search_by_id(struct search *search, const struct python_runtime *runtime, uint64_t address) {
    struct python_walker *walker = search->walker;
    pid_t wanted = search->thread->inner_tid;
    struct sighting seen, spare = {0};
    for (int step = 0; address && step < MAX_THREADS; step++, address = seen.next) {
        if (!look_at(search->tid, runtime->layout, address, wanted, &seen)) break;
        if (runs_as_recorded(search, runtime, &seen)) return add(search, state_of(runtime, &seen), true), true;
        if (seen.native_id == (uint64_t)wanted) spare = seen;
        else if (walker->sightings.count >= MAX_THREADS) table_clear(&walker->sightings, NULL);
        else table_put(&walker->sightings, search->serial, seen.native_id, address);
    }
    if (spare.address) add(search, state_of(runtime, &spare), false);
    return false;
}

static bool is_among(const struct python_state *states, size_t count, uint64_t address) {
    for (size_t i = 0; i < count; i++)
        if (states[i].address == address) return true;
    return false;
}

/* The recorded id is wrong after a fork that Python was not told of, and in a state that was made for another
 * thread. An idle state that this thread has run is kept, as a server's worker will run it again. */
static void search_by_evidence(struct search *search, const struct python_runtime *runtime, uint64_t address) {
    struct python_thread *thread = search->thread;
    const struct python_layout *layout = runtime->layout;
    uint64_t began_ns = now_ns();
    struct sighting seen;
    for (int step = 0; address && step < MAX_THREADS && now_ns() - began_ns < MAX_EVIDENCE_NS; step++) {
        if (!look_at(search->tid, layout, address, -1, &seen)) break;
        address = seen.next;
        if (is_among(thread->states, thread->count, seen.address)) continue;
        struct python_state state = state_of(runtime, &seen);
        enum state_place place = python_state_place(search->walker, &state, search->stack);
        state.is_adopted = place != STATE_UNKNOWN;
        if (place == STATE_HERE) return add(search, state, true);
        if (place == STATE_IDLE && is_among(search->former, search->former_count, seen.address))
            add(search, state, false);
        if (place != STATE_UNKNOWN || !thread->is_main) continue;
        /* Just before the id is the pthread_t, which a fork leaves true. Later threads reuse those of the lost ones. */
        uint64_t pthread = remote_word(search->tid, seen.address + layout->thread_native_id - 8);
        if (pthread_kernel_id(search->tid, pthread) == thread->inner_tid) add(search, state, false);
    }
}

void python_find_states(struct python_walker *walker, const struct python_process *process, pid_t tid,
                        const struct window *stack, struct python_thread *thread) {
    uint64_t began_ns = now_ns(), sighted = table_remove(&walker->sightings, process->serial, thread->inner_tid);
    struct search search = {walker, process->serial, tid, stack, thread, .former_count = thread->count};
    memcpy(search.former, thread->states, sizeof search.former);
    struct sighting seen;
    thread->count = 0;
    thread->searches++;
    if (sighted && process->count == 1 && !python_has_subinterpreters(process->runtimes, tid) &&
        look_at(tid, process->runtimes->layout, sighted, thread->inner_tid, &seen) &&
        runs_as_recorded(&search, process->runtimes, &seen))
        return add(&search, state_of(process->runtimes, &seen), true);

    for (size_t i = 0; i < process->count; i++) {
        const struct python_runtime *runtime = &process->runtimes[i];
        uint64_t interpreter = remote_word(tid, runtime->address + runtime->layout->runtime_interpreters);
        for (int step = 0; interpreter && step < MAX_INTERPRETERS && now_ns() - began_ns < 100 * MS; step++) {
            uint64_t first = remote_word(tid, interpreter + runtime->layout->interpreter_threads);
            if (!search_by_id(&search, runtime, first) && !walker->is_inside && !runtime->layout->has_frame_objects)
                search_by_evidence(&search, runtime, first);
            interpreter = remote_word(tid, interpreter + runtime->layout->interpreter_next);
        }
    }
    thread->next_search_ns = began_ns + MIN(SEARCH_THRIFT * (now_ns() - began_ns), SECOND);
}
