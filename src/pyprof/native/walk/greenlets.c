/* Ends a stack where the running greenlet starts. Pure.
 *
 * A greenlet runs on its thread's C stack, just below the place where it was first switched to. What lies above is
 * left from its creator, or from any greenlet that has run since, so it may unwind well and is no caller. Its Python
 * frames end at its start. The start is a frame of the greenlet module, which may be stripped of its symbols. */
#include "walk/merge.h"

/* Whether the module was called by Python frames of this same greenlet, as when it runs a trace function. */
static bool has_python_beyond(const struct halves *halves, size_t native, size_t loops) {
    if (!halves->python_count) return false;
    if (!is_frame_object(halves->python))
        return halves->python[halves->python_count - 1].anchor >= halves->native[native].stack_end;
    size_t evaluating = 0;
    for (size_t i = 0; i < halves->python_count; i++)
        evaluating += halves->python[i].is_evaluating;
    return evaluating > loops;
}

/* From 3.11 the loop's cold part is known only by the anchor in its frame. */
static bool holds_innermost_anchor(const struct halves *halves, size_t native) {
    const struct native_frame *frame = &halves->native[native];
    uint64_t start = native ? frame[-1].stack_end : halves->stack_pointer;
    return halves->python_count && is_in_cpython(frame) && halves->python->anchor >= start &&
           halves->python->anchor < frame->stack_end;
}

enum greenlet greenlet_cut(struct halves *halves, bool may_be_switching) {
    size_t loops = 0;
    for (size_t i = 0; i < halves->native_count; i++) {
        const struct native_frame *frame = &halves->native[i];
        loops += is_loop(frame) || holds_innermost_anchor(halves, i);
        if (!frame->image || !frame->image->is_greenlet) continue;
        bool is_switching = may_be_switching && !loops && halves->python_count;
        if (!is_switching && (halves->python_too_deep || has_python_beyond(halves, i, loops))) continue;
        halves->native_count = i + 1;
        halves->unwound = UNWOUND_WHOLE;
        return is_switching ? GREENLET_SWITCHING : GREENLET_RUNNING;
    }
    return GREENLET_NONE;
}
