/* The survey of a process's memory at its end, which comes too suddenly for the recorder to take one. It runs once, on
 * the thread that ends Python or exits, under the site totals' lock. It stops no thread, and calls no allocator. */
#include "agent/core.h"
#include "agent/heap/heap.h"
#include "scan/survey.h"

void heap_survey_at_end(void) {
    KEEP_ERRNO;
    struct mapped_array survey = {0};
    if (seccomp_allows_agent() && survey_take(&survey, "/proc/thread-self", agent_tid(), (uint64_t)site_totals)) {
        struct survey_head *copy = piece_open(KIND_SURVEY, survey.count), *head = survey.items;
        if (copy) {
            memcpy(copy + 1, head + 1, survey.count - sizeof *head);
            *copy = (struct survey_head){0, head->row_count, head->text_bytes};
            __atomic_store_n(&copy->time_ns, head->time_ns, __ATOMIC_RELEASE);
        }
    }
    mapped_array_free(&survey);
    if (heap.finds_leaks) heap_wipe_stack();
}
