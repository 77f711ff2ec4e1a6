/* What a thread state of these versions does not say, found by evidence in the process. Called when a thread's
 * state is searched for, not at every sample. Allocates nothing and takes no lock. */
#include "walk/frame_objects.h"

#define MAX_RUNTIME_BYTES 2048
#define GC_OWNER_BYTES 1024
#define GENERATIONS 3
#define GENERATION_STATS_BYTES 72

/* A pthread_t points to the C library's own structure, which holds the id. musl's starts with a pointer to
 * itself and is on a list from its third word at the latest. On x86-64 glibc's starts so too, but has flags there. */
pid_t pthread_kernel_id(pid_t tid, uint64_t pthread) {
    uint64_t word[91] = {0};
    if (remote_read_some(tid, pthread, word, sizeof word) < 8 * sizeof *word) return 0;
#ifdef __x86_64__
    if (word[2] == pthread && (uint32_t)word[3] <= 1) return (pid_t)word[90];
    return (pid_t)word[word[5] == word[6] ? 7 : 6]; /* before musl 1.2.1, a copy of the canary came first */
#else
    if (word[0] != pthread) return (pid_t)word[26];
    return (pid_t)word[word[3] < PAGE_BYTES ? 4 : 7];
#endif
}

/* The collector's state has a pointer to its first generation, right after the generations. Their size varies. */
uint64_t frame_objects_collecting(pid_t tid, const struct python_layout *layout, uint64_t runtime,
                                  uint64_t interpreter) {
    uint64_t word[GC_OWNER_BYTES / 8], owner = layout->minor < 9 ? runtime : interpreter;
    size_t count = remote_read_some(tid, owner, word, sizeof word) / 8;
    for (size_t i = 0; i < count; i++) {
        uint64_t here = owner + 8 * i, size = (here - word[i]) / GENERATIONS;
        if (word[i] + GENERATIONS * size == here && (size == 24 || size == 32 || size == 48))
            return here + (size == 48 ? 16 : 8) + size + GENERATION_STATS_BYTES;
    }
    return 0;
}

/* _PyRuntime points to the main interpreter a last time in its gilstate, just after the current thread state. */
static uint64_t find_current(pid_t tid, const struct python_runtime *runtime) {
    const struct python_layout *layout = runtime->layout;
    uint64_t word[MAX_RUNTIME_BYTES / 8];
    size_t main = layout->runtime_interpreters / 8 + 1;
    size_t count = remote_read_some(tid, runtime->address, word, MIN(layout->gil_size, sizeof word)) / 8;
    for (size_t i = count; i-- > main + 2;)
        if (word[i] && word[i] == word[main]) return runtime->address + 8 * (i - (layout->minor < 9 ? 2 : 1));
    return 0;
}

void frame_objects_locate_globals(struct python_state *state, pid_t tid) {
    const struct python_runtime *runtime = &state->runtime;
    const struct python_layout *layout = runtime->layout;
    if (layout->minor < 7) { /* the collector's flag is static, and nothing leads to it */
        state->current = layout->runtime_current ? runtime->address + layout->runtime_current : 0;
        return;
    }
    state->current = find_current(tid, runtime);
    uint64_t interpreter = remote_word(tid, state->address + layout->thread_interpreter);
    state->collecting = frame_objects_collecting(tid, layout, runtime->address, interpreter);
}
