/* Takes the code that CPython's JIT made out of a native stack, so that its time is the Python function's.
 * Allocates only while the unwinder does; takes no lock.
 *
 * That code has no unwind table, and before 3.15 no frame pointer. But it is called by the interpreter loop, whose
 * stack frame is known to hold the anchor of the Python frames that it runs. Code from other compilers is called
 * through their libraries, and stays. */
#include "walk/jit.h"

#include "walk/x86.h"

#define FIRST_MINOR_WITH_JIT 13
/* The JIT's code and its entry use about this much of the stack, and never more than the second. */
#define USUAL_JIT_BYTES 256
#define MAX_JIT_BYTES 1024
/* The JIT's entry, the instruction's own function where the interpreter is built with tail calls, and the loop. */
#define MAX_FRAMES_TO_ANCHOR 3
#define PROLOGUE_BYTES 32
#define DIRECT_CALL 0xe8
#define DIRECT_CALL_BYTES 5

/* By frame pointers: the index of the first frame after the generated ones, if it or a near caller has the anchor. */
static size_t caller_by_frame_pointer(const struct unwinder *unwinder, size_t jit, uint64_t anchor) {
    const struct native_frame *frames = unwinder->frames.items;
    size_t caller = jit, count = unwinder->frames.count;
    while (caller < count && !frames[caller].image)
        caller++;
    if (frames[caller - 1].stack_end > anchor) return 0;
    for (size_t i = caller; i < MIN(caller + MAX_FRAMES_TO_ANCHOR, count) && is_in_cpython(&frames[i]); i++)
        if (frames[i].stack_end > anchor) return caller;
    return 0;
}

/* From the loop's stack pointer to its frame pointer, at the first instruction past its prologue; or negative. */
static int32_t loop_frame_size(struct image *image) {
    if (image->loop_frame_size) return image->loop_frame_size;
    uint64_t loop = image->python.loop_start;
    int32_t size = -1;
    for (uint64_t at = PROLOGUE_BYTES; loop && size <= 0 && at < 2 * PROLOGUE_BYTES; at++)
        size = x86_frame_size(&image->elf, loop, loop + at);
    return image->loop_frame_size = size > 0 ? size : -1;
}

/* The JIT's code is called through a pointer, from the loop or from its cold part. That part has no prologue to
 * tell where the frame pointer is, so the loop's own is read. False if the pc cannot be in either. */
static bool restore_frame_pointer(const struct mapping *mapping, struct registers *registers) {
    struct image *image = mapping->image;
    uint64_t address = registers->pc - mapping->bias, loop = image->python.loop_start;
    uint8_t opcode;
    if (address - loop >= image->python.loop_size &&
        (!elf_read(&image->elf, address - DIRECT_CALL_BYTES, &opcode, 1) || opcode == DIRECT_CALL))
        return false;
    int32_t size = loop_frame_size(image);
    if (size >= 0) register_set(registers, REGISTER_FP, registers->value[REGISTER_SP] + size);
    return true;
}

/* Looks above `start` for the return address into the frame that has the anchor. If it is there, the frames from
 * `jit` on are replaced with those from that one on. */
static bool resume_at_loop(struct unwinder *unwinder, const address_space *space, const struct window *stack,
                           size_t jit, uint64_t start, uint64_t anchor, enum unwound *unwound) {
    const uint8_t *word;
    uint64_t end = MIN(anchor, start + MAX_JIT_BYTES);
    for (uint64_t slot = start; slot < end && (word = window_at(stack, slot, 8)); slot += 8) {
        struct registers registers = {.pc = arch_code_address(load64(word))};
        const struct mapping *mapping = space_find(space, registers.pc);
        if (!mapping || !mapping->image) continue;
        if (mapping->image->python.kind != PYTHON_WALKED) {
            end = MIN(end, start + USUAL_JIT_BYTES); /* another library's, unless the word is stale */
            continue;
        }
        register_set(&registers, REGISTER_SP, slot + 8);
        if (!restore_frame_pointer(mapping, &registers)) continue;
        size_t before = unwinder->frames.count;
        enum unwound result = unwind_callers(unwinder, space, registers, stack);
        struct native_frame *found = unwinder->frames.items + before;
        size_t count = unwinder->frames.count - before;
        unwinder->frames.count = before;
        if (count < 2 || !found->function_start || found->stack_end <= anchor || !is_in_cpython(found + 1)) continue;
        /* A stale word leads nowhere. A true one can be stuck only further out, as in more generated code. */
        if (result == UNWOUND_STUCK && !is_loop(found) && (count < 3 || found[count - 1].image)) continue;
        memmove(unwinder->frames.items + jit, found, count * sizeof *found);
        unwinder->frames.count = jit + count;
        *unwound = result;
        return true;
    }
    return false;
}

/* Whether the unwinder has found that a library called the generated code, which is then that library's own. */
static bool is_called_by_library(const struct unwinder *unwinder, size_t jit, uint64_t anchor, enum unwound unwound) {
    const struct native_frame *frame = unwinder->frames.items + jit, *end = frame - jit + unwinder->frames.count;
    while (frame < end && !frame->image)
        frame++;
    return unwound == UNWOUND_WHOLE && frame < end && !is_in_cpython(frame) && frame->stack_end <= anchor;
}

void jit_remove(struct unwinder *unwinder, const address_space *space, const struct window *stack,
                struct halves *halves) {
    const struct python_frame *python = halves->python, *python_end = python + halves->python_count;
    if (!halves->python_count || python->code->minor < FIRST_MINOR_WITH_JIT) return;
    for (size_t i = 0; i < unwinder->frames.count; i++) {
        struct native_frame *frames = unwinder->frames.items;
        /* What calls the loop itself is a trampoline of `python -X perf`. */
        if (frames[i].image || (i && is_loop(&frames[i - 1]))) continue;
        uint64_t start = i ? frames[i - 1].stack_end : halves->stack_pointer;
        while (python < python_end && python->anchor < start)
            python++;
        if (python == python_end || python->anchor == ANCHOR_UNKNOWN) break;
        if (is_called_by_library(unwinder, i, python->anchor, halves->unwound)) continue;
        size_t caller = caller_by_frame_pointer(unwinder, i, python->anchor);
        if (caller) {
            memmove(frames + i, frames + caller, (unwinder->frames.count - caller) * sizeof *frames);
            unwinder->frames.count -= caller - i;
        } else if (RECORD_ENDS_FRAME) { /* elsewhere a return address does not tell the caller's stack pointer */
            resume_at_loop(unwinder, space, stack, i, start, python->anchor, &halves->unwound);
        }
    }
    halves->native = unwinder->frames.items;
    halves->native_count = unwinder->frames.count;
}
