/* Puts Python frames among native frames, in call order. Pure but for growing the result. */
#pragma once

#include "walk/python_walk.h"
#include "walk/unwind.h"

enum marker {
    MARKER_NONE, MARKER_TRUNCATED, MARKER_MISSING, MARKER_USER, MARKER_UNREAD, MARKER_COLLECTING, MARKER_OWN_WORK,
    /* The whole stack of CPU time that has none. */
    MARKER_DROPPED_OVERFLOW, MARKER_DROPPED_THROTTLED, MARKER_DROPPED_LATE, MARKER_DROPPED_UNREADABLE,
    MARKER_UNSAMPLED_KERNEL, MARKER_UNSAMPLED_SHORT_THREADS, MARKER_UNSAMPLED_SHORT_PROCESS,
    MARKER_UNSAMPLED_START_OR_EXIT, MARKER_UNSAMPLED_BETWEEN, MARKER_UNSAMPLED_REFUSED,
};

/* One of the three is set. */
struct mixed_frame {
    const struct native_frame *native;
    const struct python_frame *python;
    enum marker marker;
};

typedef VECTOR(struct mixed_frame) mixed_stack; /* innermost first */

struct halves {
    uint64_t stack_pointer;
    const struct native_frame *native;
    size_t native_count;
    enum unwound unwound;
    const struct python_frame *python;
    size_t python_count;
    bool python_too_deep;
};

static inline bool is_in_cpython(const struct native_frame *frame) {
    return frame->image && frame->image->python.kind == PYTHON_WALKED;
}

bool is_loop(const struct native_frame *frame);
/* Whether any of the native frames is the interpreter's loop. */
bool runs_python(const struct native_frame *frames, size_t count);
/* False if the two halves cannot be from the same moment. */
bool merge(const struct halves *halves, mixed_stack *stack);

/* merge_half.c: for when `merge` fails. Each gives one half and a marker, or false if nothing of it is both certain
 * and of use. The Python half is this thread's if it runs on the C stack that `copy` is the top of. */
bool merge_python_half(const struct halves *halves, const struct window *copy, mixed_stack *stack);
bool merge_native_half(const struct halves *halves, mixed_stack *stack);

enum greenlet {
    GREENLET_NONE,
    GREENLET_RUNNING,
    GREENLET_SWITCHING, /* the C stack may be one greenlet's and the Python frames another's */
};

/* greenlets.c: leaves out of `halves` the native frames beyond the start of the running greenlet, or of a switch. */
enum greenlet greenlet_cut(struct halves *halves, bool may_be_switching);
