/* Sets the heap's hooks going, for each recording. No other thread is inside the agent then. */
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/heap/heap.h"

#define LONGEST_STEP_BYTES (1u << 30)

struct heap_settings heap;
static uint32_t longest_step_bytes;

static void start(void) {
    ledger = NULL;
    if (!heap.filter && !(heap.filter = own_map(FILTER_SLOTS))) return;
    if (syscall(SYS_madvise, heap.filter, FILTER_SLOTS, MADV_DONTNEED)) memset(heap.filter, 0, FILTER_SLOTS);
    heap.step_bytes = MIN(agent_number("heap.step", 0), LONGEST_STEP_BYTES);
    heap.finds_leaks = agent_setting("heap.leaks");
    heap.is_exact[BY_PYTHON] = !heap.step_bytes;
    heap.is_exact[BY_MALLOC] = !heap.step_bytes || heap.finds_leaks;
    heap_thread = (struct heap_thread){0};
    if (!ledger_start()) return;
    heap_hook_malloc();
    heap_hook_mappings();
    heap_python_start();
    /* A thread hears of a recording only off the fast path, and may still be counting down an earlier one's step. */
    bool has_stale_steps = heap.step_bytes < longest_step_bytes;
    longest_step_bytes = MAX(longest_step_bytes, heap.step_bytes);
    heap.detour[BY_PYTHON] = -(uint64_t)(heap.is_exact[BY_PYTHON] || has_stale_steps);
    heap.detour[BY_MALLOC] = -(uint64_t)(heap.is_exact[BY_MALLOC] || has_stale_steps || heap.other_malloc);
}

FEATURE(heap, .start = start, .loaded = heap_python_loaded, .unloaded = heap_python_unloaded,
        .python_ready = heap_python_ready, .thread_ended = heap_wipe_ended_thread, .exiting = heap_scan_at_exit);
