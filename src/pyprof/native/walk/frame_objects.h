/* CPython 2.7 and 3.6 to 3.10, where a frame is an object on the heap and each has a call of the interpreter
 * loop to itself. Only the rest of walk/ calls these, but for the anchoring, which needs an unwound stack. */
#pragma once

#include "walk/merge.h"

/* While the loop evaluates a frame, it keeps the top of the value stack to itself. */
static inline bool frame_object_is_evaluating(const struct python_layout *layout, const uint8_t *frame) {
    const uint8_t *top = frame + layout->frame_stack_top;
    return layout->minor == 10 ? (int32_t)load32(top) < 0 : !load64(top);
}

/* In bytes, of the last instruction; negative until the frame has started. */
static inline int64_t frame_object_offset(const struct python_layout *layout, const uint8_t *frame) {
    return (int64_t)(int32_t)load32(frame + layout->frame_instruction) * (layout->minor == 10 ? 2 : 1);
}

/* frame_objects_build.c: fills in a build from what its file exports. False if it is none of these. */
bool frame_objects_identify(const struct elf *elf, struct python_build *build);

/* frame_objects_loop.c: finds all the code of the interpreter loop, given its symbol's range. */
bool frame_objects_find_loop(const struct elf *elf, struct python_build *build);

/* frame_objects_walk.c: fills walker->raw from the innermost frame. */
enum python_result frame_objects_follow(struct python_walker *walker, uint64_t serial,
                                        const struct python_layout *layout, struct python_thread *thread,
                                        uint64_t frame, size_t most);
/* The line of the instruction at a byte offset, or 0 if it has none. */
int32_t frame_objects_line(const struct python_code *code, int32_t offset);

/* frame_objects_state.c */
/* The kernel's id, in the thread's own PID namespace, of a pthread_t; or 0. */
pid_t pthread_kernel_id(pid_t tid, uint64_t pthread);
/* The address of the garbage collector's flag, or 0. From 3.7. */
uint64_t frame_objects_collecting(pid_t tid, const struct python_layout *layout, uint64_t runtime,
                                  uint64_t interpreter);
/* Sets state->current and state->collecting. */
void frame_objects_locate_globals(struct python_state *state, pid_t tid);

/* frame_objects_anchor.c: gives each of `frames`, which are those of `halves`, its anchor. It leaves out of
 * `halves` the native frames that do not belong with them. Other versions' frames are left as they are.
 * False if the two halves cannot be from the same moment. */
bool frame_objects_anchor(struct halves *halves, struct python_frame *frames, const struct window *stack);
