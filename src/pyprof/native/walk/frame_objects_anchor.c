/* Pairs frame objects with calls of the interpreter loop, from the innermost out. Pure.
 *
 * They go one to one, with three exceptions: the innermost loop has no frame while it starts or ends; a frame
 * can be in the chain with no loop, as a generator's that passes an exception on; and under greenlets the outer
 * loops belong to another chain. Where counting cannot settle it, the stack does: whoever calls the loop needs
 * the frame afterwards, so its address is in the caller's stack frame or in a register that the loop has saved. */
#include "walk/frame_objects.h"

#define ANCHOR_NOT_REACHED (ANCHOR_UNKNOWN - 1)
#define PAIRS_COMPARED 4
/* Where the loop saves registers: at the end of its stack frame. On aarch64 that is so with clang, and with a recent
 * gcc's stack protector; otherwise they are at the start. */
#define SAVED_BYTES (RECORD_ENDS_FRAME ? 56 : 112)

struct pairing {
    const struct halves *halves;
    const struct window *stack;
};

static uint64_t stack_start(const struct halves *halves, size_t native) {
    return native ? halves->native[native - 1].stack_end : halves->stack_pointer;
}

/* The index of the first loop from `native` on, or native_count. The end of the last frame may not be known. */
static size_t next_loop(const struct halves *halves, size_t native) {
    for (; native < halves->native_count; native++)
        if (is_loop(&halves->native[native]) && halves->native[native].stack_end > stack_start(halves, native)) break;
    return MIN(native, halves->native_count);
}

static bool holds(const struct window *stack, uint64_t start, uint64_t end, uint64_t wanted) {
    const uint8_t *bytes;
    for (uint64_t at = start; at < end && (bytes = window_at(stack, at, 8)); at += 8)
        if (load64(bytes) == wanted) return true;
    return false;
}

static bool was_passed_to(const struct pairing *pairing, size_t loop, const struct python_frame *frame) {
    const struct halves *halves = pairing->halves;
    uint64_t start = stack_start(halves, loop), end = halves->native[loop].stack_end;
    return holds(pairing->stack, end - SAVED_BYTES, end, frame->object) ||
           (!RECORD_ENDS_FRAME && holds(pairing->stack, start, start + SAVED_BYTES, frame->object)) ||
           (loop + 1 < halves->native_count &&
            holds(pairing->stack, end, halves->native[loop + 1].stack_end, frame->object));
}

/* A stack has stale words too, so one match is not enough where there are more pairs to compare. */
static bool chain_starts_at(const struct pairing *pairing, size_t loop) {
    const struct halves *halves = pairing->halves;
    size_t compared = 0;
    for (size_t i = 0; i < halves->python_count && compared < PAIRS_COMPARED && loop + 1 < halves->native_count; i++) {
        if (was_passed_to(pairing, loop, &halves->python[i])) compared++, loop = next_loop(halves, loop + 1);
        else if (halves->python[i].is_evaluating) return false;
    }
    return compared;
}

/* Without a frame the loop calls only a few small functions of the interpreter's, so that is all it can be in. */
static bool may_lack_frame(const struct halves *halves, size_t loop) {
    return loop <= 3 && (!loop || halves->native[loop - 1].image == halves->native[loop].image);
}

bool frame_objects_anchor(struct halves *halves, struct python_frame *frames, const struct window *stack) {
    if (!halves->python_count || !is_frame_object(frames)) return true;
    struct pairing pairing = {halves, stack};
    size_t loop = next_loop(halves, 0), loops = 0, end = halves->native_count;
    for (size_t at = loop; at < end; at = next_loop(halves, at + 1)) loops++;
    bool is_one_to_one = halves->unwound == UNWOUND_WHOLE && loops == halves->python_count, ends_with_loop = true;
    if (!is_one_to_one && loop + 1 < end) {
        size_t second = next_loop(halves, loop + 1);
        if (may_lack_frame(halves, loop) && chain_starts_at(&pairing, second)) loop = second;
        else if (!chain_starts_at(&pairing, loop)) return false;
    }

    for (struct python_frame *frame = frames; frame < frames + halves->python_count; frame++) {
        frame->anchor = loop < end ? halves->native[loop].stack_end - 1 : ANCHOR_NOT_REACHED;
        ends_with_loop = loop == end || is_one_to_one || frame->is_evaluating || was_passed_to(&pairing, loop, frame);
        if (ends_with_loop) loop = next_loop(halves, loop + 1);
    }
    if (loop == end || halves->python_too_deep) return true;
    /* Loops are left over. A greenlet's stack ends here, on top of that of the one that started it. Or else 3.9 or
     * 3.10 has not linked a generator that passes an exception on to its caller. */
    halves->native_count = loop;
    if (ends_with_loop) halves->unwound = UNWOUND_WHOLE;
    else halves->python_too_deep = true;
    return true;
}
