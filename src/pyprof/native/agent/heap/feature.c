/* Sets the heap's hooks going, for each recording. No other thread is inside the agent then. */
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "agent/heap/heap.h"

#define LONGEST_STEP_BYTES (1u << 30)

struct heap_settings heap;
static uint32_t longest_step_bytes;
static _Atomic bool has_scanned;

/* Once, though a second thread may end the process meanwhile. Python's end has had its survey already. */
static void survey_and_scan(bool ran_handlers) {
    bool was_inside;
    if (atomic_exchange(&has_scanned, true) || !site_totals) return;
    /* A program may end while it holds other threads still, wherever they were. */
    if (locks_are_stuck()) {
        if (heap.finds_leaks) __atomic_store_n(&site_totals->scan.result, SCAN_BUSY, __ATOMIC_RELEASE);
        return;
    }
    if (!site_totals->end_ns && site_totals_enter(&was_inside)) {
        heap_survey_at_end();
        site_totals_leave(was_inside);
    }
    heap_scan_at_exit(ran_handlers);
}

static void exiting(void) { survey_and_scan(true); }

static void (*real_exit)(int), (*real_Exit)(int);

/* multiprocessing's workers end this way. So does a crash handler, whose stack may be too small for a scan. */
static void before_bare_exit(void) {
    stack_t stack;
    if (!heap_is_on() || !heap.finds_leaks || !agent_enter_to_finish()) return;
    if (!syscall(SYS_sigaltstack, NULL, &stack) && !(stack.ss_flags & SS_ONSTACK)) survey_and_scan(false);
    agent_leave();
}

PASSES_ON static void on_exit_now(int status) { before_bare_exit(), real_exit(status); }
PASSES_ON static void on_Exit_now(int status) { before_bare_exit(), real_Exit(status); }

static void start(void) {
    static const struct hook exits[] = {
        {"_exit", on_exit_now, (void **)&real_exit, 0},
        {"_Exit", on_Exit_now, (void **)&real_Exit, 0},
    };
    has_scanned = false;
    site_totals = NULL;
    if (!heap.filter && !(heap.filter = own_map(FILTER_SLOTS))) return;
    if (syscall(SYS_madvise, heap.filter, FILTER_SLOTS, MADV_DONTNEED)) memset(heap.filter, 0, FILTER_SLOTS);
    heap.step_bytes = MIN(agent_number("heap.step", 0), LONGEST_STEP_BYTES);
    heap.finds_leaks = agent_setting("heap.leaks");
    heap.scans_before_sigterm = agent_setting("heap.sigterm");
    heap.is_exact[BY_PYTHON] = !heap.step_bytes;
    heap.is_exact[BY_MALLOC] = !heap.step_bytes || heap.finds_leaks;
    heap_thread = (struct heap_thread){0};
    if (!site_totals_start()) return;
    if (heap.finds_leaks) site_totals->flags |= PADDED;
    heap_hook_malloc();
    heap_hook_mappings();
    heap_hook_arrow();
    heap_python_start();
    python_watch_lending();
    if (heap.finds_leaks) hooks_bind(exits, COUNT_OF(exits));
    if (heap.scans_before_sigterm) heap_hook_sigterm();
    /* A thread hears of a recording only off the fast path, and may still be counting down an earlier one's step. */
    bool has_stale_steps = heap.step_bytes < longest_step_bytes;
    longest_step_bytes = MAX(longest_step_bytes, heap.step_bytes);
    heap.detour[BY_PYTHON] = -(uint64_t)(heap.is_exact[BY_PYTHON] || has_stale_steps);
    heap.detour[BY_MALLOC] = -(uint64_t)(heap.is_exact[BY_MALLOC] || has_stale_steps || heap.other_malloc);
}

FEATURE(heap, .start = start, .loaded = heap_python_loaded, .unloaded = heap_python_unloaded,
        .python_ready = heap_python_ready, .thread_ended = heap_wipe_ended_thread, .exiting = exiting);
