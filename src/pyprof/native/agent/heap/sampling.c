/* Decides which allocations are recorded. Any thread; it takes no lock but the walker's. */
#include "agent/heap/heap.h"

/* While the agent is quiet, a thread looks this often for a new recording. */
#define QUIET_BYTES 4096

PER_THREAD struct heap_thread heap_thread;

static _Atomic uint64_t draws;

bool heap_is_on(void) {
    static _Atomic uint64_t answer; /* a recording, and then a bit */
    uint64_t recording = agent.recording, known = answer;
    if (known >> 1 != recording) answer = known = recording << 1 | (recording && agent_setting("heap") && site_totals);
    return known & 1;
}

static void pick_next(enum allocator allocator) {
    uint64_t random = hash_mix(atomic_fetch_add_explicit(&draws, 0x9e3779b97f4a7c15, memory_order_relaxed));
    uint32_t before = (random >> 32) * heap.step_bytes >> 32;
    heap_thread.until[allocator] = heap_thread.rest[allocator] + before + 1;
    heap_thread.rest[allocator] = heap.step_bytes - before - 1;
}

static void join(uint32_t recording) {
    heap_thread.recording = recording;
    draws += now_ns();
    for (enum allocator allocator = BY_MALLOC; allocator <= BY_PYTHON; allocator++) {
        heap_thread.until[allocator] = heap_thread.rest[allocator] = 0;
        if (!heap.is_exact[allocator]) pick_next(allocator);
    }
}

struct heap_pick heap_pick(enum allocator allocator, size_t size) {
    struct heap_pick sample = {0};
    uint32_t recording = atomic_load_explicit(&agent.recording, memory_order_acquire);
    if (!recording || (recording != heap_thread.recording && !heap_is_on())) {
        heap_thread.until[allocator] = QUIET_BYTES;
        heap_thread.recording = 0;
        agent_tidy();
        return sample;
    }
    if (agent_thread.inside || size >> 48) return sample;
    if (heap_thread.recording != recording) join(recording);
    /* A block of two steps is sure to be picked, so it stands for itself. A smaller one holds up to three picks. */
    if (!heap.is_exact[allocator] && size < 2 * (size_t)heap.step_bytes) {
        for (; size >= heap_thread.until[allocator]; sample.samples++) {
            size -= heap_thread.until[allocator];
            pick_next(allocator);
        }
        heap_thread.until[allocator] -= size;
        if (!sample.samples) return sample;
    }
    sample.recording = recording;
    return sample;
}
