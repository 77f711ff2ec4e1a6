/* What is still certain of a sample whose halves cannot be joined. Pure but for growing the result. */
#include "walk/merge.h"

/* What the innermost loop called. Its callers are left out: Python's time would be charged to one of them. */
bool merge_native_half(const struct halves *halves, mixed_stack *stack) {
    bool says_something = false;
    stack->count = 0;
    for (size_t i = 0; i < halves->native_count && !is_loop(&halves->native[i]); i++) {
        says_something |= !is_in_cpython(&halves->native[i]);
        PUSH(stack, (struct mixed_frame){.native = &halves->native[i]});
    }
    PUSH(stack, (struct mixed_frame){.marker = MARKER_UNREAD});
    return says_something && stack->count <= halves->native_count;
}

/* Before 3.11 the thread state was found by the pthread_t, and each frame has a call of the loop to itself. */
static size_t count_runs(const struct halves *halves) {
    size_t runs = 1;
    for (size_t i = 1; i < halves->python_count; i++)
        runs += is_frame_object(halves->python) || halves->python[i].anchor != halves->python[i - 1].anchor;
    return runs;
}

/* How many native frames there are up to the loop that runs the innermost Python frame; 0 if that is not the first. */
static size_t count_callees(const struct halves *halves) {
    for (size_t i = 0; i < halves->native_count && !is_frame_object(halves->python); i++) {
        if (halves->python->anchor < halves->native[i].stack_end) return is_in_cpython(&halves->native[i]) ? i + 1 : 0;
        if (is_loop(&halves->native[i])) break;
    }
    return 0;
}

bool merge_python_half(const struct halves *halves, const struct window *copy, mixed_stack *stack) {
    if (!halves->python_count || !(is_frame_object(halves->python) || window_at(copy, halves->python->anchor, 1)))
        return false;
    size_t callees = count_callees(halves), loops = 0;
    stack->count = 0;
    for (size_t i = 0; i + 1 < callees; i++)
        PUSH(stack, (struct mixed_frame){.native = &halves->native[i]});
    const struct python_frame *python = halves->python, *end = python + halves->python_count;
    while (callees && python < end && python->anchor == halves->python->anchor)
        PUSH(stack, (struct mixed_frame){.python = python++});
    PUSH(stack, (struct mixed_frame){.marker = MARKER_MISSING});
    while (python < end)
        PUSH(stack, (struct mixed_frame){.python = python++});

    /* A loop that has no frames may have run some that were not found. */
    for (size_t i = 0; i < halves->native_count; i++)
        loops += is_loop(&halves->native[i]);
    if (halves->python_too_deep) PUSH(stack, (struct mixed_frame){.marker = MARKER_TRUNCATED});
    else if (loops > count_runs(halves)) PUSH(stack, (struct mixed_frame){.marker = MARKER_UNREAD});
    return true;
}
